"""One command's stages: reusing those that are finished, and publishing the results."""

import logging
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask.engine import Engine
from pilot_dask.engine.memory import return_freed_memory
from pilot_dask.errors import InputError, listing
from pilot_dask.findings import with_findings
from pilot_dask.installation import code_digest
from pilot_dask.io.digest import Digested, digest
from pilot_dask.io.folder import Folder, lock_folder
from pilot_dask.io.plain import to_plain
from pilot_dask.io.record import Input, Record, StageRecord
from pilot_dask.io.results import Results, with_table_kinds, write_data
from pilot_dask.io.stage_store import load_stage, save_stage
from pilot_dask.pipeline.parts import Part, with_parts
from pilot_dask.report.painter import start_painter
from pilot_dask.schema import tables
from pilot_dask.study import Study

Output: TypeAlias = str | os.PathLike[str] | None
Value = TypeVar("Value")
LIBRARIES = ("anndata", "dask", "leidenalg", "numba", "numpy", "pandas", "scipy", "zarr")
# The second command of each pair may follow the first in its folder, and reuses its stages.
CONTINUATIONS = {("distances", "run")}
log = logging.getLogger("pilot_dask")


@dataclass(frozen=True)
class Stage(Digested, Generic[Value]):
    """What a stage made. Its `key` is the digest of all that it was made from, and stands for it in later keys."""

    value: Value


@dataclass
class Workspace:
    """Where a command's stages run.

    `finished` holds their values and seconds by name and key. Without it nothing is reused, and no key is computed.
    """

    engine: Engine
    record: Record = field(default_factory=lambda: Record(command=""))
    folder: Folder | None = None
    overwrite: bool = False
    finished: dict[str, tuple[Any, float] | None] | None = None
    stages: dict[str, StageRecord] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, *sentences: str) -> None:
        """Tell the user now, and again in the report."""
        for sentence in sentences:
            if sentence not in self.notes:
                log.info(sentence)
                self.notes.append(sentence)

    def stage(self, name: str, depends: Any, kind: type[Value], compute: Callable[[], Value]) -> Stage[Value]:
        """What `compute` gives, or gave before: a frozen dataclass of arrays, tables and plain values.

        `depends` is all that it is made from. Parts of that which are dear to identify may be functions.
        """
        key = "" if self.finished is None else _key(depends)
        entry = f"{name}-{key}"
        if earlier := self._recall(entry, kind):
            value, seconds = earlier
        else:
            start = time.perf_counter()
            value = compute()
            seconds = _seconds_since(start)
            if self.folder:
                save_stage(self.folder.stages / entry, value, seconds)
        if self.finished is not None:
            self.finished[entry] = value, seconds
        self.stages[name] = StageRecord("reused" if earlier else "done", seconds, key)
        self._show_progress()
        return Stage(key, value)

    def checkpoint(self, depends: Any) -> Path | None:
        """Where a long stage may save its progress, for a later run with the same `depends`."""
        return self.folder.stages / f"checkpoint-{_key(depends)}.npz" if self.folder else None

    def branch(self) -> "Workspace":
        """For one of a command's several analyses: its own notes and times, over the finished stages of all."""
        if self.finished is None:
            self.finished = {}
        return replace(self, stages={}, notes=[])

    def release(self, *names: str) -> None:
        """Let go of these stages' values. Their files stay in the folder, for a later run."""
        for name in names:
            if self.finished is not None and name in self.stages:
                self.finished[f"{name}-{self.stages[name].key}"] = None

    def publish(self, samples: AnnData | None, study: Study, parts: Sequence[Part]) -> Results:
        """Put the results together and, if there is a folder, write them and their report."""
        record = replace(self.record, study=study, notes=tuple(self.notes), stages=self.stages, status="complete")
        results = with_table_kinds(with_findings(with_parts(Results(record, samples), parts)))
        results = results.recording(key=_key_of(results))
        if self.folder is None:
            return results

        old = self.folder.record
        if old and old.key == results.record.key and self.folder.is_whole() and not self.overwrite:
            # The files stand as they are, with whatever later commands added. The atlas may have moved, or have been
            # edited where the results do not look, and those commands must find it as it is now.
            record = replace(old, input=record.input, stages={**old.stages, **self.stages})
            self.folder.write_record(record)
            return replace(results, record=record, path=self.folder.path)
        if old and old.additions:
            log.info(f"What {listing(old.additions)} had added is out of date and was removed: run that again.")
        results = write_results(self.folder, results)
        self.folder.prune(self.finished or {})
        return results

    def _recall(self, entry: str, kind: type[Value]) -> tuple[Value, float] | None:
        if self.finished and (held := self.finished.get(entry)):
            return held
        if self.folder and (self.folder.stages / entry).is_dir():
            return load_stage(self.folder.stages / entry, kind)
        return None

    def _show_progress(self) -> None:
        """A first run's manifest lists its stages as they finish. Finished results stay as they are meanwhile."""
        if self.folder and self.folder.record and self.folder.record.status == "running":
            self.folder.write_record(replace(self.record, stages=self.stages, notes=tuple(self.notes)))


