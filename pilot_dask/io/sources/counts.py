"""A table of counts by sample and state, standing in for an atlas whose cells have only those two labels."""

import numpy as np
import pandas as pd

from pilot_dask.engine import Blocks
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, Source

STATE_COLUMN = "cell type"
MAX_CELLS = 200_000_000


class CountSource(Source):
    def __init__(self, counts: pd.DataFrame, sample_key: str, location: str | None) -> None:
        self.counts, self.location, self.n_cells = counts, location, int(counts.to_numpy().sum())
        self.columns, self.matrices = [sample_key, STATE_COLUMN], {}

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        axis = self.columns.index(name)
        codes = np.indices(self.counts.shape, np.int32)[axis].ravel().repeat(self.counts.to_numpy().ravel())
        return pd.Series(pd.Categorical.from_codes(codes[rows], self.counts.axes[axis]), name=name)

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

    def version(self, matrix: str) -> str:
        return self.fingerprint
