"""The ids that name a table's rows, and matching them to the data's."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import Grid
from pilot_dask.io.tables.header import left_out
from pilot_dask.io.tables.numbers import is_numeric
from pilot_dask.labels import as_text

FCS_SUFFIXES = (".fcs", ".lmd")
SEPARATOR = re.compile(r"[\W_]")


def match_samples(samples: Sequence[str], offered: Sequence[str]) -> np.ndarray:
    """As `match_ids`, for a sheet's ids. Samples are often called after files, so a sheet may also give the file's
    whole name, or a leading part of it that ends at a separator and that no other sample shares.
    """
    offered = list(offered)
    found = match_ids(samples, offered)
    if (found >= 0).all():
        return found
    spare = {_file_stem(offered[at]).casefold(): at for at in np.setdiff1d(np.arange(len(offered)), found)}
    leads = [_leading_parts(sample.casefold()) for sample in samples]
    n_led = Counter(part for parts in leads for part in parts)
    for at in np.flatnonzero(found < 0):
        whole, *shorter = leads[at]
        unshared = [whole, *(part for part in shorter if n_led[part] == 1)]
        found[at] = next((spare.pop(part) for part in unshared if part in spare), -1)
    return found


def names_in_part(sample: str, offered: str) -> bool:
    """Whether an id that matched is only the beginning of the sample's name."""
    return _file_stem(offered).casefold() in _leading_parts(sample.casefold())[1:]


def _file_stem(name: str) -> str:
    return PureWindowsPath(name).stem if name.lower().endswith(FCS_SUFFIXES) else name


def _leading_parts(name: str) -> list[str]:
    """The longest first."""
    return [name, *(name[: mark.start()] for mark in reversed(list(SEPARATOR.finditer(name))) if mark.start())]


def match_ids(wanted: Sequence[str], offered: Sequence[str]) -> np.ndarray:
    """Where each wanted id is among the offered, or -1.

    Ids with no exact match may differ in letter case or by a spreadsheet's `.0`, if that leaves no doubt.
    """
    asked = pd.Index(wanted, dtype=object)
    known = pd.Index(offered, dtype=object)
    found = known.get_indexer(asked)
    lost = _by_loose_spelling(asked, np.flatnonzero(found < 0))
    spare = _by_loose_spelling(known, np.setdiff1d(np.arange(len(known)), found))
    pairs = pd.concat([lost, spare], axis=1, join="inner").to_numpy(int)
    found[pairs[:, 0]] = pairs[:, 1]
    return found


def _by_loose_spelling(ids: pd.Index, places: np.ndarray) -> pd.Series:
    spelt = pd.Series(places, [re.sub(r"^(\d+)[.,]0+$", r"\1", name).casefold() for name in ids[places]])
    return spelt[~spelt.index.duplicated(keep=False)]


def spelt_as(table: pd.DataFrame, names: Sequence[str | None]) -> pd.DataFrame:
    """The table, with each column that differs from one of the `names` only in letter case renamed to it."""
    spelling = {name.casefold(): name for name in names if name and name not in table.columns}
    return table.rename(columns=lambda column: spelling.get(column.casefold(), column))


def with_ids_first(grid: Grid, key: str | None) -> Grid:
    """The ids as the first column, and without the notes that stand under the table."""
    cells = spelt_as(grid.cells, [key])
    at = _id_column(cells, key)
    cells = cells.iloc[:, [at, *(other for other in range(cells.shape[1]) if other != at)]]
    is_footer = _footer_rows(cells)
    notes = left_out(grid.name, dict(cells[is_footer].iterrows()), "a note below the table")
    return replace(grid, cells=cells[~is_footer], notes=grid.notes + notes)


def _id_column(cells: pd.DataFrame, key: str | None) -> int:
    """The column `key`, else one of FCS files, else the first, unless that only numbers the rows as R does."""
    if key in cells.columns:
        return list(cells.columns).index(key)
    for at, (_, column) in enumerate(cells.items()):
        if column.iloc[0].lower().endswith(FCS_SUFFIXES) and column.is_unique:
            return at
    first, second = cells.iloc[:, 0], cells.iloc[:, 1]
    counts_rows = any(first.tolist() == [str(row + start) for row in range(len(first))] for start in (0, 1))
    return 1 if first.name == "" and counts_rows and second.is_unique and not is_numeric(second) else 0


def _footer_rows(cells: pd.DataFrame) -> np.ndarray:
    """A sample with blank values follows the row above it directly; a note stands apart or reads as a sentence."""
    is_lone = ((cells != "").sum(axis=1) == 1).to_numpy()
    is_last = np.logical_and.accumulate(is_lone[::-1])[::-1]
    gaps = np.diff(cells.index, prepend=cells.index[0] - 1)
    is_sentence = cells.iloc[:, 0].str.contains(r" .* |: ").to_numpy(bool)
    return np.logical_or.accumulate(is_last & ((gaps > np.median(gaps)) | is_sentence))


def ids_of(grid: Grid) -> pd.Index:
    ids = grid.cells.iloc[:, 0]
    is_blank = ids == ""
    if is_blank.any():
        raise InputError(f"{grid.name}, line {is_blank.idxmax()} has no id in the column {ids.name!r}.")
    return _unique(pd.Index(ids, dtype=object).rename(None), f"{grid.name} (column {ids.name!r})")


def indexed_by_id(table: pd.DataFrame, key: str | None, what: str) -> pd.DataFrame:
    """A DataFrame under ids as text: the column `key`, else its own index, else a first column that names the rows."""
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
