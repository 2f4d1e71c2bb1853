"""What every kind of atlas offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.streaming import Streamed, Streamer

Scale: TypeAlias = Literal["counts", "linear", "log", "log2", "as-is"]
EVERY: slice = slice(None)
# Where a reader that finds the cells' positions puts them.
SPATIAL = "obsm/spatial"
CELLS_PER_PEEK = 100
VALUES_PER_PEEK = 10_000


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
    # What the format says that a matrix holds. It is believed where the values prove nothing else.
    scales: Mapping[str, Scale] = MappingProxyType({})
    # What the user should know of how it was read.
    notes: Sequence[str] = ()
    # A column that the reader itself made, and so knows to name the samples.
    sample_key: str | None = None
    # In a count table, how many cells each row stands for. `n_cells` is still the number of rows.
    weights: np.ndarray | None = None
    # Whether its dense matrices are worth keeping in memory between passes.
    is_dear_to_read = False

    @property
    def obsm_keys(self) -> list[str]:
        return [name.removeprefix("obsm/") for name in self.matrices if name.startswith("obsm/")]

    @property
    def feature_matrices(self) -> list[str]:
        """X, raw/X and the layers: those whose columns are genes or markers."""
        return [name for name in self.matrices if not name.startswith("obsm/")]

    def count_cells(self, is_counted: np.ndarray) -> int:
        return int(is_counted.sum() if self.weights is None else self.weights[is_counted].sum())

    @abstractmethod
    def column(self, name: str, rows: slice = EVERY) -> pd.Series: ...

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

    def version(self, matrix: str) -> str | None:
        """Changes whenever the matrix may have. None if only reading all of it can tell."""
        return None

    @property
    def inputs(self) -> Mapping[str, "Source"]:
        """The inputs that it was joined from, by name; or just itself."""
        return {"the atlas": self}

    def some_cells(self, matrix: str) -> sparse.csr_matrix:
        """A few rows from the start, middle and end of a matrix, with 0 for what is not finite."""
        spans = peek_spans(self.n_cells, CELLS_PER_PEEK)
        rows = np.unique(np.concatenate([np.arange(*span.indices(self.n_cells)) for span in spans]))
        cells = sparse.csr_matrix(self.blocks(matrix).take(rows, Engine(threads=1)), dtype=float)
        cells.data = np.nan_to_num(cells.data, posinf=0, neginf=0)
        return cells

    def cell_table(self) -> pd.DataFrame:
        """All of `obs`."""
        columns = {name: self.column(name) for name in self.columns}
        return pd.DataFrame(columns, pd.RangeIndex(self.n_cells)).set_axis(self.cell_names())

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        """The matrix's rows in order, with no value rounded."""
        return streamer.in_order(self.blocks(matrix))

    def streamed(self, matrix: str, streamer: Streamer) -> Streamed:
        info = self.matrices[matrix]
        return Streamed((self.n_cells, info.n_features), info.dtype, info.is_sparse, self.stream(matrix, streamer))

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        """What a copy needs besides `obs`, `var` and `matrices`, by path. It may restate a matrix as a table."""
        return iter(())


def choose_modality(names: list[str], modality: str | None, location: str) -> str:
    if modality is None and len(names) > 1:
        raise InputError(f"{location} holds {listing(names)}. Choose one with --modality.")
    return require_known(modality or next(iter(names), ""), names, "modality")


def logged_by_scanpy(record: Mapping[str, Any] | None) -> dict[str, Scale]:
    """The scales that `uns["log1p"]` tells of."""
    if not isinstance(record, Mapping):
        return {}
    return dict.fromkeys(("X", "raw/X"), "log2" if record.get("base") == 2 else "log")


def peek_spans(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in sorted({0, length // 2, max(length - size, 0)})]
