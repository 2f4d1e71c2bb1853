"""`pilot-dask explain`: why two groups or two samples differ."""

from dataclasses import replace

import pandas as pd

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.folder import ReadOnlyError
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.labels import as_text
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.plans import plan_between
from pilot_dask.pipeline.workspace import log
from pilot_dask.schema import tables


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
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> round(float(transport_plan(results, "healthy", "severe")["mass"].sum()), 6)
    1.0
    """
    opened = open_results(results)
    samples = opened.require_samples()
    if schema.COST not in samples.varp:
        raise InputError("These results have no cost between states, so there is no plan. Use --method pilot.")
    ends = as_text(source), as_text(target)
    if by is None and not any(end in samples.obs_names for end in ends):
        by = opened.study.condition
    if by is None:
        grouping = samples.obs_names.to_series(name=schema.SAMPLE)
    else:
        grouping = samples.obs[require_known(by, samples.obs, "sample column")]
    return plan_between(samples.to_df(), samples.varp[schema.COST], grouping, *ends)


def explain(results: ResultsLike, source: str, target: str, by: str | None) -> Results:
    """Put that plan first in the results' table and figure. Results that are read-only stay as they are."""

    def add_plan(opened: Results) -> Addition:
        plan = transport_plan(opened, source, target, by)
        stored = opened.tables.get(tables.TRANSPORT_PLANS)
        others = None if stored is None else stored[stored["contrast"] != plan["contrast"].iloc[0]]
        part = Part(tables={tables.TRANSPORT_PLANS: pd.concat([plan, others], ignore_index=True)})
        return Addition(part, opened.study, {"source": source, "target": target, "by": by})

    try:
        return amend(results, "explain", add_plan)
    except ReadOnlyError as error:
        log.warning(f"{error} The plan is only shown here.")
        return amend(replace(open_results(results), path=None), "explain", add_plan)
