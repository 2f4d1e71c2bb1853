"""A Matrix Market file, read a part at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

from pilot_dask.errors import InputError
from pilot_dask.io.streaming import Entries


class MatrixMarket:
    """A features x cells file, seen as cells x features. SciPy's reader cannot give it a part at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading_10x(path), fsspec.open(str(path), "rt", compression="infer", expand=False) as lines:
            banner = lines.readline().lower().split()
            if banner[2:] not in (["coordinate", kind, "general"] for kind in ("integer", "real", "double")):
                raise ValueError("it is no general coordinate matrix of numbers")
            self.n_header, sizes = next((at, line) for at, line in enumerate(lines, 2) if line[0] not in "%\n")
            n_features, n_cells, self.n_values = map(int, sizes.split())
        self.shape, self.dtype = (n_cells, n_features), np.dtype(np.int32 if "integer" in banner else np.float64)

    def entries(self) -> Iterator[Entries]:
        types = {"feature": pa.int32(), "cell": pa.int32(), "value": pa.float64()}
        reading = csv.ReadOptions(column_names=list(types), skip_rows=self.n_header, block_size=2**22)
        options = reading, csv.ParseOptions(delimiter=" "), csv.ConvertOptions(column_types=types, null_values=[])
        n_read = 0
        with reading_10x(self.path):
            for batch in csv.open_csv(str(self.path), *options) if self.n_values else ():
                rows, columns = batch["cell"].to_numpy() - 1, batch["feature"].to_numpy() - 1
                if ((rows < 0) | (rows >= self.shape[0]) | (columns < 0) | (columns >= self.shape[1])).any():
                    raise ValueError("an entry lies outside the matrix")
                n_read += len(rows)
                yield rows, columns, batch["value"].cast(pa.from_numpy_dtype(self.dtype)).to_numpy()
            if n_read != self.n_values:
                raise ValueError(f"it has {n_read:,} of its {self.n_values:,} entries")

    def read(self) -> sparse.csr_matrix:
        if not self.n_values:
            return sparse.csr_matrix(self.shape, dtype=self.dtype)
        rows, columns, values = map(np.concatenate, zip(*self.entries()))
        return sparse.csr_matrix((values, (rows, columns)), self.shape)


@contextmanager
def reading_10x(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path}: it is truncated, damaged or no 10x file ({error}).") from error
