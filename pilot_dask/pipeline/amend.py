"""Adding to finished results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from pilot_dask.io.folder import lock_folder
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.pipeline.workspace import log, write_results
from pilot_dask.report.findings import with_findings


@dataclass(frozen=True)
class Addition:
    """The tables that a command adds, and how it made them."""

    tables: Mapping[str, pd.DataFrame]
    parameters: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)


def amend(source: ResultsLike, command: str, compute: Callable[[Results], Addition]) -> Results:
    """Add a command's tables, in place of those that it added before. Given a folder, rewrite that too."""

    def extended(results: Results) -> Results:
        addition, earlier = compute(results), results.manifest.get("additions", {})
        for note in addition.notes:
            log.info(note)
        stale = earlier.get(command, {}).get("tables", [])
        tables = {name: table for name, table in results.tables.items() if name not in stale}
        record = {"parameters": addition.parameters, "tables": list(addition.tables), "notes": addition.notes}
        manifest = {**results.manifest, "additions": {**earlier, command: record}}
        return with_findings(replace(results, manifest=manifest, tables={**tables, **addition.tables}))

    return extended(source) if isinstance(source, Results) else _rewrite(source, extended)


def rebuild_report(source: ResultsLike) -> Results:
    return _rewrite(source, lambda results: results)


def _rewrite(source: Any, change: Callable[[Results], Results]) -> Results:
    results = open_results(source)
    with lock_folder(source) as folder:
        if folder.manifest != results.manifest:
            results = open_results(source)
        return write_results(folder, change(results))
