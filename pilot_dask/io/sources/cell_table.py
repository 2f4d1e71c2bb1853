"""A table with a row for each cell, as pathomics and cytometry software export it."""

import os
from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from pilot_dask.engine import Blocks, as_blocks
from pilot_dask.errors import InputError
from pilot_dask.io import vocabulary as words
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, SPATIAL, MatrixInfo, Source
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.streaming import Streamer
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.numbers import MISSING, PADDED, decimal_mark, whole_if_possible
from pilot_dask.io.tables.rows import as_floats, open_rows
from pilot_dask.labels import as_labels, per_sample

# A wider table holds genes, many of which are constant by chance and none of which describes a sample.
MAX_WIDTH_WITH_COVARIATES = 1_000
MAX_VALUES_IN_MEMORY = 2**28
# How much is looked at to tell, in turn, a column's kind, the decimal mark and the matrix's scale.
JUDGED_ROWS = 1_000
JUDGED_VALUES = 20_000
PEEKED_ROWS = 200
# With more words than this for each number, a column holds labels rather than typing slips.
MAX_STRAY_SHARE = 0.25
QUPATH_POSITIONS = ("Centroid X µm", "Centroid X px")
QUPATH_CLASSES = ("Class", "Classification")
UNCLASSIFIED = "Unclassified"
NO_MEASUREMENTS = (words.PLACE, words.BOOKKEEPING, words.QUALITY, words.COMPONENT, words.CELL_ID)
LABELS = (words.CELL_ID, words.SAMPLE, words.CELL_TYPE, words.CONDITION, words.CODE)


