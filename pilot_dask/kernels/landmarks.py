"""Sharing cells among their nearest landmarks."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def share_cells(
    products: np.ndarray, offsets: np.ndarray, first: int, rows: np.ndarray, nearest: np.ndarray, shares: np.ndarray
) -> None:
    """Fill these `rows` of `nearest` with landmarks, counted from `first`, and of `shares` with weights that sum to 1.

    `offsets[j] - products[i, j]` is the squared distance of cell i to landmark j, less a term that is the same for all
    landmarks. A landmark's weight is how much nearer it is than the first one left out, so the weights change smoothly
    with the cell and need no bandwidth.
    """
    n_shared = nearest.shape[1]
    squares = np.empty(n_shared + 1)
    found = np.empty(n_shared + 1, np.int64)
    for at in range(len(rows)):
        for rank in range(n_shared + 1):
            squares[rank] = np.inf
            found[rank] = first

        bar = squares[n_shared]
        for landmark in range(len(offsets)):
            square = offsets[landmark] - products[at, landmark]
            if square < bar:
                rank = n_shared
                while rank > 0 and square < squares[rank - 1]:
                    squares[rank] = squares[rank - 1]
                    found[rank] = found[rank - 1]
                    rank -= 1
                squares[rank] = square
                found[rank] = first + landmark
                bar = squares[n_shared]

        row = rows[at]
        left_out = squares[min(n_shared, len(offsets) - 1)]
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
