"""Welch's t-tests between subgroups."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import with_p_values

COLUMNS = ["feature", "contrast", "mean", "baseline_mean", "t", "df"]


def welch_tests(values: pd.DataFrame, subgroup: pd.Series) -> pd.DataFrame:
    """Each column of `values` (samples x features) in each pair of subgroups that have two samples or more.

    The subgroups were learnt from these values, so the p-values are descriptive.
    """
    grouped = values.groupby(subgroup.array, observed=True)
    means, sizes = grouped.mean(), grouped.size()
    errors = grouped.var().div(sizes, axis=0)
    tables = []
    for baseline, level in combinations(sizes.index[sizes > 1], 2):
        error = errors.loc[level] + errors.loc[baseline]
        df = error**2 / sum(errors.loc[each] ** 2 / (sizes[each] - 1) for each in (level, baseline))
        t = (means.loc[level] - means.loc[baseline]) / np.sqrt(error)
        columns = [values.columns, f"subgroup: {level} vs {baseline}", means.loc[level], means.loc[baseline], t, df]
        tables.append(pd.DataFrame(dict(zip(COLUMNS, columns)))[error > 0])
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    p = 2 * special.stdtr(table["df"].to_numpy(float), -np.abs(table["t"].to_numpy(float)))
    return with_p_values(table, p, is_circular=True)
