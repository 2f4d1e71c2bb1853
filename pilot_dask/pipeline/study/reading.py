"""Whether a sample column is a number or a set of levels: decided here alone, from its values and its role."""

import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary as words
from pilot_dask.labels import as_levels, is_categorical

# More distinct values than this are no set of batches or stages.
MAX_LEVELS = 10
# Text with fewer numbers than this among its distinct values is plainly levels.
MOSTLY = 2 / 3
# 007 is a name.
ZERO_PADDED = re.compile(r"0\d+")


class Role(Enum):
    CONDITION = auto()
    # A factor of the design's tested term
    TESTED = auto()
    # Adjusted for, removed, or another term of the design
    HELD = auto()
    # Only shown, and tested among the covariates
    NONE = auto()


@dataclass(frozen=True)
class WholeNumbers:
    """How a column's whole numbers repeat among independent units: the patients, or else the samples."""

    values: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, numbers: pd.Series, patients: pd.Series | None) -> "WholeNumbers":
        if patients is not None:
            # One patient's age is one value, however many samples they gave.
            numbers = numbers[~pd.DataFrame({"patient": patients, "number": numbers}).duplicated()]
        return cls(*np.unique(numbers.dropna(), return_counts=True))

    @property
    def are_few(self) -> bool:
        return len(self.values) <= MAX_LEVELS

    @property
    def are_numbering(self) -> bool:
        """As in 1, 1, 2, 2, 3, 3: counted up from 0 or 1, and shared."""
        is_run = self.values[0] in (0, 1) and (np.diff(self.values) == 1).all()
        return bool(is_run and self.repeats.mean() >= 1.5)

    @property
    def are_groups(self) -> bool:
        """A handful of values, each shared by several units."""
        return self.are_few and (self.are_numbering or self.repeats.mean() >= 3)

    @property
    def are_balanced(self) -> bool:
        """All shared by the same number of units, as the ids of pairs are, but also those pairs' ages."""
        return bool(self.repeats.min() == self.repeats.max() > 1)


def decide(column: pd.Series, role: Role, patients: pd.Series | None) -> pd.Series:
    """The column as levels or as numbers. Where it has a role and could be either, it is refused."""
    numbers = _numbers_in(column, role)
    if numbers is None or numbers.isna().all():
        return column
    if (numbers.dropna() % 1).any():
        is_few_labels = is_categorical(column) and numbers.nunique() <= min(MAX_LEVELS, numbers.count() / 3)
        is_two_groups = role is Role.CONDITION and numbers.nunique() == 2
        return as_levels(column) if is_few_labels or is_two_groups else numbers
    whole = WholeNumbers.of(numbers, patients)
    return as_levels(column) if _are_levels(column, whole, role) else numbers


def as_numbers(column: pd.Series) -> pd.Series:
    """The column as numbers, NaN where it holds none."""
    if not is_categorical(column):
        return column
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return numbers.where(np.isfinite(numbers))


def _numbers_in(column: pd.Series, role: Role) -> pd.Series | None:
    """None for a column that is text beyond doubt."""
    if not is_categorical(column):
        return column
    levels = column.cat.categories
    if any(ZERO_PADDED.fullmatch(level) for level in levels):
        return None
    numbers = as_numbers(column)
    texts = column[numbers.isna()].dropna().unique()
    if not len(texts):
        return numbers
    is_mostly_numbers = len(levels) > MAX_LEVELS and len(texts) <= (1 - MOSTLY) * len(levels)
    if is_mostly_numbers and role is not Role.NONE and not words.fits(str(column.name), words.IDENTIFIER):
        raise InputError(
            f"{column.name!r} holds numbers, but also {listing(texts, 3)}. Correct those; or add --numeric "
            f"{column.name} to take them as missing, or --categorical {column.name} to take every value as a level."
        )
    return None


def _are_levels(column: pd.Series, whole: WholeNumbers, role: Role) -> bool:
    if words.fits(str(column.name), words.IDENTIFIER):
        return True
    if len(whole.values) <= 2:
        # Either reading gives the same test.
        return is_categorical(column) or role is Role.CONDITION
    if role is Role.TESTED:
        return is_categorical(column) and whole.are_groups
    if role in (Role.CONDITION, Role.NONE):
        return whole.are_groups and (whole.are_numbering or is_categorical(column))
    # To adjust for a few values as levels is right for batches, and harmless for doses.
    if whole.are_groups:
        return True
    if whole.are_numbering or whole.are_balanced:
        raise InputError(
            f"{column.name!r} holds {len(whole.values)} whole numbers that each recur, so they may be labels, as of "
            f"batches or pairs, or a measurement. Add --categorical {column.name} or --numeric {column.name}."
        )
    return False
