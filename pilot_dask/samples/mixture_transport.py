"""Optimal transport between all pairs of Gaussian mixtures."""

from typing import Any

import numpy as np

from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.engine.blocks import in_memory
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError
from pilot_dask.kernels import bures
from pilot_dask.samples.transport import as_masses, emd_seconds

SECONDS_PER_COST, SECONDS_PER_CUBED_WIDTH = 3e-6, 2e-10
# A covariance may be this far, as a share of its largest entry, from symmetric and positive semi-definite.
ROUNDING = 1e-5


def pairwise_bures_ot(weights: Any, means: Any, covariances: Any, *, client: ClientLike = None) -> np.ndarray:
    r"""The exact transport distance between all pairs of Gaussian mixtures, as in PILOT-GM-VAE.

    .. math:: W = \min_T \sum_{ij} T_{ij} \sqrt{|m_i - m_j|^2 + B^2(A_i, A_j)}

    with :math:`B^2(A, B) = \operatorname{tr} A + \operatorname{tr} B - 2 \operatorname{tr} (A^{1/2} B A^{1/2})^{1/2}`.

    Parameters
    ----------
    weights
        (L, K). Each row is scaled to sum to 1. Components of weight 0 are ignored, whatever they hold.
    means
        (L, K, D).
    covariances
        (L, K, D, D), positive semi-definite; they may be singular.

    Examples
    --------
    >>> pairwise_bures_ot([[1], [1]], [[[0]], [[3]]], [[[[1]]], [[[25]]]]).round(9).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    engine = engine_for(client)
    weights, means, covariances = (in_memory(each, engine) for each in (weights, means, covariances))
    weights = as_masses(weights, "weights")
    if means.shape[:-1] != weights.shape or covariances.shape != (*means.shape, means.shape[-1]) or not means.size:
        raise InputError(
            "Expected weights (L, K), means (L, K, D) and covariances (L, K, D, D), not "
            f"{weights.shape}, {means.shape} and {covariances.shape}."
        )
    for sample, is_present in enumerate(weights > 0):
        _check_components(sample, means[sample, is_present], covariances[sample, is_present])
    return mixture_distances({"weights": weights, "means": means, "covariances": covariances}, None, engine)


def mixture_distances(left: Arrays, right: Arrays | None, engine: Engine, is_squared: bool = False) -> np.ndarray:
    """Each side has `weights`, `means` and `covariances`. With `is_squared`, the cost is not rooted."""
    _, k, width = left["means"].shape
    # A pair takes about two exact costs for each component, and four transport problems.
    seconds = 2 * k * (SECONDS_PER_COST + SECONDS_PER_CUBED_WIDTH * width**3) + 4 * emd_seconds(k)
    return all_pairs(_mixture_tile, left, right, is_squared, engine=engine, pair_seconds=seconds, prepare=_prepare)


def _prepare(strip: Arrays) -> bures.Mixtures:
    return bures.prepare(strip["weights"], strip["means"], strip["covariances"])


def _mixture_tile(left: bures.Mixtures, right: bures.Mixtures, upper: bool, is_squared: bool) -> np.ndarray:
    tile = np.zeros((len(left.weights), len(right.weights)))
    bures.mixture_tile(left, right, upper, is_squared, tile)
    return tile


def _check_components(sample: int, means: np.ndarray, covariances: np.ndarray) -> None:
    if not (np.isfinite(means).all() and np.isfinite(covariances).all()):
        raise InputError(f"Sample {sample} has a component of positive weight with NaN or infinite values.")
    noise = ROUNDING * np.abs(covariances).max(axis=(1, 2), keepdims=True) + np.finfo(float).tiny
    if (np.abs(covariances - covariances.mT) > noise).any():
        raise InputError(f"Sample {sample} has a covariance that is not symmetric.")
    try:
        np.linalg.cholesky(covariances + noise * np.eye(means.shape[1]))
    except np.linalg.LinAlgError:
        raise InputError(f"Sample {sample} has a covariance that is not positive semi-definite.") from None
