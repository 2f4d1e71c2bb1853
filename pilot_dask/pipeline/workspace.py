"""One command's stages: reusing those that are finished, and publishing the results."""

import json
import logging
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pilot_dask import __version__, schema
from pilot_dask.errors import InputError, listing
from pilot_dask.installation import code_digest
from pilot_dask.io.digest import Digested, digest
from pilot_dask.io.folder import Folder, as_json, lock_folder
from pilot_dask.io.results import Results, write_data
from pilot_dask.report.findings import with_findings
from pilot_dask.schema import PRODUCT

Output: TypeAlias = str | os.PathLike[str] | None
LIBRARIES = ("anndata", "dask", "igraph", "numba", "numpy", "pandas", "scipy", "zarr")
log = logging.getLogger("pilot_dask")


@dataclass(frozen=True)
class Stage(Digested):
    """What a stage made. Its `key` is the digest of all that it was made from."""

    values: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


@dataclass
class Workspace:
    """Stages give arrays, DataFrames and JSON values by name.

    Those that are `finished` are kept for the other analyses of one command, if it has several.
    """

    manifest: dict[str, Any] = field(default_factory=lambda: {"stages": {}, "facts": {}, "notes": []})
    folder: Folder | None = None
    overwrite: bool = False
    finished: dict[str, Mapping[str, Any]] | None = None

    @property
    def facts(self) -> dict[str, Any]:
        return self.manifest["facts"]

    def note(self, *sentences: str) -> None:
        """Tell the user now, and again in the report."""
        for sentence in sentences:
            if sentence not in self.manifest["notes"]:
                log.info(sentence)
                self.manifest["notes"].append(sentence)

    def stage(self, name: str, depends: Any, compute: Callable[[], Mapping[str, Any]]) -> Stage:
        """`depends` is all that the stage is made from. Parts that are dear to identify may be functions."""
        finished = {} if self.finished is None else self.finished
        key, start = "" if self.finished is None else _key(depends), time.perf_counter()
        entry = f"{name}-{key}"
        values = finished.get(entry) or (self.folder and self.folder.load_stage(entry))
        is_reused = bool(values)
        if not values:
            values = {**compute(), "seconds": round(time.perf_counter() - start, 3)}
            if self.folder:
                self.folder.save_stage(entry, values)
        finished[entry] = values
        values = dict(values)
        record = {"status": "reused" if is_reused else "done", "seconds": values.pop("seconds"), "key": key}
        self.manifest["stages"][name] = record
        if self.folder and self.folder.manifest and self.folder.manifest["status"] == "running":
            self.folder.write_manifest(self.manifest | {"status": "running"})
        self.note(*values.get("notes", []))
        return Stage(key, values)

    def checkpoint(self, depends: Any) -> Path | None:
        """Where a long stage may save its progress, for a later run with the same `depends`."""
        return self.folder.stages / f"checkpoint-{_key(depends)}.npz" if self.folder else None

    def publish(self, results: Results, depends: Any = None) -> Results:
        """Write the results and their report. `depends` is whatever shaped them besides the stages."""
        stages = {name: stage["key"] for name, stage in self.manifest["stages"].items()}
        key = _key([self.manifest["command"], self.manifest["parameters"], self.manifest["notes"], stages, depends])
        manifest = json.loads(as_json(self.manifest | {"key": key, "status": "complete"}))
        results = with_findings(replace(results, manifest=manifest))
        if self.folder is None:
            return results
        folder, old = self.folder, self.folder.manifest or {}
        is_whole = old.get("status") == "complete" and all((folder.path / name).exists() for name in old["files"])
        if is_whole and old["key"] == key and not self.overwrite:
            folder.write_manifest(old | {"stages": old["stages"] | manifest["stages"]})
            return replace(results, manifest=folder.manifest or {}, path=folder.path)
        if old.get("additions"):
            log.info(f"What {listing(old['additions'])} had added is out of date and was removed: run that again.")
        results = write_results(folder, results)
        folder.prune(self.finished or {})
        return results


@contextmanager
def open_workspace(
    output: Output, command: str, subject: Mapping[str, Any], parameters: Mapping[str, Any], overwrite: bool
) -> Iterator[Workspace]:
    """`subject` says what is analysed: its `location`, its `fingerprint`, and whatever else tells analyses apart."""
    manifest = {
        "product": PRODUCT,
        "format_version": schema.RESULTS_FORMAT,
        "version": __version__,
        "libraries": {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
        "command": command,
        "input": dict(subject),
        "parameters": {name: _as_parameter(value) for name, value in parameters.items()},
        **Workspace().manifest,
    }
    if output is None:
        yield Workspace(manifest)
        return
    with lock_folder(output) as folder:
        old = folder.manifest
        if old and not overwrite and (reason := _difference(old, json.loads(as_json(manifest)))):
            raise InputError(
                f"{folder.path} holds the results of another analysis ({reason}). "
                "Add --overwrite to replace them, or choose another folder."
            )
        if not old or old["status"] == "running":
            folder.write_manifest(manifest | {"status": "running"})
        yield Workspace(manifest, folder, overwrite, {})


def write_results(folder: Folder, results: Results) -> Results:
    from pilot_dask.report.page import write_report

    start = time.perf_counter()
    with folder.draft() as draft:
        tables = write_data(results, draft)
        write_report(results, draft)
        report = {"report": {"status": "done", "seconds": round(time.perf_counter() - start, 3)}}
        folder.publish(draft, {**results.manifest, "tables": tables, "stages": results.manifest["stages"] | report})
    return replace(results, manifest=folder.manifest or {}, path=folder.path)


def location_of(source: object) -> str | None:
    return os.path.realpath(source) if isinstance(source, str | os.PathLike) else None


def _key(depends: Any) -> str:
    return digest([code_digest(), depends])


def _as_parameter(value: Any) -> Any:
    return f"a table of {len(value):,} rows" if isinstance(value, pd.DataFrame) else value


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Why `new` is another analysis. The same input, edited or moved, or other parameters, is not."""
    if old["command"] != new["command"] and (old["command"], new["command"]) != ("distances", "run"):
        return f"made by `{old['command']}`"
    before, after = dict(old["input"]), dict(new["input"])
    if not any(before[name] and before[name] == after[name] for name in ("location", "fingerprint")):
        return f"of {before['location'] or 'other data in memory'}"
    changed = [name for name in after if name not in ("location", "fingerprint") and before.get(name) != after[name]]
    return f"with {changed[0].replace('_', ' ')} {before.get(changed[0])!r}" if changed else None
