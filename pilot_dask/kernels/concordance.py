"""Harrell's concordance of many rankings at once. With two times, it is the area under the ROC curve."""

import numpy as np

from pilot_dask.kernels import inlined, kernel


@kernel
def concordances(
    ranks: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray, latest_first: np.ndarray
) -> np.ndarray:
    """For each row: of the pairs in which one had the event while the other was still followed, the weighted share
    in which that one has the higher rank of risk. Equal ranks count half. NaN where there is no such pair.

    `ranks` run from 1. `latest_first` orders each row by falling time, and the censored before the events of a time.
    """
    n_rows, n = ranks.shape
    found = np.empty(n_rows)
    for row in range(n_rows):
        # A Fenwick tree of the weight at each rank, among those who outlasted the present time.
        outlasting = np.zeros(n + 1)
        total = concordant = comparable = 0.0
        order = latest_first[row]
        start = 0
        while start < n:
            # Events at the same time cannot be compared with each other, so they enter the tree together.
            stop = start + 1
            while stop < n and times[row, order[stop]] == times[row, order[start]] and events[row, order[start]]:
                stop += 1
            for at in order[start:stop]:
                if events[row, at]:
                    lower = _weight_up_to(outlasting, ranks[row, at] - 1)
                    lower_or_equal = _weight_up_to(outlasting, ranks[row, at])
                    concordant += weights[row, at] * (lower + lower_or_equal) / 2
                    comparable += weights[row, at] * total
            for at in order[start:stop]:
                _add_weight(outlasting, ranks[row, at], weights[row, at])
                total += weights[row, at]
            start = stop
        found[row] = concordant / comparable if comparable > 0 else np.nan
    return found


@inlined
def _weight_up_to(tree: np.ndarray, rank: int) -> float:
    weight = 0.0
    while rank > 0:
        weight += tree[rank]
        rank -= rank & -rank
    return weight


@inlined
def _add_weight(tree: np.ndarray, rank: int, weight: float) -> None:
    while rank < len(tree):
        tree[rank] += weight
        rank += rank & -rank
