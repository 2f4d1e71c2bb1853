"""`pilot-dask explain`: why two groups or two samples differ."""

import pandas as pd

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.labels import as_text
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.stages.plans import plan_between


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
    return plan_between(samples, column, *ends)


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
