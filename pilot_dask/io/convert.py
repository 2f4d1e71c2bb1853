"""Streaming other formats into a chunked AnnData zarr store."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata

from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.io.atlas import open_source
from pilot_dask.io.source import MemorySource, Source
from pilot_dask.io.stored import StoredSource
from pilot_dask.io.writer import new_atlas, write_element, write_matrix

MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp", "uns")


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    client: ClientLike = None,
) -> Path:
    """Write an atlas as a zarr store that is chunked by rows, in bounded memory."""
    opened, engine = open_source(source), engine_for(client)
    with new_atlas(os.fspath(output), overwrite) as root:
        if "raw/X" in opened.matrices:
            root.create_group("raw", attributes={"encoding-type": "raw", "encoding-version": "0.1.0"})
        for name, value in _small_elements(opened):
            write_element(root, name, value)
        for name, info in opened.matrices.items():
            if name not in root:
                write_matrix(root, name, opened.blocks(name), info.dtype, engine)
    return Path(output)


def _small_elements(source: Source) -> Iterator[tuple[str, Any]]:
    if isinstance(source, MemorySource):
        adata = source.adata
        yield from (("obs", adata.obs), ("var", adata.var))
        for kind in MAPPINGS:
            yield from ((f"{kind}/{key}", value) for key, value in getattr(adata, kind).items() if key)
        if adata.raw is not None:
            yield "raw/var", adata.raw.var
        return
    assert isinstance(source, StoredSource)
    with source.store.open() as root:
        names = [name for name in ("obs", "var", "raw/var", "raw/varm") if name in root]
        names += [f"{kind}/{key}" for kind in MAPPINGS if kind in root for key in root[kind]]
        for name in names:
            if name not in source.matrices or root[name].attrs.get("encoding-type") == "dataframe":
                yield name, anndata.io.read_elem(root[name])