class TableSource(Source):
    """Labels, ids, positions and whatever is constant within each sample are the cell columns; the rest is X.

    The positions are also the matrix obsm/spatial.
    """

    def __init__(self, table: TableLike, reading: Reading) -> None:
        self.rows = open_rows(table)
        self.location = None if isinstance(table, pd.DataFrame) else os.path.realpath(table)
        head = next(self.rows.batches(), None)
        if head is None:
            raise InputError(f"{self.rows.origin} has a header but no rows.")
        names = self.rows.names
        self._head = head
        likely_key = next(iter(words.ranks(names, words.SAMPLE)), None)
        self._key = reading.sample_key if reading.sample_key in names else likely_key
        self._mark = self._decimal_mark()

        features, guessed = self._likely_features(reading)
        steady = self._steady(pa.table(head), guessed) if len(names) <= MAX_WIDTH_WITH_COVARIATES else []
        # What is constant within the first samples is kept at hand, to be judged on all.
        streamed = set(features) - set(steady)
        kept = [name for name in names if name not in streamed]
        whole = pa.Table.from_batches(batch.select(kept or names[:1]) for batch in self.rows.batches())
        # A marker that is zero throughout is still a marker.
        steady = [name for name in self._steady(whole, steady) if np.any(self._numbers(whole[name]))]
        self._features = pd.Index(features, dtype=object).drop(steady)
        self._head = head.take(np.arange(min(len(head), PEEKED_ROWS)))
        self.n_cells = whole.num_rows
        self._obs = {name: self._column(name, whole[name]) for name in kept if name not in self._features}
        self.notes = [*self.rows.notes, *self._name_unclassified()]
        self._names = self._take_cell_names()
        self.columns = list(self._obs)
        self._axes = words.position_columns(name for name in self.columns if self._obs[name].dtype.kind in "iuf")
        self.matrices = self._describe_matrices()

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return self._obs[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return pd.RangeIndex(self.n_cells).astype(str) if self._names is None else self._names

    def features(self, matrix: str) -> pd.DataFrame:
        return pd.DataFrame(index=self._features)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        return as_blocks(self._positions if matrix == SPATIAL else self._values, chunk_rows)

    def peek(self, matrix: str) -> np.ndarray:
        return (self._positions[:PEEKED_ROWS] if matrix == SPATIAL else self._matrix(self._head)).ravel()

    @cached_property
    def fingerprint(self) -> str:
        if self.location:
            return fingerprint_of(self.location).content
        return digest([digest(batch.to_pandas()) for batch in self.rows.batches()])

    def version(self, matrix: str) -> str:
        content = fingerprint_of(self.location).version if self.location else self.fingerprint
        return digest([content, self._features])

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[np.ndarray]:
        return iter([self._positions]) if matrix == SPATIAL else map(self._matrix, self.rows.batches())

    def _likely_features(self, reading: Reading) -> tuple[list[str], list[str]]:
        """The columns that may make X, and those of them that the user did not name."""
        free = [name for name in self.rows.names if name != reading.sample_key]
        free = [name for name in free if not words.matches(name, reading.obs_columns)]
        if reading.feature_columns:
            return [name for name in free if words.matches(name, reading.feature_columns)], []
        # Only whole names count: a pattern such as 'Cell*' is not meant to bring in 'Cell ID' or 'Cell X Position'.
        features = [name for name in free if name in reading.features or self._is_measurement(name)]
        return features, [name for name in features if name not in reading.features]

    def _describe_matrices(self) -> dict[str, MatrixInfo]:
        matrices = {}
        if len(self._features):
            matrices["X"] = MatrixInfo(len(self._features), False, self._dtype())
        if self._axes:
            matrices[SPATIAL] = MatrixInfo(len(self._axes), False, np.dtype(float))
        return matrices

    @property
    def _positions(self) -> np.ndarray:
        return np.column_stack([self._obs[axis].to_numpy(float) for axis in self._axes or ()])

    @cached_property
    def _values(self) -> np.ndarray:
        if self.n_cells * len(self._features) > MAX_VALUES_IN_MEMORY:
            raise InputError(
                f"{self.rows.origin} is too large to hold in memory. "
                f"Run `pilot-dask convert {self.location} -o atlas.zarr` first."
            )
        return np.concatenate([self._matrix(batch) for batch in self.rows.batches()])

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
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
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
        n_rows = max(2, JUDGED_VALUES // self._head.num_columns)
        texts = pa.concat_arrays(self._head[:n_rows].columns).unique()
        return decimal_mark(texts.to_pylist(), self.rows.origin, self.rows.separator)

    def _is_measurement(self, name: str) -> bool:
        column = self._head[name][:JUDGED_ROWS]
        values = self._numbers(column)
        if values is None or name in self.rows.index or words.fits(name, *NO_MEASUREMENTS):
            return False
        # A stray word among numbers must be reported when X is read, not turn the column into labels.
        is_stray = np.isinf(values) & self.rows.is_text
        is_number = np.isfinite(values)
        if (values[is_number] % 1).any():
            return not (is_stray.any() and words.fits(name, *LABELS))
        if is_stray.sum() > MAX_STRAY_SHARE * is_number.sum() or not is_number.any():
            return False
        return not words.fits(name, *LABELS) and not (self.rows.is_text and _is_padded(column))

    def _steady(self, table: pa.Table, names: list[str]) -> list[str]:
        """The columns with one value in each sample, such as a patient's age."""
        if not names:
            return []
        samples = as_labels(table[self._key].to_pandas() if self._key else np.zeros(len(table), np.int8))
        if not 0 < len(samples.categories) <= len(samples) / 2:
            return []
        return [name for name in names if per_sample(pd.Series(self._numbers(table[name])), samples) is not None]

    def _column(self, name: str, column: pa.ChunkedArray) -> pd.Series:
        if not self.rows.is_text:
            return _typed_column(column).rename(name)
        is_id = name == self._key or words.fits(name, words.CELL_ID, words.SAMPLE)
        if not is_id and not words.fits(name, words.CELL_TYPE) and not _is_padded(column[:JUDGED_ROWS]):
            values = as_floats(column.combine_chunks(), self._mark)
            if not np.isinf(values).any():
                return pd.Series(whole_if_possible(values), name=name)
        labels = as_labels(column.dictionary_encode().to_pandas())
        gaps = [] if is_id else labels.categories.intersection(MISSING)
        return pd.Series(labels.remove_categories(gaps) if len(gaps) else labels, name=name)

    def _name_unclassified(self) -> list[str]:
        """QuPath gives no class to a cell that is negative for every marker, but it is part of the tissue."""
        name = next((name for name in QUPATH_CLASSES if name in self._obs), None)
        if name is None or not any(position in self._obs for position in QUPATH_POSITIONS):
            return []
        classes = self._obs[name]
        n_blank = int(classes.isna().sum())
        if n_blank in (0, len(classes)):
            return []
        self._obs[name] = pd.Series(as_labels(classes.astype(object).fillna(UNCLASSIFIED)), name=name)
        return [f"The {n_blank:,} cells to which QuPath gave no {name!r} are {UNCLASSIFIED!r}."]

    def _take_cell_names(self) -> pd.Index | None:
        for name, column in self._obs.items():
            if name != self._key and words.fits(name, words.CELL_ID) and column.is_unique and not column.hasnans:
                return pd.Index(list(map(str, self._obs.pop(name))), dtype=object, name=name or None)
        if "" in self._obs:
            self._obs["row"] = self._obs.pop("").rename("row")
        return None


def _typed_column(column: pa.ChunkedArray) -> pd.Series:
    kind = column.type
    if pa.types.is_boolean(kind):
        return column.to_pandas().astype("boolean" if column.null_count else bool)
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return pd.Series(as_labels([str(value) for value in column.to_pylist()]))
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64()).to_pandas()
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_dictionary(kind):
        return column.to_pandas()
    return pd.Series(as_labels(column.to_pandas()))


def _is_padded(texts: pa.Array | pa.ChunkedArray) -> bool:
    return any(map(PADDED.fullmatch, texts.unique().to_pylist()))
