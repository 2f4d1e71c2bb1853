"""What the cells of each sample are surrounded by, as sums."""

from dataclasses import dataclass

import numpy as np

# Sums are kept for rings about each image's centre, so that its inner and outer halves can be compared.
N_RINGS = 8
# With this, the log of a count is right on average.
HALF = 0.5


@dataclass(frozen=True)
class Surroundings:
    """The contacts of each pair of states, as `Neighbours` has them, and the cells in each niche.

    Each is samples x columns or, before `total`, rings x samples x columns.
    """

    observed: np.ndarray
    expected: np.ndarray
    niches: np.ndarray

    def total(self, copies: np.ndarray | None = None) -> "Surroundings":
        """`copies` says how often each ring counts: in all samples alike, or as rings x samples."""
        weights = np.ones(N_RINGS) if copies is None else copies
        weights = weights.reshape(N_RINGS, -1, 1)
        return Surroundings(*((sums * weights).sum(axis=0) for sums in (self.observed, self.expected, self.niches)))


def usual_ratios(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each pair's ratio of observed to expected contacts, over all samples."""
    return (observed.sum(axis=0) + HALF) / (expected.sum(axis=0) + HALF)
