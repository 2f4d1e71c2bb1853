"""Tests of pseudobulk: TMM (Robinson and Oshlack 2010), voom (Law et al. 2014) and the moderated t."""

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import Design
from pilot_dask.analysis.moderated import linear_fit, moderated_test

# TMM cuts these shares from each end of the genes' log ratios and of their levels.
RATIO_TRIM = 0.3
LEVEL_TRIM = 0.05
# The trend of the variance: the share of the genes in each local fit, and how many genes it takes.
SPAN = 0.5
FEWEST_FOR_TREND = 10
MOST_FOR_TREND = 4_000
LEVEL_DECIMALS = 9
TABLE_STEPS = 4_096
FEWEST_FOR_BIAS = 50
RATIO_STEPS = 8


def effective_sizes(counts: np.ndarray) -> np.ndarray:
    """Library sizes of genes x samples counts, corrected by the trimmed mean of log ratios to a typical sample."""
    counts = np.asfortranarray(counts[counts.any(axis=1)])
    totals = np.maximum(counts.sum(axis=0), 1)
    quartiles = np.quantile(counts, 0.75, axis=0) / totals
    if np.median(quartiles):
        typical = np.abs(quartiles - quartiles.mean()).argmin()
    else:
        typical = np.sqrt(counts).sum(axis=0).argmax()

    logs = np.zeros(len(totals))
    for sample, total in enumerate(totals):
        in_both = np.flatnonzero((counts[:, sample] > 0) & (counts[:, typical] > 0))
        own = counts[in_both, sample] / total
        usual = counts[in_both, typical] / totals[typical]
        ratios = np.log2(own / usual)
        variances = (1 / own - 1) / total + (1 / usual - 1) / totals[typical]
        is_kept = _is_central(ratios, RATIO_TRIM) & _is_central(np.log2(own * usual), LEVEL_TRIM)
        if is_kept.any():
            logs[sample] = np.average(ratios[is_kept], weights=1 / np.maximum(variances[is_kept], 1e-12))
    return totals * 2 ** (logs - logs.mean())


def without_depth_bias(sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sizes, corrected so that the typical gene's log expression does not follow the depth.

    TMM's weights favour whatever a small library happened to count often. That shifts all its genes alike, and
    passes for a difference between conditions when one of them has far fewer cells.
    """
    if len(counts) < FEWEST_FOR_BIAS or sizes.max() < 2 * sizes.min():
        return sizes
    shallowness = 1 / (sizes + 1) - (1 / (sizes + 1)).mean()
    slopes = (np.log(counts + 0.5) - np.log(sizes + 1)) @ shallowness / (shallowness @ shallowness)
    return sizes * np.exp(np.median(slopes) * shallowness)


def voom(counts: np.ndarray, design: Design, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The log2 shares of genes x units counts, and their weights: from how the variance falls with the count."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    offsets = np.log2(sizes + 1)
    values = np.log2(counts + 0.5) - offsets
    if len(counts) < FEWEST_FOR_TREND:
        return values, None
    # A patient's random intercept is no part of what the weights describe.
    design = design.without_random()
    fit = linear_fit(values, design)
    level = values.mean(axis=1) + offsets.mean()
    root_sd = (fit.residual / design.residual_df) ** 0.25

    # Many faint genes have one level. Which of them are taken must not depend on the processor's way of sorting.
    some = np.argsort(level.round(LEVEL_DECIMALS), kind="stable")[:: int(np.ceil(len(level) / MOST_FOR_TREND))]
    with np.errstate(all="ignore"):
        x, y = lowess(root_sd[some], level[some], frac=SPAN, it=3, delta=0.01 * np.ptp(level)).T
    y = np.maximum(np.nan_to_num(y, nan=root_sd.mean()), max(root_sd.mean() / 10, 1e-6))
    fitted_counts = values - fit.residuals + offsets
    return values, 1 / np.square(np.square(_interpolated(fitted_counts, x, y)))


def trend_test(values: np.ndarray, design: Design, weights: np.ndarray | None = None) -> pd.DataFrame:
    """The moderated test of normalised genes x units values, whose prior variance follows their mean."""
    return moderated_test(values, design, weights, values.mean(axis=1) if len(values) >= FEWEST_FOR_TREND else None)


def linearised_logs(means: np.ndarray, design: Design) -> np.ndarray:
    """Stand-ins for the logs of positive features x units `means`, whose effects are log ratios of means.

    They are the working response of a quasi-likelihood fit with a log link. True logs would be too low for the
    samples with few cells.
    """
    fitted = np.log(np.maximum(means.mean(axis=1, keepdims=True), 1e-100)) + np.zeros(means.shape)
    for _ in range(RATIO_STEPS):
        working = fitted + means * np.exp(-fitted) - 1
        # Steps are bounded, since the first ones overshoot a large ratio.
        step = working - linear_fit(working, design).residuals - fitted
        fitted += step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
    return working


def _is_central(values: np.ndarray, trim: float) -> np.ndarray:
    """Which values are left when a share is cut from each end. Ties go together, by their mean rank."""
    n = len(values)
    if not n:
        return np.zeros(0, bool)
    cut = int(n * trim)
    ordered = np.sort(values)
    ends = ordered[[cut, n - cut - 1]]
    ranks = (np.searchsorted(ordered, ends) + np.searchsorted(ordered, ends, "right") + 1) / 2
    is_central = (values >= ends[0]) & (values <= ends[1])
    for end in ends[(ranks < cut + 1) | (ranks > n - cut)]:
        is_central &= values != end
    return is_central


def _interpolated(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`np.interp` by way of a fine, even table, in which no place has to be searched for."""
    table = np.interp(np.linspace(x[0], x[-1], TABLE_STEPS + 1), x, y)
    places = ((points - x[0]) * (TABLE_STEPS / (x[-1] - x[0] or 1))).clip(0, TABLE_STEPS)
    below = places.astype(np.intp)
    return table[below] + (places - below) * np.diff(table, append=0)[below]
