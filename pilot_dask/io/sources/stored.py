"""An AnnData in h5ad or zarr, read a column or a block of rows at a time by whoever needs it."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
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
from pilot_dask.io.digest import digest, digest_column
from pilot_dask.io.sources import elements
from pilot_dask.io.sources.base import (
    EVERY,
    VALUES_PER_PEEK,
    Scale,
    Source,
    choose_modality,
    logged_by_scanpy,
    peek_spans,
)
from pilot_dask.io.sources.chunks import LocalArray, read_span
from pilot_dask.io.sources.elements import (
    SPARSE,
    SPARSE_PARTS,
    describe,
    encoding_of,
    is_array,
    members,
    read_column,
    read_index,
    shape_of,
    table_keys,
)
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.store import Store
from pilot_dask.io.streaming import Entries, Streamed, Streamer, scattered_blocks
from pilot_dask.schema import MAPPINGS, PRODUCT

# A block may grow to this many times its usual size, so as to hold one whole stored chunk.
MOST_GROWTH = 8


def open_stored(store: Store, modality: str | None = None) -> Source:
    with store.open() as root:
        version = root.attrs.get(PRODUCT, {}).get("format_version", 0)
        if version > schema.ATLAS_FORMAT:
            raise InputError(
                f"{store.url} has atlas format {version}, and this {PRODUCT} reads up to {schema.ATLAS_FORMAT}. "
                f"Upgrade {PRODUCT}."
            )
        if store.is_web_folder and PRODUCT not in root.attrs and not list(root):
            raise InputError(
                f"The server does not list what {store.url} holds. Run zarr.consolidate_metadata on the store, or "
                "download it."
            )
        if "mod" in root:
            modalities = members(root["mod"])
            name = choose_modality(sorted(modalities), modality, store.url)
            return ModalitySource(replace(store, group=f"mod/{modalities[name]}"), root, name)
        if modality:
            raise InputError(f"--modality is for MuData and 10x files, and {store.url} holds a single AnnData.")
        if not is_array(root["obs"]):
            return StoredSource(store, root)
        # Layouts from before anndata 0.7 cannot be read a part at a time.
        with warnings.catch_warnings(action="ignore"):
            return MemorySource(anndata.read_zarr(root) if store.is_zarr else anndata.read_h5ad(store.url), store.url)


class StoredSource(Source):
    def __init__(self, store: Store, root: Any) -> None:
        self.store = store
        self.location = store.url
        self.n_cells = elements.table_length(root["obs"])
        # Our own stores escape the names that are no safe paths.
        self._spelling = unquote if PRODUCT in root.attrs else str
        self._keys = {self._spelling(name): key for name, key in table_keys(root["obs"]).columns.items()}
        self.columns = list(self._keys)
        self._paths = {name: name for name in ("X", "raw/X") if name in root} | _paths_in(root, "layers", "obsm")
        self.matrices = {name: info for name, path in self._paths.items() if (info := describe(root[path]))}
        self._check_matrices(root)

    @cached_property
    def scales(self) -> Mapping[str, Scale]:  # type: ignore[override]
        with self.store.open() as root:
            path = _paths_in(root, "uns").get("uns/log1p")
            converted = root.attrs.get(PRODUCT, {}).get("scales", {})
            return converted | logged_by_scanpy(elements.read_whole(root[path]) if path else None)

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        with self.store.open() as root:
            values = read_column(root["obs"], self._keys[name], rows)
            if rows == EVERY and len(values) != self.n_cells:
                raise ValueError(f"the column {name!r} has {len(values):,} rows for {self.n_cells:,} cells")
            return pd.Series(values, name=name)

    def cell_names(self) -> pd.Index:
        with self.store.open() as root:
            return read_index(root["obs"])

    def features(self, matrix: str) -> pd.DataFrame:
        with self.store.open() as root:
            table = elements.read_table(root["raw/var" if matrix == "raw/X" else "var"])
        return table.rename(columns=self._spelling)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return self._stored_blocks(self._paths[matrix], chunk_rows).map(as_block)

    def peek(self, matrix: str) -> np.ndarray:
        info = self.matrices[matrix]
        with self.store.open() as root:
            element = root[self._paths[matrix]]
            values = element["data"] if info.is_sparse else element
            size = VALUES_PER_PEEK if info.is_sparse else max(1, VALUES_PER_PEEK // info.n_features)
            spans = peek_spans(shape_of(values)[0], size)
            return np.concatenate([elements.read_rows(values, span).ravel() for span in spans])

    @property
    def fingerprint(self) -> str:
        if not self.store.is_web_folder:
            return fingerprint_of(self.store.url).content
        # Its files cannot be listed, so it is known by what they hold.
        labels = {name: digest_column(self.column(name, slice(VALUES_PER_PEEK))) for name in self.columns}
        return digest([self.n_cells, labels, {name: self.peek(name) for name in self.matrices}])

    def version(self, matrix: str) -> str | None:
        path = f"{self.store.group}/{self._paths[matrix]}".lstrip("/")
        if self.store.is_web_folder or self._lies_elsewhere(matrix):
            return None
        stamp = fingerprint_of(f"{self.store.url}/{path}" if self.store.is_folder else self.store.url).version
        return stamp and stamp + path

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        return self._stream(self._paths[matrix], streamer)

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        with self.store.open() as root:
            for name, path in _paths_in(root, *MAPPINGS, "raw/varm").items():
                element = root[path]
                info = None if encoding_of(element) == "dataframe" else describe(element)
                if info is None:
                    yield name, elements.read_whole(element)
                elif name not in self.matrices:
                    yield name, Streamed(shape_of(element), info.dtype, info.is_sparse, self._stream(path, streamer))

    def _check_matrices(self, root: Any) -> None:
        if "X" in self._paths and not is_array(root["X"]) and encoding_of(root["X"]) not in (*SPARSE, "dataframe"):
            raise ValueError("its X is stored in an unknown way")
        for name in self.matrices:
            if (n_rows := shape_of(root[self._paths[name]])[0]) != self.n_cells:
                raise ValueError(f"{name} has {n_rows:,} rows for {self.n_cells:,} cells")
            table = "raw/var" if name == "raw/X" else "var"
            if not name.startswith("obsm/") and table in root:
                width, n_named = self.matrices[name].n_features, elements.table_length(root[table])
                if width != n_named:
                    raise ValueError(f"{name} has {width:,} columns for {n_named:,} features")

    def _lies_elsewhere(self, matrix: str) -> bool:
        """Whether HDF5 finds some of the matrix in another file, whose changes leave no trace in this one."""
        if self.store.is_zarr:
            return False
        with replace(self.store, group="").open() as root:
            element = root[f"{self.store.group}/{self._paths[matrix]}"]
            arrays = [element] if is_array(element) else filter(is_array, element.values())
            return any(array.file != root.file or array.is_virtual or array.external for array in arrays)

    def _stream(self, path: str, streamer: Streamer) -> Iterator[Any]:
        with self.store.open() as root:
            element = root[path]
            if encoding_of(element) == "csc_matrix":
                _check_sparse(element)
                data = element["data"]
                return streamer.by_rows(self._entries(path), shape_of(element), data.shape[0], data.dtype)
        return streamer.in_order(self._stored_blocks(path))

    def _stored_blocks(self, path: str, chunk_rows: int | None = None) -> Blocks:
        with self.store.open() as root:
            element = root[path]
            encoding = encoding_of(element)
            shape = shape_of(element)
            if encoding in SPARSE:
                _check_sparse(element)
            n_values = element["data"].shape[0] if encoding in SPARSE else math.prod(shape)
            rows = chunk_rows or _aligned(rows_per_block(shape[0], n_values), element)
        if encoding == "csc_matrix":
            return scattered_blocks(Step(_read_turned, self.store, path), shape, n_values, rows, self.store.url)
        offsets = regular_offsets(shape[0], rows)
        read, *arguments = self._reader(path, encoding, shape[1])
        steps = [Step(read, self.store, *arguments, slice(*span)) for span in pairwise(offsets.tolist())]
        return Blocks(steps, offsets, shape[1], encoding in SPARSE)

    def _reader(self, path: str, encoding: str | None, width: int) -> tuple[Any, ...]:
        """The function that reads a block, and its arguments between the store and the rows."""
        if not self.store.is_folder or self.store.is_remote or encoding == "dataframe":
            return _read_rows, path
        folder = Path(self.store.url, self.store.group)
        if encoding in SPARSE:
            return _read_local_sparse, {part: LocalArray(folder, f"{path}/{part}") for part in SPARSE_PARTS}, width
        return _read_local_dense, LocalArray(folder, path)

    def _entries(self, path: str) -> Iterator[Entries]:
        with self.store.open() as root:
            yield from elements.csc_entries(root[path])


class ModalitySource(StoredSource):
    """One modality of a MuData file, with the cell columns that stand in the file's own `obs`."""

    def __init__(self, store: Store, root: Any, name: str) -> None:
        super().__init__(store, root[store.group])
        self._name = name
        self._file = replace(store, group="")
        keys = table_keys(root["obs"]).columns if "obs" in root else {}
        self._shared = {
            column: key
            for column, key in keys.items()
            if column not in self.columns and not column.startswith(f"{name}:")
        }
        self.columns += self._shared

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        if name not in self._shared:
            return super().column(name, rows)
        with self._file.open() as root:
            values = read_column(root["obs"], self._shared[name])
        return pd.Series(take(values, self._shared_rows[rows], allow_fill=True), name=name)

    @cached_property
    def _shared_rows(self) -> np.ndarray:
        """Each cell's row in the file's own `obs`, or -1."""
        with self._file.open() as root:
            path = _paths_in(root, "obsmap").get(f"obsmap/{self._name}")
            if path is None:
                return _numbered(read_index(root["obs"])).get_indexer(_numbered(self.cell_names()))
            # For each of the file's cells: its place in the modality, counted from 1, or 0.
            places = np.ravel(root[path][:]).astype(np.int64)
            rows = np.full(self.n_cells, -1)
            rows[places[places > 0] - 1] = np.flatnonzero(places)
            return rows


