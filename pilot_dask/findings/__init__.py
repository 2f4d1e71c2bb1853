"""The results in plain sentences, each with its verdict and its evidence. They read results and compute no test."""

from dataclasses import replace

from pilot_dask.findings.finding import as_table
from pilot_dask.findings.topics import FINDING_WRITERS
from pilot_dask.findings.wording import count
from pilot_dask.io.lending import Shelf
from pilot_dask.io.results import Results
from pilot_dask.schema import tables


def with_findings(results: Results) -> Results:
    found = [finding for write in FINDING_WRITERS for finding in write(results)]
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
