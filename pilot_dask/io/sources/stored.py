"""An AnnData in h5ad or zarr, read a column or a block of rows at a time by whoever needs it."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import anndata
import numpy as np
import pandas as pd
from pandas.api.extensions import take

from pilot_dask import schema
from pilot_dask.engine import Blocks, Step
from pilot_dask.engine.block import as_block
from pilot_dask.engine.blocks import VALUES_PER_BLOCK, regular_offsets, rows_per_block
from pilot_dask.errors import InputError
from pilot_dask.io.sources import elements
from pilot_dask.io.sources.base import EVERY, Source, choose_modality, logged_by_scanpy, peek_spans
from pilot_dask.io.sources.chunks import chunk_files
from pilot_dask.io.sources.elements import column_names, describe, encoding_of, is_array, read_column, shape_of
from pilot_dask.io.sources.fingerprint import Fingerprint, fingerprint_of
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.store import Store
from pilot_dask.io.streaming import Entries, Streamed, Streamer, scattered_blocks
from pilot_dask.schema import MAPPINGS, PRODUCT

CSR_PARTS = ("data", "indices", "indptr")


def open_stored(store: Store, modality: str | None = None) -> Source:
    with store.open() as root:
        version = root.attrs.get(PRODUCT, {}).get("format_version", 0)
        if version > schema.ATLAS_FORMAT:
            raise InputError(
                f"{store.url} has atlas format {version}, and this {PRODUCT} reads up to {schema.ATLAS_FORMAT}. "
                f"Upgrade {PRODUCT}."
            )
        if "mod" in root:
            name = choose_modality(sorted(root["mod"]), modality, store.url)
            return ModalitySource(replace(store, group=f"mod/{name}"), root, name)
        if modality:
            raise InputError(f"--modality is for MuData and 10x files, and {store.url} holds a single AnnData.")
        if not is_array(root["obs"]):
            return StoredSource(store, root)
        # Layouts from before anndata 0.7 cannot be read a part at a time.
        with warnings.catch_warnings(action="ignore"):
            return MemorySource(anndata.read_zarr(root) if store.is_zarr else anndata.read_h5ad(store.url), store.url)


class StoredSource(Source):
    def __init__(self, store: Store, root: Any) -> None:
        self.store, self.location = store, store.url
        self.n_cells = shape_of(root["obs"])[0]
        # Our own stores escape the names that are no safe paths.
        self._spelling = unquote if PRODUCT in root.attrs else str
        self._keys = {self._spelling(key): key for key in column_names(root["obs"])}
        self.columns = list(self._keys)
        names = [name for name in ("X", "raw/X") if name in root]
        names += [f"{kind}/{name}" for kind in ("layers", "obsm") if kind in root for name in sorted(root[kind])]
        self.matrices = {name: info for name in names if (info := describe(root[name]))}
        if "uns/log1p" in root:
            self.scales = logged_by_scanpy(elements.read_whole(root["uns/log1p"]))
        for name in self.matrices:
            if (n_rows := shape_of(root[name])[0]) != self.n_cells:
                raise ValueError(f"{name} has {n_rows:,} rows for {self.n_cells:,} cells")

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        with self.store.open() as root:
            values = read_column(root["obs"], self._keys[name], rows)
            if rows == EVERY and len(values) != self.n_cells:
                raise ValueError(f"the column {name!r} has {len(values):,} rows for {self.n_cells:,} cells")
            return pd.Series(values, name=name)

    def cell_names(self) -> pd.Index:
        with self.store.open() as root:
            return _index_of(root["obs"])

    def features(self, matrix: str) -> pd.DataFrame:
        with self.store.open() as root:
            table = elements.read_whole(root["raw/var" if matrix == "raw/X" else "var"])
        return table.rename(columns=self._spelling)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return self._stored_blocks(matrix, chunk_rows).map(as_block)

    def peek(self, matrix: str) -> np.ndarray:
        info = self.matrices[matrix]
        with self.store.open() as root:
            values = root[matrix]["data"] if info.is_sparse else root[matrix]
            size = 10_000 if info.is_sparse else max(1, 10_000 // info.n_features)
            spans = peek_spans(shape_of(values)[0], size)
            return np.concatenate([elements.read_rows(values, span).ravel() for span in spans])

    @property
    def fingerprint(self) -> str:
        return self._fingerprint.content

    def version(self, matrix: str) -> str:
        return self._fingerprint.version + self.store.group

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        with self.store.open() as root:
            element = root[matrix]
            if encoding_of(element) == "csc_matrix":
                data = element["data"]
                return streamer.by_rows(self._entries(matrix), shape_of(element), data.shape[0], data.dtype)
        return streamer.in_order(self._stored_blocks(matrix))

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        with self.store.open() as root:
            groups = [group for group in (*MAPPINGS, "raw/varm") if group in root]
            for name in (f"{group}/{key}" for group in groups for key in root[group]):
                element = root[name]
                info = None if encoding_of(element) == "dataframe" else describe(element)
                if info is None:
                    yield name, elements.read_whole(element)
                elif name not in self.matrices:
                    yield name, Streamed(shape_of(element), info.dtype, info.is_sparse, self.stream(name, streamer))

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.store.url)

    def _stored_blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        with self.store.open() as root:
            element = root[matrix]
            encoding, shape = encoding_of(element), shape_of(element)
            is_sparse = encoding in ("csr_matrix", "csc_matrix")
            n_values = element["data"].shape[0] if is_sparse else math.prod(shape)
            rows = chunk_rows or _aligned(rows_per_block(shape[0], n_values), element)
            parts = {name: element[name] for name in CSR_PARTS} if is_sparse else {"": element}
            files = {name: chunk_files(part) for name, part in parts.items()}
        if encoding == "csc_matrix":
            return scattered_blocks(Step(_read_turned, self.store, matrix), shape, n_values, rows, self.store.url)
        offsets = regular_offsets(shape[0], rows)
        reader = (_read_files, self.store, files, shape[1]) if all(files.values()) else (_read_rows, self.store, matrix)
        steps = [Step(*reader, slice(*span)) for span in pairwise(offsets.tolist())]
        return Blocks(steps, offsets, shape[1], is_sparse)

    def _entries(self, matrix: str) -> Iterator[Entries]:
        with self.store.open() as root:
            yield from elements.csc_entries(root[matrix])


class ModalitySource(StoredSource):
    """One modality of a MuData file, with the cell columns that stand in the file's own `obs`."""

    def __init__(self, store: Store, root: Any, name: str) -> None:
        super().__init__(store, root[store.group])
        names = column_names(root["obs"]) if "obs" in root else []
        self._shared = [each for each in names if each not in self.columns and not each.startswith(f"{name}:")]
        self.columns += self._shared

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        if name not in self._shared:
            return super().column(name, rows)
        with replace(self.store, group="").open() as root:
            return pd.Series(take(read_column(root["obs"], name), self._places[rows], allow_fill=True), name=name)

    @cached_property
    def _places(self) -> np.ndarray:
        with replace(self.store, group="").open() as root:
            return _index_of(root["obs"]).get_indexer(self.cell_names())


def _index_of(table: Any) -> pd.Index:
    key = table.attrs["_index"]
    names = np.asarray(read_column(table, key), object)
    return pd.Index(names, dtype=object, name=None if key == "_index" else key)


def _aligned(rows: int, element: Any) -> int:
    """A whole number of stored chunks, so that none is decompressed twice."""
    stored = (getattr(element, "chunks", None) or [1])[0]
    if stored <= rows:
        return rows // stored * stored
    return stored if stored * element.shape[1] <= 8 * VALUES_PER_BLOCK else rows


def _read_turned(store: Store, matrix: str) -> Any:
    with store.open() as root:
        height, width = shape_of(root[matrix])
        return elements.read_compressed(root[matrix], slice(0, width), height).T.tocsr()


def _read_files(store: Store, files: dict[str, Any], width: int, rows: slice) -> Any:
    with store.reading():
        return files[""][rows] if "" in files else elements.read_compressed(files, rows, width)


def _read_rows(store: Store, matrix: str, rows: slice) -> Any:
    with store.open() as root:
        return elements.read_rows(root[matrix], rows)
