"""The running sums behind PAM and the silhouette. A tile's rows are cells and its columns are candidates.

With d1 and d2 a cell's distances to its nearest and second-nearest medoid, the loss after adding candidate c is
`sums[0, c]` = the sum of min(d, d1). If c instead replaces the medoid in slot s, add `sums[1 + s, c]` = the sum
of min(d, d2) - min(d, d1) over that medoid's cells. A step only revises the cells whose d1, d2 or slot changed.
"""

import numpy as np

from pilot_dask.kernels import inlined, kernel

# So few terms keep all but the last digits of a float32 subtotal.
MOST_IN_SUBTOTAL = 64


@inlined
def _lower(a: float, b: float) -> float:
    """Unlike `min`, which minds NaN, this is one vector instruction."""
    return a if a < b else b


@kernel
def add_terms(
    tile: np.ndarray,
    lines: np.ndarray,
    first_place: int,
    places: np.ndarray,
    rows: np.ndarray,
    limits: np.ndarray,
    subtotal: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add min(d, high) - min(d, low) to each term's row of `sums`. Its `limits` are (high, low), and its distances d
    are on the tile's line `lines[place - first_place]`.

    Neighbouring terms of one row are first added in `subtotal`, which starts and ends as zeros. In float32, twice as
    many of them fit a vector.
    """
    number = subtotal.dtype.type
    n_in_subtotal = 0
    for term in range(len(places)):
        distances = tile[lines[places[term] - first_place]]
        high, low = limits[term, 0], limits[term, 1]
        for j in range(len(subtotal)):
            subtotal[j] += number(_lower(distances[j], high)) - number(_lower(distances[j], low))
        n_in_subtotal += 1
        if n_in_subtotal == MOST_IN_SUBTOTAL or term + 1 == len(places) or rows[term + 1] != rows[term]:
            total = sums[rows[term]]
            for j in range(len(subtotal)):
                total[j] += subtotal[j]
                subtotal[j] = 0
            n_in_subtotal = 0


@kernel
def nearest_two(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From medoids x cells: each cell's slot (the lowest of equals), and its two smallest distances."""
    n = distances.shape[1]
    slots = np.zeros(n, np.int64)
    first, second = np.empty(n), np.empty(n)
    for i in range(n):
        first[i] = second[i] = np.inf
    for slot in range(len(distances)):
        for i in range(n):
            d = distances[slot, i]
            nearest = first[i]
            farther = nearest if d < nearest else d
            second[i] = _lower(farther, second[i])
            slots[i] = slot if d < nearest else slots[i]
            first[i] = _lower(d, nearest)
    return slots, first, second
