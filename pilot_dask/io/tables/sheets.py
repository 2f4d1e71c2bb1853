"""Sample sheets, from files or DataFrames."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import TableLike, read_grid
from pilot_dask.io.tables.ids import ids_of, indexed_by_id, match_ids, spelt_as, with_ids_first
from pilot_dask.io.tables.numbers import MISSING, is_number, is_numeric, parse_numbers
from pilot_dask.labels import as_covariate, in_order_of

log = logging.getLogger("pilot_dask")


def read_sheet(
    sheet: TableLike,
    key: str | None = None,
    as_levels: Sequence[str | None] = (),
    named: Sequence[str | None] = (),
    notes: list[str] | None = None,
) -> pd.DataFrame:
    """Covariates indexed by sample id. The ids are in the column `key`, else the first (or a frame's index).

    The columns `as_levels` are read as text. Those and the `named` ones are found whatever their letter case.
    What is left out of a file is added to `notes`.
    """
    if isinstance(sheet, pd.DataFrame):
        table = indexed_by_id(spelt_as(sheet.rename(columns=str), [key, *as_levels, *named]), key, "the sample sheet")
        columns = {name: in_order_of(as_covariate(column), column) for name, column in table.items()}
        return pd.DataFrame(columns, table.index)
    grid = with_ids_first(read_grid(Path(sheet)), key)
    if notes is not None:
        notes += grid.notes
    cells = spelt_as(grid.cells, [key, *as_levels, *named]).set_axis(ids_of(grid))
    cells = cells.iloc[:, 1:].loc[:, lambda table: table.columns != ""]
    numeric = [name for name, column in cells.items() if name not in as_levels and is_numeric(column)]
    table = cells.mask(cells.isin(MISSING))
    for name in table.columns.difference(numeric, sort=False):
        _warn_of_slips(table[name].dropna(), grid.name, may_be_numbers=name not in as_levels)
    for name, column in parse_numbers(cells[numeric], grid).items():
        if np.isinf(column).any():
            raise InputError(f"{grid.name}, column {name!r} mixes decimal points and decimal commas. Use one.")
        table[name] = column if (column % 1 != 0).any() else column.astype(np.int64)
    return pd.DataFrame({name: as_covariate(column) for name, column in table.items()}, table.index)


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
