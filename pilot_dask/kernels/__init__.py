"""numba and NumPy on plain arrays. No Dask and no files.

Kernels are serial and release the GIL: Dask supplies the threads, and numba's own would abort the process.
"""

from numba import njit

kernel = njit(nogil=True, cache=True, error_model="numpy")
# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
vector_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
