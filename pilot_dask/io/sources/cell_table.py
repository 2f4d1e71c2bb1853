"""A table with a row for each cell, as pathomics and cytometry software export it."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from pilot_dask.engine import Blocks, as_blocks
from pilot_dask.errors import InputError
from pilot_dask.io import vocabulary as words
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, MatrixInfo, Source
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.streaming import Streamer
from pilot_dask.io.tables.numbers import MISSING, PADDED, decimal_mark
from pilot_dask.io.tables.rows import as_floats, open_rows
from pilot_dask.labels import as_labels, per_sample

# A wider table holds genes, many of which are constant by chance and none of which describes a sample.
MAX_WIDTH_WITH_COVARIATES = 1_000
MAX_VALUES_IN_MEMORY = 2**28
LABELS = (words.CELL_ID, words.SAMPLE, words.CELL_TYPE, words.CONDITION, words.CODE)


class TableSource(Source):
    """Labels, ids, positions and whatever is constant within each sample are the cell columns; the rest is X.

    `obs_columns` are cell columns whatever they look like. `feature_columns`, if given, are all of X.
    """

    def __init__(
        self,
        table: pd.DataFrame | str | os.PathLike[str],
        sample_key: str | None = None,
        obs_columns: Sequence[str] = (),
        feature_columns: Sequence[str] = (),
    ) -> None:
        self.rows = open_rows(table)
        self.location = None if isinstance(table, pd.DataFrame) else os.path.realpath(table)
        head = next(self.rows.batches(), None)
        if head is None:
            raise InputError(f"{self.rows.origin} has a header but no rows.")
        self._head, names = head, self.rows.names
        self._key = sample_key if sample_key in names else _likely_sample(names)
        self._mark = self._decimal_mark()

        free = [name for name in names if name != sample_key and not _matches(name, obs_columns)]
        if feature_columns:
            features, steady = [name for name in free if _matches(name, feature_columns)], []
        else:
            features = [name for name in free if self._is_measurement(name)]
            steady = self._steady(pa.table(head), features) if len(names) <= MAX_WIDTH_WITH_COVARIATES else []
        # What is constant within the first samples is kept at hand, to be judged on all.
        streamed = set(features) - set(steady)
        kept = [name for name in names if name not in streamed]
        whole = pa.Table.from_batches(batch.select(kept or names[:1]) for batch in self.rows.batches())
        # A marker that is zero throughout is still a marker.
        steady = [name for name in self._steady(whole, steady) if np.any(self._numbers(whole[name]))]
        self._features = pd.Index(features, dtype=object).drop(steady)
        self._head = head.take(np.arange(min(len(head), 200)))
        self.n_cells = whole.num_rows
        self._obs = {name: self._column(name, whole[name]) for name in kept if name not in self._features}
        self._names = self._take_cell_names()
        self.columns = list(self._obs)
        self.matrices = {"X": MatrixInfo(len(self._features), False, self._dtype())} if len(self._features) else {}

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return self._obs[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return pd.RangeIndex(self.n_cells).astype(str) if self._names is None else self._names

    def features(self, matrix: str) -> pd.DataFrame:
        return pd.DataFrame(index=self._features)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return as_blocks(self._values, chunk_rows)

    def peek(self, matrix: str) -> np.ndarray:
        return self._matrix(self._head).ravel()

    @cached_property
    def fingerprint(self) -> str:
        if self.location:
            return fingerprint_of(self.location).content
        return digest([digest(batch.to_pandas()) for batch in self.rows.batches()])

    def version(self, matrix: str) -> str:
        content = fingerprint_of(self.location).version if self.location else self.fingerprint
        return digest([content, self._features])

    def stream(self, matrix: str, streamer: Streamer | None = None) -> Iterator[np.ndarray]:
        return map(self._matrix, self.rows.batches())

    @cached_property
    def _values(self) -> np.ndarray:
        if self.n_cells * len(self._features) > MAX_VALUES_IN_MEMORY:
            raise InputError(
                f"{self.rows.origin} is too large to hold in memory. "
                f"Run `pilot-dask convert {self.location} -o atlas.zarr` first."
            )
        return np.concatenate(list(self.stream("X")))

    def _matrix(self, batch: pa.RecordBatch) -> np.ndarray:
        matrix = np.empty((len(batch), len(self._features)), self.matrices["X"].dtype)
        for at, name in enumerate(self._features):
            values = self._numbers(batch[name])
            if values is None or (self.rows.is_text and np.isinf(values).any()):
                stray = batch[name][0 if values is None else int(np.isinf(values).argmax())].as_py()
                raise InputError(
                    f"{self.rows.origin}, column {name!r}: {stray!r} is not a number. Correct it or, if the column "
                    "is no measurement, name it in `pilot-dask convert --obs-columns`."
                )
            matrix[:, at] = values
        return matrix

    def _numbers(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
        """None if its type is no number's. Text that is no number becomes infinity."""
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if self.rows.is_text:
            return as_floats(column, self._mark)
        is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        return column.to_numpy(zero_copy_only=False) if is_numeric else None

    def _dtype(self) -> np.dtype:
        types = {self._head[name].type for name in self._features}
        if all(map(pa.types.is_floating, types)):
            return reduce(np.promote_types, (kind.to_pandas_dtype() for kind in types), np.dtype(np.float32))
        return np.dtype(np.float64)

    def _decimal_mark(self) -> str:
        if not self.rows.is_text:
            return "."
        texts = pa.concat_arrays(self._head[: max(2, 20_000 // self._head.num_columns)].columns).unique()
        return decimal_mark(texts.to_pylist(), self.rows.origin, self.rows.separator)

    def _is_measurement(self, name: str) -> bool:
        column = self._head[name][:1_000]
        values = self._numbers(column)
        if values is None or words.fits(name, words.PLACE, words.QUALITY, words.COMPONENT, words.CELL_ID):
            return False
        # A stray word among numbers must be reported when X is read, not turn the column into labels.
        is_stray, is_number = np.isinf(values) & self.rows.is_text, np.isfinite(values)
        if (values[is_number] % 1).any():
            return not (is_stray.any() and words.fits(name, *LABELS))
        if is_stray.sum() > 0.25 * is_number.sum() or not is_number.any():
            return False
        return not words.fits(name, *LABELS) and not (self.rows.is_text and _is_padded(column))

    def _steady(self, table: pa.Table, names: list[str]) -> list[str]:
        """The columns with one value in each sample, such as a patient's age."""
        if not names:
            return []
        samples = as_labels(table[self._key].to_pandas() if self._key else np.zeros(len(table), np.int8))
        if 2 * len(samples.categories) > len(samples):
            return []
        return [name for name in names if per_sample(pd.Series(self._numbers(table[name])), samples) is not None]

    def _column(self, name: str, column: pa.ChunkedArray) -> pd.Series:
        if not self.rows.is_text:
            is_plain = self._numbers(column[:0]) is not None or pa.types.is_dictionary(column.type)
            if pa.types.is_boolean(column.type):
                return column.to_pandas().astype("boolean" if column.null_count else bool).rename(name)
            if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
                return pd.Series(as_labels([str(value) for value in column.to_pylist()]), name=name)
            values = column.to_pandas()
            return values.rename(name) if is_plain else pd.Series(as_labels(values), name=name)
        is_id = name == self._key or words.fits(name, words.CELL_ID, words.SAMPLE)
        if not is_id and not words.fits(name, words.CELL_TYPE) and not _is_padded(column[:1_000]):
            values = as_floats(column.combine_chunks(), self._mark)
            if not np.isinf(values).any():
                return pd.Series(values if (values % 1 != 0).any() else values.astype(np.int64), name=name)
        labels = as_labels(column.dictionary_encode().to_pandas())
        gaps = [] if is_id else labels.categories.intersection(MISSING)
        return pd.Series(labels.remove_categories(gaps) if len(gaps) else labels, name=name)

    def _take_cell_names(self) -> pd.Index | None:
        for name, column in self._obs.items():
            if name != self._key and words.fits(name, words.CELL_ID) and column.is_unique and not column.hasnans:
                return pd.Index(list(map(str, self._obs.pop(name))), dtype=object, name=name or None)
        if "" in self._obs:
            self._obs["row"] = self._obs.pop("").rename("row")
        return None


def _likely_sample(names: list[str]) -> str | None:
    ranks = {name: rank for name in names if (rank := words.rank(name, words.SAMPLE)) is not None}
    return min(ranks, key=lambda name: ranks[name], default=None)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _is_padded(texts: pa.Array | pa.ChunkedArray) -> bool:
    return any(map(PADDED.fullmatch, texts.unique().to_pylist()))
