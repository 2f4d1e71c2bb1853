"""Streaming an atlas into a zarr store, chunked by rows."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import zarr

from pilot_dask import schema
from pilot_dask.engine import Block, Blocks, Engine
from pilot_dask.engine.blocks import VALUES_PER_BLOCK, is_lazy
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atomic import move, workshop_for
from pilot_dask.io.export import UNSAFE_KEY, storable
from pilot_dask.io.sources.chunks import EVERY_CHUNK
from pilot_dask.io.sources.fingerprint import LITTER
from pilot_dask.io.streaming import Streamed, Streamer
from pilot_dask.labels import as_labels
from pilot_dask.schema import MAPPINGS, PRODUCT

VALUES_PER_CHUNK = VALUES_PER_BLOCK // 4
# Atlases are written once and read in several passes, so the codec is the one that reads fastest.
CODEC = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
BOUNDS_PER_CHUNK = 2**16
METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
CHUNK_NAME = re.compile(r"\d+(\.\d+)*")


@contextmanager
def new_atlas(path: str | Path, overwrite: bool = False) -> Iterator[zarr.Group]:
    """An empty AnnData store that appears at `path` once it is whole."""
    if "://" in str(path):
        raise InputError(f"An atlas is written to a local folder, and {path} is not one.")
    path = Path(path)
    if path.suffix.lower() != ".zarr":
        raise InputError(f"The atlas is written as a zarr store, so its name must end in .zarr, unlike {path.name}.")
    _check_replaceable(path, overwrite)
    # With chunks of zeros written too, a reader can tell that one has been lost.
    with workshop_for(path) as workshop, zarr.config.set({"array.write_empty_chunks": True}):
        root = zarr.open_group(workshop / path.name, mode="w", zarr_format=2)
        root.attrs.update(_encoding("anndata") | {PRODUCT: {"format_version": schema.ATLAS_FORMAT}})
        for name in MAPPINGS:
            write_element(root, name, {})
        yield root
        _sign(workshop / path.name)
        _check_replaceable(path, overwrite)
        move(workshop / path.name, path)


def scratch_for(root: zarr.Group) -> Path:
    """A folder beside a new atlas, where there has to be room anyway. It goes when the atlas is done."""
    return Path(root.store.root).parent  # type: ignore[attr-defined]


def write_element(root: zarr.Group, name: str, value: Any) -> None:
    """Anything small enough to hold in memory."""
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(allow_write_nullable_strings=True):
        anndata.io.write_elem(*_place(root, name), _storable(value))


def write_in_pieces(root: zarr.Group, name: str, pieces: Iterator[pd.DataFrame]) -> None:
    """A table of plain numbers and of categoricals, with the same levels in every piece."""
    write_element(root, name, next(pieces))
    table = root[name]
    for piece in pieces:
        table[table.attrs["_index"]].append(piece.index.astype(str).to_numpy(object))
        for key, column in piece.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                table[key]["codes"].append(column.array.codes)
            else:
                table[key].append(column.to_numpy())


def write_matrix(root: zarr.Group, name: str, blocks: Blocks, dtype: np.dtype, engine: Engine) -> None:
    """The workers make the blocks, a few at a time, and this process writes them in order."""
    shape = blocks.n_rows, blocks.n_features
    matrix = Streamed(shape, np.dtype(dtype), blocks.is_sparse, Streamer(engine).in_order(blocks))
    write_streamed(root, name, matrix, engine)


def write_streamed(root: zarr.Group, name: str, matrix: Streamed, engine: Engine) -> None:
    write = _write_sparse if matrix.is_sparse else _write_dense
    with engine.progress(f"Writing {name}", matrix.shape[0]) as progress:

        def counted() -> Iterator[Block]:
            for block in matrix.blocks:
                yield block.astype(matrix.dtype, copy=False)
                progress.advance(block.shape[0])

        write(*_place(root, name), replace(matrix, blocks=counted()))


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if PRODUCT not in _attributes(path):
        raise InputError(f"{path} exists, and {PRODUCT} did not write it. Move it away, or choose another name.")
    if not overwrite:
        raise InputError(f"{path} exists. Add --overwrite to replace it.")
    if foreign := [str(each.relative_to(path)) for each in _foreign(path)]:
        raise InputError(
            f"{path} holds {listing(foreign)}, which {PRODUCT} did not write and will not delete. "
            "Move that away, or choose another name."
        )


def _foreign(node: Path) -> Iterator[Path]:
    """What has been put into the folder of one of our arrays or groups since."""
    # Where a group does not list its members, they can only be told by the look of their files.
    listed = _attributes(node).get(PRODUCT, {}).get("members")
    is_group = (node / ".zgroup").exists()
    for entry in sorted(node.iterdir()):
        if entry.name in METADATA or LITTER.fullmatch(entry.name):
            continue
        if not is_group:
            if not CHUNK_NAME.fullmatch(entry.name):
                yield entry
        elif _is_node(entry) and (entry.name in listed if listed is not None else entry.suffix != ".zarr"):
            yield from _foreign(entry)
        else:
            yield entry


def _sign(node: Path) -> None:
    """Record in each container what it holds, and in everything else that no chunk of it is left out."""
    attributes = _attributes(node)
    children = sorted(filter(_is_node, node.iterdir()))
    is_container = attributes.get("encoding-type") in ("anndata", "raw", "dict", "dataframe")
    signature = {"members": [child.name for child in children]} if is_container else EVERY_CHUNK
    attributes[PRODUCT] = attributes.get(PRODUCT, {}) | signature
    (node / ".zattrs").write_text(json.dumps(attributes, indent=2))
    for child in children:
        _sign(child)


def _is_node(path: Path) -> bool:
    return (path / ".zgroup").exists() or (path / ".zarray").exists()


def _attributes(node: Path) -> dict[str, Any]:
    file = node / ".zattrs"
    return json.loads(file.read_bytes()) if file.exists() else {}


def _place(root: zarr.Group, name: str) -> tuple[zarr.Group, str]:
    """The group that will hold the element, made as anndata expects it, and the element's key."""
    *parents, key = name.split("/")
    for parent in parents:
        if parent not in root:
            is_raw = parent == "raw" and not root.path
            root.create_group(parent, attributes=_encoding("raw" if is_raw else "dict"))
        root = root[parent]
    return root, key


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    if is_lazy(value):
        return value.compute()
    if not isinstance(value, pd.DataFrame):
        return value
    table = storable(value)
    for at, (_, column) in enumerate(value.items()):
        if isinstance(column.dtype, pd.StringDtype) and column.dtype.na_value is pd.NA:
            table.isetitem(at, column.array)
        elif column.dtype.kind == "f":  # the format has no nullable floats
            table.isetitem(at, column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=np.nan))
        elif column.dtype.kind in "mM":  # and no dates
            table.isetitem(at, as_labels(column))
    # The index is stored under its name, beside the columns; one of that name has to be its twin.
    name = value.index.name
    is_usable = isinstance(name, str) and name and not UNSAFE_KEY.search(name)
    if is_usable and (name not in table or table[name].equals(table.index.to_series())):
        table.index.name = name
    return table


