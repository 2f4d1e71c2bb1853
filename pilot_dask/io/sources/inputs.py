"""Which reader an input needs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from anndata import AnnData

from pilot_dask.errors import InputError, listing
from pilot_dask.io.sources.backed import open_backed
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.folders import CELL_TABLES, MATRIX_MARKET, RDS, Found, inputs_at, is_folder, stem, tables_in
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.sources.store import locate
from pilot_dask.io.sources.stored import open_stored
from pilot_dask.io.tables.ids import FCS_SUFFIXES

Input: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
OTHER_R_FILES = (".rda", ".rdata", ".qs", ".qs2", ".h5seurat")
OTHER_FILES = (".pkl", ".pickle", ".loom")


def open_source(source: Input | Sequence[Input], reading: Reading) -> Source:
    """One input as it is; a folder or a list of several is joined."""
    parts = open_parts(source, reading)
    is_local_folder = isinstance(source, str | os.PathLike) and is_folder(Path(source))
    folder = str(Path(source).resolve()) if is_local_folder else None  # type: ignore[arg-type]
    if len(parts) > 1:
        from pilot_dask.io.sources.joined import JoinedSource

        return JoinedSource(parts, reading.sample_key, location=folder)
    (opened,) = parts.values()
    # A reader that names the samples itself has several files, which only the folder leads to again.
    if opened.sample_key and folder:
        opened.location = folder
    return opened


def open_parts(source: Input | Sequence[Input], reading: Reading, skipped: Sequence[Path] = ()) -> dict[str, Source]:
    """Every input, and every one in a folder but the `skipped`, under the name that its sample would have.

    FCS files are one part together, because their panels decide which channels are read.
    """
    inputs = source if isinstance(source, list | tuple) else [source]
    notes: list[str] = []
    found: list[tuple[str, Any]] = []
    tables: list[Path] = []
    for number, given in enumerate(inputs, 1):
        if isinstance(given, AnnData | pd.DataFrame):
            found.append((str(number), given))
        elif not isinstance(given, str | os.PathLike):
            raise InputError(f"An atlas is an AnnData, a DataFrame or a path, not a {type(given).__name__}.")
        elif "://" in os.fspath(given):
            found.append((stem(os.fspath(given).rstrip("/").rpartition("/")[2]), given))
        else:
            path = Path(os.path.abspath(given))  # noqa: PTH100  (a link keeps its own name)
            found += [(each.name, each) for each in inputs_at(path, skipped, notes)]
            if is_folder(path):
                tables += tables_in(path, skipped)
    if not found:
        raise InputError("No input was given.")

    named = _with_distinct_names(found)
    if any(map(_is_fcs, named.values())):
        parts = {"FCS files": _open_fcs(named, reading, tables)}
    else:
        if reading.cofactor is not None or not reading.compensation:
            notes.append("--cofactor and --no-compensation change only FCS files, and no input is one.")
        parts = {name: _open(name, given, reading) for name, given in named.items()}
    first = next(iter(parts.values()))
    first.notes = [*notes, *first.notes]
    return parts


def _with_distinct_names(found: list[tuple[str, Any]]) -> dict[str, Any]:
    """Files of one name are told apart by their folders."""
    names = [name for name, _ in found]
    n_distinct = len(set(names))
    if n_distinct == 1 and len(names) > 1:
        names = [given.path.parent.name if isinstance(given, Found) else name for name, given in found]
    elif n_distinct < len(names) and all(_is_fcs(given) for _, given in found):
        names = [f"{given.path.parent.name}_{name}" for name, given in found]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        twins = [str(getattr(given, "path", given)) for other, (_, given) in zip(names, found) if other == name]
        raise InputError(
            f"{' and '.join(twins)} would both be the sample {name!r}. Rename one, or give only one of them."
        )
    return {name: given for name, (_, given) in zip(names, found)}


def _is_fcs(given: Any) -> bool:
    return isinstance(given, Found) and given.path.name.lower().endswith(FCS_SUFFIXES)


def _open_fcs(named: dict[str, Any], reading: Reading, tables: list[Path]) -> Source:
    from pilot_dask.io.sources.fcs.source import FcsSource

    if others := [name for name, given in named.items() if not _is_fcs(given)]:
        raise InputError(f"FCS files cannot be joined to {listing(others, 3)}. A sample sheet goes after --samples.")
    return FcsSource({name: given.path for name, given in named.items()}, reading, tables)


def _open(name: str, given: Any, reading: Reading) -> Source:
    if isinstance(given, AnnData):
        return open_backed(given) if given.isbacked else MemorySource(given)
    if isinstance(given, pd.DataFrame):
        return _open_table(given, reading)
    if not isinstance(given, Found):
        location = os.fspath(given)
        if location.lower().endswith((*FCS_SUFFIXES, *RDS)):
            raise InputError(f"{location} is a URL, but FCS and .rds files are read from a disk. Download it first.")
        if location.lower().endswith((*CELL_TABLES, *MATRIX_MARKET)):
            raise InputError(f"{location} is a URL, but tables and .mtx files are read from a disk. Download it first.")
        return _open_file(location, reading)
    if given.section is None:
        return _open_file(str(given.path), reading)
    from pilot_dask.io.sources.imaging import ImagingSource

    return ImagingSource(given.section, name, reading)


def _open_table(table: pd.DataFrame | str, reading: Reading) -> Source:
    from pilot_dask.io.sources.cell_table import TableSource

    return TableSource(table, reading)


def _open_file(location: str, reading: Reading) -> Source:
    name = location.lower()
    if name.endswith(CELL_TABLES):
        return _open_table(location, reading)
    if name.endswith(RDS):
        from pilot_dask.io.sources.r.source import RdsSource

        return RdsSource(Path(location), reading.modality)
    if name.endswith(OTHER_R_FILES):
        raise InputError(f"{location} is in a format that is not read. In R, write the object with saveRDS().")
    if name.endswith(OTHER_FILES):
        raise InputError(
            f"{location} is in a format that is not read. Export it as h5ad, 10x files or a table of cells."
        )
    store = locate(location)
    if name.endswith((".h5", *MATRIX_MARKET)):
        from pilot_dask.io.sources import tenx

        if name.endswith(MATRIX_MARKET):
            return tenx.MtxSource(Path(location), reading.modality)
        if groups := tenx.matrix_groups(store):
            return tenx.H5Source(store, groups, reading.modality)
    return open_stored(store, reading.modality)
