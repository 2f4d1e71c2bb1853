"""Count tables and square matrices, from files or DataFrames."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import WORKBOOKS, TableLike, read_grid, text_rows
from pilot_dask.io.tables.ids import ids_of, indexed_by_id, match_ids, with_ids_first
from pilot_dask.io.tables.numbers import MISSING_NUMBER, is_number, require_numbers
from pilot_dask.labels import as_text

# Such a row or column is left out only if it is the sum of the others. pandas and R call their margins All and Sum.
TOTAL_NAME = re.compile(r".*(total|sum).*|all( cells)?|n([ _]?cells)?", re.IGNORECASE)
ROUNDING = 1e-5
# A distance computed in single precision leaves more on the diagonal, since it is the root of a rounding error.
DIAGONAL_ROUNDING = 1e-3
# Enough of a text file for some rows of the widest matrix.
HEAD_BYTES = 2**21
ROWS_AT_ONCE = 256


def read_counts(table: TableLike, notes: list[str] | None = None) -> pd.DataFrame:
    """Cells counted by sample (rows) and state (columns). What is left out is added to `notes`."""
    notes = [] if notes is None else notes
    counts = _read_numbers(table, "the count table", notes, whole=True)
    counts = _without_total(counts, notes)
    counts = _without_total(counts.T, notes).T

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            raise InputError(f"The count of {counts.columns[column]!r} in sample {counts.index[row]!r} {problem}")

    values = counts.to_numpy()
    refuse(~np.isfinite(values), "is empty. Write 0 where a sample has no such cells.")
    refuse(values < 0, "is negative. Give the numbers of cells.")
    refuse(values % 1 != 0, "is no whole number. Give the numbers of cells, not proportions.")
    return counts.astype(np.int64)


def side_of_square(matrix: TableLike | np.ndarray) -> int:
    """How many rows `read_square` will find, from no more than the head of a file. A workbook has no head."""
    if isinstance(matrix, pd.DataFrame | np.ndarray):
        return min(matrix.shape, default=0)
    if is_array_file(matrix):
        return side_of_square(_mapped_array(matrix))
    if Path(matrix).suffix.lower() in WORKBOOKS or not Path(matrix).is_file():
        return len(read_grid(Path(matrix)).cells)
    rows, _ = text_rows(Path(matrix), HEAD_BYTES)
    # Each row starts with its id.
    return max((sum(map(is_number, row[1:])) for row in rows[-2:]), default=0)


def is_array_file(matrix: TableLike | np.ndarray) -> bool:
    return not isinstance(matrix, pd.DataFrame | np.ndarray) and Path(matrix).suffix.lower() == ".npy"


def read_square(
    matrix: TableLike | np.ndarray, what: str, ids: Sequence[str] | None = None, notes: list[str] | None = None
) -> pd.DataFrame:
    """A matrix of distances or costs. One without ids (an array, a .npy file) takes `ids` in their order."""
    if is_array_file(matrix):
        matrix = _mapped_array(matrix)
    if isinstance(matrix, np.ndarray):
        frame = _named(matrix, what, ids)
    else:
        frame = _read_numbers(matrix, what, [] if notes is None else notes)
    if frame.shape[0] != frame.shape[1]:
        raise InputError(
            f"{what.capitalize()} is not square: it has {frame.shape[0]} rows and {frame.shape[1]} columns of "
            "values. A file needs ids in its first row and its first column."
        )
    columns = match_ids(frame.index, frame.columns)
    if (columns < 0).any():
        raise InputError(f"{what.capitalize()} has rows but no columns for {listing(frame.index[columns < 0])}.")
    values = np.ascontiguousarray(frame.to_numpy().take(columns, axis=1), float)
    return pd.DataFrame(_checked(values, frame.index, what), frame.index, frame.index, copy=False)


def _mapped_array(path: Any) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as an array of numbers ({error}).") from None


def _read_numbers(table: TableLike, what: str, notes: list[str], whole: bool = False) -> pd.DataFrame:
    """A table of numbers with ids down its first column. Missing values are NaN."""
    if isinstance(table, pd.DataFrame):
        frame = indexed_by_id(table.rename(columns=as_text), None, what)
        texts = frame.select_dtypes(exclude="number").columns
        if len(texts):
            raise InputError(f"The column {texts[0]!r} of {what} is not numeric.")
        return frame.astype(float)
    grid = with_ids_first(read_grid(Path(table)), "sample")
    notes += grid.notes
    values = grid.cells.iloc[:, 1:]
    if "" in values.columns:
        raise InputError(f"{grid.name} has a column of values with no name in its header.")
    for name, column in values.items():
        if not any(map(is_number, column)) and not column.isin(MISSING_NUMBER).all():
            raise InputError(
                f"The column {name!r} of {grid.name} holds text, but {what} has only ids, first, and numbers. "
                "Remove it, or move it to the sample sheet."
            )
    return pd.DataFrame(require_numbers(values, grid, whole), ids_of(grid), values.columns)


def _named(matrix: np.ndarray, what: str, ids: Sequence[str] | None) -> pd.DataFrame:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise InputError(f"{what.capitalize()} must be a square array of numbers; its shape is {matrix.shape}.")
    if ids is not None and len(ids) != len(matrix):
        raise InputError(f"{what.capitalize()} has {len(matrix)} rows, but the sheet has {len(ids)} samples.")
    names = pd.Index([str(at) for at in range(len(matrix))] if ids is None else ids, dtype=object)
    return pd.DataFrame(matrix, names, names if matrix.shape[1] == len(names) else None, copy=False)


def _without_total(counts: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    for name in filter(TOTAL_NAME.fullmatch, counts.index):
        if np.array_equal(counts.loc[name], counts.drop(name).sum()):
            notes.append(f"Left out {name!r} of the count table, which is the sum of the others.")
            return counts.drop(name)
    return counts


def _checked(values: np.ndarray, ids: pd.Index, what: str) -> np.ndarray:
    """Refuse what is no distance matrix, and clear away rounding noise, in place."""

    def refuse(is_bad: np.ndarray, problem: str, first_row: int = 0) -> None:
        if is_bad.any():
            row, column = np.unravel_index(is_bad.argmax(), is_bad.shape)
            row += first_row
            raise InputError(
                f"{what.capitalize()} {problem}: from {ids[row]!r} to {ids[column]!r} it is "
                f"{values[row, column]:g}, and the other way {values[column, row]:g}."
            )

    refuse(~np.isfinite(values), "has a missing or infinite value")
    largest = max(values.max(initial=0), -values.min(initial=0))
    refuse(values < -ROUNDING * largest, "has a negative value")
    # Some rows at a time, since a copy of the whole may take gigabytes.
    for start in range(0, len(values), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        mirrored = values[:, rows].T
        refuse(np.abs(values[rows] - mirrored) > ROUNDING * largest, "is not symmetric", start)
        means = np.maximum(values[rows] + mirrored, 0) / 2
        values[rows] = means
        values[:, rows] = means.T
    refuse(np.diag(np.diag(values) > DIAGONAL_ROUNDING * largest), "is not zero on its diagonal (is it a similarity?)")
    np.fill_diagonal(values, 0)
    return values
