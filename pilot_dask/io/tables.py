"""Sample sheets, count tables and square matrices, from files or DataFrames."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.grid import TOTAL, Grid, read_grid
from pilot_dask.io.numbers import MISSING, MISSING_NUMBER, PADDED, is_number, parse_numbers, require_numbers
from pilot_dask.labels import as_covariate, as_text

TableLike: TypeAlias = pd.DataFrame | str | os.PathLike[str]
ROUNDING = 1e-5
log = logging.getLogger("pilot_dask")


def read_sheet(sheet: TableLike, key: str | None = None, as_levels: Sequence[str | None] = ()) -> pd.DataFrame:
    """Covariates indexed by sample id. The ids are in the column `key`, else the first (or a frame's index).

    The columns `as_levels` are read as text, and are found whatever their letter case.
    """
    if isinstance(sheet, pd.DataFrame):
        table = _spelt_as(sheet.rename(columns=str), [key, *as_levels])
        return _indexed(table, key, "the sample sheet").apply(as_covariate)
    grid = _with_ids(read_grid(Path(sheet)), key)
    cells = _spelt_as(grid.cells, [key, *as_levels]).set_axis(_ids(grid))
    cells = cells.iloc[:, 1:].loc[:, lambda table: table.columns != ""]
    numeric = [name for name, column in cells.items() if name not in as_levels and _is_numeric(column)]
    table = cells.mask(cells.isin(MISSING))
    for name in table.columns.difference(numeric, sort=False):
        _warn_of_slips(table[name].dropna(), grid.name, may_be_numbers=name not in as_levels)
    for name, column in parse_numbers(cells[numeric], grid).items():
        if np.isinf(column).any():
            raise InputError(f"{grid.name}, column {name!r} mixes decimal points and decimal commas. Use one.")
        table[name] = column if (column % 1 != 0).any() else column.astype(np.int64)
    return pd.DataFrame({name: as_covariate(column) for name, column in table.items()}, table.index)


def read_numbers(table: TableLike, what: str, whole: bool = False) -> pd.DataFrame:
    """A table of numbers with ids down its first column. Missing values are NaN."""
    if isinstance(table, pd.DataFrame):
        frame = _indexed(table.rename(columns=as_text), None, what)
        for name in frame.select_dtypes(exclude="number").columns[:1]:
            raise InputError(f"The column {name!r} of {what} is not numeric.")
        return frame.astype(float)
    grid = _with_ids(read_grid(Path(table)), "sample")
    values = grid.cells.iloc[:, 1:]
    if "" in values.columns:
        raise InputError(f"{grid.name} has a column of values with no name in its header.")
    for name, column in values.items():
        if not any(map(is_number, column)) and not column.isin(MISSING_NUMBER).all():
            raise InputError(
                f"The column {name!r} of {grid.name} holds text, but {what} has only ids, first, and numbers. "
                "Remove it, or move it to the sample sheet."
            )
    return pd.DataFrame(require_numbers(values, grid, whole), _ids(grid), values.columns)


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


def match_ids(wanted: Sequence[str], offered: Sequence[str]) -> np.ndarray:
    """Where each wanted id is among the offered, or -1.

    Ids with no exact match may differ in letter case or by a spreadsheet's `.0`, if that leaves no doubt.
    """
    asked, known = pd.Index(wanted, dtype=object), pd.Index(offered, dtype=object)
    found = known.get_indexer(asked)
    lost, spare = np.flatnonzero(found < 0), np.setdiff1d(np.arange(len(offered)), found)

    def loosely(ids: pd.Index, places: np.ndarray) -> pd.Series:
        spelt = pd.Series(places, [re.sub(r"^(\d+)[.,]0+$", r"\1", name).casefold() for name in ids[places]])
        return spelt[~spelt.index.duplicated(keep=False)]

    pairs = pd.concat([loosely(asked, lost), loosely(known, spare)], axis=1, join="inner").to_numpy(int)
    found[pairs[:, 0]] = pairs[:, 1]
    return found


def join_sheet(sheet: pd.DataFrame, ids: pd.Index, notes: list[str], known: pd.Index | None = None) -> pd.DataFrame:
    """The sheet's rows for these samples. `known` are all samples of the data, chosen or not."""
    rows = match_ids(ids, sheet.index)
    spare = sheet.index.delete([row for row in match_ids(ids if known is None else known, sheet.index) if row >= 0])
    if (rows < 0).any():
        unused = f" It has rows for {listing(spare)}, which the data lack." if len(spare) else ""
        raise InputError(
            f"The sample sheet has no row for {listing(ids[rows < 0])}.{unused} "
            "Add those samples to it (blank values will do), or leave them out of the data."
        )
    if len(spare):
        notes.append(f"The sample sheet has rows for {listing(spare)}, which the data lack.")
    return sheet.iloc[rows].set_axis(ids)


def _spelt_as(table: pd.DataFrame, names: Sequence[str | None]) -> pd.DataFrame:
    spelling = {name.casefold(): name for name in names if name and name not in table.columns}
    return table.rename(columns=lambda column: spelling.get(column.casefold(), column))


def _with_ids(grid: Grid, key: str | None) -> Grid:
    """The ids as the first column, and without the notes that stand under the table."""
    cells = _spelt_as(grid.cells, [key])
    first = cells.iloc[:, 0].tolist()
    counts_rows = first in ([str(row + start) for row in range(len(first))] for start in (0, 1))
    is_row_numbers = cells.columns[0] == "" and counts_rows and not _is_numeric(cells.iloc[:, 1])
    at = list(cells.columns).index(key) if key in cells.columns else int(is_row_numbers and cells.iloc[:, 1].is_unique)
    cells = cells.iloc[:, [at, *(other for other in range(cells.shape[1]) if other != at)]]
    # A sample with blank values follows the row above it directly; a note stands apart or reads as a sentence.
    is_lone = ((cells != "").sum(axis=1) == 1).to_numpy()
    is_apart = np.diff(cells.index, prepend=0) > np.median(np.diff(cells.index, prepend=0))
    is_note = np.logical_and.accumulate(is_lone[::-1])[::-1] & (is_apart | cells.iloc[:, 0].str.contains(r" .* |: "))
    return replace(grid, cells=cells[~np.logical_or.accumulate(is_note.to_numpy())])


def _ids(grid: Grid) -> pd.Index:
    ids = grid.cells.iloc[:, 0]
    for line in ids.index[ids == ""][:1]:
        raise InputError(f"{grid.name}, line {line} has no id in the column {ids.name!r}.")
    return _unique(pd.Index(ids, dtype=object).rename(None), f"{grid.name} (column {ids.name!r})")


def _indexed(table: pd.DataFrame, key: str | None, what: str) -> pd.DataFrame:
    if key not in table.columns and isinstance(table.index, pd.RangeIndex) and table.shape[1]:
        first = table.iloc[:, 0]
        names_rows = str(first.name).casefold() == "sample" or (first.dtype.kind not in "fiu" and first.is_unique)
        key = first.name if names_rows else None
    table = table.set_index(key) if key in table.columns else table
    return table.set_axis(_unique(pd.Index([as_text(name) for name in table.index], dtype=object), what))


def _unique(ids: pd.Index, what: str) -> pd.Index:
    if not ids.is_unique:
        raise InputError(f"In {what}, the ids {listing(ids[ids.duplicated()].unique())} stand in more than one row.")
    return ids


def _is_numeric(column: pd.Series) -> bool:
    texts = set(column) - set(MISSING_NUMBER)
    return bool(texts) and all(is_number(text) and not PADDED.fullmatch(text) for text in texts)


def _warn_of_slips(column: pd.Series, origin: str, may_be_numbers: bool) -> None:
    """Typing slips make levels of their own. They may be meant, so they are only pointed out."""
    levels = pd.Series(column.unique(), dtype=object)
    if levels.empty:
        return
    words = levels[[not is_number(level) for level in levels]]
    twins = levels[levels.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    if may_be_numbers and 0 < 3 * len(words) <= len(levels):
        log.warning(f"{origin}: {column.name!r} is read as levels, not numbers, because of {listing(words, 3)}.")
    elif len(twins):
        log.warning(
            f"{origin}: {listing(twins)} are different levels of {column.name!r}. If they are one, respell them."
        )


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
