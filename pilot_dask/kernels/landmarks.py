"""Sharing cells among their nearest landmarks."""

import numpy as np

from pilot_dask.kernels import kernel, vector_kernel


@vector_kernel
def share_cells(
    block: np.ndarray,
    states: np.ndarray,
    bounds: np.ndarray,
    slopes: np.ndarray,
    offsets: np.ndarray,
    nearest: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Fill each cell's row of `nearest` with landmarks of its state, and of `shares` with weights that sum to 1.

    A state's landmarks lie between its `bounds`. `offsets[j] - slopes[j] . cell` is the squared distance to landmark
    j, less a term that is the same for all. A landmark's weight is how much nearer it is than the first one left out,
    so the weights change smoothly with the cell and need no bandwidth.
    """
    n_shared = nearest.shape[1]
    cell = np.empty(block.shape[1])
    squares = np.empty(n_shared + 1)
    found = np.empty(n_shared + 1, np.int64)
    for row in range(len(block)):
        first, stop = bounds[states[row]], bounds[states[row] + 1]
        for feature in range(len(cell)):
            cell[feature] = block[row, feature]
        for rank in range(n_shared + 1):
            squares[rank] = np.inf
            found[rank] = first

        for landmark in range(first, stop):
            square = offsets[landmark]
            for feature in range(len(cell)):
                square -= slopes[landmark, feature] * cell[feature]
            if square < squares[n_shared]:
                rank = n_shared
                while rank > 0 and square < squares[rank - 1]:
                    squares[rank] = squares[rank - 1]
                    found[rank] = found[rank - 1]
                    rank -= 1
                squares[rank] = square
                found[rank] = landmark

        left_out = squares[min(n_shared, stop - first - 1)]
        total = 0.0
        for rank in range(n_shared):
            total += max(left_out - squares[rank], 0.0)
        for rank in range(n_shared):
            nearest[row, rank] = found[rank]
            shares[row, rank] = max(left_out - squares[rank], 0.0) / total if total > 0 else 0.0
        if total == 0:
            shares[row, 0] = 1.0


@kernel
def add_shares(places: np.ndarray, columns: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> None:
    """Add each cell's `shares` to its `columns`, in the row of `sums` at its place."""
    for row in range(len(places)):
        for rank in range(columns.shape[1]):
            sums[places[row], columns[row, rank]] += shares[row, rank]


@kernel
def add_dense_rows(block: np.ndarray, places: np.ndarray, sums: np.ndarray) -> None:
    """Add each cell to the first columns of the row of `sums` at its place."""
    for row in range(len(places)):
        total = sums[places[row]]
        for feature in range(block.shape[1]):
            total[feature] += block[row, feature]
