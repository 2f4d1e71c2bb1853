"""Ids and levels as text, spelt the same whether they came from an atlas, a sheet or an option."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted, ns

# Whole numbers under such a name are labels: donor 107 is not more than donor 101.
IDENTIFIER = re.compile(
    r"(.*[ _.])?(id|pid|pt|pair|ind|indiv|individual|donor|patient|subject|participant|case|sample|mouse|animal|"
    r"batch|pool|lane|run|plate|slide|site|center|centre|cohort|library)([ _.]?(id|no|nr|number))?",
    re.IGNORECASE,
)


def as_text(value: Any) -> str:
    """Whole numbers lose their `.0`, which a column with gaps gains when it is stored as floats."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return plain_text(str(value)).strip()


def plain_text(text: str) -> str:
    """One spelling for what looks the same: macOS stores accents apart, and pasted text has no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def as_labels(values: Any) -> pd.Categorical:
    """Text levels in natural order, without unused ones. Blanks and a stringified 'nan' count as missing."""
    coded = pd.Categorical(values)
    names = [as_text(level) for level in coded.categories]
    used = np.zeros(len(names) + 1, bool)
    used[coded.codes] = True
    levels = natsorted(sorted({name for name, is_used in zip(names, used) if is_used} - {"", "nan"}), alg=ns.IGNORECASE)
    index = pd.Index(levels, dtype=object)
    recoded = np.append(index.get_indexer(pd.Index(names, dtype=object)), -1).astype(np.int32)
    return pd.Categorical.from_codes(coded.codes if levels == names else recoded[coded.codes], index, validate=False)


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


def per_sample(column: pd.Series, samples: pd.Categorical) -> pd.Series | None:
    """The column's one value in each sample, ignoring gaps; None if a sample has two."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    coded = None if is_plain else pd.Categorical(column)
    values = column.to_numpy() if coded is None else coded.codes
    is_known = (values == values if coded is None else values >= 0) & (samples.codes >= 0)
    rows = np.flatnonzero(is_known)
    owners = samples.codes[rows].astype(np.intp)
    witness = np.full(len(samples.categories), -1)
    witness[owners] = rows
    if (values[witness][owners] != values[rows]).any():
        return None
    return column.iloc[witness].set_axis(samples.categories).where(witness >= 0)


def in_order_of(column: pd.Series, model: pd.Series | None) -> pd.Series:
    """The column with its levels in the model's order, which says what the baseline is; new levels come last."""
    if model is None or not (is_categorical(column) and is_categorical(model)):
        return column
    known = [name for name in map(as_text, model.cat.categories) if name in column.cat.categories]
    return column.cat.reorder_categories(pd.Index([*known, *column.cat.categories.drop(known)], dtype=object))
