"""PHATE (Moon et al. 2019) in two dimensions, at its usual settings."""

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from pilot_dask.errors import InputError

NEIGHBOURS, DECAY, MAX_TIME = 5, 40, 100
MAX_POINTS = 5_000
MAX_STEPS, TOLERANCE = 300, 1e-3


def phate(points: np.ndarray) -> np.ndarray:
    """Diffuse on a sharp adaptive kernel, take logs, and scale the distances between those down to a plane."""
    if len(points) > MAX_POINTS:
        raise InputError(f"proportions-phate takes up to {MAX_POINTS:,} samples. Use --method proportions.")
    affinity = _affinity(cdist(points, points))
    affinity = (affinity + affinity.T) / 2
    root = np.sqrt(affinity.sum(axis=1))
    values, vectors = linalg.eigh(affinity / root / root[:, None], driver="evd")
    diffused = (vectors * values ** _diffusion_time(np.abs(values))) @ vectors.T * root / root[:, None]
    potential = -np.log(np.maximum(diffused, 0) + 1e-7)
    potential -= potential.mean(axis=0)
    inner = potential @ potential.T
    targets = np.sqrt(np.maximum(inner.diagonal() + inner.diagonal()[:, None] - 2 * inner, 0))

    # Classical scaling starts, and SMACOF then lowers the stress.
    values, vectors = linalg.eigh(inner, subset_by_index=[len(inner) - 2, len(inner) - 1])
    embedding, stress = vectors * np.sqrt(np.maximum(values, 0)), np.inf
    for _ in range(MAX_STEPS):
        current = cdist(embedding, embedding)
        previous, stress = stress, ((current - targets) ** 2).sum()
        if previous - stress <= TOLERANCE * stress:
            break
        ratio = np.divide(targets, current, out=np.zeros_like(current), where=current > 1e-9)
        embedding = (ratio.sum(axis=1)[:, None] * embedding - ratio @ embedding) / len(points)
    return embedding


def place_on_phate(points: np.ndarray, known: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    """A known point keeps its place; another takes the mean place of its neighbours."""
    distances = cdist(points, known)
    weights = np.where((distances == 0).any(axis=1, keepdims=True), distances == 0, _affinity(distances))
    return weights @ embedding / weights.sum(axis=1, keepdims=True)


def _affinity(distances: np.ndarray) -> np.ndarray:
    k = min(NEIGHBOURS, max(distances.shape[1] - 2, 1))
    ratios = distances / np.maximum(np.partition(distances, k, axis=1)[:, [k]], 1e-12)
    affinity, is_near = np.zeros_like(ratios), ratios < (-np.log(1e-4)) ** (1 / DECAY)
    affinity[is_near] = np.exp(-(ratios[is_near] ** DECAY))
    return affinity


def _diffusion_time(spectrum: np.ndarray) -> int:
    """The knee of the von Neumann entropy: where two straight lines fit its curve best."""
    times = np.arange(MAX_TIME)
    powers = spectrum ** (times[:, None] + 1)
    entropy = special.entr(powers / powers.sum(axis=1, keepdims=True)).sum(axis=1)

    knees = times[1:-1, None]

    def misfits(is_in: np.ndarray) -> np.ndarray:
        x, y = ((each - (is_in @ each / is_in.sum(axis=1))[:, None]) * is_in for each in (times, entropy))
        return np.abs(y - x * ((x * y).sum(axis=1) / (x * x).sum(axis=1))[:, None]).sum(axis=1)

    return int(knees[(misfits(times <= knees) + misfits(times >= knees)).argmin(), 0])
