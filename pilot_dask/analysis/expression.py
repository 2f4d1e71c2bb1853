"""Differential expression of pseudobulk: TMM (Robinson and Oshlack 2010), voom (Law et al. 2014), moderated t."""

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import Design
from pilot_dask.analysis.moderated import linear_fit, moderated_test

RATIO_TRIM, LEVEL_TRIM, SPAN = 0.3, 0.05, 0.5
FEWEST_FOR_TREND, MAX_FOR_TREND = 10, 4_000
FEWEST_FOR_BIAS = 50
TABLE_STEPS = 4_096


def effective_sizes(counts: np.ndarray) -> np.ndarray:
    """Library sizes of genes x samples counts, corrected by the trimmed mean of log ratios to a typical sample."""
    counts = np.asfortranarray(counts[counts.any(axis=1)])
    totals = np.maximum(counts.sum(axis=0), 1)
    quartiles = np.quantile(counts, 0.75, axis=0) / totals
    fitness = -np.abs(quartiles - quartiles.mean()) if np.median(quartiles) else np.sqrt(counts).sum(axis=0)
    typical = fitness.argmax()

    logs = np.zeros(len(totals))
    for sample, total in enumerate(totals):
        in_both = np.flatnonzero((counts[:, sample] > 0) & (counts[:, typical] > 0))
        y, z = counts[in_both, sample], counts[in_both, typical]
        p, q = y / total, z / totals[typical]
        ratios, weights = np.log2(p / q), 1 / np.maximum((1 - p) / y + (1 - q) / z, 1e-12)
        weights *= _is_central(ratios, RATIO_TRIM) & _is_central(np.log2(p * q), LEVEL_TRIM)
        logs[sample] = ratios @ weights / (weights.sum() or 1)
    return totals * 2 ** (logs - logs.mean())


def without_depth_bias(sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sizes, corrected so that the typical gene's log expression does not follow the depth.

    TMM's weights favour whatever a small library happened to count often. That shifts all its genes alike, and
    passes for a difference between conditions when one of them has far fewer cells.
    """
    shallowness = 1 / (sizes + 1) - (1 / (sizes + 1)).mean()
    if len(counts) < FEWEST_FOR_BIAS or sizes.max() < 2 * sizes.min():
        return sizes
    slopes = (np.log(counts + 0.5) - np.log(sizes + 1)) @ shallowness / (shallowness @ shallowness)
    return sizes * np.exp(np.median(slopes) * shallowness)


def _is_central(values: np.ndarray, trim: float) -> np.ndarray:
    """Which values are left when a share is cut from each end. Ties go together, by their mean rank."""
    n, cut = len(values), int(len(values) * trim)
    if not n:
        return np.zeros(0, bool)
    ordered = np.sort(values)
    ends = ordered[[cut, n - cut - 1]]
    ranks = (np.searchsorted(ordered, ends) + np.searchsorted(ordered, ends, "right") + 1) / 2
    is_out = (ranks < cut + 1) | (ranks > n - cut)
    return (values >= ends[0]) & (values <= ends[1]) & ~((values == ends[:, None]) & is_out[:, None]).any(axis=0)


def voom_test(counts: np.ndarray, design: Design, sizes: np.ndarray | None = None) -> pd.DataFrame:
    """The moderated test of genes x units counts, weighted by how the variance falls with the count."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    offsets = np.log2((effective_sizes(counts) if sizes is None else sizes) + 1)
    values = np.log2(counts + 0.5) - offsets
    if len(counts) < FEWEST_FOR_TREND:
        return moderated_test(values, design)
    fit = linear_fit(values, design)
    level, spread = values.mean(axis=1) + offsets.mean(), (fit.residual / design.residual_df) ** 0.25
    some = np.argsort(level)[:: -(-len(level) // MAX_FOR_TREND)]
    with np.errstate(all="ignore"):
        x, y = lowess(spread[some], level[some], SPAN, 3, 0.01 * np.ptp(level)).T
    y = np.maximum(np.nan_to_num(y, nan=spread.mean()), max(spread.mean() / 10, 1e-6))
    variances = np.square(np.square(_interpolated(values - fit.residuals + offsets, x, y)))
    return moderated_test(values, design, 1 / variances)


def _interpolated(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`np.interp` by way of a fine, even table, in which no place has to be searched for."""
    table = np.interp(np.linspace(x[0], x[-1], TABLE_STEPS + 1), x, y)
    places = ((points - x[0]) * (TABLE_STEPS / (x[-1] - x[0] or 1))).clip(0, TABLE_STEPS)
    below = places.astype(np.intp)
    return table[below] + (places - below) * np.diff(table, append=0)[below]


def trend_test(values: np.ndarray, design: Design, weights: np.ndarray | None = None) -> pd.DataFrame:
    """The moderated test of normalised genes x units values, whose prior variance follows their mean."""
    return moderated_test(values, design, weights, values.mean(axis=1) if len(values) >= FEWEST_FOR_TREND else None)
