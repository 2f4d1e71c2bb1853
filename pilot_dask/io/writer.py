"""Streaming an atlas into a zarr store, chunked by rows."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import zarr

from pilot_dask import schema
from pilot_dask.engine import Block, Blocks, Engine
from pilot_dask.engine.blocks import VALUES_PER_BLOCK
from pilot_dask.engine.tasks import shared
from pilot_dask.errors import InputError
from pilot_dask.io.atomic import replacing
from pilot_dask.io.export import storable

MARK = "pilot-dask"
VALUES_PER_CHUNK = VALUES_PER_BLOCK // 8
# Atlases are written once and read in several passes, so the codec is the one that reads fastest.
CODEC = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}


@contextmanager
def new_atlas(path: str | Path, overwrite: bool = False) -> Iterator[zarr.Group]:
    """An empty AnnData store that appears at `path` once it is whole."""
    if "://" in str(path):
        raise InputError(f"An atlas is written to a local folder, and {path} is not one.")
    path = Path(path)
    if path.suffix.lower() != ".zarr":
        raise InputError(f"The atlas is written as a zarr store, so its name must end in .zarr, unlike {path.name}.")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        if not (path / ".zgroup").exists() or MARK not in zarr.open_group(path, mode="r").attrs:
            raise InputError(f"{path} exists, and {MARK} did not write it. Move it away, or choose another name.")
        if not overwrite:
            raise InputError(f"{path} exists. Add --overwrite to replace it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        root = zarr.open_group(draft, mode="w", zarr_format=2)
        root.attrs.update(_encoding("anndata") | {MARK: {"format_version": schema.ATLAS_FORMAT}})
        for name in ("layers", "obsm", "obsp", "varm", "varp", "uns"):
            write_element(root, name, {})
        yield root


def write_element(root: zarr.Group, name: str, value: Any) -> None:
    """Anything small enough to hold in memory."""
    parent, _, key = name.rpartition("/")
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(allow_write_nullable_strings=True):
        value = storable(value) if isinstance(value, pd.DataFrame) else value
        anndata.io.write_elem(root.require_group(parent) if parent else root, key, value)


def write_matrix(root: zarr.Group, name: str, blocks: Blocks, dtype: np.dtype, engine: Engine) -> None:
    """The workers make the blocks, a few at a time, and this process writes them in order."""
    shape = blocks.n_rows, blocks.n_features
    write = _write_sparse if blocks.is_sparse else _write_dense
    with engine.progress(f"Writing {name}", blocks.n_rows) as progress:

        def in_order() -> Iterator[Block]:
            tasks, batch = blocks.each(shared), min(engine.slots, 8)
            for at in range(0, len(tasks), batch):
                for block in engine.compute(tasks[at : at + batch]):
                    yield block
                    progress.advance(block.shape[0])

        write(root, name, shape, np.dtype(dtype), in_order())


def _write_dense(root: zarr.Group, name: str, shape: tuple[int, int], dtype: np.dtype, blocks: Iterable[Any]) -> None:
    chunks = max(1, min(VALUES_PER_CHUNK // shape[1], shape[0])), shape[1]
    array, row = _array(root, name, shape, chunks, dtype), 0
    for block in blocks:
        array[row : row + len(block)] = block.astype(dtype, copy=False)
        row += len(block)


def _write_sparse(root: zarr.Group, name: str, shape: tuple[int, int], dtype: np.dtype, blocks: Iterable[Any]) -> None:
    group = root.create_group(name, attributes=_encoding("csr_matrix") | {"shape": list(shape)})
    data = _array(group, "data", (0,), (VALUES_PER_CHUNK,), dtype)
    indices = _array(group, "indices", (0,), (VALUES_PER_CHUNK,), np.dtype(np.int32))
    lengths = [np.zeros(1, np.int64)]
    for block in blocks:
        data.append(block.data.astype(dtype, copy=False))
        indices.append(block.indices)
        lengths.append(np.diff(block.indptr))
    _array(group, "indptr", (shape[0] + 1,), (2**16,), np.dtype(np.int64))[:] = np.concatenate(lengths).cumsum()


def _array(group: zarr.Group, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype) -> Any:
    attributes = _encoding("array", "0.2.0")
    return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, compressors=CODEC, attributes=attributes)


def _encoding(kind: str, version: str = "0.1.0") -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}
