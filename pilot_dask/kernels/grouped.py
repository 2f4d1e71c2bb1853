"""Sums over the rows of a block, by group."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def add_deviations(block: np.ndarray, groups: np.ndarray, origin: np.ndarray, totals: np.ndarray) -> None:
    """Add each row's deviation from `origin` to `totals[its group, 0]`, and the square to `totals[its group, 1]`."""
    for row in range(block.shape[0]):
        sums, squares = totals[groups[row], 0], totals[groups[row], 1]
        for feature in range(block.shape[1]):
            deviation = block[row, feature] - origin[feature]
            sums[feature] += deviation
            squares[feature] += deviation * deviation
