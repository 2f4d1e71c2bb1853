"""The sample sheet that lies in a folder of FCS files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.tables.grid import read_grid
from pilot_dask.io.tables.ids import match_samples
from pilot_dask.io.tables.sheets import read_sheet

# A larger table is an export of events.
MAX_SHEET_BYTES = 2**22


def sheet_among(tables: Sequence[Path], files: pd.Index, key: str | None, notes: list[str]) -> pd.DataFrame:
    """A row for each file, from the one table that names them all. Without such a table, it has no columns."""
    sheets = {}
    for path in tables:
        column, is_named = _naming_column(path, files, key)
        if is_named.all():
            sheets[path] = column
        elif is_named.any():
            notes.append(f"{path.name} was not taken as a sample sheet: no row is for {listing(files[~is_named], 3)}.")
    if len(sheets) > 1:
        notes.append(f"{listing(path.name for path in sheets)} all name the FCS files. Choose one with --samples.")
    if len(sheets) != 1:
        return pd.DataFrame(index=files)
    path, column = sheets.popitem()
    notes.append(f"Took {path.name}, beside the FCS files, as their sample sheet, by its column {column!r}.")
    sheet = read_sheet(path, column, notes=notes)
    rows = match_samples(files, sheet.index)
    if len(sheet) > len(files):
        notes.append(f"{path.name} has rows for {listing(sheet.index.delete(rows))}, but no such file is there.")
    return sheet.iloc[rows].set_axis(files)


def _naming_column(path: Path, files: pd.Index, key: str | None) -> tuple[str | None, np.ndarray]:
    """The column that names the most files, and which it names."""
    nothing = None, np.zeros(len(files), bool)
    if path.stat().st_size > MAX_SHEET_BYTES:
        return nothing
    try:
        cells = read_grid(path).cells
    except InputError:
        return nothing  # a readme, or the instrument's log
    named = {name: match_samples(files, ids.drop_duplicates()) >= 0 for name, ids in cells.items()}
    best = max(named, key=lambda name: (named[name].sum(), cells[name].is_unique, name == key))
    return best, named[best]
