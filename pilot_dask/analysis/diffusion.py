"""A diffusion map of the samples, on which new samples can be placed."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import eigsh

from pilot_dask.analysis.distances import strips, tail_signs, with_columns

N_COORDINATES = 2
# The neighbour whose distance is a sample's kernel width; a third of the way through a small cohort.
WIDTH_RANK = 40
# A sample's nearest neighbours count at least this much, or an outlier would take a coordinate for itself.
NEIGHBOUR_FLOOR = 0.05
# The floor ends in a ramp this steep: with a step, rounding would decide for the neighbour that sets the width.
FLOOR_SLOPE = 1e3
# A faint kernel as wide as the cohort keeps well-separated groups in their true order.
BACKGROUND = 0.02
# It halves at this share of the cohort's reach.
BACKGROUND_WIDTH = 0.2
# Samples are duplicates within float32 rounding of their median distance, or float64 rounding of their largest.
FLOAT32_ROUNDING = 1e-5
FLOAT64_ROUNDING = 1e-12
# These keep the kernel finite and clear of slow subnormal numbers.
SMALLEST_WIDTH = 1e-100
LARGEST_EXPONENT = 50
SMALLEST_DECAY = 1e-9
DENSE_SOLVER_LIMIT = 400
LANCZOS_VECTORS = 40


@dataclass(frozen=True)
class DiffusionMap:
    """Per fitted sample: its kernel width, its density and its row of the scaled eigenvectors."""

    widths: np.ndarray
    density: np.ndarray
    vectors: np.ndarray
    reach: float

    def place(self, distances: np.ndarray) -> np.ndarray:
        """Coordinates from distances to the fitted samples: one step of their random walk. Their own too."""
        walk = _kernel(distances, self.widths, self.reach) / np.sqrt(self.density)
        return walk @ self.vectors / walk.sum(axis=1, keepdims=True)


def diffusion_map(distances: np.ndarray) -> DiffusionMap:
    widths = local_widths(distances)
    reach = float(np.median(distances.max(axis=1)))
    affinity = _kernel(distances, widths, reach)
    # A walk that may stay where it is would be trapped on each isolated sample.
    np.fill_diagonal(affinity, 0)

    # Half of the density is divided out, and the walk is made symmetric, which keeps its eigenvalues.
    density = affinity.sum(axis=1)
    degree = affinity @ density**-0.5 / np.sqrt(density)
    scale = 1 / np.sqrt(density * degree)
    affinity *= scale
    affinity *= scale[:, None]

    values, vectors = _slowest_modes(affinity, start=widths)
    vectors = vectors / np.sqrt(degree)[:, None]
    vectors = vectors / vectors.std(axis=0) / np.maximum(1 - values, SMALLEST_DECAY)
    vectors = with_columns(vectors * tail_signs(vectors), N_COORDINATES)
    return DiffusionMap(widths, density, vectors / np.abs(vectors).max(), reach)


def _slowest_modes(walk: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues with their vectors, but for the first, which is the walk at rest."""
    n = len(walk)
    wanted = min(N_COORDINATES + 1, n)
    if n <= DENSE_SOLVER_LIMIT:
        values, vectors = linalg.eigh(walk, subset_by_index=[n - wanted, n - 1])
    else:
        values, vectors = eigsh(walk, wanted, which="LA", v0=start, ncv=LANCZOS_VECTORS, tol=1e-10)
    return values[::-1][1:], vectors[:, ::-1][:, 1:]


def local_widths(distances: np.ndarray) -> np.ndarray:
    """Each row's distance to a near neighbour. Its duplicates are no neighbours."""
    n = distances.shape[1]
    rank = int(np.clip(n // 3, min(2, n - 1), WIDTH_RANK))
    widths = np.empty(len(distances))
    for strip in strips(len(distances)):
        rows = np.sort(distances[strip], axis=1)
        rounding = np.maximum(FLOAT32_ROUNDING * rows[:, n // 2], FLOAT64_ROUNDING * rows[:, -1])
        n_duplicates = (rows <= rounding[:, None]).sum(axis=1)
        widths[strip] = rows[np.arange(len(rows)), np.minimum(n_duplicates + rank, n) - 1]
    return np.maximum(widths, SMALLEST_WIDTH)


def _kernel(distances: np.ndarray, widths: np.ndarray, reach: float) -> np.ndarray:
    kernel = np.empty(distances.shape)
    for strip in strips(len(distances)):
        rows = distances[strip]
        squared = rows**2
        row_widths = local_widths(rows)[:, None]
        local = np.exp(-np.minimum(squared / (row_widths * widths), LARGEST_EXPONENT))
        ramp = 1 + FLOOR_SLOPE * (1 - rows / np.maximum(row_widths, widths))
        background = BACKGROUND / (1 + squared / (BACKGROUND_WIDTH * reach) ** 2)
        kernel[strip] = np.maximum(local, NEIGHBOUR_FLOOR * ramp.clip(0, 1)) + background
    return kernel
