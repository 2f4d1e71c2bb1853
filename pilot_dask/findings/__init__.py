"""The results in plain sentences, each with its verdict and its evidence. They read results and compute no test."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from pilot_dask.findings import (
    abundance,
    condition,
    confounding,
    expression,
    prediction,
    samples,
    scores,
    spatial,
    states,
    subgroups,
    subpopulations,
    survival,
    trajectory,
    trends,
)
from pilot_dask.findings.finding import Finding, as_table
from pilot_dask.findings.wording import count
from pilot_dask.io.lending import Shelf
from pilot_dask.io.results import Results
from pilot_dask.schema import tables

# In the order in which they are read. Each says nothing of results that lack its table.
WRITERS: tuple[Callable[[Results], Iterable[Finding]], ...] = (
    prediction.findings,
    condition.findings,
    confounding.findings,
    trajectory.findings,
    abundance.findings,
    subpopulations.findings,
    spatial.findings,
    subgroups.findings,
    samples.findings,
    states.findings,
    expression.findings,
    trends.findings,
    survival.findings,
    scores.findings,
)


def with_findings(results: Results) -> Results:
    found = [finding for write in WRITERS for finding in write(results)]
    record = replace(results.record, title=_title(results), findings=tuple(finding.text for finding in found))
    return replace(results, record=record, tables=Shelf(results.tables) | {tables.FINDINGS: as_table(found)})


def _title(results: Results) -> str:
    sizes = []
    if results.samples is not None:
        sizes.append(count(results.samples.n_obs, "sample"))
        if results.samples.n_vars > 1:
            sizes.append(count(results.samples.n_vars, "state"))
    if results.facts.n_cells is not None:
        sizes.append(count(results.facts.n_cells, "cell"))
    if tables.SCORES in results.tables:
        sizes += [count(results.tables[tables.SCORES][name].nunique(), name) for name in ("dataset", "method")]
    distance = results.facts.distance
    command = results.command if distance is None else f"{results.command} ({distance.method})"
    return f"{command}: {', '.join(sizes)}"