def _paths_in(root: Any, *mappings: str) -> dict[str, str]:
    """Where each entry of some mappings lies, by its full name, such as obsm/X_pca."""
    present = [mapping for mapping in mappings if mapping in root]
    return {f"{each}/{name}": f"{each}/{key}" for each in present for name, key in members(root[each]).items()}


def _numbered(names: pd.Index) -> pd.Index:
    """Each name with how often it came before, since barcodes repeat from sample to sample."""
    return pd.MultiIndex.from_arrays([names, pd.Series(names).groupby(names.to_numpy()).cumcount()])


def _check_sparse(matrix: Any) -> None:
    shape = shape_of(matrix)
    elements.check_compressed(matrix, *(shape if encoding_of(matrix) == "csr_matrix" else shape[::-1]))


def _aligned(rows: int, element: Any) -> int:
    """A whole number of stored chunks, so that none is decompressed twice."""
    chunk_rows = (getattr(element, "chunks", None) or [1])[0]
    if chunk_rows <= rows:
        return rows - rows % chunk_rows
    return chunk_rows if chunk_rows * element.shape[1] <= MOST_GROWTH * VALUES_PER_BLOCK else rows


def _read_turned(store: Store, path: str) -> Any:
    with store.open() as root:
        height, width = shape_of(root[path])
        return elements.read_compressed(root[path], slice(0, width), height).T.tocsr()


def _read_rows(store: Store, path: str, rows: slice) -> Any:
    with store.open() as root:
        return elements.read_rows(root[path], rows)


def _read_local_dense(store: Store, array: LocalArray, rows: slice) -> Any:
    with store.reading():
        return read_span(array, rows)


def _read_local_sparse(store: Store, parts: dict[str, LocalArray], width: int, rows: slice) -> Any:
    with store.reading():
        return elements.read_compressed(parts, rows, width)
