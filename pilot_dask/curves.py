"""The curves that a table of trends describes: intercept + linear t + quadratic t^2, from `start` to `end`."""

import numpy as np
import pandas as pd

COEFFICIENTS = ["intercept", "linear", "quadratic"]
TIMES = np.linspace(0, 1, 101)
# A stretch without samples is a gap if it is longer than this share of their span.
WIDEST_STEP = 1 / 3
LEAST_RETURN = 1 / 3
# A curve counts as drawn at the time nearest to each of its ends.
_REACH = (TIMES[1] - TIMES[0]) / 2


def powers(times: np.ndarray) -> np.ndarray:
    """1, t and t squared, along a new last axis."""
    return np.asarray(times, float)[..., None] ** np.arange(len(COEFFICIENTS))


def curves_of(trends: pd.DataFrame) -> np.ndarray:
    """Each row's value at `TIMES`; NaN beyond its samples."""
    # Results of format 1 do not say where their samples lie.
    start = trends["start"].to_numpy(float)[:, None] if "start" in trends else 0.0
    end = trends["end"].to_numpy(float)[:, None] if "end" in trends else 1.0
    intercept, linear, quadratic = trends[COEFFICIENTS].to_numpy(float).T[:, :, None]
    times = TIMES.clip(start, end)
    return np.where(np.abs(times - TIMES) <= _REACH, intercept + times * (linear + times * quadratic), np.nan)


def scaled_curves_of(trends: pd.DataFrame) -> np.ndarray:
    curves = curves_of(trends)
    return (curves - np.nanmean(curves, axis=1, keepdims=True)) / np.nanstd(curves, axis=1, keepdims=True)


def is_covered(sample_times: np.ndarray) -> np.ndarray:
    """Which of `TIMES` lie among the samples: neither beyond them nor in a gap."""
    times = np.sort(np.asarray(sample_times, float))
    is_near = np.abs(TIMES.clip(times[0], times[-1]) - TIMES) <= _REACH
    for gap in np.flatnonzero(np.diff(times) > WIDEST_STEP * np.ptp(times)):
        is_near &= (times[gap] + _REACH >= TIMES) | (times[gap + 1] - _REACH <= TIMES)
    return is_near


def patterns_of(first: np.ndarray, lowest: np.ndarray, highest: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The names of curves with these values. A `peak` or a `dip` comes a third of the way back or more."""
    change = last - first
    comes_back = np.abs(change) < (1 - LEAST_RETURN) * (highest - lowest)
    is_peak = highest - np.maximum(first, last) > np.minimum(first, last) - lowest
    rules = {"peak": comes_back & is_peak, "dip": comes_back, "up": change > 0, "down": change < 0}
    return np.select(list(rules.values()), list(rules), "flat").astype(object)


def units(scale: str | None, is_wide: bool = True) -> str:
    """What the curves and the samples' values are in, for a matrix of this scale."""
    if scale == "counts":
        return "log(1 + counts per 10,000)"
    if scale in ("log", "log2") or (scale == "linear" and is_wide):
        return "log(1 + mean expression)"
    return "mean"
