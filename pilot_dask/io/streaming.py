"""Reading a matrix once, from its first row to its last, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pilot_dask.engine import Blocks, Engine, Step
from pilot_dask.engine.blocks import regular_offsets, rows_per_block
from pilot_dask.engine.tasks import identity
from pilot_dask.errors import InputError

# The rows, columns and values of some entries of a sparse matrix.
Entries: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
MAX_SCATTERED_VALUES = 2**27
MOST_BLOCKS_HELD = 8


@dataclass(frozen=True)
class Streamed:
    """A matrix on its way to disk. `blocks` gives its rows in order, once."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_sparse: bool
    blocks: Iterable[Any]


@dataclass(frozen=True)
class Streamer:
    """The means to stream: workers to read, and a folder in which to sort."""

    engine: Engine
    scratch: Path | None = None

    def in_order(self, blocks: Blocks) -> Iterator[Any]:
        tasks = blocks.each(identity)
        batch = min(self.engine.slots, MOST_BLOCKS_HELD)
        for at in range(0, len(tasks), batch):
            yield from self.engine.compute(tasks[at : at + batch])

    def by_rows(
        self, entries: Iterable[Entries], shape: tuple[int, ...], n_values: int, dtype: np.dtype
    ) -> Iterator[sparse.csr_matrix]:
        """Entries that come in any order are dealt into one file for each block of rows, and read back."""
        height = rows_per_block(shape[0], n_values)
        record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype.newbyteorder("="))])
        with TemporaryDirectory(dir=self.scratch) as folder:
            for rows, columns, values in entries:
                _deal(np.rec.fromarrays([rows % height, columns, values], dtype=record), rows // height, Path(folder))
            for number, (start, stop) in enumerate(pairwise(regular_offsets(shape[0], height))):
                path = Path(folder, str(number))
                dealt = np.fromfile(path, record) if path.exists() else np.empty(0, record)
                path.unlink(missing_ok=True)
                yield sparse.csr_matrix((dealt["value"], (dealt["row"], dealt["column"])), (stop - start, shape[1]))


def _deal(records: np.ndarray, numbers: np.ndarray, folder: Path) -> None:
    """Append each record to the file of its number."""
    in_order = records[np.argsort(numbers, kind="stable")]
    for number, (start, stop) in enumerate(pairwise([0, *np.bincount(numbers).cumsum()])):
        if start < stop:
            with (folder / str(number)).open("ab") as file:
                file.write(in_order[start:stop].tobytes())


def scattered_blocks(whole: Step, shape: tuple[int, ...], n_values: int, rows: int, location: str) -> Blocks:
    """A matrix whose rows lie all over its file is turned round in one piece, if it is small enough."""
    if n_values > MAX_SCATTERED_VALUES:
        raise InputError(
            f"The matrix in {location} is not stored cell by cell, and is too large to turn round in memory. "
            f"Run `pilot-dask convert {location} -o atlas.zarr` first."
        )
    return Blocks([whole], np.array([0, shape[0]]), shape[1], True).rechunk(rows)
