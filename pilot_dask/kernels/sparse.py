"""Sums over the stored values of a CSR block."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def add_gram(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, gram: np.ndarray) -> None:
    """Add the lower triangle of X'X. Each row's indices must be sorted."""
    for row in range(len(indptr) - 1):
        start = indptr[row]
        for first in range(start, indptr[row + 1]):
            value, target = np.float64(data[first]), gram[indices[first]]
            for second in range(start, first + 1):
                target[np.uint64(indices[second])] += value * data[second]
