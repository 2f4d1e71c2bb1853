"""Finding the table in a CSV, TSV or Excel file, as people save them. Every cell stays text."""

import csv
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import fsspec
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io.tables.header import HEAD_ROWS, left_out, padded, split_header
from pilot_dask.labels import as_text, plain_text

TableLike: TypeAlias = pd.DataFrame | str | os.PathLike[str]
SEPARATORS = "\t;,| "
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (*(name + ending for name in (".csv", ".tsv", ".txt") for ending in ("", ".gz")), *WORKBOOKS)
TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """A table's cells under its header, indexed by their line in the file. `notes` tell what was left out."""

    cells: pd.DataFrame
    name: str
    separator: str | None
    notes: list[str]


def read_grid(path: str | Path) -> Grid:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    notes: list[str] = []
    rows, separator = (_workbook_rows(path, notes), None) if path.suffix.lower() in WORKBOOKS else text_rows(path)
    split = split_header(rows, str(path))
    notes += split.notes
    cells = padded([split.names, *split.body.values()])
    cells = cells[:, (cells != "").any(axis=0)]
    body = pd.DataFrame(cells[1:], list(split.body), list(cells[0]), dtype=object)
    # A header may be repeated where pages or files were joined.
    body = body[(body.to_numpy() != body.columns.to_numpy()).any(axis=1)]
    if _ends_in_total(body):
        notes += left_out(str(path), {body.index[-1]: body.iloc[-1]}, "a total")
        body = body.iloc[:-1]
    return Grid(body, str(path), separator, notes)


def _ends_in_total(body: pd.DataFrame) -> bool:
    """Where other rows have the same word, it is a level, as in total and naive cells."""
    last = body.iloc[-1].to_numpy()
    at = int((last != "").argmax())
    return len(body) > 1 and bool(TOTAL.fullmatch(last[at])) and (body.iloc[:-1, at] != last[at]).all()


def find_separator(head: str) -> str:
    """The separator that cuts the most lines into equally many fields."""

    def regular_lines(separator: str) -> float:
        widths = Counter(len(row) for row in islice(_reader(head, separator), HEAD_ROWS) if len(row) > 1)
        if not widths:
            return 0
        width, count = widths.most_common(1)[0]
        # R's header is one name short.
        score = count + 0.5 if widths[width - 1] else count
        # Spaces also stand inside values, so they count only where nothing else serves.
        return score / HEAD_ROWS if separator == " " else score

    return max(SEPARATORS, key=regular_lines)


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def text_rows(path: Path, n_bytes: int = -1) -> tuple[list[list[str]], str]:
    """The fields of the lines within about `n_bytes` (by default of all), and their separator."""
    try:
        with fsspec.open(str(path), "rt", compression="infer", encoding="utf-8-sig", expand=False) as file:
            text = plain_text("".join(file.readlines(n_bytes)))
        separator = find_separator(text[: 2**20])
        return [[cell.strip() for cell in row] for row in _reader(text, separator)], separator
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table ({error}). Is a quotation mark left open?") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({error}).") from None


def _workbook_rows(path: Path, notes: list[str]) -> list[list[str]]:
    """The first visible worksheet with a table on it: a cover or a page of notes has none."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(str(path)) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in visible}
            pages = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}).") from None
    tables = [name for name, rows in pages.items() if sum(len(row) - row.count("") > 1 for row in rows) > 1]
    if not tables:
        raise InputError(f"{path} holds no table on a visible worksheet.")
    if len(tables) > 1:
        notes.append(f"In {path.name}, read the worksheet {tables[0]!r}, the first of {len(tables)} with a table.")
    return [[as_text(cell) for cell in row] for row in pages[tables[0]]]
