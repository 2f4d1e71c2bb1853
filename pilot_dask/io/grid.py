"""Finding the table in a CSV, TSV or Excel file, as people save them. Every cell stays text."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.labels import as_text

SEPARATORS = "\t;,| "
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
HEAD_ROWS = 40


@dataclass(frozen=True)
class Grid:
    """A table's cells under its header, indexed by their line in the file."""

    cells: pd.DataFrame
    name: str
    separator: str | None


def read_grid(path: str | Path) -> Grid:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    rows, separator = (_workbook_rows(path), None) if path.suffix.lower() in WORKBOOKS else _text_rows(path)
    filled = {line: row for line, row in enumerate(rows, 1) if any(row)}
    cells = pd.DataFrame(list(filled.values()), list(filled), dtype=object).fillna("")
    cells = cells.loc[:, (cells != "").any()]
    if len(cells) < 2 or cells.shape[1] < 2:
        raise InputError(f"{path} holds no table: it needs a header, at least one row and two columns.")

    at = header_row(cells.iloc[:HEAD_ROWS].to_numpy())
    names, body = list(cells.iloc[at]), cells.iloc[at + 1 :]
    if len(filled[cells.index[at]]) == cells.shape[1] - 1 and (body.iloc[:, -1] != "").mean() > 0.5:
        names = ["", *names[:-1]]  # R writes no name above the ids
    used = [bool(name) or (column != "").any() for name, (_, column) in zip(names, body.items())]
    body = body.set_axis(names, axis=1).loc[:, used]
    # A header may be repeated where pages or files were joined.
    body = body[(body.to_numpy() != body.columns.to_numpy()).any(axis=1)]
    repeated = {name for name, count in Counter(names).items() if name and count > 1}
    if repeated:
        raise InputError(f"{path} has more than one column named {listing(sorted(repeated))}. Rename them.")
    if body.empty:
        raise InputError(f"{path} has a header but no rows.")
    return Grid(body, str(path), separator)


def header_row(head: np.ndarray) -> int:
    """The first row that is about as full as the table: titles and notes above it are shorter."""
    is_filled = head != ""
    first_column = int(np.argmax(is_filled.mean(axis=0) >= 0.5))
    fullness = is_filled[:, first_column + 1 :].sum(axis=1)
    return int(np.argmax(fullness >= 0.6 * fullness.max()))


def find_separator(head: str) -> str:
    """The separator that cuts the most lines into equally many fields."""

    def regular_lines(separator: str) -> float:
        widths = Counter(len(row) for row in islice(_reader(head, separator), HEAD_ROWS) if len(row) > 1)
        if not widths:
            return 0
        width, count = widths.most_common(1)[0]
        # Spaces also stand inside values, so they count only where nothing else serves.
        return (count + 0.5 * bool(widths[width - 1])) / (HEAD_ROWS if separator == " " else 1)

    return max(SEPARATORS, key=regular_lines)


def _reader(text: str, separator: str) -> "csv._reader":
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _text_rows(path: Path) -> tuple[list[list[str]], str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        separator = find_separator(text[: 2**20])
        return [[cell.strip() for cell in row] for row in _reader(text, separator)], separator
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table ({error}). Is a quotation mark left open?") from None


def _workbook_rows(path: Path) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(str(path)) as book:
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}).") from None
    # A cover or a page of notes has no table on it.
    tables = {name: rows for name, rows in sheets.items() if sum(len(row) - row.count("") > 1 for row in rows) > 1}
    return [[as_text(cell) for cell in row] for row in next(iter(tables.values()), [])]
