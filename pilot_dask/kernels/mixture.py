"""Gaussian mixtures by EM, in steps that work on one block of rows or on many."""

import math
from typing import NamedTuple

import numpy as np

# Few enough to stay in the cache.
WHITE_VALUES, TRANSPOSED_ROWS = 2**17, 1024
FEWEST_WHITENED = 256
# The mean of about this many points is near enough to serve as the origin.
CENTRE_POINTS = 256
# Short of where float32 turns denormal, and slow.
LEAST_LOG = -80
# Rows that a component hardly claims are left out of its sums, which is most rows in many dimensions.
NEGLIGIBLE = 1e-9
MAX_STEPS = 100
# EM stops at this gain in the mean log-likelihood, and k-means when a step removes this share of the loss.
TOLERANCE = 1e-3

# Each component's weight, first moments and second moments; and the log-likelihood. A tuple, so that sums add up.
Sums = tuple[np.ndarray, np.ndarray, np.ndarray, float]


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Columns(NamedTuple):
    """Points less their `centre`, as the columns of `values`, whose last row is ones."""

    values: np.ndarray
    centre: np.ndarray


def as_columns(x: np.ndarray) -> Columns:
    centre = x[:: math.ceil(len(x) / CENTRE_POINTS)].mean(axis=0)
    values = np.ones((x.shape[1] + 1, len(x)), x.dtype)
    for start in range(0, len(x), TRANSPOSED_ROWS):
        rows = slice(start, start + TRANSPOSED_ROWS)
        values[:-1, rows] = (x[rows] - centre).T
    return Columns(values, centre)


def whitening(weights: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each component's W and c, with which the log of its weight times its density is c - |W (x - mean)|^2."""
    whiteners = np.linalg.inv(np.linalg.cholesky(2 * covariances))
    with np.errstate(divide="ignore"):
        return whiteners, np.log(weights) + np.log(whiteners.diagonal(0, 1, 2) / np.sqrt(np.pi)).sum(axis=1)


def log_joint(points: Columns, mixture: Mixture) -> np.ndarray:
    """Components x points: the log of weight times density, in the precision of the points."""
    values, centre = points
    is_used = mixture.weights > 0
    weights, means, covariances = (part[is_used] for part in mixture)
    k, width = means.shape
    whiteners, constants = whitening(weights, covariances)
    # One product whitens a point for every component; the row of ones carries the means.
    stacked = np.concatenate([whiteners, -whiteners @ (means - centre)[..., None]], axis=2).reshape(k * width, -1)
    stacked = stacked.astype(values.dtype)
    step = max(WHITE_VALUES // (k * width), FEWEST_WHITENED)
    joint = np.empty((k, values.shape[1]), values.dtype)
    for start in range(0, values.shape[1], step):
        white = (stacked @ values[:, start : start + step]).reshape(k, width, -1)
        np.einsum("kdn,kdn->kn", white, white, out=joint[:, start : start + step])
    np.subtract(constants[:, None].astype(joint.dtype), joint, out=joint)
    if is_used.all():
        return joint
    padded = np.full((len(is_used), joint.shape[1]), -np.inf, joint.dtype)
    padded[is_used] = joint
    return padded


def log_density(joint: np.ndarray) -> np.ndarray:
    """Of each point. `joint` becomes the components' shares of it, not yet scaled to a sum of 1."""
    top = joint.max(axis=0)
    joint -= top
    np.exp(np.maximum(joint, LEAST_LOG, out=joint), out=joint)
    return top + np.log(joint.sum(axis=0))


def weighted_sums(x: np.ndarray, shares: np.ndarray, origins: np.ndarray, log_likelihood: float = 0.0) -> Sums:
    """Each component's weight, and first and second moments about its origin. `shares` is components x rows."""
    k, width = origins.shape
    sizes, firsts, seconds = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width))
    for component, share in enumerate(shares):
        rows = np.flatnonzero(share > NEGLIGIBLE)
        root = np.sqrt(share[rows], dtype=float)
        deviations = (x[rows] - origins[component]) * root[:, None]
        sizes[component] = root @ root
        firsts[component] = root @ deviations
        seconds[component] = deviations.T @ deviations
    return sizes, firsts, seconds, log_likelihood


def expect(x: np.ndarray, joint: np.ndarray, means: np.ndarray) -> Sums:
    """EM's first step, from the rows' `log_joint`, which is destroyed. The sums of several blocks add up."""
    log_likelihood = log_density(joint).sum(dtype=float)
    return weighted_sums(x, joint / joint.sum(axis=0), means, log_likelihood)


def maximise(
    sums: Sums, origins: np.ndarray, ridge: float, prior: np.ndarray | None = None, strength: float = 0
) -> Mixture:
    """Each covariance is drawn to `prior` as if by `strength` rows, and gets a `ridge`."""
    sizes, firsts, seconds, _ = sums
    shifts = firsts / np.maximum(sizes, 1e-300)[:, None]
    scatter = seconds - firsts[:, :, None] * shifts[:, None] + (0 if prior is None else strength * prior)
    covariances = scatter / np.maximum(sizes + strength, 1e-300)[:, None, None] + ridge * np.eye(origins.shape[1])
    return Mixture(sizes / sizes.sum(), origins + shifts, covariances)


def fit_mixture(x: np.ndarray, k: int, rng: np.random.Generator, ridge: float, strength: float) -> Mixture:
    """EM from k-means. The prior is the covariance within those first clusters; unused components weigh 0."""
    labels, centres = k_means(x, k, rng)
    sums = weighted_sums(x, np.eye(k)[:, labels], centres)
    _, _, scatters, _ = sums
    prior = scatters.sum(axis=0) / len(x)
    mixture = maximise(sums, centres, ridge, prior, strength)
    if k == 1:
        return mixture
    points = as_columns(x)
    previous = -np.inf
    for _ in range(MAX_STEPS):
        sums = expect(x, log_joint(points, mixture), mixture.means)
        mixture = maximise(sums, mixture.means, ridge, prior, strength)
        *_, log_likelihood = sums
        if abs(log_likelihood - previous) < TOLERANCE * len(x):
            break
        previous = log_likelihood
    return mixture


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
    return np.maximum(np.einsum("ij,ij->i", centres, centres)[:, None] - 2 * centres @ x.T + norms, 0)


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
    previous = np.inf
    for _ in range(MAX_STEPS):
        squared = _squared_distances(centres, x, norms)
        labels = squared.argmin(axis=0)
        loss = squared.min(axis=0).sum()
        members = (labels == np.arange(len(centres))[:, None]).astype(float)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ x / np.maximum(sizes, 1), centres)
        if previous - loss <= TOLERANCE * loss:
            break
        previous = loss
    return loss, labels, centres
