"""numba and NumPy on plain arrays. No Dask and no files.

Kernels are serial and release the GIL: Dask supplies the threads, and numba's own would abort the process.

Three habits in them are for speed. An index is made unsigned, so that numba adds no test for a negative one. A choice
is a conditional expression, or a count of booleans, so that it compiles to no branch. And an array is filled by a loop,
since each further NumPy function adds to the time that a first run spends compiling.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import config, njit

from pilot_dask.installation import kernel_cache

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
REORDERED = {"reassoc", "contract", "nsz"}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    # numba reads its setting as it wraps a function, so the user's own kernels are cached where they were.
    folder = kernel_cache()
    theirs = config.CACHE_DIR
    config.CACHE_DIR = str(folder)
    try:
        return njit(function, nogil=True, cache=bool(folder), error_model="numpy", no_cfunc_wrapper=True, **options)
    finally:
        config.CACHE_DIR = theirs


vector_kernel = partial(kernel, fastmath=REORDERED)
# Becomes part of the kernel that calls it, and takes that one's options.
inlined = njit(inline="always")
