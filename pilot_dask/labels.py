"""Ids and levels as text, spelt the same whether they came from an atlas, a sheet or an option."""

import re
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

# Whole numbers under such a name are labels: donor 107 is not more than donor 101.
IDENTIFIER = re.compile(
    r"(.*[ _.])?(id|ind|indiv|individual|donor|patient|subject|participant|case|sample|mouse|animal|"
    r"batch|pool|lane|run|plate|slide|site|center|centre|cohort|library)([ _.]?(id|no|nr|number))?",
    re.IGNORECASE,
)


def as_text(value: Any) -> str:
    """Whole numbers lose their `.0`, which a column with gaps gains when it is stored as floats."""
    if isinstance(value, bytes):
        return value.decode().strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def as_labels(values: Any) -> pd.Categorical:
    """Text levels in natural order, without unused ones. Blanks and a stringified 'nan' count as missing."""
    coded = pd.Categorical(values)
    names = [as_text(level) for level in coded.categories]
    used = np.bincount(coded.codes.astype(np.intp) + 1, minlength=len(names) + 1)[1:] > 0
    levels = natsorted(sorted({name for name, is_used in zip(names, used) if is_used} - {"", "nan"}))
    index = pd.Index(levels, dtype=object)
    recoded = np.append(index.get_indexer(pd.Index(names, dtype=object)), -1).astype(np.int32)
    return pd.Categorical.from_codes(recoded[coded.codes], index)


def as_covariate(values: pd.Series) -> pd.Series:
    """A column as plain numbers (NaN where missing) or as text levels: the two kinds that the tests know."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        plain_integers = pd.api.types.is_integer_dtype(values) and not values.hasnans
        numbers = values.astype(np.int64 if plain_integers else np.float64)
        if not IDENTIFIER.fullmatch(str(values.name)) or (numbers % 1).any():
            return numbers.where(np.isfinite(numbers))
    return pd.Series(as_labels(values), values.index, name=values.name)


def is_categorical(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def cross_count(rows: pd.Categorical, columns: pd.Categorical) -> pd.DataFrame:
    """How often each pair of levels occurs. Missing values are not counted."""
    shape = len(rows.categories) + 1, len(columns.categories) + 1
    pairs = (rows.codes.astype(np.intp) + 1) * shape[1] + columns.codes + 1
    counts = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
    return pd.DataFrame(counts[1:, 1:], rows.categories, columns.categories)
