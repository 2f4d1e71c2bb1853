"""Telling a table's header from the titles, comments and units around it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from textwrap import shorten

import numpy as np

from pilot_dask.errors import InputError, listing

HEAD_ROWS = 40
WORD = re.compile(r"[^\W_]")
NUMERIC = re.compile(r"([-+]?[\d.,][-+\d.,eE]*)?")
ABSENT = re.compile(r"n/?a|nan|null|none|\[not \w+\]", re.IGNORECASE)
# A header may leave some columns unnamed, but a title fills fewer than this share of them.
HEADER_FULLNESS = 0.6
# cBioPortal describes each column in four or five comment lines. No header is followed by so many.
DESCRIPTION_LINES = 3
SHOWN_LINES, SHOWN_WIDTH = 3, 40


@dataclass(frozen=True)
class Split:
    """The name above each field, the rows of values by their line, and what was left out above them."""

    names: list[str]
    body: dict[int, list[str]]
    notes: list[str]


def split_header(rows: list[list[str]], origin: str) -> Split:
    filled = {line: row for line, row in enumerate(rows, 1) if has_content(row)}
    comments = _comment_lines(filled)
    lines = [line for line in filled if line not in comments]
    head = padded([filled[line] for line in lines[:HEAD_ROWS]])
    head = head[:, (head != "").any(axis=0)]
    if min(head.shape) < 2:
        raise InputError(f"{origin} holds no table: it needs a header, at least one row and two columns.")

    at = _header_row(head)
    names = filled[lines[at]]
    units = [lines[at + 1]] if _gives_units(head[at + 1 :].tolist()) else []
    body = {line: filled[line] for line in lines[at + 1 + len(units) :]}
    if all(row == names for row in body.values()):
        raise InputError(f"{origin} has a header but no rows.")
    if np.mean([len(row) == len(names) + 1 and row[-1] != "" for row in body.values()]) > 0.5:
        names = ["", *names]  # R writes no name above the ids
    require_distinct(names, origin)

    titles = sorted([*comments, *lines[:at]])
    notes = left_out(origin, {line: filled[line] for line in titles}, "a title or comment")
    notes += left_out(origin, {line: filled[line] for line in units}, "the units")
    return Split(names, body, notes)


def left_out(origin: str, rows: Mapping[int, Iterable[str]], reason: str) -> list[str]:
    """The note on these rows, by their line, if there are any."""
    if not rows:
        return []
    shown = [f"{line} ({_beginning(row)!r})" for line, row in islice(rows.items(), SHOWN_LINES)]
    lines = "line" if len(rows) == 1 else "lines"
    rest = f" and {len(rows) - SHOWN_LINES:,} more" if len(rows) > SHOWN_LINES else ""
    return [f"In {Path(origin).name}, left out {lines} {', '.join(shown)}{rest} as {reason}."]


def has_content(row: list[str]) -> bool:
    """Unlike a blank row, a rule or a code fence."""
    return any(map(WORD.search, row))


def padded(rows: list[list[str]]) -> np.ndarray:
    cells = np.full((len(rows), max(map(len, rows), default=0)), "", object)
    for line, row in zip(cells, rows):
        line[: len(row)] = row
    return cells


def require_distinct(names: list[str], origin: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{origin} has more than one column named {listing(repeated)}. Rename them.")


def _beginning(row: Iterable[str]) -> str:
    return shorten(" ".join(row), SHOWN_WIDTH, placeholder="...")


def _comment_lines(filled: dict[int, list[str]]) -> list[int]:
    """The lines on top that start with '#', unless one of them is the header itself, as in '#SampleID'."""
    marked = list(takewhile(lambda line: filled[line][0].startswith("#"), filled))
    below = list(islice(filled.values(), len(marked), len(marked) + HEAD_ROWS))
    if not marked or not below:
        return []
    width = sum(map(bool, below[0]))
    full = [line for line in marked if sum(map(bool, filled[line])) >= width]
    names_numbers = any(_is_word(cell) for cell in _above_numbers(padded(below).tolist()))
    if full and len(full) < DESCRIPTION_LINES and not names_numbers:
        marked.remove(full[0])
    return marked


def _is_word(cell: str) -> bool:
    return not NUMERIC.fullmatch(cell) and not ABSENT.fullmatch(cell)


def _above_numbers(rows: list[list[str]]) -> list[str]:
    """The first row's cells in the columns where all rows below it have numbers."""
    return [cell for cell, *column in zip(*rows) if any(column) and all(map(NUMERIC.fullmatch, column))]


def _gives_units(rows: list[list[str]]) -> bool:
    """Whether the first row has no id, and words where all rows below it have numbers."""
    cells = [cell for cell in _above_numbers(rows) if cell]
    return bool(cells) and not rows[0][0] and all(map(_is_word, cells))


def _header_row(head: np.ndarray) -> int:
    """The first row that is about as full as the table: titles and notes above it are shorter."""
    is_filled = head != ""
    first_column = int(np.argmax(is_filled.mean(axis=0) >= 0.5))
    fullness = is_filled[:, first_column + 1 :].sum(axis=1)
    at = int(np.argmax(fullness >= HEADER_FULLNESS * fullness.max()))
    # R's header is one name short, which in a narrow table is much. Then the row found holds numbers already.
    is_below_r_header = at > 0 and is_filled[at - 1, :-1].all() and not is_filled[at - 1, -1]
    has_numbers = any(NUMERIC.fullmatch(cell) for cell in head[at, 1:] if cell)
    return at - 1 if is_below_r_header and has_numbers else at
