"""The silhouette, from each item's summed distance to each cluster."""

import numpy as np


def silhouettes(sums: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`sums[i, c]` adds item i's distances to the `sizes[c]` members of cluster c. A singleton gets 0."""
    items = np.arange(len(labels))
    own = sums[items, labels] / np.maximum(sizes[labels] - 1, 1)
    means = np.where(sizes > 0, sums / np.maximum(sizes, 1), np.inf)
    means[items, labels] = np.inf
    other = means.min(axis=1)
    is_defined = (sizes[labels] > 1) & np.isfinite(other) & (np.maximum(own, other) > 0)
    return np.divide(other - own, np.maximum(own, other), out=np.zeros(len(labels)), where=is_defined)
