"""Linear models whose variances borrow strength from each other: limma's moderated t and F (Smyth 2004)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import Design
from pilot_dask.kernels.regression import least_squares


@dataclass(frozen=True)
class LinearFit:
    """Per feature: the last column's `effect`, sums of squares, the log determinant of X'WX, and residuals."""

    effect: np.ndarray
    tested: np.ndarray
    residual: np.ndarray
    log_determinant: np.ndarray
    residuals: np.ndarray


def linear_fit(values: np.ndarray, design: Design, weights: np.ndarray | None = None) -> LinearFit:
    """`values` and `weights` are features x units."""
    values = np.ascontiguousarray(values, float)
    weights = np.ones(values.shape) if weights is None else np.ascontiguousarray(weights, float)
    summary, residuals = least_squares(values, weights, design.columns, design.groups, design.n_tested)
    return LinearFit(summary[0], summary[1], summary[2], summary[3], residuals)


def moderated_test(
    values: np.ndarray, design: Design, weights: np.ndarray | None = None, trend: np.ndarray | None = None
) -> pd.DataFrame:
    """`effect`, `statistic` and `p` of each row: t for one tested column, else F. The prior may follow `trend`."""
    fit, df = linear_fit(values, design, weights), design.residual_df
    # A constant feature says nothing of the others' variances, and has no effect.
    varies = np.ptp(values, axis=1) > 1e-12 * np.abs(values).max(axis=1)
    variance, prior_df = squeeze(fit.residual / df, df * varies, trend)
    ratio = np.divide(fit.tested / design.n_tested, variance, out=np.zeros(len(values)), where=varies & (variance > 0))
    p = special.fdtrc(design.n_tested, min(df + prior_df, df * max(varies.sum(), 1)), ratio)
    if design.n_tested > 1:
        return pd.DataFrame({"effect": np.nan, "statistic": ratio, "p": p})
    return pd.DataFrame({"effect": fit.effect * varies, "statistic": np.sign(fit.effect) * np.sqrt(ratio), "p": p})


def precision_weights(values: np.ndarray, sampling: np.ndarray, design: Design) -> np.ndarray:
    """Weights of features x units values with these `sampling` variances, beside a variance between units.

    Each row's weights are scaled to leave its residual variance as it is, which is what gets moderated.
    """
    total = linear_fit(values, design).residual[:, None] / design.residual_df
    between = np.maximum(total - sampling.mean(axis=1, keepdims=True), 0.1 * np.median(sampling, axis=1, keepdims=True))
    variances = between + sampling + 1e-300
    return variances.mean(axis=1, keepdims=True) / variances


def squeeze(variances: np.ndarray, df: np.ndarray, trend: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Posterior variances and the prior's degrees of freedom, by matching the moments of the log variances."""
    known = df > 0
    if known.sum() < 2:
        return variances, 0.0
    floored, half = np.maximum(variances[known], 1e-5 * (np.median(variances[known]) or 1)), df[known] / 2
    logs = np.log(floored) - special.digamma(half) + np.log(half)
    basis = np.ones((len(df), 1)) if trend is None else _natural_spline(trend, trend[known])
    coefficients, _, rank, _ = np.linalg.lstsq(basis[known], logs)
    centre = basis @ coefficients
    excess = ((logs - centre[known]) ** 2).sum() / max(known.sum() - rank, 1) - special.polygamma(1, half).mean()
    if excess <= 1e-9:
        return np.full(len(df), floored.mean()) if trend is None else np.exp(centre), np.inf
    prior_df = 2 * _inverse_trigamma(excess)
    prior = np.exp(centre + special.digamma(prior_df / 2) - np.log(prior_df / 2))
    return (prior_df * prior + df * variances) / (prior_df + df), prior_df


def _inverse_trigamma(value: float) -> float:
    """Newton's method on the reciprocal, which is nearly linear."""
    x = 0.5 + 1 / value
    for _ in range(50):
        trigamma = special.polygamma(1, x)
        step = trigamma * (1 - trigamma / value) / special.polygamma(2, x)
        x += step
        if abs(step) < 1e-9 * x:
            break
    return float(x)


def _natural_spline(x: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A basis of up to four natural cubic splines, with knots at quantiles of the `fitted` values."""
    size = min(1 + sum(len(fitted) >= enough for enough in (3, 6, 30)), len(np.unique(fitted)))
    knots = np.unique(np.quantile(fitted, np.linspace(0, 1, size)))
    if len(knots) < 2:
        return np.ones((len(x), 1))
    x, knots = ((each - knots[0]) / np.ptp(knots) for each in (x, knots))
    cubes = (np.maximum(x[:, None] - knots[:-1], 0) ** 3 - np.maximum(x[:, None] - 1, 0) ** 3) / (1 - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, cubes[:, :-1] - cubes[:, -1:]])
