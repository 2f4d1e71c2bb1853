"""Linear models whose variances borrow strength from each other: limma's moderated t and F (Smyth 2004).

With a random intercept, the variances within and between patients each borrow from their own kind.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import Design, demeaned
from pilot_dask.analysis.mixed import Prior, mixed_fit, typical_weights
from pilot_dask.kernels.regression import least_squares

# The upper quantile of a 95% interval.
UPPER = 0.975
# Values that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-12
# However little the units seem to differ, they differ by this share of the sampling variance.
LEAST_BETWEEN = 0.1
# A variance counts in the prior as at least this share of the median one.
LEAST_VARIANCE = 1e-5
# The prior's trend gains a spline at each of these numbers of rows.
ROWS_FOR_SPLINES = (3, 6, 30)


@dataclass(frozen=True)
class LinearFit:
    """For each row: the last column's `effect` and its `precision` at a variance of 1, the `tested` and `residual`
    sums of squares, the log determinant of X'WX, and the `residuals`."""

    effect: np.ndarray
    tested: np.ndarray
    residual: np.ndarray
    log_determinant: np.ndarray
    precision: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True)
class _Test:
    """For each row: the last column's `effect` and its error, and the tested columns' F `ratio` and its `df`."""

    effect: np.ndarray
    se: np.ndarray
    ratio: np.ndarray
    df: np.ndarray


def linear_fit(values: np.ndarray, design: Design, weights: np.ndarray | None = None) -> LinearFit:
    """Least squares of rows x units `values`. A random intercept stays in the residuals."""
    values = np.ascontiguousarray(values, float)
    weights = np.ones(values.shape) if weights is None else np.ascontiguousarray(weights, float)
    design = design.absorbed
    summary, residuals = least_squares(values, weights, design.columns, design.groups, design.n_tested)
    effect, tested, residual, log_determinant, precision = summary
    return LinearFit(effect, tested, residual, log_determinant, precision, residuals)


def moderated_test(
    values: np.ndarray,
    design: Design,
    weights: np.ndarray | None = None,
    trend: np.ndarray | None = None,
    max_prior_df: float = np.inf,
) -> pd.DataFrame:
    """Test the design in each row of rows x units `values`.

    The prior variance may follow a `trend` over the rows. Rows that share their noise seem more alike than they are,
    and `max_prior_df` limits what they may borrow from each other.

    Returns
    -------
    DataFrame
        `effect` with its 95% interval from `low` to `high`, `statistic`, `p`, the effect's error `se`, and `df`.
        The statistic is t for one tested column. For several it is F, and there is no effect.
    """
    # A constant row says nothing of the others' variances, and has no effect.
    varies = np.ptp(values, axis=1) > ROUNDING * np.abs(values).max(axis=1)
    test = _fixed_test if design.random is None else _mixed_test
    found = test(values, design, weights, trend, max_prior_df, varies)
    p = special.fdtrc(design.n_tested, found.df, found.ratio)
    if design.n_tested > 1:
        effect = se = np.full(len(values), np.nan)
        statistic = found.ratio
    else:
        effect = np.where(varies, found.effect, 0)
        se = found.se
        statistic = np.sign(effect) * np.sqrt(found.ratio)

    # The quantile is slow, and most designs give all rows the same degrees of freedom.
    distinct, which = np.unique(found.df, return_inverse=True)
    reach = se * special.stdtrit(distinct, UPPER)[which]
    interval = {"effect": effect, "low": effect - reach, "high": effect + reach}
    return pd.DataFrame({**interval, "statistic": statistic, "p": p, "se": se, "df": found.df})


def _fixed_test(
    values: np.ndarray,
    design: Design,
    weights: np.ndarray | None,
    trend: np.ndarray | None,
    max_prior_df: float,
    varies: np.ndarray,
) -> _Test:
    fit = linear_fit(values, design, weights)
    df = design.residual_df
    variance, prior_df = squeeze(fit.residual / df, np.where(varies, df, 0), trend, max_prior_df)
    ratio = np.divide(fit.tested / design.n_tested, variance, out=np.zeros(len(values)), where=varies & (variance > 0))
    total_df = df + _affordable(prior_df, df, varies.sum())
    return _Test(fit.effect, np.sqrt(variance / fit.precision), ratio, np.full(len(values), total_df, float))


def _mixed_test(
    values: np.ndarray,
    design: Design,
    weights: np.ndarray | None,
    trend: np.ndarray | None,
    max_prior_df: float,
    varies: np.ndarray,
) -> _Test:
    found = _Test(np.zeros(len(values)), np.zeros(len(values)), np.zeros(len(values)), np.ones(len(values)))
    if not varies.any():
        return found
    values = values[varies]
    weights = np.ones(values.shape) if weights is None else weights[varies]
    trend = None if trend is None else trend[varies]

    within = design.within_patients()
    within_squares = linear_fit(values, within, weights).residual
    between = design.between_patients()
    between_squares = linear_fit(between.mean(values.T).T, between).residual * typical_weights(weights, design)
    priors = (
        _prior(within_squares, within.residual_df, trend, max_prior_df),
        _prior(between_squares, between.residual_df, trend, max_prior_df),
    )
    fit = mixed_fit(values, design, weights, priors)

    # A row that the design fits exactly, with no other row to borrow from, has no variance.
    covariance = fit.covariance + 1e-200 * np.eye(design.n_tested)
    whitened = np.linalg.solve(covariance, fit.coefficients[:, :, None])[:, :, 0]
    found.effect[varies] = fit.coefficients[:, -1]
    found.se[varies] = np.sqrt(covariance[:, -1, -1])
    found.ratio[varies] = (fit.coefficients * whitened).mean(axis=1)
    found.df[varies] = fit.df
    return found


