"""Numbers as spreadsheets in different countries write them."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io.tables.grid import Grid

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
# As TCGA's and cBioPortal's clinical files say it.
NOT_RECORDED = ("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Discrepancy]", "[Pending]")
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", *SPREADSHEET_ERRORS, *NOT_RECORDED)
INFINITE = tuple(sign + word for sign in ("", "-") for word in ("inf", "Inf", "Infinity", "infinity"))
# These are ordinary levels in a column of text.
MISSING_NUMBER = (*MISSING, *INFINITE, "None", "none", "na", "-", "\N{EN DASH}", "\N{EM DASH}", ".", "?")
GROUPING = "' \N{RIGHT SINGLE QUOTATION MARK}"
PADDED = re.compile(r"0\d+")
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SPELLINGS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}{GROUPING}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def parse_numbers(cells: pd.DataFrame, grid: Grid, whole: bool = False) -> pd.DataFrame:
    """The cells as floats: NaN where one is missing, infinity where it is no number.

    `whole` says that the numbers are counts, which settles what 1.234 means.
    """
    if not whole and grid.separator != ";":
        with suppress(ValueError):
            plain = cells.to_numpy().astype(float)
            if np.isfinite(plain).all():
                return pd.DataFrame(plain, cells.index, cells.columns)
    codes, distinct = pd.factorize(cells.to_numpy().ravel())
    values = to_floats(distinct, decimal_mark(distinct, grid.name, grid.separator, whole))
    return pd.DataFrame(values[codes].reshape(cells.shape), cells.index, cells.columns)


def to_floats(texts: Iterable[str], mark: str) -> np.ndarray:
    """NaN where a value is missing, infinity where it is no number with this decimal mark."""
    plain_spelling = str.maketrans(mark, ".", GROUPING + ".,".replace(mark, ""))

    def value(text: str) -> float:
        if SPELLINGS[mark].fullmatch(text):
            return float(text.translate(plain_spelling))
        return np.nan if text in MISSING_NUMBER else np.inf

    return np.array([value(_plain(text)) for text in texts])


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """Floats as integers, unless one is missing, has a fraction or is too large."""
    are_whole = (values % 1 == 0).all() and (np.abs(values) < 2**63).all()
    return values.astype(np.int64) if are_whole else values


def is_number(text: str) -> bool:
    return any(spelling.fullmatch(_plain(text)) for spelling in SPELLINGS.values())


def require_numbers(cells: pd.DataFrame, grid: Grid, whole: bool = False) -> np.ndarray:
    """The cells as floats, NaN where missing. Anything else is refused by its line and column."""
    numbers = parse_numbers(cells, grid, whole).to_numpy()
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise InputError(
            f"{grid.name}, line {cells.index[row]}, column {cells.columns[column]!r}: "
            f"{cells.iat[row, column]!r} is not a number."
        )
    return numbers


def decimal_mark(texts: Iterable[str], origin: str, separator: str | None, whole: bool = False) -> str:
    """The mark that the table's clear numbers use. If 1,234 is all there is to go by, the separator may tell."""
    marked = [text for text in map(_plain, texts) if ("," in text or "." in text) and is_number(text)]
    clear = [text for text in marked if not EITHER_WAY.fullmatch(text)]
    votes = {mark: sum(bool(SPELLINGS[mark].fullmatch(text)) for text in clear) for mark in ".,"}
    if clear or not marked or separator is None:
        return max(votes, key=lambda mark: votes[mark])
    seen = "," if "," in marked[0] else "."
    if whole:
        return ".,".replace(seen, "")
    if seen == ("," if separator == ";" else "."):
        return seen
    raise InputError(
        f"{origin}: {marked[0]!r} could be a decimal or a number of thousands. "
        "Save the table without thousands separators and with decimal points, or as .xlsx."
    )


def _plain(text: str) -> str:
    """Full-width digits, no-break spaces and typographic minus signs as their ASCII kin."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def is_numeric(column: pd.Series) -> bool:
    texts = set(column) - set(MISSING_NUMBER)
    return bool(texts) and all(is_number(text) and not PADDED.fullmatch(text) for text in texts)
