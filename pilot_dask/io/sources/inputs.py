"""Which reader a path needs, and which inputs a folder holds."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from anndata import AnnData
from natsort import natsorted

from pilot_dask.errors import InputError
from pilot_dask.io.sources.backed import open_backed
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.store import locate
from pilot_dask.io.sources.stored import open_stored
from pilot_dask.io.tables.grid import TABLE_SUFFIXES

Input: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
CELL_TABLES = (*TABLE_SUFFIXES, ".parquet", ".pq")
MATRIX_MARKET = (".mtx", ".mtx.gz")
ATLASES = (".h5ad", ".h5mu", ".h5", ".zarr", ".zarr.zip", *MATRIX_MARKET)
SERIALISED = (".rds", ".rda", ".rdata", ".qs", ".pkl", ".pickle", ".loom", ".h5seurat")
# What Cell Ranger calls its files and folders says nothing about the sample.
STOCK_NAME = re.compile(
    r"^(outs|count)$|[-_.]?((^sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5|_mex)?|matrix)$"
)
UNFILTERED = re.compile(r"raw_(feature|gene|probe)_bc_matri")
MAX_DEPTH = 5


@dataclass(frozen=True)
class Reading:
    """How to read an input. The last two say, by name or pattern, where a cell table's columns go."""

    modality: str | None = None
    sample_key: str | None = None
    obs_columns: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()


def open_source(source: Input, reading: Reading) -> Source:
    """One input as it is; a folder of several is joined."""
    parts = open_parts([source], reading)
    if len(parts) == 1:
        return next(iter(parts.values()))
    from pilot_dask.io.sources.joined import JoinedSource

    return JoinedSource(parts, reading.sample_key, location=str(Path(os.fspath(source)).resolve()))  # type: ignore[arg-type]


def open_parts(inputs: Sequence[Input], reading: Reading, skipped: Sequence[Path] = ()) -> dict[str, Source]:
    """Every input, and every one in a folder but the `skipped`, under the name that its sample would have."""
    found: list[tuple[str, Input]] = []
    for number, given in enumerate(inputs, 1):
        if isinstance(given, AnnData | pd.DataFrame):
            found.append((str(number), given))
        elif not isinstance(given, str | os.PathLike):
            raise InputError(f"An atlas is an AnnData, a DataFrame or a path, not a {type(given).__name__}.")
        elif "://" in os.fspath(given):
            found.append((_stem(os.fspath(given).rstrip("/").rpartition("/")[2]), given))
        else:
            found += _inputs_at(Path(os.path.abspath(given)), skipped)  # noqa: PTH100  (a link keeps its own name)
    names = [name for name, _ in found]
    if len(set(names)) == 1 < len(names):
        names = [path.parent.name if isinstance(path, Path) else name for name, path in found]
    for name in {name for name in names if names.count(name) > 1}:
        twins = " and ".join(str(path) for other, (_, path) in zip(names, found) if other == name)
        raise InputError(f"{twins} would both be the sample {name!r}. Rename one, or give only one of them.")
    return {name: _open(path, reading) for name, (_, path) in zip(names, found)}


def _open(source: Input, reading: Reading) -> Source:
    if isinstance(source, AnnData):
        return open_backed(source) if source.isbacked else MemorySource(source)
    if isinstance(source, pd.DataFrame) or str(source).lower().endswith(CELL_TABLES):
        from pilot_dask.io.sources.cell_table import TableSource

        return TableSource(source, reading.sample_key, reading.obs_columns, reading.feature_columns)
    name = os.fspath(source)
    if name.lower().endswith(SERIALISED):
        raise InputError(f"{name} is in a format that is not read. Export it as h5ad, 10x files or a table of cells.")
    store = locate(name)
    if name.lower().endswith((".h5", *MATRIX_MARKET)):
        from pilot_dask.io.sources import tenx

        if name.lower().endswith(MATRIX_MARKET):
            return tenx.MtxSource(Path(name), reading.modality)
        if groups := tenx.matrix_groups(store):
            return tenx.H5Source(store, groups, reading.modality)
    return open_stored(store, reading.modality)


def _inputs_at(path: Path, skipped: Sequence[Path]) -> list[tuple[str, Path]]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not _is_folder(path):
        return [(_name_of(path), path)]
    # Tables count only where there is nothing else, since every pipeline leaves some beside its matrices.
    for suffixes, depth in ((ATLASES, MAX_DEPTH), (CELL_TABLES, 1)):
        if found := [each for each in _search(path, suffixes, depth) if not any(map(each[1].samefile, skipped))]:
            return found
    raise InputError(f"{path} is no zarr store, and holds no h5ad, 10x or table files.")


def _search(folder: Path, suffixes: tuple[str, ...], depth: int) -> list[tuple[str, Path]]:
    for name in ("outs", "per_sample_outs"):
        if (folder / name).is_dir():
            return _search(folder / name, suffixes, depth)
    children = natsorted(child for child in folder.iterdir() if child.name[0] not in ".~")
    names = [child.name for child in children]
    has_filtered = any("filtered_" in name for name in names)
    found: list[tuple[str, Path]] = []
    for child in children:
        is_twin = any(child.name + ending in names for ending in (".h5", "_h5.h5", ".gz"))
        if is_twin or "molecule_info" in child.name or (has_filtered and UNFILTERED.search(child.name)):
            continue
        if not _is_folder(child):
            found += [(_name_of(child), child)] * child.name.lower().endswith(suffixes)
        elif depth:
            inner = _search(child, suffixes, depth - 1)
            found += [(_name_of(child), inner[0][1])] if len(inner) == 1 else inner
    return found


def _is_folder(path: Path) -> bool:
    """A folder to search, rather than a zarr store."""
    is_store = path.suffix.lower() == ".zarr" or any((path / mark).exists() for mark in (".zgroup", "zarr.json"))
    return path.is_dir() and not is_store


def _name_of(path: Path) -> str:
    for part in (path, *path.parents):
        is_genome = part.is_dir() and "gene_bc_matrices" in part.parent.name
        if not is_genome and (name := STOCK_NAME.sub("", _stem(part.name))):
            return name
    return path.name


def _stem(name: str) -> str:
    suffix = max((each for each in (*ATLASES, *CELL_TABLES) if name.lower().endswith(each)), key=len, default="")
    return name[: len(name) - len(suffix)]
