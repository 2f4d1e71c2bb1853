"""Checking a compressed sparse matrix. Kernels index without checks, so damage must stop here."""

from typing import Any

import numpy as np

BOUNDS_AT_A_TIME = 2**22
# SciPy lets a row name one column twice. A row that names the first this often has lost its indices.
MOST_REPEATS = 4


def check_indptr(indptr: Any, n_rows: int, n_columns: int, n_values: int) -> None:
    """All of `indptr`, which may be on disk: damage to the rows that are skipped shifts those that are read."""
    if indptr.shape != (n_rows + 1,):
        raise ValueError(f"its indptr has {indptr.shape[0]:,} entries for {n_rows:,} rows")
    if n_values > np.iinfo(indptr.dtype).max:
        raise ValueError(f"its indptr of type {indptr.dtype} has overflowed: there are {n_values:,} values")
    # Pieces overlap by two, so that each row is seen with the one before it.
    for start in range(0, n_rows, BOUNDS_AT_A_TIME):
        lengths = np.diff(indptr[max(start - 1, 0) : start + BOUNDS_AT_A_TIME + 1].astype(np.int64))
        is_after_gap = (lengths[:-1] == 0) & (lengths[1:] > n_columns)
        if (lengths < 0).any() or is_after_gap.any():
            raise ValueError("its indptr is out of order, or partly lost")
    first, last = int(indptr[:1][0]), int(indptr[n_rows:][0])
    is_lost = last == 0 and n_values > 0
    if first != 0 or last > n_values or is_lost:
        raise ValueError(f"its indptr runs from {first:,} to {last:,}, but there are {n_values:,} values")


def check_indices(indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> None:
    """Some rows in memory, whose `indptr` starts at 0."""
    if indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("its indptr is out of order, or points beyond its values")
    indices = indices[: indptr[-1]]
    if len(indices) and not 0 <= indices.min() <= indices.max() < n_columns:
        raise ValueError("an entry lies outside the matrix")
    if len(indices) - np.count_nonzero(indices) >= len(indptr):
        zeros_by_row = np.diff(np.searchsorted(np.flatnonzero(indices == 0), indptr))
        if zeros_by_row.max() > MOST_REPEATS:
            raise ValueError("some of its indices are lost")
