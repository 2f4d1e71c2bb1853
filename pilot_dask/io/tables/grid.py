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
import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.labels import as_text, plain_text

TableLike: TypeAlias = pd.DataFrame | str | os.PathLike[str]
SEPARATORS = "\t;,| "
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (*(name + ending for name in (".csv", ".tsv", ".txt") for ending in ("", ".gz")), *WORKBOOKS)
HEAD_ROWS = 40
WORD = re.compile(r"[^\W_]")
NUMERIC = re.compile(r"([-+]?[\d.,][-+\d.,eE]*)?")
TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)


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
    rows, separator = (_workbook_rows(path), None) if path.suffix.lower() in WORKBOOKS else text_rows(path)
    names, filled = split_header(rows, str(path))
    cells = _padded([names, *filled.values()])
    cells = cells[:, (cells != "").any(axis=0)]
    body = pd.DataFrame(cells[1:], list(filled), list(cells[0]), dtype=object)
    # A header may be repeated where pages or files were joined.
    body = body[(body.to_numpy() != body.columns.to_numpy()).any(axis=1)]
    if len(body) > 1 and TOTAL.fullmatch(next(filter(None, body.iloc[-1]), "")):
        body = body.iloc[:-1]
    return Grid(body, str(path), separator)


def split_header(rows: list[list[str]], origin: str) -> tuple[list[str], dict[int, list[str]]]:
    """The name above each field, and the rows of values by their line. Titles, blank rows and units are left out."""
    filled = {line: row for line, row in enumerate(rows, 1) if has_content(row)}
    head = _padded(list(islice(filled.values(), HEAD_ROWS)))
    head = head[:, (head != "").any(axis=0)]
    if min(head.shape) < 2:
        raise InputError(f"{origin} holds no table: it needs a header, at least one row and two columns.")
    at, lines = _header_row(head), list(filled)
    names, first = filled[lines[at]], at + 1 + _gives_units(head[at + 1 :].tolist())
    body = {line: filled[line] for line in lines[first:]}
    if all(row == names for row in body.values()):
        raise InputError(f"{origin} has a header but no rows.")
    if np.mean([len(row) == len(names) + 1 and row[-1] != "" for row in body.values()]) > 0.5:
        names = ["", *names]  # R writes no name above the ids
    require_distinct(names, origin)
    return names, body


def has_content(row: list[str]) -> bool:
    """Unlike a blank row, a rule or a code fence."""
    return any(map(WORD.search, row))


def _padded(rows: list[list[str]]) -> np.ndarray:
    cells = np.full((len(rows), max(map(len, rows), default=0)), "", object)
    for line, row in zip(cells, rows):
        line[: len(row)] = row
    return cells


def _gives_units(rows: list[list[str]]) -> bool:
    """Whether the first row has no id, and words where all rows below it have numbers."""
    first, *below = rows or [[]]
    numeric = [cell for cell, *column in zip(first, *below) if any(column) and all(map(NUMERIC.fullmatch, column))]
    return any(numeric) and not first[0] and not any(NUMERIC.fullmatch(cell) for cell in numeric if cell)


def _header_row(head: np.ndarray) -> int:
    """The first row that is about as full as the table: titles and notes above it are shorter."""
    is_filled = head != ""
    first_column = int(np.argmax(is_filled.mean(axis=0) >= 0.5))
    fullness = is_filled[:, first_column + 1 :].sum(axis=1)
    at = int(np.argmax(fullness >= 0.6 * fullness.max()))
    # R's header is one name short, which in a narrow table is much. Then the row found holds numbers already.
    is_below_r_header = at > 0 and is_filled[at - 1, :-1].all() and not is_filled[at - 1, -1]
    return at - 1 if is_below_r_header and any(NUMERIC.fullmatch(cell) for cell in head[at, 1:] if cell) else at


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


def require_distinct(names: list[str], origin: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{origin} has more than one column named {listing(repeated)}. Rename them.")


def _workbook_rows(path: Path) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(str(path)) as book:
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            pages = [sheet.to_python(skip_empty_area=False) for sheet in sheets]
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}).") from None
    # A cover or a page of notes has no table on it.
    tables = (rows for rows in pages if sum(len(row) - row.count("") > 1 for row in rows) > 1)
    return [[as_text(cell) for cell in row] for row in next(tables, [])]
