"""PERMANOVA's sum of squares for a plain grouping, in time that falls with the number of groups."""

import numpy as np

from pilot_dask.kernels import vector_kernel


@vector_kernel
def between_groups(gram: np.ndarray, orders: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """For each row of `orders`, whose runs between `bounds` are the groups' members."""
    explained = np.zeros(len(orders))
    for at in range(len(orders)):
        for group in range(len(bounds) - 1):
            members = orders[at, bounds[group] : bounds[group + 1]]
            # The matrix is symmetric, so each pair of members is read once.
            total = 0.0
            for first in range(len(members)):
                row = gram[members[first]]
                total += row[members[first]]
                for second in range(first):
                    total += 2 * row[members[second]]
            explained[at] += total / len(members)
    return explained
