"""The ids that name a table's rows, and matching them to the data's."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import Grid
from pilot_dask.io.tables.numbers import is_numeric
from pilot_dask.labels import as_text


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


def spelt_as(table: pd.DataFrame, names: Sequence[str | None]) -> pd.DataFrame:
    spelling = {name.casefold(): name for name in names if name and name not in table.columns}
    return table.rename(columns=lambda column: spelling.get(column.casefold(), column))


def with_ids_first(grid: Grid, key: str | None) -> Grid:
    """The ids as the first column, and without the notes that stand under the table."""
    cells = spelt_as(grid.cells, [key])
    first = cells.iloc[:, 0].tolist()
    counts_rows = first in ([str(row + start) for row in range(len(first))] for start in (0, 1))
    is_row_numbers = cells.columns[0] == "" and counts_rows and not is_numeric(cells.iloc[:, 1])
    at = list(cells.columns).index(key) if key in cells.columns else int(is_row_numbers and cells.iloc[:, 1].is_unique)
    cells = cells.iloc[:, [at, *(other for other in range(cells.shape[1]) if other != at)]]
    # A sample with blank values follows the row above it directly; a note stands apart or reads as a sentence.
    is_lone = ((cells != "").sum(axis=1) == 1).to_numpy()
    is_apart = np.diff(cells.index, prepend=0) > np.median(np.diff(cells.index, prepend=0))
    is_note = np.logical_and.accumulate(is_lone[::-1])[::-1] & (is_apart | cells.iloc[:, 0].str.contains(r" .* |: "))
    return replace(grid, cells=cells[~np.logical_or.accumulate(is_note.to_numpy())])


def ids_of(grid: Grid) -> pd.Index:
    ids = grid.cells.iloc[:, 0]
    for line in ids.index[ids == ""][:1]:
        raise InputError(f"{grid.name}, line {line} has no id in the column {ids.name!r}.")
    return _unique(pd.Index(ids, dtype=object).rename(None), f"{grid.name} (column {ids.name!r})")


def indexed_by_id(table: pd.DataFrame, key: str | None, what: str) -> pd.DataFrame:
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
