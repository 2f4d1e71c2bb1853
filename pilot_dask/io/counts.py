"""A table of counts by sample and state, standing in for an atlas whose cells have only those two labels."""

import os
from typing import Any

import numpy as np
import pandas as pd
from dask.tokenize import tokenize

from pilot_dask.engine import Blocks
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.source import Source
from pilot_dask.io.tables import TableLike, read_counts
from pilot_dask.options import AtlasOptions

STATE_COLUMN = "cell type"
MAX_CELLS = 200_000_000


class CountSource(Source):
    def __init__(self, counts: pd.DataFrame, sample_key: str, location: str | None) -> None:
        self.counts, self.location, self.n_cells = counts, location, int(counts.to_numpy().sum())
        self.columns, self.matrices = [sample_key, STATE_COLUMN], {}

    def column(self, name: str, rows: slice = slice(None)) -> pd.Series:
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
        return tokenize(self.counts.to_numpy(), *map(list, self.counts.axes))

    def version(self, matrix: str) -> str:
        return self.fingerprint


def open_counts(table: TableLike, **options: Any) -> Atlas:
    try:
        counts = read_counts(table)
    except InputError as error:
        raise InputError(
            f"{error} (It was read as counts by sample. A table of cells needs --cell-type-key or -k.)"
        ) from None
    empty = counts.index[~counts.any(axis=1)]
    if len(empty):
        raise InputError(f"The samples {listing(empty)} have no cells in the count table. Remove those rows.")
    if counts.to_numpy().sum() > MAX_CELLS:
        raise InputError(f"The table counts {counts.to_numpy().sum():,} cells; the limit is {MAX_CELLS:,}.")
    key = options.get("sample_key") or "sample"
    location = None if isinstance(table, pd.DataFrame) else os.path.realpath(table)
    chosen = AtlasOptions.parse(options | {"sample_key": key, "cell_type_key": STATE_COLUMN})
    return Atlas(CountSource(counts, key, location), chosen)