def _prior(squares: np.ndarray, df: int, trend: np.ndarray | None, max_df: float) -> Prior:
    prior = _estimate_prior(squares / df, np.full(len(squares), df), trend)
    return Prior(prior.variance, _affordable(min(prior.df, max_df), df, len(squares)))


def _affordable(prior_df: float, df: int, n_rows: int) -> float:
    """A prior cannot know more than all the other rows do."""
    return min(prior_df, df * max(n_rows - 1, 0))


def effect_without_one(values: np.ndarray, design: Design) -> np.ndarray:
    """Each row's least-squares effect without the one patient who adds most to it. The design tests one column.

    It is 0 if the effect cannot be estimated without one of the patients.
    """
    fit = linear_fit(values, design)
    basis, triangle = np.linalg.qr(demeaned(design.columns.T, design.groups))
    contrast = basis[:, -1] / triangle[-1, -1]
    # A patient's own intercept leaves with them, but a common one is fitted again.
    if design.n_groups == 1:
        basis = np.column_stack([basis, np.full(design.n_units, design.n_units**-0.5)])

    # Leaving units out changes the effect by c' (I - H)^-1 r, with c, H and r cut to those units.
    leverage = np.empty(design.n_units)
    order = np.argsort(design.patients, kind="stable")
    n_units = np.bincount(design.patients)
    starts = n_units.cumsum() - n_units
    for size in np.unique(n_units):
        units = order[starts[n_units == size, None] + np.arange(size)]
        free = np.eye(size) - basis[units] @ basis[units].mT
        # The ridge is for a patient who alone has some level of a covariate.
        leverage[units] = np.linalg.solve(free + 1e-10 * np.eye(size), contrast[units][:, :, None])[:, :, 0]
    if np.abs(leverage).max() > 1e6 * np.abs(contrast).max():
        return np.zeros(len(values))

    added = np.add.reduceat((fit.residuals * leverage)[:, order], starts, axis=1)
    return fit.effect - np.where(fit.effect > 0, added.max(axis=1), added.min(axis=1))


def precision_weights(values: np.ndarray, sampling: np.ndarray, design: Design) -> np.ndarray:
    """Weights of rows x units values with these `sampling` variances, beside a variance between units.

    Each row's weights are scaled to leave its residual variance as it is, which is what gets moderated.
    """
    # A patient's random intercept is no part of what the weights describe.
    design = design.without_random()
    total = linear_fit(values, design).residual[:, None] / design.residual_df
    least = LEAST_BETWEEN * np.median(sampling, axis=1, keepdims=True)
    between = np.maximum(total - sampling.mean(axis=1, keepdims=True), least)
    variances = between + sampling + 1e-300
    return variances.mean(axis=1, keepdims=True) / variances


def squeeze(
    variances: np.ndarray, df: np.ndarray, trend: np.ndarray | None = None, max_prior_df: float = np.inf
) -> tuple[np.ndarray, float]:
    """The posterior variances, and the prior's degrees of freedom."""
    prior = _estimate_prior(variances, df, trend)
    prior_df = min(prior.df, max_prior_df)
    if prior_df in (0, np.inf):
        return prior.variance, prior_df
    return (prior_df * prior.variance + df * variances) / (prior_df + df), prior_df


def _estimate_prior(variances: np.ndarray, df: np.ndarray, trend: np.ndarray | None) -> Prior:
    """The scaled inverse chi-squared distribution that matches the mean and the variance of the log variances."""
    is_known = df > 0
    if is_known.sum() < 2:
        return Prior(variances, 0.0)
    known = np.maximum(variances[is_known], LEAST_VARIANCE * (np.median(variances[is_known]) or 1))
    half_df = df[is_known] / 2
    logs = np.log(known) - special.digamma(half_df) + np.log(half_df)

    basis = np.ones((len(df), 1)) if trend is None else _natural_spline(trend, trend[is_known])
    coefficients, _, rank, _ = np.linalg.lstsq(basis[is_known], logs)
    centre = basis @ coefficients
    scatter = ((logs - centre[is_known]) ** 2).sum() / max(is_known.sum() - rank, 1)

    # Scatter beyond that of estimation is real. Without any, all rows have the same variance.
    excess = scatter - special.polygamma(1, half_df).mean()
    if excess <= 1e-9:
        return Prior(np.full(len(df), known.mean()) if trend is None else np.exp(centre), np.inf)
    prior_df = 2 * _inverse_trigamma(excess)
    return Prior(np.exp(centre + special.digamma(prior_df / 2) - np.log(prior_df / 2)), prior_df)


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
    n_splines = 1 + sum(len(fitted) >= enough for enough in ROWS_FOR_SPLINES)
    n_knots = min(n_splines, len(np.unique(fitted)))
    knots = np.unique(np.quantile(fitted, np.linspace(0, 1, n_knots)))
    if len(knots) < 2:
        return np.ones((len(x), 1))

    # With the knots scaled to run from 0 to 1, differences of truncated cubes are straight beyond both ends.
    x = (x - knots[0]) / np.ptp(knots)
    inner = ((knots - knots[0]) / np.ptp(knots))[:-1]
    cubes = (np.maximum(x[:, None] - inner, 0) ** 3 - np.maximum(x[:, None] - 1, 0) ** 3) / (1 - inner)
    return np.column_stack([np.ones(len(x)), x, cubes[:, :-1] - cubes[:, -1:]])
