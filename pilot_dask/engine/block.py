"""One block of rows in memory: a NumPy array or a SciPy CSR matrix."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pilot_dask.errors import InputError

Block: TypeAlias = np.ndarray | sparse.csr_matrix


def as_block(matrix: Any) -> Block:
    """Any in-memory matrix as float32 or float64, C-ordered or CSR."""
    matrix = numeric(matrix)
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


def row_view(matrix: Any, start: int, stop: int) -> Block:
    if getattr(matrix, "format", None) != "csr" or not sparse.issparse(matrix):
        return matrix[start:stop]
    # SciPy's own slicing, and its constructor, would copy the values.
    view = sparse.csr_matrix((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    stored = slice(matrix.indptr[start], matrix.indptr[stop])
    view.data = matrix.data[stored]
    view.indices = matrix.indices[stored]
    view.indptr = matrix.indptr[start : stop + 1] - matrix.indptr[start]
    return view


def numeric(matrix: Any) -> Block:
    if not isinstance(matrix, sparse.csr_matrix):
        matrix = sparse.csr_matrix(matrix.tocsr()) if hasattr(matrix, "tocsr") else np.asarray(matrix)
    if matrix.dtype.kind not in "buif":
        raise InputError(f"Expected a matrix of numbers, but it holds values of type {matrix.dtype}.")
    return matrix


def _is_canonical(matrix: sparse.csr_matrix) -> bool:
    """Whether each row's columns rise. SciPy's own check holds the GIL, and takes longer than most kernels."""
    falls = matrix.indices[1:] <= matrix.indices[:-1]
    # From the end of one row to the start of the next, they may fall.
    row_starts = matrix.indptr[(matrix.indptr > 0) & (matrix.indptr <= len(falls))]
    falls[row_starts - 1] = False
    return not falls.any()


def stored_values(block: Block) -> np.ndarray:
    return block.ravel() if isinstance(block, np.ndarray) else block.data


def column_sums(cells: Block) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        return cells.sum(axis=0, dtype=float)
    return np.bincount(cells.indices, cells.data, cells.shape[1])
