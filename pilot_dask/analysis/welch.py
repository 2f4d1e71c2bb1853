"""Welch's t-tests between subgroups."""

from itertools import combinations

import numpy as np
import pandas as pd

from pilot_dask.analysis.p_values import two_sided_p, with_p_values

COLUMNS = ["feature", "contrast", "mean", "baseline_mean", "t", "df"]


def welch_tests(values: pd.DataFrame, subgroup: pd.Series) -> pd.DataFrame:
    """Each column of `values` (samples x features) in each pair of subgroups that have two samples or more.

    The subgroups were learnt from these values, so the p-values are descriptive.
    """
    grouped = values.groupby(subgroup.array, observed=True)
    sizes = grouped.size()
    means = grouped.mean()
    variances_of_means = grouped.var().div(sizes, axis=0)

    tables = []
    for baseline, level in combinations(sizes.index[sizes > 1], 2):
        parts = variances_of_means.loc[[level, baseline]]
        variance = parts.sum()
        columns = {
            "feature": values.columns,
            "contrast": f"subgroup: {level} vs {baseline}",
            "mean": means.loc[level],
            "baseline_mean": means.loc[baseline],
            "t": (means.loc[level] - means.loc[baseline]) / np.sqrt(variance),
            # Satterthwaite's degrees of freedom.
            "df": variance**2 / (parts**2).div(sizes[[level, baseline]] - 1, axis=0).sum(),
        }
        tables.append(pd.DataFrame(columns)[variance > 0])

    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    p = two_sided_p(table["t"].to_numpy(float), table["df"].to_numpy(float))
    return with_p_values(table, p, is_circular=True)
