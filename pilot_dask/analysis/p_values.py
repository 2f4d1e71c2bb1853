"""P-values and intervals, and the correction for the number of tests."""

import numpy as np
import pandas as pd
from scipy import special

# No p-value is reported as 0, whose logarithm could not be drawn.
LEAST_P = float(np.finfo(float).tiny)
Z_95 = float(special.ndtri(0.975))


def two_sided_p(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Of Student's t."""
    return 2 * special.stdtr(df, -np.abs(t))


def wilson_interval(share: np.ndarray, n: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a share of `n`."""
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = Z_95 * np.sqrt((share * (1 - share) + pull / 4) / n) / (1 + pull)
    return centre - reach, centre + reach


def benjamini_hochberg(p: np.ndarray | pd.Series) -> np.ndarray:
    """Adjusted p-values. Missing ones stay missing and are not counted."""
    p = np.asarray(p, float)
    n_tests = np.isfinite(p).sum()
    largest_first = np.argsort(p)[:n_tests][::-1]
    ranks = np.arange(n_tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[largest_first] = np.minimum.accumulate(p[largest_first] * n_tests / ranks)
    return adjusted


def with_p_values(table: pd.DataFrame, p: np.ndarray, is_circular: bool = False) -> pd.DataFrame:
    """Add `p` and `p_adj`; or, for a test of what the ordering or grouping was learnt from, `p_descriptive`."""
    p = np.maximum(p, LEAST_P)
    if is_circular:
        return table.assign(p=np.nan, p_adj=np.nan, p_descriptive=p)
    return table.assign(p=p, p_adj=benjamini_hochberg(p), p_descriptive=np.nan)
