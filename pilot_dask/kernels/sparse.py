"""Sums over the stored values of a CSR block."""

import numpy as np

from pilot_dask.kernels import inlined, kernel, vector_kernel

# How many stored values are taken at a time.
GRAM_VALUES = 2**17


@kernel
def add_gram(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, gram: np.ndarray) -> None:
    """Add the lower triangle of X'X. Each row's indices must be sorted.

    Some rows at a time, it fills one row of the result after another, so that both stay in the cache.
    """
    n_rows, width = len(indptr) - 1, len(gram)
    step = max(1, GRAM_VALUES * n_rows // max(len(data), 1))
    for first in range(0, n_rows, step):
        last = min(first + step, n_rows)
        # Each column's stored values, as a linked list from its `newest`. For each value, `links` has the one before
        # it in its column, and the start of its row. All are counted from `offset`.
        offset = indptr[first]
        newest = np.full(width, -1)
        links = np.empty((indptr[last] - offset, 2), np.int32)
        for row in range(first, last):
            for at in range(indptr[row], indptr[row + 1]):
                links[at - offset, 0] = newest[indices[at]]
                links[at - offset, 1] = indptr[row] - offset
                newest[indices[at]] = at - offset
        for column in range(width):
            link = newest[column]
            target = gram[column]
            while link >= 0:
                # A value meets those of its row up to itself.
                value = data[offset + link]
                for at in range(np.uint64(offset + links[link, 1]), np.uint64(offset + link + 1)):
                    target[np.uint32(indices[at])] += value * data[at]
                link = links[link, 0]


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


@vector_kernel
def take_columns(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The CSR arrays of the columns that have one of `places` (the others have -1), and each row's sum of the rest."""
    taken = np.empty(len(values), values.dtype)
    columns = np.empty(len(values), indices.dtype)
    starts = np.zeros(len(indptr), indptr.dtype)
    rest = np.empty(len(indptr) - 1)
    n_taken = np.uint64(0)
    for row in range(len(rest)):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            # Every value is written, and the next overwrites it unless it was wanted.
            place = places[np.uint32(indices[at])]
            taken[n_taken] = values[at]
            columns[n_taken] = place
            n_taken += np.uint64(place >= 0)
        starts[row + 1] = n_taken
        # Two plain sums vectorise, where one that chooses its terms would not.
        rest[row] = _nan_sum(values, indptr[row], indptr[row + 1]) - _nan_sum(taken, starts[row], starts[row + 1])
    return taken[:n_taken].copy(), columns[:n_taken].copy(), starts, rest


@inlined
def _nan_sum(values: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for at in range(np.uint64(start), np.uint64(stop)):
        total += values[at] if values[at] == values[at] else 0
    return total


@kernel
def normalize_rows(
    counts: np.ndarray, indptr: np.ndarray, rest: np.ndarray, log_before: bool, log_after: float
) -> np.ndarray:
    """Each value over its row's total, of log2(1 + x) if `log_before`; then log(1 + `log_after` x) unless that is 0.

    `rest` is each row's total in the columns that were left out.
    """
    values = np.empty(len(counts))
    for row in range(len(indptr) - 1):
        own = values[indptr[row] : indptr[row + 1]]
        total = rest[row]
        for at, count in enumerate(counts[indptr[row] : indptr[row + 1]]):
            own[at] = np.log2(1 + np.float64(count)) if log_before and count != 1 else count
            total += 0.0 if np.isnan(own[at]) else own[at]
        scale = 1 / total if total > 0 else 1.0
        # Most counts are 1 or 2, and a logarithm costs more than all the rest.
        one, two = np.log1p(log_after * scale), np.log1p(2 * log_after * scale)
        for at in range(len(own)):
            if not log_after:
                own[at] *= scale
            elif (own[at] == 1) | (own[at] == 2):
                own[at] = one if own[at] == 1 else two
            else:
                own[at] = np.log1p(log_after * scale * own[at])
    return values
