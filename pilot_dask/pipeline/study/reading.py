"""Whether a sample column is a number or a set of levels: decided here alone, from its values and its role.

A name counts only where the values would do for either: 1, 2, 3 may be donors or days.
"""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary as words
from pilot_dask.labels import as_levels, is_categorical

# More distinct values than this are no handful of batches or stages.
MAX_LEVELS = 10
# The mean number of units with one value, from which values are shared, and from which they make groups.
SHARED = 1.5
GROUPED = 3
# Measurements tie by chance only where they take up more of their range than this.
SPARSE = 0.25
MOSTLY = 2 / 3
# 007 is a name.
ZERO_PADDED = re.compile(r"0\d+")
NUMBER = re.compile(
    rf"(?P<number>[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?\d+,\d\d?) ?(?P<unit>{words.UNIT})?", re.IGNORECASE
)


class Role(Enum):
    CONDITION = auto()
    # A factor of the design's tested term
    TESTED = auto()
    # Of another term of the design
    TERM = auto()
    # Adjusted for, or removed
    ADJUSTED = auto()
    # Only shown, and tested among the covariates
    NONE = auto()


@dataclass(frozen=True)
class Tally:
    """A column's distinct numbers, and how often each occurs among independent units: patients, or else samples."""

    values: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, numbers: pd.Series, patients: pd.Series | None) -> "Tally":
        if patients is not None:
            # One patient's age is one value, however many samples they gave.
            numbers = numbers[~pd.DataFrame({"patient": patients, "number": numbers}).duplicated()]
        return cls(*np.unique(numbers.dropna(), return_counts=True))

    @property
    def are_whole(self) -> bool:
        return not (self.values % 1).any()

    @property
    def are_shared(self) -> bool:
        return bool(self.repeats.mean() >= SHARED)

    @property
    def are_handful(self) -> bool:
        return len(self.values) <= MAX_LEVELS and self.are_shared

    @property
    def are_groups(self) -> bool:
        return self.are_handful and bool(self.repeats.mean() >= GROUPED)

    @property
    def are_consecutive(self) -> bool:
        return bool((np.diff(self.values) == 1).all())

    @property
    def are_numbering(self) -> bool:
        """As in 1, 1, 2, 2, 3, 3: shared, and counted up from 0, 1 or the like of 101."""
        return self.are_shared and self.are_consecutive and self.values[0] % 100 in (0, 1)

    @property
    def tie_beyond_chance(self) -> bool:
        """As the dates of runs and the ids of pairs do, but also those pairs' ages."""
        steps = np.diff(self.values).astype(np.int64)
        is_sparse = len(self.values) < SPARSE * steps.sum() / np.gcd.reduce(steps)
        is_balanced = self.repeats.min() == self.repeats.max()
        return bool((self.repeats > 1).mean() > MOSTLY and (is_sparse or is_balanced))


def decide(column: pd.Series, role: Role, patients: pd.Series | None) -> pd.Series:
    """The column as levels or as numbers. Where it has a role and could be either, it is refused."""
    numbers = as_numbers(column)
    if numbers.isna().all():
        return column
    if _holds_ids(column, numbers):
        return as_levels(column)
    if numbers.count() < column.count():
        _refuse_slips(column, numbers, role)
        return column
    return as_levels(column) if _are_levels(column, Tally.of(numbers, patients), role) else numbers


def as_numbers(column: pd.Series) -> pd.Series:
    """The column as numbers, NaN where it holds none. Text may have a decimal comma, and one unit throughout."""
    if not is_categorical(column):
        return column
    matches = [NUMBER.fullmatch(str(level)) for level in column.cat.categories]
    units = Counter(_unit_of(match) for match in matches if match)
    usual_unit = max(units, key=units.__getitem__, default="")

    def value_of(match: re.Match[str] | None) -> float:
        if match is None or _unit_of(match) != usual_unit:
            return np.nan
        return float(match["number"].replace(",", "."))

    # A missing value has the code -1, which picks the NaN at the end.
    values = np.array([*map(value_of, matches), np.nan])[column.cat.codes]
    numbers = pd.Series(np.where(np.isfinite(values), values, np.nan), column.index, name=column.name)
    fits_integers = (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
    return numbers.astype(np.int64) if fits_integers else numbers


def _unit_of(match: re.Match[str]) -> str:
    return (match["unit"] or "").casefold().removesuffix("s")


def _is_quantity(column: pd.Series) -> bool:
    return words.fits(str(column.name), words.QUANTITY)


def _holds_ids(column: pd.Series, numbers: pd.Series) -> bool:
    if _is_quantity(column):
        return False
    if words.fits(str(column.name), words.IDENTIFIER):
        return True
    if words.fits(str(column.name), words.LIKELY_IDENTIFIER):
        tally = Tally.of(numbers, None)
        if tally.are_whole and tally.are_shared:
            return True
    if not is_categorical(column):
        return False
    texts = column[numbers.notna()].astype(str).str.removesuffix(".0").unique()
    # Donors 1.1 and 1.10 are two.
    return len(texts) > numbers.nunique() or any(ZERO_PADDED.fullmatch(text) for text in texts)


def _refuse_slips(column: pd.Series, numbers: pd.Series, role: Role) -> None:
    """Ages of which one reads `>89` are no levels, as stages of which one reads `4a` are."""
    tally = Tally.of(numbers, None)
    texts = column[numbers.isna()].dropna().unique()
    is_mostly_numbers = len(tally.values) >= MOSTLY * column.nunique()
    if role is not Role.NONE and is_mostly_numbers and not tally.are_handful:
        raise InputError(
            f"{column.name!r} holds numbers, but also {listing(texts, 3)}. Correct those; or add --numeric "
            f"{column.name} to take them as missing, or --categorical {column.name} to take every value as a level."
        )


def _are_levels(column: pd.Series, tally: Tally, role: Role) -> bool:
    is_text = is_categorical(column)
    if len(tally.values) <= 2:
        # Either reading gives the same test.
        return is_text or role is Role.CONDITION
    if not tally.are_whole:
        return is_text and tally.are_groups
    if _is_quantity(column):
        # To adjust for a few doses as levels is harmless.
        return tally.are_groups and (is_text or role is Role.ADJUSTED)
    return _is_text_levels(column, tally, role) if is_text else _are_numbers_levels(column, tally, role)


def _is_text_levels(column: pd.Series, tally: Tally, role: Role) -> bool:
    if tally.are_handful or tally.are_numbering:
        return True
    if tally.tie_beyond_chance and role is not Role.NONE:
        raise _undecided(column, tally)
    return tally.tie_beyond_chance


def _are_numbers_levels(column: pd.Series, tally: Tally, role: Role) -> bool:
    if role is Role.TESTED:
        return False
    if role is Role.NONE:
        return tally.are_handful and tally.are_numbering
    if role is Role.CONDITION:
        if tally.are_numbering and not tally.are_handful:
            raise _undecided(column, tally)
        return tally.are_handful and tally.are_consecutive
    if not tally.are_handful and (tally.are_numbering or tally.tie_beyond_chance):
        raise _undecided(column, tally)
    return tally.are_handful


def _undecided(column: pd.Series, tally: Tally) -> InputError:
    return InputError(
        f"{column.name!r} holds {len(tally.values):,} whole numbers that recur, so they may be labels, as of "
        f"batches or pairs, or a measurement. Add --categorical {column.name} or --numeric {column.name}."
    )
