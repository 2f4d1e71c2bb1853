"""Sample sheets, from files or DataFrames."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import Grid, TableLike, read_grid
from pilot_dask.io.tables.ids import ids_of, indexed_by_id, match_samples, names_in_part, spelt_as, with_ids_first
from pilot_dask.io.tables.numbers import MISSING, is_number, is_numeric, parse_numbers, whole_if_possible
from pilot_dask.labels import as_covariate, in_order_of

# Enough to find why a sheet does not fit, without comparing every row with every sample.
MOST_SPARE_ROWS_TRIED = 10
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
    sought = [key, *as_levels, *named]
    if isinstance(sheet, pd.DataFrame):
        table = indexed_by_id(spelt_as(sheet.rename(columns=str), sought), key, "the sample sheet")
        columns = {name: in_order_of(as_covariate(column), column) for name, column in table.items()}
        return pd.DataFrame(columns, table.index)
    grid = with_ids_first(read_grid(Path(sheet)), key)
    if notes is not None:
        notes += grid.notes
    cells = spelt_as(grid.cells, sought).set_axis(ids_of(grid)).iloc[:, 1:]
    return _covariates(cells.loc[:, cells.columns != ""], grid, as_levels)


def _covariates(cells: pd.DataFrame, grid: Grid, as_levels: Sequence[str | None]) -> pd.DataFrame:
    """Each column of text as numbers or as levels."""
    numeric = [name for name, column in cells.items() if name not in as_levels and is_numeric(column)]
    table = cells.mask(cells.isin(MISSING))
    for name in table.columns.difference(numeric, sort=False):
        _warn_of_slips(table[name].dropna(), grid.name, may_be_numbers=name not in as_levels)
    for name, column in parse_numbers(cells[numeric], grid).items():
        if np.isinf(column).any():
            raise InputError(f"{grid.name}, column {name!r} mixes decimal points and decimal commas. Use one.")
        table[name] = whole_if_possible(column.to_numpy())
    return pd.DataFrame({name: as_covariate(column) for name, column in table.items()}, table.index)


def join_sheet(sheet: pd.DataFrame, ids: pd.Index, notes: list[str], known: pd.Index | None = None) -> pd.DataFrame:
    """The sheet's rows for these samples. `known` are all samples of the data, chosen or not."""
    known = ids if known is None else known.union(ids, sort=False)
    row_of = pd.Series(match_samples(known, sheet.index), known)
    rows = row_of[ids].to_numpy()
    spare = sheet.index.delete(row_of[row_of >= 0])
    if (rows < 0).any():
        raise _lacking(ids[rows < 0], spare)
    if len(spare):
        notes.append(f"The sample sheet has rows for {listing(spare)}, which the data lack.")
    if shortened := [(sample, name) for sample, name in zip(ids, sheet.index[rows]) if names_in_part(sample, name)]:
        sample, name = shortened[0]
        notes.append(
            f"The sample sheet names {len(shortened):,} of the samples by the start of their names, as {name!r} for "
            f"{sample!r}."
        )
    return sheet.iloc[rows].set_axis(ids)


def _lacking(samples: pd.Index, spare: pd.Index) -> InputError:
    for name in spare[:MOST_SPARE_ROWS_TRIED]:
        if fitting := [sample for sample in samples if names_in_part(sample, name)]:
            return InputError(
                f"The sample sheet has no row for {listing(fitting)}: its {name!r} is the start of more than one "
                "sample's name. Give each sample a row of its own, with its whole name."
            )
    unused = f" It has rows for {listing(spare)}, which the data lack." if len(spare) else ""
    return InputError(
        f"The sample sheet has no row for {listing(samples)}.{unused} "
        "Add those samples to it (blank values will do), or leave them out of the data."
    )


def _warn_of_slips(column: pd.Series, origin: str, may_be_numbers: bool) -> None:
    """Typing slips may be meant, so they are only pointed out."""
    levels = pd.Series(column.unique(), dtype=object)
    if levels.empty:
        return
    words = levels[[not is_number(level) for level in levels]]
    twins = levels[levels.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    is_mostly_numbers = 0 < len(words) <= len(levels) / 3
    if may_be_numbers and is_mostly_numbers:
        log.warning(f"{origin}: {column.name!r} has {listing(words, 3)} among its numbers.")
    elif len(twins):
        log.warning(
            f"{origin}: {listing(twins)} are different levels of {column.name!r}. If they are one, respell them."
        )
