"""k-means, as the start of a mixture or of a network."""

import numpy as np
from scipy import sparse

MAX_STEPS = 100
# It stops when a step removes this share of the loss.
TOLERANCE = 1e-3


def k_means(x: np.ndarray, k: int, rng: np.random.Generator, n_starts: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Labels and centres: the best of some runs of Lloyd's steps from a greedy k-means++ start."""
    mean = x.mean(axis=0, dtype=float)
    x = x - mean
    norms = np.einsum("ij,ij->i", x, x)
    runs = [_lloyd(x, norms, _first_centres(x, norms, k, rng)) for _ in range(n_starts)]
    _, labels, centres = min(runs, key=lambda run: run[0])
    return labels, centres + mean


def _squared_distances(centres: np.ndarray, x: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Centres x points. `norms` are the points' squared lengths."""
    squared = -2 * centres @ x.T
    squared += np.einsum("ij,ij->i", centres, centres)[:, None]
    squared += norms
    return np.maximum(squared, 0, out=squared)


def _first_centres(x: np.ndarray, norms: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Each next centre is the best of a few points, drawn by their squared distance to the centres so far."""
    n_trials = 4 + int(np.log(k))
    centres = np.repeat(x[rng.integers(len(x), size=1)], k, axis=0)
    [nearest] = _squared_distances(centres[:1], x, norms)
    for at in range(1, k):
        drawn = np.searchsorted(nearest.cumsum(), rng.random(n_trials) * nearest.sum())
        trials = x[drawn.clip(0, len(x) - 1)]
        nearest_with_trial = np.minimum(_squared_distances(trials, x, norms), nearest)
        best = nearest_with_trial.sum(axis=1).argmin()
        centres[at] = trials[best]
        nearest = nearest_with_trial[best]
    return centres


def _lloyd(x: np.ndarray, norms: np.ndarray, centres: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, labels and centres at which Lloyd's steps settle. A centre without points stays where it is."""
    points = np.arange(len(x))
    previous = np.inf
    for _ in range(MAX_STEPS):
        squared = _squared_distances(centres, x, norms)
        labels = squared.argmin(axis=0)
        loss = squared[labels, points].sum()
        members = sparse.csc_matrix((np.ones(len(x)), labels, np.arange(len(x) + 1)), squared.shape)
        sizes = np.bincount(labels, minlength=len(centres))[:, None]
        centres = np.where(sizes > 0, members @ x / np.maximum(sizes, 1), centres)
        if previous - loss <= TOLERANCE * loss:
            break
        previous = loss
    return loss, labels, centres
