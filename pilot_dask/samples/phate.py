"""PHATE (Moon et al. 2019) in two dimensions, at its usual settings."""

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from pilot_dask.errors import InputError

NEIGHBOURS = 5
DECAY = 40
MAX_TIME = 100
LEAST_AFFINITY = 1e-4
# Added to the transition probabilities before their logs are taken.
LEAST_PROBABILITY = 1e-7
MAX_POINTS = 5_000
MAX_STEPS, TOLERANCE = 300, 1e-3
# Points this near each other, in the plane and among the proportions, are at one place.
SAME_PLACE, SAME_PROPORTIONS = 1e-9, 1e-12


def phate(points: np.ndarray) -> np.ndarray:
    """Diffuse on a sharp adaptive kernel, take logs, and scale the distances between those down to a plane."""
    if len(points) > MAX_POINTS:
        raise InputError(f"proportions-phate takes up to {MAX_POINTS:,} samples. Use --method proportions.")
    affinity = _affinity(cdist(points, points))
    affinity = (affinity + affinity.T) / 2
    root = np.sqrt(affinity.sum(axis=1))
    values, vectors = linalg.eigh(affinity / root / root[:, None], driver="evd")
    diffused = (vectors * values ** _diffusion_time(np.abs(values))) @ vectors.T * root / root[:, None]
    potential = -np.log(np.maximum(diffused, 0) + LEAST_PROBABILITY)
    potential -= potential.mean(axis=0)
    return _in_plane(potential @ potential.T)


def _in_plane(inner: np.ndarray) -> np.ndarray:
    """Points with nearly these inner products: classical scaling starts, and SMACOF then lowers the stress."""
    n_points = len(inner)
    targets = np.sqrt(np.maximum(inner.diagonal() + inner.diagonal()[:, None] - 2 * inner, 0))
    values, vectors = linalg.eigh(inner, subset_by_index=[n_points - 2, n_points - 1])
    embedding = vectors * np.sqrt(np.maximum(values, 0))
    last_stress = np.inf
    for _ in range(MAX_STEPS):
        current = cdist(embedding, embedding)
        stress = ((current - targets) ** 2).sum()
        if last_stress - stress <= TOLERANCE * stress:
            break
        last_stress = stress
        ratio = np.divide(targets, current, out=np.zeros_like(current), where=current > SAME_PLACE)
        embedding = (ratio.sum(axis=1)[:, None] * embedding - ratio @ embedding) / n_points
    return embedding


def place_on_phate(points: np.ndarray, known: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    """A known point keeps its place; another takes the mean place of its neighbours."""
    distances = cdist(points, known)
    weights = np.where((distances == 0).any(axis=1, keepdims=True), distances == 0, _affinity(distances))
    return weights @ embedding / weights.sum(axis=1, keepdims=True)


def _affinity(distances: np.ndarray) -> np.ndarray:
    k = int(np.clip(distances.shape[1] - 2, 1, NEIGHBOURS))
    bandwidths = np.partition(distances, k, axis=1)[:, [k]]
    ratios = distances / np.maximum(bandwidths, SAME_PROPORTIONS)
    is_near = ratios < (-np.log(LEAST_AFFINITY)) ** (1 / DECAY)
    affinity = np.zeros_like(ratios)
    affinity[is_near] = np.exp(-(ratios[is_near] ** DECAY))
    return affinity


def _diffusion_time(spectrum: np.ndarray) -> int:
    """The knee of the von Neumann entropy: where two straight lines fit its curve best."""
    times = np.arange(MAX_TIME)
    powers = spectrum ** (times[:, None] + 1)
    entropy = special.entr(powers / powers.sum(axis=1, keepdims=True)).sum(axis=1)
    knees = times[1:-1, None]
    misfits = _line_misfits(times, entropy, times <= knees) + _line_misfits(times, entropy, times >= knees)
    return int(knees[misfits.argmin(), 0])


def _line_misfits(x: np.ndarray, y: np.ndarray, is_in: np.ndarray) -> np.ndarray:
    """For each row of `is_in`, the summed absolute residuals of the least-squares line through those points."""

    def centred(values: np.ndarray) -> np.ndarray:
        means = is_in @ values / is_in.sum(axis=1)
        return np.where(is_in, values - means[:, None], 0)

    across, up = centred(x), centred(y)
    slopes = (across * up).sum(axis=1) / (across**2).sum(axis=1)
    return np.abs(up - slopes[:, None] * across).sum(axis=1)
