"""The running sums behind PAM and the silhouette. A tile's rows are cells and its columns are candidates.

With d1 and d2 a cell's distances to its nearest and second-nearest medoid, the loss after adding candidate c is
`sums[0, c]` = the sum of min(d, d1). If c instead replaces the medoid in slot s, add `sums[1 + s, c]` = the sum
of min(d, d2) - min(d, d1) over that medoid's cells. A step only revises the cells whose d1, d2 or slot changed.
"""

import numpy as np

from pilot_dask.kernels import inlined, kernel


@inlined
def _lower(a: float, b: float) -> float:
    """Unlike `min`, which minds NaN, this is one vector instruction."""
    return a if a < b else b


@kernel
def revise(tile: np.ndarray, lines: np.ndarray, slots: np.ndarray, limits: np.ndarray, sums: np.ndarray) -> None:
    """Swap each cell's old terms for its new ones. It is on `lines[i]` of the tile, with `slots[i]` = (old, new)
    and `limits[i]` = (old d1, new d1, old d2, new d2). Without rows for the slots, only `sums[0]` is kept."""
    width = tile.shape[1]
    added = sums[0]
    for i in range(len(lines)):
        distances = tile[lines[i]]
        old_1, new_1, old_2, new_2 = limits[i, 0], limits[i, 1], limits[i, 2], limits[i, 3]
        if len(sums) == 1:
            for j in range(width):
                d = np.float64(distances[j])
                added[j] += _lower(d, new_1) - _lower(d, old_1)
            continue
        left, joined = sums[1 + slots[i, 0]], sums[1 + slots[i, 1]]
        if slots[i, 0] == slots[i, 1] and old_1 == new_1:
            # Only the second-nearest medoid has changed, which is the commonest case.
            for j in range(width):
                d = np.float64(distances[j])
                joined[j] += _lower(d, new_2) - _lower(d, old_2)
        elif slots[i, 0] == slots[i, 1]:
            # The cell stays in its slot, whose medoid is a new one.
            for j in range(width):
                d = np.float64(distances[j])
                change = _lower(d, new_1) - _lower(d, old_1)
                added[j] += change
                joined[j] += _lower(d, new_2) - _lower(d, old_2) - change
        else:
            # The cell moves to another slot.
            for j in range(width):
                d = np.float64(distances[j])
                before, after = _lower(d, old_1), _lower(d, new_1)
                added[j] += after - before
                left[j] -= _lower(d, old_2) - before
                joined[j] += _lower(d, new_2) - after


@kernel
def add_by_cluster(tile: np.ndarray, lines: np.ndarray, clusters: np.ndarray, sums: np.ndarray) -> None:
    """Add each cell's line of the tile to `sums[c]`, for each c in its row of `clusters`."""
    for i in range(len(lines)):
        distances = tile[lines[i]]
        for cluster in clusters[i]:
            total = sums[cluster]
            for j in range(len(distances)):
                total[j] += distances[j]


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
