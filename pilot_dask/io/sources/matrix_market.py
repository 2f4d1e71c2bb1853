"""A Matrix Market file, read a part at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import fsspec
import numpy as np
from scipy import io, sparse

from pilot_dask.errors import InputError
from pilot_dask.io.streaming import Entries

PART_BYTES = 2**22


class MatrixMarket:
    """A features x cells file, seen as cells x features.

    SciPy reads only whole files, so each run of lines is handed to it as a file of its own.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            about = io.mminfo(BytesIO(_header(file)))
        n_features, n_cells, self.n_values, self._layout, self._field, self._symmetry = about
        if self._field == "complex":
            raise InputError(f"{path} holds complex numbers, which are no measurements of cells.")
        self.shape = (n_cells, n_features)
        self.dtype = np.dtype(np.float64 if self._field in ("real", "double") else np.int32)

    def entries(self) -> Iterator[Entries]:
        with self._open() as file:
            header = _header(file)
            parts = self._parts(file) if self._layout == "coordinate" else [header + file.read()]
            for part in parts:
                matrix = sparse.coo_matrix(io.mmread(BytesIO(part)))
                values = matrix.data.astype(self.dtype)
                if self.dtype.kind == "i" and (values != matrix.data).any():
                    raise ValueError("its header promises whole numbers, and some are not")
                yield matrix.col, matrix.row, values

    def read(self) -> sparse.csr_matrix:
        if not self.n_values:
            return sparse.csr_matrix(self.shape, dtype=self.dtype)
        rows, columns, values = map(np.concatenate, zip(*self.entries()))
        return sparse.csr_matrix((values, (rows, columns)), self.shape)

    def _parts(self, file: BinaryIO) -> Iterator[bytes]:
        # R writes 100000 as 1e+05, even among integers.
        field = "pattern" if self._field == "pattern" else "real"
        banner = f"%%MatrixMarket matrix coordinate {field} {self._symmetry}\n{self.shape[1]} {self.shape[0]}"
        n_read = 0
        while text := file.read(PART_BYTES) + file.readline():
            lines = text.strip()
            if b"\n\n" in lines or b"\n\r" in lines:
                lines = b"\n".join(line for line in lines.splitlines() if line)
            if lines:
                n_lines = lines.count(b"\n") + 1
                n_read += n_lines
                yield f"{banner} {n_lines}\n".encode() + lines + b"\n"
        if n_read != self.n_values:
            raise ValueError(f"it has {n_read:,} of its {self.n_values:,} entries")

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with reading_10x(self.path), fsspec.open(str(self.path), compression="infer", expand=False) as file:
            yield file


@contextmanager
def reading_10x(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path}: it is truncated, damaged or no 10x file ({error}).") from error


def _header(file: BinaryIO) -> bytes:
    """The banner, the comments, and the line of sizes."""
    lines = []
    for line in iter(file.readline, b""):
        lines.append(line)
        if line.strip() and not line.startswith(b"%"):
            break
    return b"".join(lines)
