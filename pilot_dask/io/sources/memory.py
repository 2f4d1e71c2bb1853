"""An AnnData that is in memory already, or whose matrices are Dask arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from pilot_dask.engine import Block, Blocks, as_blocks
from pilot_dask.engine.block import as_block, row_view, stored_values
from pilot_dask.engine.blocks import is_lazy, rows_per_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io.digest import digest, digest_matrix
from pilot_dask.io.sources.base import CELLS_PER_PEEK, EVERY, MatrixInfo, Source, logged_by_scanpy, peek_spans
from pilot_dask.io.sources.structure import check_indices, check_indptr
from pilot_dask.io.streaming import Streamer
from pilot_dask.schema import MAPPINGS


class MemorySource(Source):
    """An AnnData whose matrices are NumPy, SciPy, pandas or Dask objects."""

    def __init__(self, adata: AnnData, location: str | None = None) -> None:
        self.adata = adata
        self.location = location
        self.n_cells = adata.n_obs
        self.scales = logged_by_scanpy(adata.uns.get("log1p"))
        self._obs = _as_table(adata.obs).rename(columns=str)
        self.columns = list(self._obs.columns)
        if repeated := set(self._obs.columns[self._obs.columns.duplicated()]):
            raise InputError(f"The atlas has more than one cell column named {listing(repeated)}. Rename them.")
        self._values = {name: value for name, value in self._held().items() if _is_numeric_matrix(value)}
        self.matrices = {
            name: MatrixInfo(value.shape[1], _is_sparse(value), _dtype(value)) for name, value in self._values.items()
        }
        self._checked: set[str] = set()

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return self._obs[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return self._obs.index

    def features(self, matrix: str) -> pd.DataFrame:
        return _as_table(self.adata.raw.var if matrix == "raw/X" else self.adata.var)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return as_blocks(self._sound(matrix), chunk_rows)

    def peek(self, matrix: str) -> np.ndarray:
        values = self._sound(matrix)
        if getattr(values, "format", None) == "coo":
            values = values.tocsr()
        parts = []
        for span in peek_spans(self.n_cells, CELLS_PER_PEEK):
            part: Any = row_view(values, span.start, min(span.stop, self.n_cells))
            parts.append(stored_values(as_block(part.compute(scheduler="sync") if is_lazy(part) else part)))
        return np.concatenate(parts)

    @cached_property
    def fingerprint(self) -> str:
        cells = pd.util.hash_pandas_object(self._obs.reset_index(drop=True)).to_numpy()
        return digest([cells, self.columns, {name: self.peek(name) for name in self.matrices}])

    def version(self, matrix: str) -> str | None:
        # A Dask array's name says how it is made, but not what the files behind it hold today.
        values = self._sound(matrix)
        return None if is_lazy(values) else digest_matrix(values)

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Block]:
        values = self._sound(matrix)
        if is_lazy(values):
            return super().stream(matrix, streamer)
        values = values.tocsr() if hasattr(values, "tocsr") else np.asarray(values)
        rows = rows_per_block(self.n_cells, values.size)
        return (values[start : start + rows] for start in range(0, self.n_cells, rows))

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        for name, value in self._entries(*MAPPINGS).items():
            if name not in self.matrices or isinstance(value, pd.DataFrame):
                yield name, value
        if self.adata.raw is not None:
            yield "raw/varm", dict(self.adata.raw.varm)

    def _held(self) -> dict[str, Any]:
        """Whatever may be a matrix."""
        raw = self.adata.raw
        return {"X": self.adata.X, "raw/X": None if raw is None else raw.X} | self._entries("layers", "obsm")

    def _entries(self, *mappings: str) -> dict[str, Any]:
        entries = {}
        for mapping in mappings:
            # Since anndata 0.13, X is also the layer without a name.
            named = {key: value for key, value in getattr(self.adata, mapping).items() if key}
            for key, value in named.items():
                entries[f"{mapping}/{key}"] = _as_table(value) if _is_lazy_table(value) else value
        return entries

    def _sound(self, matrix: str) -> Any:
        """The matrix, once its structure has been checked."""
        values = self._values[matrix]
        if matrix not in self._checked and sparse.issparse(values) and values.format in ("csr", "csc"):
            n_lines, length = values.shape if values.format == "csr" else values.shape[::-1]
            try:
                check_indptr(values.indptr, n_lines, length, len(values.data))
                check_indices(values.indices, values.indptr, length)
            except ValueError as error:
                raise InputError(f"The sparse matrix {matrix} is damaged: {error}.") from None
            self._checked.add(matrix)
        return values


def _as_table(table: Any) -> pd.DataFrame:
    """In memory, and in this machine's byte order."""
    table = table.to_memory() if _is_lazy_table(table) else table
    foreign = {
        name: dtype for name, dtype in table.dtypes.items() if isinstance(dtype, np.dtype) and not dtype.isnative
    }
    return table.astype({name: dtype.newbyteorder("=") for name, dtype in foreign.items()}) if foreign else table


def _is_lazy_table(value: Any) -> bool:
    """As `anndata.experimental.read_lazy` gives them."""
    return hasattr(type(value), "to_memory") and hasattr(type(value), "columns")


def _is_sparse(matrix: Any) -> bool:
    if is_lazy(matrix):
        from dask.array.utils import meta_from_array

        matrix = meta_from_array(matrix)
    return hasattr(matrix, "tocsr")


def _dtype(matrix: Any) -> np.dtype:
    dtype = matrix.iloc[:1].to_numpy().dtype if isinstance(matrix, pd.DataFrame) else matrix.dtype
    return dtype.newbyteorder("=") if dtype.kind in "iuf" else dtype


def _is_numeric_matrix(value: Any) -> bool:
    return len(getattr(value, "shape", ())) == 2 and bool(value.shape[1]) and _dtype(value).kind in "buif"
