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


@kernel
def add_rows(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, targets: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row to the row of `sums` that is its target; a negative target takes nothing."""
    for row in range(len(targets)):
        if targets[row] >= 0:
            total = sums[targets[row]]
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total[np.uint32(indices[at])] += values[at]
