"""A lazy matrix in blocks of whole rows, each a NumPy array or a SciPy CSR matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Task, task
from pilot_dask.errors import InputError

Block: TypeAlias = np.ndarray | sparse.csr_matrix
VALUES_PER_BLOCK = 2**22


@dataclass(frozen=True)
class Blocks:
    """`tasks[i]` gives rows `offsets[i]` to `offsets[i + 1]`. Nothing is read until an engine runs them."""

    tasks: Sequence[Task]
    offsets: np.ndarray
    n_features: int
    is_sparse: bool

    @property
    def n_rows(self) -> int:
        return int(self.offsets[-1])

    @property
    def spans(self) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.offsets)]

    def each(self, function: Callable[..., Any], *shared: Any, per_row: Sequence[np.ndarray] = ()) -> list[Task]:
        """One task a block: `function(block, *per_row cut to the block, *shared)`."""
        return [
            task(function, block, *(vector[span] for vector in per_row), *shared)
            for block, span in zip(self.tasks, self.spans)
        ]

    def map(
        self, function: Callable[..., Block], *shared: Any, per_row: Sequence[np.ndarray] = (), **changes: Any
    ) -> "Blocks":
        """Transform each block, keeping its rows. `changes` give a new `n_features` or `is_sparse`."""
        return replace(self, tasks=self.each(function, *shared, per_row=per_row), **changes)

    def densified(self) -> "Blocks":
        return self.map(dense, is_sparse=False) if self.is_sparse else self

    def select(self, keep: np.ndarray) -> "Blocks":
        """The rows where the mask `keep` is true. Blocks with none of them are never read."""
        if keep.all():
            return self
        masks = [(block, keep[span]) for block, span in zip(self.tasks, self.spans) if keep[span].any()]
        tasks = [block if mask.all() else task(_take_rows, block, mask) for block, mask in masks]
        return replace(self, tasks=tasks, offsets=np.cumsum([0, *(mask.sum() for _, mask in masks)]))

    def rechunk(self, rows: int) -> "Blocks":
        """The same matrix in blocks of `rows` rows."""
        offsets = regular_offsets(self.n_rows, rows)
        return replace(self, tasks=[self.rows(start, stop) for start, stop in pairwise(offsets)], offsets=offsets)

    def rows(self, start: int, stop: int) -> Task:
        """One task that gives a range of rows."""
        first = int(np.searchsorted(self.offsets, start, side="right")) - 1
        last = int(np.searchsorted(self.offsets, stop))
        pieces = [
            task(_take_rows, self.tasks[at], slice(max(start - self.offsets[at], 0), stop - self.offsets[at]))
            for at in range(first, last)
        ]
        return pieces[0] if len(pieces) == 1 else task(stack, *pieces)

    def take(self, rows: np.ndarray, engine: Engine) -> Block:
        """Bring a few rows to the client, in the order given."""
        keep = np.zeros(self.n_rows, bool)
        keep[rows] = True
        return stack(*engine.compute(self.select(keep).tasks))[np.searchsorted(np.flatnonzero(keep), rows)]

    def persist(self, engine: Engine, label: str | None = None) -> "Blocks":
        return replace(self, tasks=engine.persist(self.tasks, label))


def as_blocks(matrix: Any, chunk_rows: int | None = None) -> Blocks:
    """Wrap a NumPy, pandas, SciPy sparse, pydata sparse or Dask matrix, without copying it where possible."""
    if isinstance(matrix, Blocks):
        return matrix.rechunk(chunk_rows) if chunk_rows else matrix
    if np.ndim(matrix) != 2:
        raise InputError(f"Expected a matrix of rows x features, but the input has {np.ndim(matrix)} axes.")
    if hasattr(matrix, "to_delayed"):
        return as_blocks(_from_dask(matrix), chunk_rows)
    matrix = as_block(matrix)
    n_rows, n_features = matrix.shape
    offsets = regular_offsets(n_rows, chunk_rows or rows_per_block(n_rows, matrix.size))
    tasks = [task(as_block, _row_view(matrix, start, stop)) for start, stop in pairwise(offsets)]
    return Blocks(tasks, offsets, n_features, sparse.issparse(matrix))


def as_block(matrix: Any) -> Block:
    """Any in-memory matrix as float32 or float64, C-ordered or CSR."""
    is_sparse = hasattr(matrix, "tocsr")
    matrix = sparse.csr_matrix(matrix.tocsr()) if is_sparse else np.asarray(matrix)
    if matrix.dtype.kind not in "buif":
        raise InputError(f"Expected a matrix of numbers, but it holds values of type {matrix.dtype}.")
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    if not is_sparse:
        return np.ascontiguousarray(matrix, dtype)
    if not matrix.has_canonical_format:
        matrix = matrix.astype(dtype, copy=True)
        matrix.sum_duplicates()
    return matrix.astype(dtype, copy=False)


def dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def stack(*blocks: Block) -> Block:
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def rows_per_block(n_rows: int, n_values: int) -> int:
    return max(1, VALUES_PER_BLOCK * n_rows // max(n_values, n_rows, 1))


def regular_offsets(n_rows: int, rows: int) -> np.ndarray:
    return np.append(np.arange(0, n_rows, rows), n_rows)


def _from_dask(array: Any) -> Blocks:
    if np.isnan(array.shape).any():
        raise InputError("The Dask array's chunk sizes are unknown. Call compute_chunk_sizes() on it first.")
    array = array.rechunk({1: -1})
    filled = [(block, rows) for block, rows in zip(array.to_delayed().ravel(), array.chunks[0]) if rows]
    offsets = np.cumsum([0, *(rows for _, rows in filled)])
    return Blocks([task(as_block, block) for block, _ in filled], offsets, array.shape[1], hasattr(array._meta, "tocsr"))


def _row_view(matrix: Block, start: int, stop: int) -> Block:
    if isinstance(matrix, np.ndarray):
        return matrix[start:stop]
    # SciPy's own slicing, and its constructor, would copy the values.
    view = sparse.csr_matrix((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    stored = slice(matrix.indptr[start], matrix.indptr[stop])
    view.data, view.indices = matrix.data[stored], matrix.indices[stored]
    view.indptr = matrix.indptr[start : stop + 1] - matrix.indptr[start]
    return view


def _take_rows(block: Block, rows: np.ndarray | slice) -> Block:
    return block[rows]
