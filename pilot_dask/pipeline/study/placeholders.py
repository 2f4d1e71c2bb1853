"""Values that stand for no value: `NA`, `unknown`, -999, or `Doublet` in the place of a sample."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io import vocabulary as words
from pilot_dask.labels import as_text, is_categorical

# In lower case. Unlike `labels.NO_LABEL`, each could be a real level, and the user can say that it is.
NOT_KNOWN = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "nan", "null", "unknown", "missing", "not available", "not reported", "?"}
    | {"[not available]", "[unknown]"}
)
# What demultiplexing calls a droplet that it could not give to one sample.
UNASSIGNED = frozenset({"doublet", "doublets", "multiplet", "negative", "unassigned", "ambiguous", "blank"})
# Python's missing value once it is text, but also the usual name for no treatment.
NONE = "None"
# A smaller share of the samples is no arm of a study.
SMALLEST_ARM = 0.15
# In a column that is otherwise never negative.
SENTINELS = (-99, -999, -9999)


def unassigned_samples(names: pd.Index) -> list[str]:
    """The values of the sample column that name no sample."""
    is_result_of_a_test = "positive" in names.str.casefold()
    stand_ins = NOT_KNOWN | {NONE.casefold()} | (frozenset() if is_result_of_a_test else UNASSIGNED)
    return [name for name in names if name.casefold() in stand_ins]


def unknown_levels(names: pd.Index) -> list[str]:
    """The names that stand for a gap in a column of ids."""
    return [name for name in names if name.casefold() in NOT_KNOWN or name == NONE]


def placeholders_in(column: pd.Series, meant: Collection[str], has_role: bool) -> list[str]:
    """The column's values that stand for a gap, as text. The levels that are `meant` do not."""
    if not is_categorical(column):
        is_sentinel = column.isin(SENTINELS)
        is_otherwise_positive = not (column[~is_sentinel] < 0).any()
        return [as_text(value) for value in column[is_sentinel].unique()] if is_otherwise_positive else []
    levels = [level for level in column.cat.categories if level not in meant]
    found = [level for level in levels if level.casefold() in NOT_KNOWN]
    if NONE in levels and _none_is_a_gap(column.cat.remove_categories(found), has_role):
        found.append(NONE)
    return found


def without(column: pd.Series, placeholders: list[str]) -> pd.Series:
    if is_categorical(column):
        return column.cat.remove_categories(placeholders)
    return column.mask(column.isin(np.array(placeholders, float)))


def _none_is_a_gap(column: pd.Series, has_role: bool) -> bool:
    others = column.cat.categories.drop(NONE)
    if len(others) < 2:
        return False
    has_own_control = any(words.fits(level, words.CONTROL) for level in others)
    are_numbers = pd.to_numeric(others, errors="coerce").notna().all()
    if has_own_control or are_numbers or (column == NONE).mean() < SMALLEST_ARM:
        return True
    if has_role:
        raise InputError(
            f"{column.name!r} is {NONE!r} in {(column == NONE).sum():,} samples, which may be a level or a missing "
            f"value. If it is a level, add --categorical {column.name}; if not, add --exclude '{column.name}={NONE}'."
        )
    return False
