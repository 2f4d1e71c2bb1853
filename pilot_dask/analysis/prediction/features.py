"""Coordinates in which a linear model is a kernel model on exp(-d^2 / 2) of the distances."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

# In a larger cohort the kernel is known through this many samples (Nystrom's method).
MAX_ANCHORS = 1_000
# The directions after these are so faint that the ridge would silence them.
MAX_FEATURES = 300
FAINTEST = 1e-8


@dataclass(frozen=True)
class KernelMap:
    """A sample's features are its kernel values to the `anchors`, some of the cohort's samples, times `axes`."""

    anchors: np.ndarray
    bandwidth: float
    axes: np.ndarray

    def features(self, to_anchors: np.ndarray) -> np.ndarray:
        return _kernel(to_anchors, self.bandwidth) @ self.axes


def kernel_map(distances: np.ndarray) -> KernelMap:
    anchors = np.linspace(0, len(distances) - 1, min(len(distances), MAX_ANCHORS)).astype(int)
    among_anchors = distances[np.ix_(anchors, anchors)]
    # Any method's distances get the size of those between unit vectors, whose mean square is 2.
    bandwidth = float(np.sqrt((among_anchors**2).mean() / 2)) or 1.0
    strongest = [max(len(anchors) - MAX_FEATURES, 0), len(anchors) - 1]
    values, vectors = linalg.eigh(_kernel(among_anchors, bandwidth), subset_by_index=strongest)
    # This also drops the negative directions of a distance that is not Euclidean.
    is_real = values > FAINTEST * values.max()
    return KernelMap(anchors, bandwidth, vectors[:, is_real] / np.sqrt(values[is_real]))


def _kernel(distances: np.ndarray, bandwidth: float) -> np.ndarray:
    return np.exp(-0.5 * (distances / bandwidth) ** 2)
