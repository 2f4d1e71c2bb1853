"""A chance number for each cell, and sharing cells among their nearest landmarks."""

import math

import numpy as np

from pilot_dask.kernels import inlined, kernel, vector_kernel

# A key rests on this many leading bits of a sum, so that rounding in an embedding leaves it as it is.
KEY_BITS = 12
GOLDEN_RATIO = (1 + 5**0.5) / 2


@kernel
def row_keys(block: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 for each row, which looks random but follows from the row's values alone."""
    weights = np.arange(1, block.shape[1] + 1) * GOLDEN_RATIO % 1
    keys = np.empty(len(block))
    for row in range(len(block)):
        plain, rooted = 0.0, 0.0
        for feature in range(block.shape[1]):
            plain += weights[feature] * block[row, feature]
            rooted += (1 - weights[feature]) * math.sqrt(abs(block[row, feature]))
        mixed = _scrambled(_scrambled(_leading_bits(plain)) + _leading_bits(rooted))
        keys[row] = (mixed >> np.uint64(11)) / 2.0**53
    return keys


@inlined
def _leading_bits(value: float) -> np.uint64:
    return np.float64(value).view(np.uint64) >> np.uint64(52 - KEY_BITS)


@inlined
def _scrambled(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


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
