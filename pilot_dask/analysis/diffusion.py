"""A diffusion map of the samples, on which new samples can be placed."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import eigsh

# A sample's nearest neighbours count at least this much, or an outlier would take a coordinate for itself.
NEIGHBOUR_FLOOR = 0.05
# A faint kernel as wide as the cohort keeps well-separated groups in their true order.
BACKGROUND = 0.02
DENSE_SOLVER_LIMIT = 400


@dataclass(frozen=True)
class DiffusionMap:
    """Per cohort sample: its kernel width, its density and its row of the scaled eigenvectors."""

    widths: np.ndarray
    density: np.ndarray
    vectors: np.ndarray
    reach: float

    def place(self, distances: np.ndarray) -> np.ndarray:
        """Coordinates from distances to the cohort: one step of its random walk. Its own samples too."""
        walk = _kernel(distances, self.widths, self.reach) / np.sqrt(self.density)
        return walk @ self.vectors / walk.sum(axis=1, keepdims=True)


def diffusion_map(distances: np.ndarray, n_coordinates: int = 2) -> DiffusionMap:
    widths, reach = local_widths(distances), float(np.median(distances.max(axis=1)))
    affinity = _kernel(distances, widths, reach)
    # A walk that may stay where it is would be trapped on each isolated sample.
    np.fill_diagonal(affinity, 0)
    density = affinity.sum(axis=1)
    degree = affinity @ density**-0.5 / np.sqrt(density)
    scale = 1 / np.sqrt(density * degree)
    affinity *= scale
    affinity *= scale[:, None]

    n, wanted = len(distances), min(n_coordinates + 1, len(distances))
    if n <= DENSE_SOLVER_LIMIT:
        values, vectors = linalg.eigh(affinity, subset_by_index=[n - wanted, n - 1])
    else:
        values, vectors = eigsh(affinity, wanted, which="LA", v0=widths, ncv=max(40, 3 * wanted), tol=1e-10)
    values, vectors = values[-2::-1], vectors[:, -2::-1] / np.sqrt(degree)[:, None]
    vectors = vectors / vectors.std(axis=0) / np.maximum(1 - values, 1e-9)
    # The long tail of each coordinate points up.
    vectors *= np.where(((vectors - vectors.mean(axis=0)) ** 3).sum(axis=0) < 0, -1, 1)
    vectors = np.pad(vectors, [(0, 0), (0, n_coordinates - vectors.shape[1])])
    return DiffusionMap(widths, density, vectors / np.abs(vectors).max(), reach)


def local_widths(distances: np.ndarray) -> np.ndarray:
    """Each row's distance to a near neighbour. Its duplicates, to float32 rounding, are no neighbours."""
    n = distances.shape[1]
    rank = int(np.clip(n // 3, min(2, n - 1), 40))
    widths = []
    for start in range(0, len(distances), 256):
        rows = np.sort(distances[start : start + 256], axis=1)
        n_duplicates = (rows <= np.maximum(1e-5 * rows[:, [n // 2]], 1e-12 * rows[:, -1:])).sum(axis=1)
        widths.append(rows[np.arange(len(rows)), np.minimum(n_duplicates + rank, n) - 1])
    return np.maximum(np.concatenate(widths), 1e-100)


def _kernel(distances: np.ndarray, widths: np.ndarray, reach: float) -> np.ndarray:
    kernel = np.empty(distances.shape)
    for start in range(0, len(distances), 128):
        rows = distances[start : start + 128]
        own, squared = local_widths(rows)[:, None], rows**2
        local = np.exp(-np.minimum(squared / (own * widths), 50))
        # The floor ends in a steep ramp: with a step, rounding would decide for the neighbour that sets the width.
        floor = NEIGHBOUR_FLOOR * (1 + 1e3 * (1 - rows / np.maximum(own, widths))).clip(0, 1)
        kernel[start : start + 128] = np.maximum(local, floor) + BACKGROUND / (1 + 25 * squared / reach**2)
    return kernel
