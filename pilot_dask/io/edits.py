"""Telling the files of a results folder that the user has edited from those that are as we wrote them."""

import os
from hashlib import file_digest, sha256
from io import BytesIO
from itertools import count
from pathlib import Path

import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io import export
from pilot_dask.io.record import MANIFEST, SAMPLES, TABLES, Record
from pilot_dask.io.sources.fingerprint import LITTER

# The files of a folder that was copied or unpacked differ in age by less than this.
COPYING_SECONDS = 2
N_DIGITS = 16


def checksum(path: Path) -> str:
    """Of a file, or of all files in a store."""
    total = sha256()
    for file in _files_of(path):
        with file.open("rb") as content:
            total.update(file_digest(content, "sha256").digest())
    return total.hexdigest()[:N_DIGITS]


def checksums_as_written(folder: Path, record: Record) -> dict[str, str]:
    """Format 1 kept none. Its files count as unedited unless they are newer than the manifest, which came last.

    Its tables can be written once more, which also shows edits whose dates were lost.
    """
    if record.checksums or record.status != "complete":
        return dict(record.checksums)
    finished = (folder / MANIFEST).stat().st_mtime + COPYING_SECONDS
    checksums = {}
    for name in record.files:
        path = folder / name
        files = _files_of(path)
        if files and max(file.stat().st_mtime for file in files) <= finished:
            checksums[name] = checksum(path)
        if name.startswith(f"{TABLES}/") and (name in checksums or path.stem not in record.tables):
            checksums[name] = _checksum_if_rewritten(path, record)
    return checksums


def has_other_values(folder: Path, name: str, table: pd.DataFrame, record: Record) -> bool:
    """Whether our columns of a table, read from the file `name`, are no longer those that we wrote."""
    written = record.checksums.get(name)
    return written is not None and written != checksum(folder / name) and written != _checksum_of_table(table)


def name_for_edited(path: Path) -> Path:
    """NAME.edited, or NAME.edited-2 and so on, with the same suffix."""
    marks = (".edited" if number == 1 else f".edited-{number}" for number in count(1))
    names = (path.with_name(path.stem + mark + path.suffix) for mark in marks)
    return next(name for name in names if not os.path.lexists(name))


def _files_of(path: Path) -> list[Path]:
    entries = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [entry for entry in entries if entry.is_file() and not LITTER.fullmatch(entry.name)]


def _checksum_if_rewritten(path: Path, record: Record) -> str:
    """Empty if the table, or the samples that it restates, can no longer be read."""
    try:
        if path.stem in record.tables:
            table = export.read_csv(path, record.tables[path.stem])
        else:
            table = export.tables_of(export.read_anndata(path.parents[1] / SAMPLES))[path.stem]
    except (InputError, OSError, KeyError, ValueError):
        return ""
    return _checksum_of_table(table)


def _checksum_of_table(table: pd.DataFrame) -> str:
    """As `checksum` would find it in a file."""
    content = BytesIO()
    export.write_csv(table, content)
    return sha256(sha256(content.getbuffer()).digest()).hexdigest()[:N_DIGITS]
