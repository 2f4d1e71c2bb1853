"""A lazy matrix in blocks of whole rows, each a NumPy array or a SciPy CSR matrix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from scipy import sparse

from pilot_dask.engine.block import Block, as_block, dense, numeric, row_view, stack
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Step, Stream, Task, identity, task
from pilot_dask.errors import InputError

VALUES_PER_BLOCK = 2**21


@dataclass(frozen=True)
class Blocks:
    """`steps[i]` gives rows `offsets[i]` to `offsets[i + 1]`. Nothing is read until an engine runs a task."""

    steps: Sequence[Step]
    offsets: np.ndarray
    n_features: int
    is_sparse: bool

    @property
    def n_rows(self) -> int:
        return int(self.offsets[-1])

    @property
    def spans(self) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.offsets)]

    def each(self, function: Callable[..., Any], *common: Any, per_row: Sequence[np.ndarray] = ()) -> list[Task]:
        """One task a block: `function(block, *per_row cut to the block, *common)`."""
        return [task(function, *own, *common) for own in self._arguments(per_row)]

    def map(
        self, function: Callable[..., Block], *common: Any, per_row: Sequence[np.ndarray] = (), **changes: Any
    ) -> "Blocks":
        """Transform each block, keeping its rows. `changes` give a new `n_features` or `is_sparse`."""
        steps = [Step(function, *own, *common) for own in self._arguments(per_row)]
        return replace(self, steps=steps, **changes)

    def lane(self, function: Callable[..., Any], *common: Any, per_row: Sequence[np.ndarray] = ()) -> Task:
        """One task for all blocks, which holds one at a time: `function(iterator of (block, *per_row), *common)`."""
        return task(function, Stream(Step(_as_tuple, *own) for own in self._arguments(per_row)), *common)

    def split(self, n_parts: int) -> list[tuple[slice, "Blocks"]]:
        """Up to `n_parts` runs of whole blocks, each with its rows: the lanes of sums too large to make per block."""
        n_blocks = len(self.steps)
        n_parts = min(n_parts, n_blocks)
        parts = []
        for first, last in pairwise(at * n_blocks // n_parts for at in range(n_parts + 1)):
            offsets = self.offsets[first : last + 1]
            part = replace(self, steps=self.steps[first:last], offsets=offsets - offsets[0])
            parts.append((slice(offsets[0], offsets[-1]), part))
        return parts

    def densified(self) -> "Blocks":
        return self.map(dense, is_sparse=False) if self.is_sparse else self

    def select(self, copies: np.ndarray) -> "Blocks":
        """Each row as many times as `copies` says, which may be a mask. Unwanted blocks are never read."""
        steps, sizes = [], []
        for step, span in zip(self.steps, self.spans):
            wanted = copies[span]
            if wanted.any():
                steps.append(step if (wanted == 1).all() else Step(_repeat_rows, step, wanted))
                sizes.append(int(wanted.sum()))
        return replace(self, steps=steps, offsets=np.cumsum([0, *sizes]))

    def rechunk(self, rows: int) -> "Blocks":
        """The same matrix in blocks of `rows` rows."""
        offsets = regular_offsets(self.n_rows, rows)
        # Tasks, so that an old block is read once however many new ones it feeds.
        old_blocks = self.each(identity)
        steps = []
        for start, stop in pairwise(offsets):
            first = np.searchsorted(self.offsets, start, "right") - 1
            pieces = []
            for at in range(first, np.searchsorted(self.offsets, stop)):
                overlap = slice(max(start - self.offsets[at], 0), stop - self.offsets[at])
                pieces.append(Step(getitem, old_blocks[at], overlap))
            steps.append(Step(stack, *pieces))
        return replace(self, steps=steps, offsets=offsets)

    def whole(self) -> Task:
        """All rows in one piece, on a worker."""
        return task(stack, *self.each(identity))

    def take(self, rows: np.ndarray, engine: Engine) -> Block:
        """Bring a few rows to the client, in the order given."""
        keep = np.zeros(self.n_rows, bool)
        keep[rows] = True
        [in_stored_order] = engine.compute([self.select(keep).whole()])
        return in_stored_order[np.searchsorted(np.flatnonzero(keep), rows)]

    def persist(self, engine: Engine, label: str | None = None) -> "Blocks":
        """The same matrix, read once and kept on the workers."""
        return replace(self, steps=[Step(identity, kept) for kept in engine.persist(self.each(identity), label)])

    def _arguments(self, per_row: Sequence[np.ndarray]) -> list[tuple[Any, ...]]:
        return [(step, *(vector[span] for vector in per_row)) for step, span in zip(self.steps, self.spans)]


def as_blocks(matrix: Any, chunk_rows: int | None = None) -> Blocks:
    """Wrap a NumPy, pandas, SciPy sparse, pydata sparse or Dask matrix, without copying it where possible."""
    if isinstance(matrix, Blocks):
        return matrix.rechunk(chunk_rows) if chunk_rows else matrix
    if np.ndim(matrix) != 2:
        raise InputError(f"Expected a matrix of rows x features, but the input has {np.ndim(matrix)} axes.")
    if is_lazy(matrix):
        return as_blocks(_from_dask(matrix), chunk_rows)
    matrix = numeric(matrix)
    n_rows, n_features = matrix.shape
    offsets = regular_offsets(n_rows, chunk_rows or rows_per_block(n_rows, matrix.size))
    steps = [Step(as_block, row_view(matrix, start, stop)) for start, stop in pairwise(offsets)]
    return Blocks(steps, offsets, n_features, sparse.issparse(matrix))


def is_lazy(matrix: Any) -> bool:
    """Whether it is a Dask array. Importing those to ask would cost more than a small stage."""
    return hasattr(type(matrix), "to_delayed")


def in_memory(array: Any, engine: Engine) -> np.ndarray:
    """A small array of any kind, as float64 NumPy."""
    if is_lazy(array):
        rows = as_blocks(array.reshape(len(array), -1))
        [whole] = engine.compute([rows.whole()])
        return dense(whole).reshape(array.shape).astype(float)
    return np.array(array.todense() if hasattr(array, "todense") else array, float, order="C")


def rows_per_block(n_rows: int, n_values: int) -> int:
    return max(1, VALUES_PER_BLOCK * n_rows // max(n_values, n_rows, 1))


def regular_offsets(n_rows: int, rows: int) -> np.ndarray:
    return np.append(np.arange(0, n_rows, rows), n_rows)


def even_spans(length: int, most: int) -> list[slice]:
    """The fewest slices of at most `most` items that cover `length`, all but the last of one size."""
    if length == 0:
        return []
    size = math.ceil(length / math.ceil(length / most))
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def _from_dask(array: Any) -> Blocks:
    from dask.array.utils import meta_from_array

    if np.isnan(array.shape).any():
        raise InputError("The Dask array's chunk sizes are unknown. Call compute_chunk_sizes() on it first.")
    array = array.rechunk({1: -1})
    graph = Task(array.name, dict(array.__dask_graph__()))
    filled = [(keys[0], rows) for keys, rows in zip(array.__dask_keys__(), array.chunks[0]) if rows]
    steps = [Step(as_block, Task(key, {}, [graph])) for key, _ in filled]
    offsets = np.cumsum([0, *(rows for _, rows in filled)])
    return Blocks(steps, offsets, array.shape[1], hasattr(meta_from_array(array), "tocsr"))


def _repeat_rows(block: Block, copies: np.ndarray) -> Block:
    return block[np.repeat(np.arange(len(copies)), copies)]


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values
