"""Owning a results folder: who may write there, finished stages, and publishing all at once.

The manifest lists every file that is ours. It is written before those files and marked complete after them,
so a killed run never leaves a file that a later run would take for the user's, nor a mixture that opens.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from pilot_dask import schema
from pilot_dask.credentials import redacted
from pilot_dask.errors import InputError, listing
from pilot_dask.io.arrays import load_arrays, save_arrays
from pilot_dask.io.atomic import move, remove, replacing
from pilot_dask.io.results import MANIFEST, read_manifest
from pilot_dask.schema import PRODUCT

STAGES = ".stages"
LOCK = "lock"
# Input that fails this late, as when storage drops out, should not cost the stages that are finished.
WORTH_KEEPING_SECONDS = 120
RESERVED = (MANIFEST, "samples.zarr", "cells.zarr", "model.npz", "report.html")


class Folder:
    """A results folder that this process has locked."""

    def __init__(self, path: Path) -> None:
        self.path, self.stages = path, path / STAGES
        self.manifest = read_manifest(path)

    def load_stage(self, name: str) -> dict[str, Any] | None:
        stage = self.stages / name
        if not stage.is_dir():
            return None
        tables = {file.stem: pd.read_parquet(file) for file in sorted(stage.glob("*.parquet"))}
        return json.loads((stage / "values.json").read_text()) | load_arrays(stage / "arrays.npz") | tables

    def save_stage(self, name: str, values: Mapping[str, Any]) -> None:
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        tables = {key: value for key, value in values.items() if isinstance(value, pd.DataFrame)}
        with replacing(self.stages / name) as draft:
            draft.mkdir()
            save_arrays(draft / "arrays.npz", arrays)
            for key, table in tables.items():
                table.to_parquet(draft / f"{key}.parquet")
            rest = {key: value for key, value in values.items() if key not in arrays and key not in tables}
            (draft / "values.json").write_text(as_json(rest))

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        self.manifest = {"product": PRODUCT, "format_version": schema.RESULTS_FORMAT, "files": [], **manifest}
        with replacing(self.stages / MANIFEST) as draft:
            draft.write_text(as_json(self.manifest), encoding="utf-8")
        (self.stages / MANIFEST).replace(self.path / MANIFEST)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder in which to lay out the results before `publish`."""
        draft = self.stages / ".partial-results"
        draft.mkdir()
        try:
            yield draft
        finally:
            remove(draft)

    def publish(self, draft: Path, manifest: Mapping[str, Any], keep: Iterable[str] = ()) -> None:
        """Move the draft's files into place, and remove our older ones but those to `keep`."""
        ours = set(self.manifest["files"]) if self.manifest else set()
        entries = [[*entry.iterdir()] if entry.name in ("tables", "figures") else [entry] for entry in draft.iterdir()]
        new = {file.relative_to(draft).as_posix() for files in entries for file in files}
        _refuse_foreign(self.path, new - ours)
        self.write_manifest({**manifest, "status": "publishing", "files": sorted(ours | new)})
        for name in sorted(ours - set(keep)):
            # Out of sight first: a removal that is cut short must leave nothing half there.
            if (self.path / name).exists():
                (self.path / name).replace(draft / f"old-{name.replace('/', '-')}")
        for name in sorted(new):
            (self.path / name).parent.mkdir(exist_ok=True)
            move(draft / name, self.path / name)
        self.write_manifest({**manifest, "status": "complete", "files": sorted(new | set(keep))})

    def prune(self, current: Iterable[str]) -> None:
        """Forget the stages and checkpoints that the published results do not rest on."""
        for entry in set(self.stages.iterdir()) - {self.stages / name for name in (LOCK, *current)}:
            self._discard(entry)

    def _discard(self, entry: Path) -> None:
        remove(entry.replace(entry.with_name(f".partial-{entry.name}")))


@contextmanager
def lock_folder(location: str | os.PathLike[str]) -> Iterator[Folder]:
    """Take the folder for this run. If the input of a first run soon proves bad, no trace is left."""
    path = Path(location)
    if "://" in str(location) or (path.exists() and not path.is_dir()):
        raise InputError(f"The results need a local folder, and {redacted(str(location))} is not one.")
    # Looked at before the manifest, which a run that starts at this moment writes before anything else.
    stages = {each.name for each in (path / STAGES).glob("[!.]*")} - {LOCK, MANIFEST}
    present = [name for name in RESERVED if os.path.lexists(path / name)] + [STAGES] * bool(stages)
    is_fresh = read_manifest(path) is None
    if is_fresh:
        _refuse_foreign(path, present)
    created = [folder for folder in (path / STAGES, path, *path.parents) if not folder.exists()]
    try:
        (path / STAGES).mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / STAGES / LOCK, blocking=False)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    start = time.monotonic()
    try:
        for leftover in (path / STAGES).glob(".partial-*"):
            remove(leftover)
        folder = Folder(path)
        is_fresh = folder.manifest is None
        yield folder
    except InputError:
        if is_fresh and time.monotonic() - start < WORTH_KEEPING_SECONDS:
            remove(path / STAGES)
            remove(path / MANIFEST)
            for empty in (folder for folder in created[1:] if not any(folder.iterdir())):
                empty.rmdir()
        raise
    finally:
        lock.release()


def as_json(value: Any) -> str:
    """Strict JSON: NumPy values become plain ones, NaN becomes null, and URLs lose their credentials."""
    plain = json.loads(json.dumps(value, default=lambda item: item.tolist()), parse_constant=lambda _: None)
    return redacted(json.dumps(plain, indent=1, ensure_ascii=False))


def _refuse_foreign(folder: Path, names: Iterable[str]) -> None:
    foreign = sorted(name for name in names if os.path.lexists(folder / name))
    if foreign:
        raise InputError(
            f"{folder} holds {listing(foreign)}, which {PRODUCT} did not write and will not replace. "
            "Move that away, or choose another folder."
        )
