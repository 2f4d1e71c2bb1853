"""Why two groups or two samples differ: the transport plan between them."""

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.labels import as_labels, as_text
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.samples.transport import optimal_plan

MAX_STORED = 8


def transport_plan(results: ResultsLike, source: object, target: object, by: str | None = None) -> pd.DataFrame:
    """The cheapest way to turn one sample's proportions of states into another's, or one group's mean.

    Parameters
    ----------
    source, target
        Two sample ids, two levels of the condition, or two levels of the column `by`, such as ``"subgroup"``.

    Returns
    -------
    DataFrame
        The `mass` that goes from each `source` state to each `target` state, and its `cost`; dearest first.
        For `pilot`, the costs between two samples add up to their distance.

    Examples
    --------
    >>> pl.transport_plan(transport_plan(results, "healthy", "severe"))  # doctest: +SKIP
    """
    opened, ends = open_results(results), [as_text(source), as_text(target)]
    samples = opened.require_samples()
    if schema.COST not in samples.varp:
        raise InputError("These results have no cost between states, so there is no plan. Use --method pilot.")
    if by is None and not any(end in samples.obs_names for end in ends):
        by = opened.facts.get("condition")
    column = (
        samples.obs_names.to_series(name="sample")
        if by is None
        else samples.obs[require_known(by, samples.obs, "sample column")]
    )
    return _plan(samples, column, *ends)


def explain(results: ResultsLike, source: str, target: str, by: str | None) -> Results:
    """Put that plan first in the results' table and figure."""

    def add(opened: Results) -> Addition:
        plan, stored = transport_plan(opened, source, target, by), opened.tables.get("transport_plans")
        others = None if stored is None else stored[stored["contrast"] != plan["contrast"].iloc[0]]
        return Addition(
            {"transport_plans": pd.concat([plan, others], ignore_index=True)},
            {"source": source, "target": target, "by": by},
        )

    return amend(results, "explain", add)


def with_group_plans(results: Results, condition: str | None) -> Results:
    """From the first level of the condition to the others, the last first; and likewise between subgroups."""
    samples = results.require_samples()
    if schema.COST not in samples.varp:
        return results
    plans = [
        _plan(samples, samples.obs[name], samples.obs[name].cat.categories[0], level)
        for name in filter(None, (condition, schema.SUBGROUP))
        for level in samples.obs[name].cat.categories[:0:-1][:MAX_STORED]
    ]
    return results.with_tables(transport_plans=pd.concat(plans, ignore_index=True)) if plans else results


def _plan(samples: AnnData, column: pd.Series, source: str, target: str) -> pd.DataFrame:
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
