"""Ids and levels as text, spelt the same whether they came from an atlas, a sheet or an option."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted, ns

# R stores a missing integer as the smallest one.
R_MISSING = -(2**31)
# What a missing value becomes when its column is turned into text. No one names a level so.
NO_LABEL = frozenset({"", "nan", "NaN", "<NA>", "NaT", str(R_MISSING)})

CELLS_AT_ONCE = 2**18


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
    """Text levels in natural order, without unused ones. Blanks and stringified gaps count as missing."""
    coded = pd.Categorical(values)
    names = [as_text(level) for level in coded.categories]
    # The code of a missing value, -1, picks the spare last place: here, and in `new_codes` below.
    is_used = np.zeros(len(names) + 1, bool)
    is_used[coded.codes] = True
    used = {name for name, is_there in zip(names, is_used) if is_there}
    levels = pd.Index(natsorted(sorted(used - NO_LABEL), alg=ns.IGNORECASE), dtype=object)
    if list(levels) == names:
        return pd.Categorical.from_codes(coded.codes, levels, validate=False)
    new_codes = np.append(levels.get_indexer(pd.Index(names, dtype=object)), -1).astype(np.int32)
    return pd.Categorical.from_codes(new_codes[coded.codes], levels, validate=False)


def as_levels(values: pd.Series) -> pd.Series:
    """The column as text levels. One that has levels already keeps their order."""
    return in_order_of(pd.Series(as_labels(values), values.index, name=values.name), values)


def as_covariate(values: pd.Series) -> pd.Series:
    """A column as it is stored: plain numbers (NaN where missing), or text levels in natural order."""
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
        return pd.Series(as_labels(values), values.index, name=values.name)
    is_whole = pd.api.types.is_integer_dtype(values) and not values.hasnans
    numbers = values.astype(np.int64 if is_whole else np.float64)
    return numbers.where(np.isfinite(numbers) & (numbers != R_MISSING))


def is_categorical(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def _in_pieces(n_cells: int, n_groups: int) -> list[slice]:
    """Counting and indexing widen every code to eight bytes, which for all cells at once would be a run's peak."""
    size = max(CELLS_AT_ONCE, n_groups)
    return [slice(start, start + size) for start in range(0, n_cells, size)]


def cross_count(rows: pd.Categorical, columns: pd.Categorical, weights: np.ndarray | None = None) -> pd.DataFrame:
    """How often each pair of levels occurs, or the sum of its whole `weights`. Missing values do not count."""
    shape = len(rows.categories) + 1, len(columns.categories) + 1
    counts = np.zeros(shape, np.int64)
    for cells in _in_pieces(len(rows), counts.size):
        pairs = (rows.codes[cells].astype(np.intp) + 1) * shape[1] + columns.codes[cells] + 1
        found = np.bincount(pairs, None if weights is None else weights[cells], counts.size)
        counts += found.astype(np.int64).reshape(shape)
    return pd.DataFrame(counts[1:, 1:], rows.categories, columns.categories)


def per_sample(column: pd.Series, samples: pd.Categorical) -> pd.Series | None:
    """The column's one value in each sample, ignoring gaps; None if a sample has two."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
        is_known = ~np.isnan(values)
    else:
        values = pd.Categorical(column).codes
        is_known = values >= 0
    is_known &= samples.codes >= 0
    # One cell of each sample bears witness, and all the others must agree with it.
    witness = np.full(len(samples.categories), -1)
    for cells in _in_pieces(len(values), len(witness)):
        rows = cells.start + np.flatnonzero(is_known[cells])
        owners = samples.codes[rows].astype(np.intp)
        is_first = witness[owners] < 0
        witness[owners[is_first]] = rows[is_first]
        if (values[witness][owners] != values[rows]).any():
            return None
    return column.iloc[witness].set_axis(samples.categories).where(witness >= 0)


def in_order_of(column: pd.Series, model: pd.Series | None) -> pd.Series:
    """The column with its levels in the model's order, which says what the baseline is; new levels come last."""
    if model is None or not (is_categorical(column) and is_categorical(model)):
        return column
    # Two of the model's levels may be one as text, as "a" and "a " are.
    in_model = dict.fromkeys(map(as_text, model.cat.categories))
    known = [name for name in in_model if name in column.cat.categories]
    return column.cat.reorder_categories(pd.Index([*known, *column.cat.categories.drop(known)], dtype=object))
