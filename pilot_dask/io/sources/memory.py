"""An AnnData that is in memory already."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from dask.tokenize import tokenize

from pilot_dask.engine import Blocks, as_blocks
from pilot_dask.engine.block import as_block, row_view, stored_values
from pilot_dask.engine.blocks import rows_per_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, MatrixInfo, Source, logged_by_scanpy, peek_spans
from pilot_dask.io.streaming import Streamer
from pilot_dask.schema import MAPPINGS


class MemorySource(Source):
    """An AnnData whose matrices are NumPy, SciPy, pandas or Dask objects."""

    def __init__(self, adata: AnnData, location: str | None = None) -> None:
        self.adata, self.location, self.n_cells = adata, location, adata.n_obs
        self.scales = logged_by_scanpy(adata.uns.get("log1p"))
        self._obs = adata.obs.rename(columns=str)
        self.columns = list(self._obs.columns)
        if repeated := set(self._obs.columns[self._obs.columns.duplicated()]):
            raise InputError(f"The atlas has more than one cell column named {listing(repeated)}. Rename them.")
        found = {} if adata.isbacked else {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
        for kind in ("layers", "obsm"):
            found |= {f"{kind}/{name}": value for name, value in getattr(self.adata, kind).items() if name}
        self._values = {name: value for name, value in found.items() if _is_numeric_matrix(value)}
        self.matrices = {
            name: MatrixInfo(value.shape[1], hasattr(getattr(value, "_meta", value), "tocsr"), _dtype(value))
            for name, value in self._values.items()
        }

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return self._obs[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return self.adata.obs_names

    def features(self, matrix: str) -> pd.DataFrame:
        return self.adata.raw.var if matrix == "raw/X" else self.adata.var

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return as_blocks(self._values[matrix], chunk_rows)

    def peek(self, matrix: str) -> np.ndarray:
        values = self._values[matrix]
        values = values.tocsr() if getattr(values, "format", None) == "coo" else values
        parts: list[Any] = [row_view(values, *span.indices(self.n_cells)[:2]) for span in peek_spans(self.n_cells, 100)]
        parts = [part.compute(scheduler="sync") if hasattr(part, "dask") else part for part in parts]
        return np.concatenate([stored_values(as_block(part)) for part in parts])

    @cached_property
    def fingerprint(self) -> str:
        cells = pd.util.hash_pandas_object(self._obs.reset_index(drop=True)).to_numpy()
        return digest([cells, self.columns, {name: self.peek(name) for name in self.matrices}])

    def version(self, matrix: str) -> str:
        return tokenize(self._values[matrix], list(self.features(matrix).index))

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        values = self._values[matrix]
        if hasattr(values, "dask"):
            return super().stream(matrix, streamer)
        values = values.tocsr() if hasattr(values, "tocsr") else np.asarray(values)
        rows = rows_per_block(self.n_cells, values.size)
        return (values[start : start + rows] for start in range(0, self.n_cells, rows))

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        for kind in MAPPINGS:
            for key, value in getattr(self.adata, kind).items():
                if key and (f"{kind}/{key}" not in self.matrices or isinstance(value, pd.DataFrame)):
                    yield f"{kind}/{key}", value
        if self.adata.raw is not None:
            yield "raw/varm", dict(self.adata.raw.varm)


def _dtype(matrix: Any) -> np.dtype:
    return matrix.iloc[:1].to_numpy().dtype if isinstance(matrix, pd.DataFrame) else matrix.dtype


def _is_numeric_matrix(value: Any) -> bool:
    return len(getattr(value, "shape", ())) == 2 and bool(value.shape[1]) and _dtype(value).kind in "buif"
