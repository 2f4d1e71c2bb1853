"""A lazy matrix in blocks of whole rows, each a NumPy array or a SciPy CSR matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import getitem
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Step, Stream, Task, shared, task
from pilot_dask.errors import InputError

Block: TypeAlias = np.ndarray | sparse.csr_matrix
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

    def lanes(
        self, function: Callable[..., Any], n_lanes: int, *common: Any, per_row: Sequence[np.ndarray] = ()
    ) -> list[Task]:
        """For sums too large to make once a block: `function(iterator of (block, *per_row), *common)`."""
        steps = [Step(_as_tuple, *own) for own in self._arguments(per_row)]
        return [task(function, Stream(steps[lane::n_lanes]), *common) for lane in range(min(n_lanes, len(steps)))]

    def densified(self) -> "Blocks":
        return self.map(dense, is_sparse=False) if self.is_sparse else self

    def select(self, copies: np.ndarray) -> "Blocks":
        """Each row as many times as `copies` says, which may be a mask. Unwanted blocks are never read."""
        parts = [(step, copies[span]) for step, span in zip(self.steps, self.spans) if copies[span].any()]
        steps = [step if (part == 1).all() else Step(_repeat_rows, step, part) for step, part in parts]
        return replace(self, steps=steps, offsets=np.cumsum([0, *(int(part.sum()) for _, part in parts)]))

    def rechunk(self, rows: int) -> "Blocks":
        """The same matrix in blocks of `rows` rows."""
        offsets = regular_offsets(self.n_rows, rows)
        whole = self.each(shared)
        steps = []
        for start, stop in pairwise(offsets):
            touched = range(np.searchsorted(self.offsets, start, "right") - 1, np.searchsorted(self.offsets, stop))
            cuts = [slice(max(start - self.offsets[at], 0), stop - self.offsets[at]) for at in touched]
            steps.append(Step(stack, *(Step(getitem, whole[at], cut) for at, cut in zip(touched, cuts))))
        return replace(self, steps=steps, offsets=offsets)

    def whole(self) -> Task:
        """All rows in one piece, on a worker."""
        return task(stack, *self.each(shared))

    def take(self, rows: np.ndarray, engine: Engine) -> Block:
        """Bring a few rows to the client, in the order given."""
        keep = np.zeros(self.n_rows, bool)
        keep[rows] = True
        return engine.compute([self.select(keep).whole()])[0][np.searchsorted(np.flatnonzero(keep), rows)]

    def persist(self, engine: Engine, label: str | None = None) -> "Blocks":
        return replace(self, steps=[Step(shared, kept) for kept in engine.persist(self.each(shared), label)])

    def _arguments(self, per_row: Sequence[np.ndarray]) -> list[tuple[Any, ...]]:
        return [(step, *(vector[span] for vector in per_row)) for step, span in zip(self.steps, self.spans)]


def as_blocks(matrix: Any, chunk_rows: int | None = None) -> Blocks:
    """Wrap a NumPy, pandas, SciPy sparse, pydata sparse or Dask matrix, without copying it where possible."""
    if isinstance(matrix, Blocks):
        return matrix.rechunk(chunk_rows) if chunk_rows else matrix
    if np.ndim(matrix) != 2:
        raise InputError(f"Expected a matrix of rows x features, but the input has {np.ndim(matrix)} axes.")
    if hasattr(matrix, "to_delayed"):
        return as_blocks(_from_dask(matrix), chunk_rows)
    matrix = _numeric(matrix)
    n_rows, n_features = matrix.shape
    offsets = regular_offsets(n_rows, chunk_rows or rows_per_block(n_rows, matrix.size))
    steps = [Step(as_block, row_view(matrix, start, stop)) for start, stop in pairwise(offsets)]
    return Blocks(steps, offsets, n_features, sparse.issparse(matrix))


def as_block(matrix: Any) -> Block:
    """Any in-memory matrix as float32 or float64, C-ordered or CSR."""
    matrix = _numeric(matrix)
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    if isinstance(matrix, np.ndarray):
        return np.ascontiguousarray(matrix, dtype)
    if not _is_canonical(matrix):
        matrix = matrix.astype(dtype, copy=True)
        matrix.has_canonical_format = matrix.has_sorted_indices = False
        matrix.sum_duplicates()
    return matrix.astype(dtype, copy=False)


def dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def as_sparse(block: Block) -> sparse.csr_matrix:
    return sparse.csr_matrix(block) if isinstance(block, np.ndarray) else block


def stack(*blocks: Block) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def rows_per_block(n_rows: int, n_values: int) -> int:
    return max(1, VALUES_PER_BLOCK * n_rows // max(n_values, n_rows, 1))


def regular_offsets(n_rows: int, rows: int) -> np.ndarray:
    return np.append(np.arange(0, n_rows, rows), n_rows)


def _is_canonical(matrix: sparse.csr_matrix) -> bool:
    """Whether each row's columns rise. SciPy's own check holds the GIL, and takes longer than most kernels."""
    falls = matrix.indices[1:] <= matrix.indices[:-1]
    falls[matrix.indptr[(matrix.indptr > 0) & (matrix.indptr <= len(falls))] - 1] = False
    return not falls.any()


def _numeric(matrix: Any) -> Block:
    if not isinstance(matrix, sparse.csr_matrix):
        matrix = sparse.csr_matrix(matrix.tocsr()) if hasattr(matrix, "tocsr") else np.asarray(matrix)
    if matrix.dtype.kind not in "buif":
        raise InputError(f"Expected a matrix of numbers, but it holds values of type {matrix.dtype}.")
    return matrix


def _from_dask(array: Any) -> Blocks:
    if np.isnan(array.shape).any():
        raise InputError("The Dask array's chunk sizes are unknown. Call compute_chunk_sizes() on it first.")
    array = array.rechunk({1: -1})
    graph = Task(array.name, dict(array.__dask_graph__()))
    filled = [(keys[0], rows) for keys, rows in zip(array.__dask_keys__(), array.chunks[0]) if rows]
    steps = [Step(as_block, Task(key, {}, [graph])) for key, _ in filled]
    offsets = np.cumsum([0, *(rows for _, rows in filled)])
    return Blocks(steps, offsets, array.shape[1], hasattr(array._meta, "tocsr"))


def row_view(matrix: Any, start: int, stop: int) -> Block:
    if getattr(matrix, "format", None) != "csr" or not sparse.issparse(matrix):
        return matrix[start:stop]
    # SciPy's own slicing, and its constructor, would copy the values.
    view = sparse.csr_matrix((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    stored = slice(matrix.indptr[start], matrix.indptr[stop])
    view.data, view.indices = matrix.data[stored], matrix.indices[stored]
    view.indptr = matrix.indptr[start : stop + 1] - matrix.indptr[start]
    return view


def _repeat_rows(block: Block, copies: np.ndarray) -> Block:
    return block[np.repeat(np.arange(len(copies)), copies)]


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values
