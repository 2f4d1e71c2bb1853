"""Gaussian mixtures by EM, in steps that work on one block of rows or on many."""

import math
from collections.abc import Iterable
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
    rows = np.arange(len(x))
    return sums_of_rows(x, ((rows, share) for share in shares), origins, log_likelihood)


def sums_of_rows(
    x: np.ndarray, claims: Iterable[tuple[np.ndarray, np.ndarray]], origins: np.ndarray, log_likelihood: float
) -> Sums:
    """The same, from each component's own rows and its shares of them."""
    k, width = origins.shape
    sizes, firsts, seconds = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width))
    for component, (rows, share) in enumerate(claims):
        counted = np.flatnonzero(share > NEGLIGIBLE)
        root = np.sqrt(share[counted], dtype=float)
        deviations = x.take(rows[counted], axis=0) - origins[component]
        deviations *= root[:, None]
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
