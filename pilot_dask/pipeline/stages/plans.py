"""The transport plans between groups of samples."""

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.labels import as_labels
from pilot_dask.samples.transport import optimal_plan

MAX_STORED = 8


def with_group_plans(results: Results, condition: str | None) -> Results:
    """From the first level of the condition to the others, the last first; and likewise between subgroups."""
    samples = results.require_samples()
    if schema.COST not in samples.varp:
        return results
    plans = [
        plan_between(samples, samples.obs[name], samples.obs[name].cat.categories[0], level)
        for name in filter(None, (condition, schema.SUBGROUP))
        for level in samples.obs[name].cat.categories[:0:-1][:MAX_STORED]
    ]
    return results.with_tables(transport_plans=pd.concat(plans, ignore_index=True)) if plans else results


def plan_between(samples: AnnData, column: pd.Series, source: str, target: str) -> pd.DataFrame:
    labels, cost = as_labels(column), samples.varp[schema.COST]
    start, end = (
        samples.X[labels == require_known(each, labels.categories, str(column.name))].mean(axis=0)
        for each in (source, target)
    )
    plan = optimal_plan(start, end, cost)
    rows, columns = np.nonzero(plan)
    moves = {"source": samples.var_names[rows], "target": samples.var_names[columns], "mass": plan[rows, columns]}
    table = pd.DataFrame(
        {"contrast": f"{column.name}: {source} to {target}", **moves, "cost": (plan * cost)[rows, columns]}
    )
    return table.sort_values("cost", ascending=False, kind="stable", ignore_index=True)