@contextmanager
def open_workspace(
    command: str, source: Input, parameters: Mapping[str, Any], output: Output, overwrite: bool, engine: Engine
) -> Iterator[Workspace]:
    """`parameters` are the options that take effect."""
    libraries = {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
    record = Record(command, source, as_parameters(parameters), libraries=libraries).as_stored()
    if output is None:
        yield Workspace(engine, record)
        return
    with lock_folder(output) as folder:
        old = folder.record
        if old and not overwrite and (reason := _difference(old, record)):
            raise InputError(
                f"{folder.path} holds the results of another analysis ({reason}). "
                "Add --overwrite to replace them, or choose another folder."
            )
        if old is None or old.status == "running":
            folder.write_record(record)
        start_painter(engine.threads)
        yield Workspace(engine, record, folder, overwrite, finished={})


def write_results(folder: Folder, results: Results) -> Results:
    from pilot_dask.report.page import write_report

    start = time.perf_counter()
    return_freed_memory()
    with folder.draft() as draft:
        write_data(results, draft)
        write_report(results, draft)
        stages = {**results.record.stages, "report": StageRecord("done", _seconds_since(start))}
        record = folder.publish(draft, replace(results.record, stages=stages))
    return replace(results, record=record, path=folder.path)


def location_of(source: object) -> str | None:
    return os.path.realpath(source) if isinstance(source, str | os.PathLike) else None


def as_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the manifest holds them."""
    return {
        name: f"a table of {len(value):,} rows" if isinstance(value, pd.DataFrame) else value
        for name, value in values.items()
        # Only FCS files are compensated, so this is listed only when it was turned off.
        if not (name == "compensation" and value)
    }


def _seconds_since(start: float) -> float:
    return round(time.perf_counter() - start, 3)


def _key(depends: Any) -> str:
    return digest([code_digest(), depends])


def _key_of(results: Results) -> str:
    """Changes whenever the results would, and not with the rounding that another number of threads brings."""
    record = results.record
    stage_keys = {name: stage.key for name, stage in record.stages.items()}
    contents = {name: _coarse(results.tables[name]) for name in results.tables if name != tables.DISTANCES}
    return _key([record.command, record.parameters, to_plain(record.study), record.notes, stage_keys, contents])


def _coarse(table: pd.DataFrame) -> list[Any]:
    numbers = table.select_dtypes("floating").to_numpy()
    with np.errstate(over="ignore"):
        return [numbers.astype(np.float32), table.select_dtypes(exclude="floating").reset_index()]


def _difference(old: Record, new: Record) -> str | None:
    """Why `new` is another analysis. The same input, edited or moved, or other parameters, is not."""
    if old.command != new.command and (old.command, new.command) not in CONTINUATIONS:
        return f"made by `{old.command}`"
    is_same_place = old.input.location is not None and old.input.location == new.input.location
    if not is_same_place and old.input.fingerprint != new.input.fingerprint:
        return f"of {old.input.location or 'other data in memory'}"
    for name, value in new.input.identity.items():
        if old.input.identity.get(name) != value:
            return f"with {name.replace('_', ' ')} {old.input.identity.get(name)!r}"
    return None
