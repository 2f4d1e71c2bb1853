"""Values that stand for no value: `NA`, `unknown`, -999, or `Doublet` in the place of a sample."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io import vocabulary as words
from pilot_dask.io.tables.numbers import MISSING, MISSING_NUMBER
from pilot_dask.labels import as_text, is_categorical
from pilot_dask.pipeline.study.reading import as_numbers

# In lower case. Unlike `labels.NO_LABEL`, each could be a real level, and the user can say that it is.
NOT_KNOWN = frozenset({text.casefold() for text in MISSING} | words.NOT_KNOWN)
# Python's missing value once it is text, but also the usual name for no treatment.
NONE = "None"
# A smaller share of the samples is no arm of a study.
SMALLEST_ARM = 0.15
# These are gaps in a column that is otherwise never negative.
LOW_SENTINELS = (-99, -999, -9999)
# These are gaps where they are this many times any other value, of at least this many.
HIGH_SENTINELS = (999, 9999)
SENTINEL_RATIO = 5
FEWEST_OTHERS = 5


def unassigned_samples(names: pd.Index, listed: Collection[str] = ()) -> list[str]:
    """The values of the sample column that name no sample. `NA` may be initials, if a table has `listed` it."""
    is_result_of_a_test = "positive" in names.str.casefold()
    unassigned = [] if is_result_of_a_test else [name for name in names if name.casefold() in words.UNASSIGNED]
    return [name for name in unknown_levels(names) if name not in listed] + unassigned


def unknown_levels(names: pd.Index) -> list[str]:
    """The names that stand for a gap in a column of ids."""
    return [name for name in names if _is_not_known(name) or name == NONE]


def placeholders_in(column: pd.Series, meant: Collection[str], has_role: bool) -> list[str]:
    """The column's values that stand for a gap, as text. The levels that are `meant` do not."""
    found = _words_for_gaps(column, meant, has_role) if is_categorical(column) else []
    rest = without(column, found)
    numbers = as_numbers(rest)
    if numbers.count() == rest.count() and not words.fits(str(column.name), words.IDENTIFIER):
        found += map(as_text, rest[_is_sentinel(numbers)].unique())
    return [text for text in found if text not in meant]


def without(column: pd.Series, placeholders: list[str]) -> pd.Series:
    if is_categorical(column):
        return column.cat.remove_categories(placeholders)
    return column.mask(column.isin(np.array(placeholders, float)))


def _is_not_known(text: str) -> bool:
    return text.casefold().replace("_", " ") in NOT_KNOWN


def _words_for_gaps(column: pd.Series, meant: Collection[str], has_role: bool) -> list[str]:
    levels = [level for level in column.cat.categories if level not in meant]
    found = [level for level in levels if _is_not_known(level)]
    # A dash or a dot is a gap only among numbers.
    among_numbers = [level for level in levels if level in MISSING_NUMBER and level not in found]
    rest = without(column, found + among_numbers)
    if rest.nunique() > 1 and as_numbers(rest).count() == rest.count():
        return found + among_numbers
    if NONE in levels and _none_is_a_gap(without(column, found), has_role):
        found.append(NONE)
    return found


def _is_sentinel(numbers: pd.Series) -> pd.Series:
    others = numbers[~numbers.isin(LOW_SENTINELS + HIGH_SENTINELS)]
    sentinels = [] if (others < 0).any() else list(LOW_SENTINELS)
    if others.nunique() >= FEWEST_OTHERS:
        sentinels += [value for value in HIGH_SENTINELS if value > SENTINEL_RATIO * others.max()]
    return numbers.isin(sentinels)


def _none_is_a_gap(column: pd.Series, has_role: bool) -> bool:
    others = column.cat.categories.drop(NONE)
    if len(others) < 2:
        return False
    has_own_control = any(words.fits(level, words.CONTROL) for level in others)
    if has_own_control or (column == NONE).mean() < SMALLEST_ARM:
        return True
    if has_role:
        raise InputError(
            f"{column.name!r} is {NONE!r} in {(column == NONE).sum():,} samples, which may be a level or a missing "
            f"value. If it is a level, add --categorical {column.name}; if not, add --exclude '{column.name}={NONE}'."
        )
    return False
