"""The rows of a table too long to hold as text, in Arrow batches."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv, parquet

from pilot_dask.engine.blocks import VALUES_PER_BLOCK
from pilot_dask.errors import InputError
from pilot_dask.io.tables.grid import (
    HEAD_ROWS,
    TOTAL,
    WORKBOOKS,
    has_content,
    read_grid,
    require_distinct,
    split_header,
    text_rows,
)
from pilot_dask.io.tables.numbers import MISSING_NUMBER, to_floats
from pilot_dask.labels import as_labels

HEAD_BYTES = 2**22


@dataclass(frozen=True)
class Rows:
    """In a CSV, TSV or Excel file every value `is_text`; Parquet files and DataFrames know their types."""

    origin: str
    names: list[str]
    read: Callable[[], Iterator[pa.RecordBatch]]
    is_text: bool
    separator: str | None = None

    def batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from (batch for batch in self.read() if len(batch))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.origin} as a table ({error}).") from None


def open_rows(table: pd.DataFrame | str | os.PathLike[str]) -> Rows:
    if isinstance(table, pd.DataFrame):
        return _frame_rows(table, "the table of cells", is_text=False)
    path = Path(table)
    if path.suffix.lower() in WORKBOOKS:
        return _frame_rows(read_grid(path).cells.reset_index(drop=True), str(path), is_text=True)
    return _parquet_rows(path) if path.suffix.lower() in (".parquet", ".pq") else _text_rows(path)


def as_floats(texts: pa.Array, mark: str) -> np.ndarray:
    """NaN where a value is missing, infinity where it is no number."""
    try:
        if mark == "." or not pc.any(pc.match_substring(texts, ".")).as_py():
            plain = pc.if_else(pc.is_in(texts, pa.array(MISSING_NUMBER, texts.type)), "nan", texts)
            values = (plain if mark == "." else pc.replace_substring(plain, mark, ".")).cast(pa.float64()).to_numpy()
            return np.where(np.isinf(values), np.nan, values)
    except pa.ArrowInvalid:
        pass
    coded = texts.dictionary_encode()
    return to_floats(coded.dictionary.to_pylist(), mark)[coded.indices.to_numpy()]


def _frame_rows(frame: pd.DataFrame, origin: str, is_text: bool) -> Rows:
    require_distinct(list(map(str, frame.columns)), origin)
    frame = frame.rename(columns=str)
    frame = frame.assign(**{name: as_labels(column) for name, column in frame.select_dtypes("category").items()})
    try:
        table = pa.Table.from_pandas(frame)
    except pa.ArrowException as error:
        raise InputError(f"Each column of {origin} must hold one kind of value ({error}).") from None
    names = _without_index_mark(table.column_names)
    return Rows(origin, names, lambda: iter(table.rename_columns(names).to_batches(_height(names))), is_text)


def _parquet_rows(path: Path) -> Rows:
    try:
        names = _without_index_mark(parquet.read_schema(path).names)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path}: it is truncated, damaged or no Parquet file ({error}).") from None
    require_distinct(names, str(path))

    def read() -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield from (batch.rename_columns(names) for batch in file.iter_batches(_height(names)))

    return Rows(str(path), names, read, False)


def _text_rows(path: Path) -> Rows:
    head, separator = text_rows(path, HEAD_BYTES)
    header, filled = split_header(head[: 2 * HEAD_ROWS], str(path))
    body = list(filled.values())
    width = mode(map(len, body))
    header = (header + [""] * width)[:width]
    used = [at for at, name in enumerate(header) if name or any(row[at] for row in body if len(row) == width)]
    names = [header[at] or ("" if at == used[0] else f"column {at + 1}") for at in used]
    require_distinct(names, str(path))

    def read() -> Iterator[pa.RecordBatch]:
        keys = [str(at) for at in range(width)]
        reading = csv.ReadOptions(
            column_names=keys, skip_rows=min(filled) - 1, block_size=HEAD_BYTES, use_threads=False
        )
        parsing = csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_no_cell)
        typing = csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        for batch in csv.open_csv(str(path), reading, parsing, typing):
            yield _only_cells(pa.record_batch([pc.utf8_trim_whitespace(batch[at]) for at in used], names))

    return Rows(str(path), names, read, True, separator)


def _skip_if_no_cell(row: csv.InvalidRow) -> str:
    """A row of another width is refused, unless it is blank or a note."""
    is_note = row.actual_columns == 1 and " " in row.text.strip()
    return "skip" if is_note or not has_content([row.text]) else "error"


def _only_cells(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Without blank rows, totals, and the headers of files that were joined."""
    names = batch.schema.names
    is_other = pc.match_substring_regex(batch[0], f"^({TOTAL.pattern})$", ignore_case=True)
    for row in ([""] * len(names), names):
        if pc.any(pc.equal(batch[-1], row[-1])).as_py():
            is_other = pc.or_(is_other, reduce(pc.and_, map(pc.equal, batch.columns, row)))
    return batch.filter(pc.invert(is_other)) if pc.any(is_other).as_py() else batch


def _without_index_mark(names: list[str]) -> list[str]:
    return ["" if name == "__index_level_0__" else name for name in names]


def _height(names: list[str]) -> int:
    return max(1, VALUES_PER_BLOCK // max(len(names), 16))
