"""Gaussian mixtures by EM, in steps that work on one block of rows or on many."""

from typing import NamedTuple

import numpy as np

# Few enough to stay in the cache.
WHITE_VALUES = 2**17
# Rows that a component hardly claims are left out of its sums, which is most rows in many dimensions.
NEGLIGIBLE = 1e-9
MAX_STEPS, TOLERANCE = 100, 1e-3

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
    centre = x[:: -(-len(x) // 256)].mean(axis=0)
    values = np.ones((x.shape[1] + 1, len(x)), x.dtype)
    for start in range(0, len(x), 1024):
        values[:-1, start : start + 1024] = (x[start : start + 1024] - centre).T
    return Columns(values, centre)


def whitening(weights: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each component's W and c, with which the log of its weight times its density is c - |W (x - mean)|^2."""
    whiteners = np.linalg.inv(np.linalg.cholesky(2 * covariances))
    with np.errstate(divide="ignore"):
        return whiteners, np.log(weights) + np.log(whiteners.diagonal(0, 1, 2) / np.sqrt(np.pi)).sum(axis=1)


def log_joint(points: Columns, mixture: Mixture) -> np.ndarray:
    """Components x points: the log of weight times density, in the precision of the points."""
    is_used, (values, centre) = mixture.weights > 0, points
    weights, means, covariances = (part[is_used] for part in mixture)
    k, width = means.shape
    whiteners, constants = whitening(weights, covariances)
    # One product whitens a point for every component; the row of ones carries the means.
    stacked = np.concatenate([whiteners, -whiteners @ (means - centre)[..., None]], axis=2).reshape(k * width, -1)
    stacked, step = stacked.astype(values.dtype), max(WHITE_VALUES // (k * width), 256)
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
    # Short of where float32 turns denormal, and slow.
    np.exp(np.maximum(joint, -80, out=joint), out=joint)
    return top + np.log(joint.sum(axis=0))


def weighted_sums(x: np.ndarray, shares: np.ndarray, origins: np.ndarray, log_likelihood: float = 0.0) -> Sums:
    """Each component's weight, and first and second moments about its origin. `shares` is components x rows."""
    k, width = origins.shape
    sizes, firsts, seconds = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width))
    for component, share in enumerate(shares):
        rows = np.flatnonzero(share > NEGLIGIBLE)
        root = np.sqrt(share[rows], dtype=float)
        deviations = (x[rows] - origins[component]) * root[:, None]
        sizes[component], firsts[component] = root @ root, root @ deviations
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
    prior, previous, points = sums[2].sum(axis=0) / len(x), -np.inf, as_columns(x)
    mixture = maximise(sums, centres, ridge, prior, strength)
    for _ in range(MAX_STEPS if k > 1 else 0):
        sums = expect(x, log_joint(points, mixture), mixture.means)
        mixture = maximise(sums, mixture.means, ridge, prior, strength)
        if abs(sums[3] - previous) < TOLERANCE * len(x):
            break
        previous = sums[3]
    return mixture


def k_means(x: np.ndarray, k: int, rng: np.random.Generator, n_starts: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Labels and centres: the best of some runs of Lloyd's steps from a greedy k-means++ start."""
    mean = x.mean(axis=0, dtype=float)
    x = x - mean
    norms = np.einsum("ij,ij->i", x, x)

    def squared_to(centres: np.ndarray) -> np.ndarray:
        return np.maximum(np.einsum("ij,ij->i", centres, centres)[:, None] - 2 * centres @ x.T + norms, 0)

    def one_run() -> tuple[float, np.ndarray, np.ndarray]:
        centres = np.repeat(x[rng.integers(len(x), size=1)], k, axis=0)
        nearest = squared_to(centres[:1])[0]
        for at in range(1, k):
            trials = x[
                np.searchsorted(nearest.cumsum(), rng.random(4 + int(np.log(k))) * nearest.sum()).clip(0, len(x) - 1)
            ]
            options = np.minimum(squared_to(trials), nearest)
            best = options.sum(axis=1).argmin()
            centres[at], nearest = trials[best], options[best]
        loss = np.inf
        for _ in range(MAX_STEPS):
            squared = squared_to(centres)
            labels, previous, loss = squared.argmin(axis=0), loss, squared.min(axis=0).sum()
            members = (labels == np.arange(k)[:, None]).astype(float)
            sizes = members.sum(axis=1, keepdims=True)
            centres = np.where(sizes > 0, members @ x / np.maximum(sizes, 1), centres)
            if previous - loss <= TOLERANCE * loss:
                break
        return loss, labels, centres + mean

    return min((one_run() for _ in range(n_starts)), key=lambda run: run[0])[1:]
