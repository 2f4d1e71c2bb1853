"""What every kind of atlas offers, and the kind that is already in memory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from dask.tokenize import tokenize

from pilot_dask.engine import Block, Blocks, as_blocks
from pilot_dask.engine.blocks import as_block


@dataclass(frozen=True)
class MatrixInfo:
    n_features: int
    is_sparse: bool
    dtype: np.dtype


class Source(ABC):
    """Cells, their columns and their matrices, named as on disk: X, raw/X, layers/NAME, obsm/NAME."""

    location: str | None
    n_cells: int
    columns: list[str]
    matrices: Mapping[str, MatrixInfo]

    @abstractmethod
    def column(self, name: str, rows: slice = slice(None)) -> pd.Series: ...

    @abstractmethod
    def cell_names(self) -> pd.Index: ...

    @abstractmethod
    def features(self, matrix: str) -> pd.DataFrame:
        """The `var` table of X, raw/X or a layer."""

    @abstractmethod
    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks: ...

    @abstractmethod
    def peek(self, matrix: str) -> np.ndarray:
        """A few stored values from the start, middle and end of a matrix."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the content, wherever it is moved."""

    @abstractmethod
    def version(self, matrix: str) -> str:
        """Changes whenever the matrix may have."""


def stored_values(block: Block) -> np.ndarray:
    return block.ravel() if isinstance(block, np.ndarray) else block.data


def peek_spans(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in sorted({0, length // 2, max(length - size, 0)})]


class MemorySource(Source):
    """An AnnData whose matrices are NumPy, SciPy, pandas or Dask objects."""

    def __init__(self, adata: AnnData, location: str | None = None) -> None:
        self.adata = adata.to_memory() if adata.isbacked else adata
        self.location, self.n_cells = location, adata.n_obs
        self._obs = self.adata.obs.rename(columns=str)
        self.columns = list(self._obs.columns)
        found = {"X": self.adata.X, "raw/X": None if self.adata.raw is None else self.adata.raw.X}
        for kind in ("layers", "obsm"):
            found |= {f"{kind}/{name}": value for name, value in getattr(self.adata, kind).items() if name}
        self._values = {name: value for name, value in found.items() if _is_numeric_matrix(value)}
        self.matrices = {
            name: MatrixInfo(value.shape[1], hasattr(getattr(value, "_meta", value), "tocsr"), _dtype(value))
            for name, value in self._values.items()
        }

    def column(self, name: str, rows: slice = slice(None)) -> pd.Series:
        return self._obs[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return self.adata.obs_names

    def features(self, matrix: str) -> pd.DataFrame:
        return self.adata.raw.var if matrix == "raw/X" else self.adata.var

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return as_blocks(self._values[matrix], chunk_rows)

    def peek(self, matrix: str) -> np.ndarray:
        values = self._values[matrix]
        parts = [values[span] for span in peek_spans(self.n_cells, 100)]
        parts = [part.compute(scheduler="sync") if hasattr(part, "dask") else part for part in parts]
        return np.concatenate([stored_values(as_block(part)) for part in parts])

    @cached_property
    def fingerprint(self) -> str:
        cells = pd.util.hash_pandas_object(self._obs.reset_index(drop=True)).to_numpy()
        return tokenize(cells, self.columns, {name: self.peek(name) for name in self.matrices})

    def version(self, matrix: str) -> str:
        return tokenize(self._values[matrix], list(self.features(matrix).index))


def _dtype(matrix: Any) -> np.dtype:
    return matrix.iloc[:1].to_numpy().dtype if isinstance(matrix, pd.DataFrame) else matrix.dtype


def _is_numeric_matrix(value: Any) -> bool:
    return len(getattr(value, "shape", ())) == 2 and bool(value.shape[1]) and _dtype(value).kind in "buif"
