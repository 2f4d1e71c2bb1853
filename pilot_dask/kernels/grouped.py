"""Sums over the rows of a block, by group."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def add_deviations(
    block: np.ndarray, groups: np.ndarray, origin: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """Add each row's deviation from `origin`, and its square, to its group's totals."""
    for row in range(block.shape[0]):
        group = np.uint64(groups[row])
        for feature in range(block.shape[1]):
            deviation = block[row, feature] - origin[feature]
            sums[group, feature] += deviation
            squares[group, feature] += deviation * deviation
