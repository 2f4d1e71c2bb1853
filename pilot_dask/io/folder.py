"""Owning a results folder: who may write there, and publishing all at once.

The manifest lists every file that is ours. New results are laid out whole in a draft, which one rename declares
ready; only then do they move into place. Whoever finds a ready draft finishes that move, so a killed command leaves
either the old results or the new.
"""

import errno
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from pilot_dask.credentials import redacted
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atomic import remove, replacing
from pilot_dask.io.edits import checksum, checksums_as_written, name_for_edited
from pilot_dask.io.export import RESTATED
from pilot_dask.io.record import CELLS, MANIFEST, MODEL, REPORT, SAMPLES, TABLES, Record, read_record, table_file
from pilot_dask.schema import PRODUCT

STAGES = ".stages"
RESERVED = (MANIFEST, SAMPLES, CELLS, MODEL, REPORT)
# Users may keep files of their own in these, beside ours.
SHARED_FOLDERS = (TABLES, "figures")
# Within STAGES
LOCK = "lock"
READY = ".ready"
# Input that fails this late, as when storage drops out, should not cost the stages that are finished.
WORTH_KEEPING_SECONDS = 120
log = logging.getLogger("pilot_dask")


class ReadOnlyError(InputError):
    """The folder cannot be written to."""


class Folder:
    """A results folder that this process has locked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stages = path / STAGES
        self.record = read_record(path)

    def write_record(self, record: Record) -> None:
        with replacing(self.stages / MANIFEST) as draft:
            draft.write_text(record.to_json(), encoding="utf-8")
        (self.stages / MANIFEST).replace(self.path / MANIFEST)
        self.record = record

    def is_whole(self) -> bool:
        if self.record is None or self.record.status != "complete":
            return False
        return all((self.path / name).exists() for name in self.record.files)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder in which to lay out the results before `publish`."""
        draft = self.stages / ".partial-results"
        draft.mkdir()
        try:
            yield draft
        finally:
            remove(draft)

    def publish(self, draft: Path, record: Record) -> Record:
        """Put the draft's files in the place of our older ones. Returns the record that lists them."""
        names = _files_in(draft)
        ours = self.record.files if self.record else ()
        _refuse_foreign(self.path, set(names) - set(ours))
        checksums = {name: checksum(draft / name) for name in names}
        record = replace(record, status="complete", files=tuple(names), checksums=checksums)
        (draft / MANIFEST).write_text(record.to_json(), encoding="utf-8")
        draft.replace(self.stages / READY)
        self.finish_publishing()
        return record

    def finish_publishing(self) -> None:
        """Move a ready draft into place, if there is one. Stopped at any point, this can be done again."""
        ready = self.stages / READY
        new = read_record(ready)
        if new is not None:
            old = self.record or new
            # Until the move is done, the manifest says what the files that it replaces were.
            written = checksums_as_written(self.path, old)
            files = tuple(sorted({*old.files, *new.files}))
            self.write_record(replace(new, status="publishing", files=files, checksums=written))
            for name in files:
                if name not in new.files:
                    self._clear(name, written.get(name))
                elif (ready / name).exists():
                    self._move_in(name, written.get(name), new.checksums[name])
            self.write_record(new)
        self._discard(ready)

    def prune(self, current: Iterable[str]) -> None:
        """Forget the stages and checkpoints that the published results do not rest on."""
        wanted = {LOCK, *current}
        for entry in list(self.stages.iterdir()):
            if entry.name not in wanted:
                self._discard(entry)

    def _discard(self, entry: Path) -> None:
        # Out of sight first: a removal that is cut short must leave nothing half there.
        if os.path.lexists(entry):
            remove(entry.replace(self.stages / ".partial-discarded"))

    def _move_in(self, name: str, old_checksum: str | None, new_checksum: str) -> None:
        path = self.path / name
        is_restated = name in map(table_file, RESTATED)
        if is_restated and old_checksum == new_checksum and path.exists():
            # We have nothing new to say there, and the user may have made a sample sheet of it.
            return
        self._clear(name, old_checksum)
        path.parent.mkdir(exist_ok=True)
        (self.stages / READY / name).replace(path)

    def _clear(self, name: str, our_checksum: str | None) -> None:
        """Take a file out of the way. If the user has changed it, it stays under another name."""
        path = self.path / name
        if path.exists() and checksum(path) != our_checksum:
            kept = path.replace(name_for_edited(path))
            log.warning(f"{path} had been edited, so that version is kept as {kept.name}.")
        self._discard(path)


