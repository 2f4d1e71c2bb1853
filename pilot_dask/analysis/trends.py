"""Trends along pseudotime of anything that has one mean in each sample."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import Adjustment, Design, UntestableError, with_p_values
from pilot_dask.curves import COEFFICIENTS
from pilot_dask.kernels.trends import fit_trends

MODELS = np.array(["linear", "quadratic", "linear_quadratic"], dtype=object)
MIN_RESIDUAL_DF = 2
MIDDLE, FEWEST_IN_MIDDLE = 0.8, 2


def trend_design(pseudotime: pd.Series, study: Adjustment, usable: np.ndarray | None = None) -> Design:
    """A line and a parabola; only a line if the samples lie in two clumps, between which a parabola would run wild."""
    terms, t = pd.DataFrame({"t": pseudotime, "t2": pseudotime**2}), pseudotime.to_numpy()
    t = t if usable is None else t[usable]
    middle = np.abs(t - (t.min() + t.max()) / 2) < MIDDLE * np.ptp(t) / 2 if len(t) else t
    design = study.design(terms if np.sum(middle) >= FEWEST_IN_MIDDLE else terms[["t"]], "pseudotime", usable)
    if design.residual_df < MIN_RESIDUAL_DF:
        raise UntestableError(f"Cannot fit a trend to {design.n_units} independent samples.")
    return design


def trends(means: np.ndarray, variances: np.ndarray, design: Design) -> pd.DataFrame:
    """For each column of `means` (samples x features), which have these sampling `variances`: the best Huber
    curve, and in `statistic`, `df` and `p` one F test of any linear or quadratic trend."""
    test, losses, curves = _fit(means, variances, design, True)
    # Schwarz's criterion chooses the model.
    n = design.n_units
    best = (n * np.log(np.maximum(losses, 1e-14)) + np.log(n) * np.array([1, 1, 2])).argmin(axis=1)
    rows = np.arange(len(best))
    return describe_curves(MODELS[best], 1 - losses[rows, best], curves[rows, best]).join(test)


def trend_statistics(means: np.ndarray, variances: np.ndarray, design: Design) -> pd.DataFrame:
    """The test of `trends`, without the curves."""
    return _fit(means, variances, design, False)[0]


def _fit(
    means: np.ndarray, variances: np.ndarray, design: Design, with_curves: bool
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    y, noise = design.mean(means).T, design.mean_variance(variances).T
    # The kernel works on a unit scale, and a feature that the nuisance explains whole has no trend.
    centre, scale = y.mean(axis=1, keepdims=True), design.residuals(y.T).std(axis=0)[:, None]
    varies = (scale > 1e-10 * np.abs(y).max(axis=1, keepdims=True)).ravel()
    statistic, losses, curves = np.zeros(len(y)), np.ones((len(y), 3)), np.zeros((len(y), 3, 3))
    null, models = model_columns(design)
    statistic[varies], losses[varies], curves[varies] = fit_trends(
        np.ascontiguousarray((y - centre)[varies] / scale[varies]),
        np.ascontiguousarray(noise[varies] / scale[varies] ** 2),
        design.groups,
        null,
        models,
        design.residual_df,
        with_curves,
    )
    curves *= scale[:, None]
    curves[:, :, 0] += centre
    p = special.fdtrc(design.n_tested, design.residual_df, statistic)
    return pd.DataFrame({"statistic": statistic, "df": design.n_tested, "p": p}), losses, curves


def model_columns(design: Design) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The null model's columns, and those of the three trends. Two distinct times allow only a line."""
    full, n_nuisance = design.columns, design.nuisance.shape[1]
    linear = full[: n_nuisance + 1]
    return full[:n_nuisance], (linear, np.delete(full, n_nuisance, axis=0) if design.n_tested == 2 else linear, full)


def describe_curves(models: np.ndarray, r2: np.ndarray, coefficients: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(coefficients, columns=COEFFICIENTS)
    slope, curvature = table["linear"].to_numpy(), table["quadratic"].to_numpy()
    turn = np.divide(-slope, 2 * curvature, out=np.zeros(len(r2)), where=curvature != 0)
    is_turning, change = (turn > 0.2) & (turn < 0.8), slope + curvature
    pattern = np.select(
        [is_turning & (curvature > 0), is_turning, change > 0, change < 0], ["dip", "peak", "up", "down"], "flat"
    )
    summary = {"model": models, "r2": r2.clip(0, 1), "pattern": pattern.astype(object)}
    return pd.concat([pd.DataFrame({**summary, "change": change}), table], axis=1)


def trends_of_means(
    means: np.ndarray, sizes: np.ndarray, spread: np.ndarray, pseudotime: pd.Series, study: Adjustment
) -> pd.DataFrame:
    """`trends` of means over `sizes` cells, whose variance is `spread`. Samples without cells are left out."""
    design = trend_design(pseudotime, study, sizes > 0)
    return trends(means, spread / np.maximum(sizes, 1)[:, None], design).assign(n_samples=design.members.nnz)


def top_points(
    table: pd.DataFrame, means: np.ndarray, sizes: np.ndarray, ids: pd.Index, n_top: int = 6
) -> pd.DataFrame:
    """The samples' means behind the strongest of one state's trends, for plotting."""
    top, rows = np.argsort(-table["statistic"].to_numpy(), kind="stable")[:n_top], np.flatnonzero(sizes)
    points = table[["state", "feature"]].iloc[np.repeat(top, len(rows))]
    return points.assign(sample=np.tile(ids[rows], len(top)), mean=means[np.ix_(rows, top)].T.ravel())


def finish_trends(tables: list[pd.DataFrame], is_circular: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """One table of all states, strongest first, with the p-values of circular tests set apart."""
    table = pd.concat(tables, ignore_index=True)
    apart = is_circular(table["state"])
    parts = [
        with_p_values(rows.drop(columns="p"), rows["p"].to_numpy(), bool(key)) for key, rows in table.groupby(apart)
    ]
    table = pd.concat(parts).sort_values(["p", "p_descriptive", "r2"], ascending=[True, True, False], ignore_index=True)
    first = ["state", "feature", "model", "r2", "p", "p_adj", "p_descriptive"]
    return table[first + [name for name in table if name not in first]]
