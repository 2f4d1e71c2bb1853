"""Count tables and square matrices, from files or DataFrames."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import TOTAL, TableLike, read_grid
from pilot_dask.io.tables.ids import ids_of, indexed_by_id, match_ids, with_ids_first
from pilot_dask.io.tables.numbers import (
    MISSING_NUMBER,
    is_number,
    require_numbers,
)
from pilot_dask.labels import as_text

ROUNDING = 1e-5
log = logging.getLogger("pilot_dask")


def read_numbers(table: TableLike, what: str, whole: bool = False) -> pd.DataFrame:
    """A table of numbers with ids down its first column. Missing values are NaN."""
    if isinstance(table, pd.DataFrame):
        frame = indexed_by_id(table.rename(columns=as_text), None, what)
        for name in frame.select_dtypes(exclude="number").columns[:1]:
            raise InputError(f"The column {name!r} of {what} is not numeric.")
        return frame.astype(float)
    grid = with_ids_first(read_grid(Path(table)), "sample")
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


def read_counts(table: TableLike) -> pd.DataFrame:
    """Cells counted by sample (rows) and state (columns)."""
    counts = read_numbers(table, "the count table", whole=True)
    counts = _without_totals(_without_totals(counts).T).T
    values = counts.to_numpy()
    for problem, cure, is_bad in (
        ("is empty", "Write 0 where a sample has no such cells.", ~np.isfinite(values)),
        ("is negative", "Give the numbers of cells.", values < 0),
        ("is no whole number", "Give the numbers of cells, not proportions.", np.nan_to_num(values) % 1 != 0),
    ):
        for row, column in np.argwhere(is_bad)[:1]:
            raise InputError(
                f"The count of {counts.columns[column]!r} in sample {counts.index[row]!r} {problem}. {cure}"
            )
    return counts.astype(np.int64)


def read_square(matrix: TableLike | np.ndarray, what: str, ids: Sequence[str] | None = None) -> pd.DataFrame:
    """A matrix of distances or costs. One without ids (an array, a .npy file) takes `ids` in their order."""
    if not isinstance(matrix, pd.DataFrame | np.ndarray) and Path(matrix).suffix.lower() == ".npy":
        try:
            matrix = np.load(matrix, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {matrix} as an array of numbers ({error}).") from None
    if isinstance(matrix, np.ndarray):
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
            raise InputError(f"{what.capitalize()} must be a square array of numbers; its shape is {matrix.shape}.")
        if ids is not None and len(ids) != len(matrix):
            raise InputError(f"{what.capitalize()} has {len(matrix)} rows, but the sheet has {len(ids)} samples.")
        names = pd.Index([str(at) for at in range(max(matrix.shape))] if ids is None else ids, dtype=object)
        frame = pd.DataFrame(matrix.astype(float), names[: len(matrix)])
        frame = frame.set_axis(names, axis=1) if frame.shape[1] == len(names) else frame
    else:
        frame = read_numbers(matrix, what)
    if frame.shape[0] != frame.shape[1]:
        raise InputError(
            f"{what.capitalize()} is not square: it has {frame.shape[0]} rows and {frame.shape[1]} columns of "
            "values. A file needs ids in its first row and its first column."
        )
    columns = match_ids(frame.index, frame.columns)
    if (columns < 0).any():
        raise InputError(f"{what.capitalize()} has rows but no columns for {listing(frame.index[columns < 0])}.")
    return pd.DataFrame(_checked(frame.to_numpy()[:, columns], frame.index, what), frame.index, frame.index)


def _without_totals(counts: pd.DataFrame) -> pd.DataFrame:
    for name in filter(TOTAL.fullmatch, counts.index):
        if np.allclose(2 * counts.loc[name], counts.sum()):
            log.info(f"Left out {name!r} of the count table, which is the sum of the others.")
            return counts.drop(name)
    return counts


def _checked(values: np.ndarray, ids: pd.Index, what: str) -> np.ndarray:
    """Refuse what is no distance matrix, and clear away rounding noise."""
    noise = ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0)
    for problem, is_bad in (
        ("has a missing or infinite value", lambda: ~np.isfinite(values)),
        ("has a negative value", lambda: values < -noise),
        ("is not symmetric", lambda: np.abs(values - values.T) > noise),
        ("is not zero on its diagonal (is it a similarity?)", lambda: np.diag(np.diag(values) > 100 * noise)),
    ):
        if (bad := is_bad()).any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            raise InputError(
                f"{what.capitalize()} {problem}: from {ids[row]!r} to {ids[column]!r} it is "
                f"{values[row, column]:g}, and the other way {values[column, row]:g}."
            )
    values = np.maximum(values + values.T, 0) / 2
    np.fill_diagonal(values, 0)
    return values
