"""A table of counts by sample and state, standing in for an atlas whose cells have only those two labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pilot_dask.engine import Blocks
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, Source

STATE_COLUMN = "cell type"


class CountSource(Source):
    """One row for each sample and state that has cells, weighted by their number, so that no total is too large."""

    def __init__(self, counts: pd.DataFrame, sample_key: str, location: str | None, notes: Sequence[str]) -> None:
        self.counts = counts
        self.location = location
        self.notes = notes
        self.columns = [sample_key, STATE_COLUMN]
        self.matrices = {}
        self._codes = np.nonzero(counts.to_numpy())
        self.weights = counts.to_numpy()[self._codes]
        self.n_cells = len(self._codes[0])

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        axis = self.columns.index(name)
        return pd.Series(pd.Categorical.from_codes(self._codes[axis][rows], self.counts.axes[axis]), name=name)

    def cell_names(self) -> pd.Index:
        return pd.RangeIndex(self.n_cells).astype(str)

    def features(self, matrix: str) -> pd.DataFrame:
        raise KeyError(matrix)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        raise KeyError(matrix)

    def peek(self, matrix: str) -> np.ndarray:
        raise KeyError(matrix)

    @property
    def fingerprint(self) -> str:
        return digest(self.counts)
