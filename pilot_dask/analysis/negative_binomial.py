"""Negative binomial models of counts with empirical Bayes dispersions: edgeR's tests, from their papers.

The likelihood ratio is that of McCarthy, Chen and Smyth (2012), the quasi-likelihood F that of Lund et al. (2012).
Counts are features x units throughout, and the variance is mu + dispersion mu^2.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import Design
from pilot_dask.analysis.moderated import linear_fit, squeeze

LOG2_GRID = np.arange(-10.0, 11.0)
PRIOR_COUNT = 0.125
MAX_STEPS, TOLERANCE, LOWEST_LOG_MEAN = 100, 1e-10, -25


@dataclass(frozen=True)
class Glm:
    means: np.ndarray
    deviance: np.ndarray
    effect: np.ndarray


def fit_glm(counts: np.ndarray, sizes: np.ndarray, dispersion: np.ndarray | float, design: Design) -> Glm:
    """Newton's method with step halving, on all rows at once. `sizes` are the units' exposures."""
    phi, offset = np.broadcast_to(dispersion, len(counts))[:, None], np.log(sizes)
    start = np.log(counts + 0.5) - offset
    predictor = start - linear_fit(start, design, (counts + 0.5) / (1 + phi * (counts + 0.5))).residuals

    def means_at(predictor: np.ndarray) -> np.ndarray:
        return np.exp((predictor + offset).clip(LOWEST_LOG_MEAN, 100))

    deviance, active = _deviance(counts, means_at(predictor), phi), np.arange(len(counts))
    for _ in range(MAX_STEPS):
        y, mu, spread = counts[active], means_at(predictor[active]), phi[active]
        weights = mu * (1 + spread * y) / (1 + spread * mu) ** 2
        working = (y - mu) / (1 + spread * mu) / weights
        step = working - linear_fit(working, design, weights).residuals
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 5, 1)
        for _ in range(20):
            trial = _deviance(y, means_at(predictor[active] + step), spread)
            is_worse = trial > deviance[active] + TOLERANCE * (1 + deviance[active])
            if not is_worse.any():
                break
            step[is_worse] /= 2
        gain = deviance[active] - trial
        predictor[active] += step
        deviance[active] = trial
        active = active[gain > TOLERANCE * (1 + trial)]
        if not len(active):
            break
    return Glm(means_at(predictor), deviance, linear_fit(predictor, design).effect)


def fold_changes(counts: np.ndarray, sizes: np.ndarray, dispersion: np.ndarray | float, design: Design) -> np.ndarray:
    """log2 effects. A small count, in proportion to each unit's size, keeps them finite where a state is absent."""
    if design.n_tested > 1:
        return np.full(len(counts), np.nan)
    prior = PRIOR_COUNT * sizes / sizes.mean()
    return fit_glm(counts + prior, sizes + 2 * prior, dispersion, design).effect / np.log(2)


def negative_binomial_test(counts: np.ndarray, sizes: np.ndarray, design: Design, is_quasi: bool) -> pd.DataFrame:
    """`effect`, `statistic` and `p` of each row. No row may be all zero."""
    pilot = fit_glm(counts, sizes, 0.05, design)
    # Zeros that the model fits exactly, as when a state is absent from a whole group, say nothing of spread.
    is_used = (counts > 0) | (pilot.means >= 1e-4)
    informative = [design.among(used) for used in is_used]
    df = np.array([each.residual_df for each in informative])
    profiles = np.array([_profile(*row, sizes) for row in zip(counts, is_used, informative)])
    common = _best_dispersion(profiles.sum(axis=0, keepdims=True))[0]
    shared = fit_glm(counts, sizes, common, design)
    variance, prior_df = squeeze(np.maximum(shared.deviance, 0) / np.maximum(df, 1) * (df > 0), df)

    def ratio(dispersion: np.ndarray | float) -> np.ndarray:
        full, null = (fit_glm(counts, sizes, dispersion, each).deviance for each in (design, design.null()))
        return np.maximum(null - full, 0)

    dispersion, weight = common, prior_df / design.residual_df
    if is_quasi:
        statistic = ratio(common) / design.n_tested / np.maximum(variance, 1e-300)
        p = special.fdtrc(design.n_tested, np.clip(df + prior_df, 1e-9, len(counts) * design.residual_df), statistic)
        # No test may be surer than if the counts were Poisson.
        is_below_poisson = (variance[:, None] * (1 + common * shared.means) < 1).any(axis=1)
        p = np.where(is_below_poisson, np.maximum(p, special.chdtrc(design.n_tested, ratio(1e-10))), p)
    else:
        dispersion = common if weight > 1e6 else _best_dispersion(profiles + weight * profiles.mean(axis=0))
        statistic = ratio(dispersion)
        p = special.chdtrc(design.n_tested, statistic)
    return pd.DataFrame({"effect": fold_changes(counts, sizes, dispersion, design), "statistic": statistic, "p": p})


def _deviance(y: np.ndarray, mu: np.ndarray, phi: np.ndarray) -> np.ndarray:
    return 2 * (special.xlogy(y, y / mu) - (y + 1 / phi) * np.log1p(phi * (y - mu) / (1 + phi * mu))).sum(axis=1)


def _profile(counts: np.ndarray, used: np.ndarray, design: Design, sizes: np.ndarray) -> np.ndarray:
    """One row's Cox-Reid adjusted log likelihood at each dispersion of the grid."""
    if design.residual_df < 1:
        return np.zeros(len(LOG2_GRID))
    phi = 0.1 * 2 ** LOG2_GRID[:, None]
    y = np.tile(counts[used], (len(phi), 1))
    mu = fit_glm(y, sizes[used], phi[:, 0], design).means
    gammas = special.gammaln(y + 1 / phi) - special.gammaln(1 / phi)
    likelihood = (gammas + y * np.log(phi * mu) - (y + 1 / phi) * np.log1p(phi * mu)).sum(axis=1)
    return likelihood - linear_fit(y, design, mu / (1 + phi * mu)).log_determinant / 2


def _best_dispersion(profiles: np.ndarray) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    fine = np.linspace(LOG2_GRID[0], LOG2_GRID[-1], 20_001)
    return 0.1 * 2 ** fine[CubicSpline(LOG2_GRID, profiles, axis=1)(fine).argmax(axis=1)]
