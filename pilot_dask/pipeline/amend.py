"""Adding to finished results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT

from pilot_dask.findings import with_findings
from pilot_dask.io.folder import finished_record, lock_folder
from pilot_dask.io.lending import Shelf
from pilot_dask.io.record import AdditionRecord
from pilot_dask.io.results import Results, ResultsLike, open_results, with_table_kinds
from pilot_dask.pipeline.parts import Part, with_parts
from pilot_dask.pipeline.workspace import as_parameters, log, write_results
from pilot_dask.report.painter import start_painter
from pilot_dask.study import Study


@dataclass(frozen=True)
class Addition:
    """What a command adds, and the study and the options with which it made that."""

    part: Part
    study: Study
    parameters: Mapping[str, Any]
    notes: tuple[str, ...] = ()


def amend(
    source: ResultsLike, command: str, compute: Callable[[Results], Addition], n_threads: int = CPU_COUNT
) -> Results:
    """Add a command's tables, in place of those that it added before. Given a folder, rewrite that too."""

    def extend(results: Results) -> Results:
        return _with_addition(results, command, compute(results))

    return extend(source) if isinstance(source, Results) else _rewrite(source, extend, n_threads)


def rebuild_report(source: ResultsLike) -> Results:
    return _rewrite(source, _concluded)


def _concluded(results: Results) -> Results:
    return with_table_kinds(with_findings(results))


def _with_addition(results: Results, command: str, addition: Addition) -> Results:
    for note in addition.notes:
        log.info(note)
    additions = dict(results.record.additions)
    outdated = additions[command].tables if command in additions else ()
    still_current = Shelf(results.tables).without(outdated)
    additions[command] = AdditionRecord(
        tuple(addition.part.tables), as_parameters(addition.parameters), addition.study, addition.notes
    )
    record = replace(results.record, additions=additions).as_stored()
    return _concluded(with_parts(replace(results, record=record, tables=still_current), [addition.part]))


def _rewrite(path: Any, change: Callable[[Results], Results], n_threads: int = CPU_COUNT) -> Results:
    # Looked at before it is locked, so that a wrong path is refused without a folder being made there.
    finished_record(Path(path))
    start_painter(n_threads)
    with lock_folder(path) as folder:
        return write_results(folder, change(open_results(path)))
