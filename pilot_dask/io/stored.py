"""An AnnData in h5ad or zarr, read a column or a block of rows at a time by whoever needs it."""

import warnings
from functools import cached_property
from itertools import pairwise
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from pilot_dask.engine import Block, Blocks, Step
from pilot_dask.engine.blocks import VALUES_PER_BLOCK, as_block, regular_offsets, rows_per_block
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.fingerprint import Fingerprint, fingerprint_of
from pilot_dask.io.source import MatrixInfo, MemorySource, Source, peek_spans
from pilot_dask.io.store import Store, locate

# Rows of a column-major matrix are scattered all over it, so it is turned round in one piece.
MAX_CSC_VALUES = 2**27


def open_stored(location: str, modality: str | None = None) -> Source:
    store = locate(location)
    url = store.url
    with store.open() as root:
        if "mod" in root:
            store = Store(url, store.is_zarr, f"mod/{_choose_modality(list(root['mod']), modality)}")
        elif modality:
            raise InputError(f"--modality is for MuData files, and {location} holds a single AnnData.")
    with store.open() as root:
        if root["obs"].attrs.get("encoding-version") == "0.2.0":
            return StoredSource(store, root)
        # Layouts from before anndata 0.8 cannot be read a column at a time.
        with warnings.catch_warnings(action="ignore"):
            return MemorySource(anndata.read_zarr(root) if store.is_zarr else anndata.read_h5ad(url), url)


class StoredSource(Source):
    def __init__(self, store: Store, root: Any) -> None:
        self.store, self.location = store, store.url
        obs = root["obs"]
        self._index = obs.attrs["_index"]
        self.n_cells = _length(obs[self._index])
        self.columns = [str(name) for name in obs.attrs["column-order"]]
        names = [name for name in ("X", "raw/X") if name in root]
        names += [f"{kind}/{name}" for kind in ("layers", "obsm") if kind in root for name in sorted(root[kind])]
        self.matrices = {name: info for name in names if (info := _describe(root[name]))}

    def column(self, name: str, rows: slice = slice(None)) -> pd.Series:
        with self.store.open() as root:
            return pd.Series(_read_column(root["obs"][name], rows), name=name)

    def cell_names(self) -> pd.Index:
        return pd.Index(self.column(self._index).to_numpy(object), dtype=object)

    def features(self, matrix: str) -> pd.DataFrame:
        with self.store.open() as root:
            return anndata.io.read_elem(root["raw/var" if matrix == "raw/X" else "var"])

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        info = self.matrices[matrix]
        with self.store.open() as root:
            element = root[matrix]
            encoding = element.attrs.get("encoding-type")
            n_values = element["data"].shape[0] if info.is_sparse else self.n_cells * info.n_features
            rows = chunk_rows or _aligned(rows_per_block(self.n_cells, n_values), element)
        if encoding == "csc_matrix":
            if n_values > MAX_CSC_VALUES:
                raise InputError(
                    f"{matrix} is stored by gene (CSC) and is too large to read by cell. "
                    f"Run `pilot-dask convert {self.location} -o atlas.zarr` first."
                )
            whole = Step(_read_whole, self.store, matrix)
            return Blocks([whole], np.array([0, self.n_cells]), info.n_features, True).rechunk(rows)
        offsets = regular_offsets(self.n_cells, rows)
        steps = [Step(_read_rows, self.store, matrix, slice(*span)) for span in pairwise(offsets.tolist())]
        return Blocks(steps, offsets, info.n_features, info.is_sparse)

    def peek(self, matrix: str) -> np.ndarray:
        info = self.matrices[matrix]
        with self.store.open() as root:
            values = root[matrix]["data"] if info.is_sparse else root[matrix]
            size = 10_000 if info.is_sparse else max(1, 10_000 // info.n_features)
            return np.concatenate([values[span].ravel() for span in peek_spans(values.shape[0], size)])

    @property
    def fingerprint(self) -> str:
        return self._fingerprint.content

    def version(self, matrix: str) -> str:
        return self._fingerprint.version + self.store.group

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.store.url)


def _choose_modality(names: list[str], modality: str | None) -> str:
    if modality is None and len(names) > 1:
        raise InputError(f"This MuData file holds {listing(names)}. Choose one with --modality.")
    return require_known(modality or names[0], names, "modality")


def _is_array(element: Any) -> bool:
    return isinstance(element, h5py.Dataset | zarr.Array)


def _length(column: Any) -> int:
    return (column if _is_array(column) else column["codes" if "codes" in column else "values"]).shape[0]


def _describe(element: Any) -> MatrixInfo | None:
    """None for what is no numeric matrix."""
    encoding = element.attrs.get("encoding-type")
    if encoding in ("csr_matrix", "csc_matrix"):
        info = MatrixInfo(int(element.attrs["shape"][1]), True, element["data"].dtype)
    elif encoding == "dataframe":
        columns = [element[name] for name in element.attrs["column-order"]]
        if not columns or not all(_is_array(column) and column.dtype.kind in "buif" for column in columns):
            return None
        info = MatrixInfo(len(columns), False, np.result_type(*(column.dtype for column in columns)))
    elif _is_array(element) and len(element.shape or ()) == 2:
        info = MatrixInfo(element.shape[1], False, element.dtype)
    else:
        return None
    return info if info.n_features and info.dtype.kind in "buif" else None


def _aligned(rows: int, element: Any) -> int:
    """A whole number of stored chunks, so that none is decompressed twice."""
    stored = (getattr(element, "chunks", None) or [1])[0]
    if stored <= rows:
        return rows // stored * stored
    return stored if stored * element.shape[1] <= 8 * VALUES_PER_BLOCK else rows


def _read_column(element: Any, rows: slice) -> Any:
    if rows != slice(None) and _is_array(element):
        is_h5_text = isinstance(element, h5py.Dataset) and h5py.check_string_dtype(element.dtype)
        values = (element.asstr() if is_h5_text else element)[rows]
        return values.astype(object) if values.dtype.kind == "T" else values
    return anndata.io.read_elem(element)[rows]


def _read_whole(store: Store, matrix: str) -> Block:
    with store.open() as root:
        return as_block(anndata.io.read_elem(root[matrix]))


def _read_rows(store: Store, matrix: str, rows: slice) -> Block:
    with store.open() as root:
        element = root[matrix]
        if _is_array(element):
            return as_block(element[rows])
        if element.attrs["encoding-type"] == "dataframe":
            return as_block(np.column_stack([element[name][rows] for name in element.attrs["column-order"]]))
        bounds = element["indptr"][rows.start : rows.stop + 1].astype(np.int64)
        stored = slice(int(bounds[0]), int(bounds[-1]))
        parts = element["data"][stored], element["indices"][stored], bounds - bounds[0]
        block = sparse.csr_matrix(parts, shape=(len(bounds) - 1, int(element.attrs["shape"][1])))
        # Kernels index without checks, so a damaged index must stop here.
        block.check_format()
        return as_block(block)