@contextmanager
def lock_folder(location: str | os.PathLike[str]) -> Iterator[Folder]:
    """Take the folder for this command. If the input of a first run soon proves bad, no trace is left."""
    path = Path(location)
    if "://" in str(location) or (path.exists() and not path.is_dir()):
        raise InputError(f"The results need a local folder, and {redacted(str(location))} is not one.")
    # Looked at before the manifest, which a run that starts at this moment writes before anything else.
    present = _reserved_names_in(path)
    if read_record(path) is None:
        _refuse_foreign(path, present)
    new_folders = [folder for folder in (path, *path.parents) if not folder.exists()]

    is_abandoned = False
    try:
        with _locked(path):
            start = time.monotonic()
            folder = _recovered(path)
            is_first_run = folder.record is None
            try:
                yield folder
            except InputError:
                is_abandoned = is_first_run and time.monotonic() - start < WORTH_KEEPING_SECONDS
                if is_abandoned:
                    folder.prune(())
                    remove(path / MANIFEST)
                raise
    finally:
        # Only now, since Windows cannot delete a file that is open.
        if is_abandoned:
            _remove_traces(path, new_folders)


def finished_record(path: Path) -> Record:
    """The record of the whole results in a folder. A publication that was cut short is finished first."""
    record = read_record(path)
    if record is None:
        raise InputError(f"{path} is not a results folder: it has no {MANIFEST} of {PRODUCT}.")
    if record.status != "complete" and (path / STAGES / READY).exists():
        with lock_folder(path) as folder:
            record = folder.record or record
    if record.status != "complete":
        raise InputError(f"The results in {path} are unfinished. Give the `{record.command}` command again.")
    return record


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    for folder in (path, path / STAGES, *(path / name for name in SHARED_FOLDERS)):
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise ReadOnlyError(f"Cannot write to {folder}: it is read-only.")
    try:
        (path / STAGES).mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / STAGES / LOCK, blocking=False)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from None
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise ReadOnlyError(f"Cannot write to {path}: {error.strerror}.") from None
        raise
    try:
        yield
    finally:
        lock.release()


def _recovered(path: Path) -> Folder:
    """The folder, cleared of what a killed command left."""
    for leftover in (path / STAGES).glob(".partial-*"):
        remove(leftover)
    folder = Folder(path)
    folder.finish_publishing()
    return folder


def _remove_traces(path: Path, new_folders: list[Path]) -> None:
    # Another run may have taken the folder meanwhile. It is then not empty, and stays.
    with suppress(OSError):
        if not (path / MANIFEST).exists():
            (path / STAGES / LOCK).unlink(missing_ok=True)
        for folder in (path / STAGES, *new_folders):
            folder.rmdir()


def _reserved_names_in(path: Path) -> list[str]:
    present = [name for name in RESERVED if os.path.lexists(path / name)]
    stages = {each.name for each in (path / STAGES).glob("[!.]*")} - {LOCK, MANIFEST}
    return [*present, STAGES] if stages else present


def _files_in(draft: Path) -> list[str]:
    """A zarr store counts as one file."""
    files: list[Path] = []
    for entry in draft.iterdir():
        files += entry.iterdir() if entry.name in SHARED_FOLDERS else [entry]
    return sorted(file.relative_to(draft).as_posix() for file in files)


def _refuse_foreign(folder: Path, names: Iterable[str]) -> None:
    foreign = sorted(name for name in names if os.path.lexists(folder / name))
    if foreign:
        raise InputError(
            f"{folder} holds {listing(foreign)}, which {PRODUCT} did not write and will not replace. "
            "Move that away, or choose another folder."
        )