def _write_dense(group: zarr.Group, name: str, matrix: Streamed) -> None:
    height, *others = matrix.shape
    rows_that_fit = VALUES_PER_CHUNK // math.prod(others)
    chunks = max(1, min(rows_that_fit, height)), *others
    array = _array(group, name, matrix.shape, chunks, matrix.dtype)
    row = 0
    for block in matrix.blocks:
        array[row : row + len(block)] = block
        row += len(block)


def _write_sparse(parent: zarr.Group, name: str, matrix: Streamed) -> None:
    group = parent.create_group(name, attributes=_encoding("csr_matrix") | {"shape": list(matrix.shape)})
    data = _array(group, "data", (0,), (VALUES_PER_CHUNK,), matrix.dtype)
    indices = _array(group, "indices", (0,), (VALUES_PER_CHUNK,), np.dtype(np.int32))
    lengths = [np.zeros(1, np.int64)]
    for block in matrix.blocks:
        data.append(block.data)
        indices.append(block.indices)
        lengths.append(np.diff(block.indptr))
    bounds = np.concatenate(lengths).cumsum()
    _array(group, "indptr", bounds.shape, (BOUNDS_PER_CHUNK,), bounds.dtype)[:] = bounds


def _array(group: zarr.Group, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype) -> Any:
    attributes = _encoding("array", "0.2.0")
    return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, compressors=CODEC, attributes=attributes)


def _encoding(kind: str, version: str = "0.1.0") -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}
