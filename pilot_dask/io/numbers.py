"""Numbers as spreadsheets in different countries write them."""

import re

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io.grid import Grid

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null")
# These are ordinary levels in a column of text.
MISSING_NUMBER = (*MISSING, "None", "none", "na", "-", "\N{EN DASH}", "\N{EM DASH}", ".", "?")
GROUPING = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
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
    if not whole:
        try:
            if np.isfinite(plain := cells.to_numpy().astype(float)).all() and grid.separator != ";":
                return pd.DataFrame(plain, cells.index, cells.columns)
        except ValueError:
            pass
    codes, distinct = pd.factorize(cells.to_numpy().ravel())
    texts = [text.replace("\N{MINUS SIGN}", "-") for text in distinct]
    mark = _decimal_mark(texts, grid, whole)
    plain_spelling = str.maketrans(mark, ".", GROUPING + ".,".replace(mark, ""))
    values = np.array(
        [
            float(text.translate(plain_spelling)) if SPELLINGS[mark].fullmatch(text)
            else np.nan if text in MISSING_NUMBER
            else np.inf
            for text in texts
        ]
    )  # fmt: skip
    return pd.DataFrame(values[codes].reshape(cells.shape), cells.index, cells.columns)


def is_number(text: str) -> bool:
    return any(spelling.fullmatch(text.replace("\N{MINUS SIGN}", "-")) for spelling in SPELLINGS.values())


def require_numbers(cells: pd.DataFrame, grid: Grid, whole: bool = False) -> np.ndarray:
    """The cells as floats, NaN where missing. Anything else is refused by its line and column."""
    numbers = parse_numbers(cells, grid, whole).to_numpy()
    for row, column in np.argwhere(np.isinf(numbers))[:1]:
        raise InputError(
            f"{grid.name}, line {cells.index[row]}, column {cells.columns[column]!r}: "
            f"{cells.iat[row, column]!r} is not a number."
        )
    return numbers


def _decimal_mark(texts: list[str], grid: Grid, whole: bool) -> str:
    marked = [text for text in texts if ("," in text or "." in text) and is_number(text)]
    clear = [text for text in marked if not EITHER_WAY.fullmatch(text)]
    votes = {mark: sum(bool(SPELLINGS[mark].fullmatch(text)) for text in clear) for mark in ".,"}
    if clear or not marked or grid.separator is None:
        return max(votes, key=lambda mark: votes[mark])
    seen = "," if "," in marked[0] else "."
    if whole:
        return ".,".replace(seen, "")
    if seen == ("," if grid.separator == ";" else "."):
        return seen
    raise InputError(
        f"{grid.name}: {marked[0]!r} could be a decimal or a number of thousands. "
        "Save the table without thousands separators and with decimal points, or as .xlsx."
    )
