"""The rows of a table too long to hold as text, in Arrow batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, pairwise, takewhile
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv, parquet

from pilot_dask.engine.blocks import VALUES_PER_BLOCK
from pilot_dask.errors import InputError
from pilot_dask.io.tables.grid import PARQUET, TOTAL, WORKBOOKS, TableLike, read_grid, text_rows
from pilot_dask.io.tables.header import HEAD_ROWS, has_content, require_distinct, split_header
from pilot_dask.io.tables.numbers import MISSING_NUMBER, to_floats
from pilot_dask.labels import as_labels

HEAD_BYTES = 2**22
# Narrow tables would otherwise come in batches of millions of rows.
LEAST_WIDTH = 16


@dataclass(frozen=True)
class Rows:
    """In a CSV, TSV or Excel file every value `is_text`; Parquet files and DataFrames know their types.

    `index` names the columns that were a pandas index. `notes` tell what was left out, and are whole once all
    batches have been read.
    """

    origin: str
    names: list[str]
    read: Callable[[], Iterator[pa.RecordBatch]]
    is_text: bool
    separator: str | None = None
    index: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from (batch for batch in self.read() if len(batch))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.origin} as a table ({error}).") from None


def open_rows(table: TableLike) -> Rows:
    if isinstance(table, pd.DataFrame):
        return _frame_rows(table, "the table of cells", is_text=False)
    path = Path(table)
    if path.suffix.lower() in WORKBOOKS:
        grid = read_grid(path)
        return replace(_frame_rows(grid.cells.reset_index(drop=True), str(path), is_text=True), notes=grid.notes)
    return _parquet_rows(path) if path.suffix.lower() in PARQUET else _text_rows(path)


def lists_cells(table: TableLike, sample_key: str | None) -> bool:
    """Whether a table has a row for each cell. A count table has each sample once, where this has it many times."""
    if sample_key is None:
        return False
    try:
        rows = open_rows(table)
        head = next(rows.batches(), None)
    except InputError:
        return False  # The reader of counts will say what is wrong, by line.
    return head is not None and sample_key in rows.names and len(head[sample_key].unique()) <= len(head) / 2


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
    names = _readable(table.column_names)
    batches = table.rename_columns(names).to_batches(_height(names))
    return Rows(origin, names, lambda: iter(batches), is_text, index=_index_columns(table.schema))


def _parquet_rows(path: Path) -> Rows:
    try:
        schema = parquet.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path}: it is truncated, damaged or no Parquet file ({error}).") from None
    names = _readable(schema.names)
    require_distinct(names, str(path))

    def read() -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield from (batch.rename_columns(names) for batch in file.iter_batches(_height(names)))

    return Rows(str(path), names, read, is_text=False, index=_index_columns(schema))


def _text_rows(path: Path) -> Rows:
    head, separator = text_rows(path, HEAD_BYTES)
    split = split_header(head[: 2 * HEAD_ROWS], str(path))
    body = list(split.body.values())
    width = mode(map(len, body))
    header = (split.names + [""] * width)[:width]
    used = [at for at, name in enumerate(header) if name or any(row[at] for row in body if len(row) == width)]
    names = [header[at] or ("" if at == used[0] else f"column {at + 1}") for at in used]
    require_distinct(names, str(path))
    notes = split.notes

    def report(what: str) -> None:
        note = f"In {path.name}, left out {what}."
        if note not in notes:
            notes.append(note)

    def skip_if_no_cell(row: csv.InvalidRow) -> str:
        """A row of another width is refused, unless it is blank or a note."""
        if row.actual_columns == 1 and " " in row.text.strip() and has_content([row.text]):
            report("the lines that hold a note rather than a cell")
            return "skip"
        return "error" if has_content([row.text]) else "skip"

    def read() -> Iterator[pa.RecordBatch]:
        keys = [str(at) for at in range(width)]
        reading = csv.ReadOptions(
            column_names=keys, skip_rows=min(split.body) - 1, block_size=HEAD_BYTES, use_threads=False
        )
        parsing = csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_no_cell)
        typing = csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        batches = (
            pa.record_batch([pc.utf8_trim_whitespace(batch[at]) for at in used], names)
            for batch in csv.open_csv(str(path), reading, parsing, typing)
            if len(batch)
        )
        return _only_cells(batches, report)

    # pandas leaves the levels of an unnamed index without a name, on the left.
    unnamed = takewhile(lambda pair: not header[pair[0]], zip(used, names))
    return Rows(str(path), names, read, True, separator, [name for _, name in unnamed], notes)


def _only_cells(batches: Iterable[pa.RecordBatch], report: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
    """Without blank rows, the headers of files that were joined, and the totals that end a file."""
    for batch, following in pairwise(chain(batches, [None])):
        assert batch is not None
        is_break = _breaks(batch)
        breaks_next = np.append(is_break[1:], following is None or _breaks(following[:1])[0])
        says_total = pc.match_substring_regex(batch[0], f"^({TOTAL.pattern})$", ignore_case=True)
        says_total = says_total.to_numpy(zero_copy_only=False)
        # Where other rows have the same word, it is a level, as in total and naive cells.
        is_total = says_total & breaks_next & ~(says_total & ~breaks_next).any()
        if is_total.any():
            report("the row of totals")
        is_other = is_break | is_total
        yield batch.filter(~is_other) if is_other.any() else batch


def _breaks(batch: pa.RecordBatch) -> np.ndarray:
    """Which rows are blank, or repeat the header."""
    names = batch.schema.names
    is_break = np.zeros(len(batch), bool)
    for row in ([""] * len(names), names):
        if pc.any(pc.equal(batch[-1], row[-1])).as_py():
            is_break |= reduce(pc.and_, map(pc.equal, batch.columns, row)).to_numpy(zero_copy_only=False)
    return is_break


def _index_columns(schema: pa.Schema) -> list[str]:
    """A RangeIndex is described, not stored, and has no name here."""
    described = (schema.pandas_metadata or {}).get("index_columns", [])
    return _readable([name for name in described if isinstance(name, str)])


def _readable(names: list[str]) -> list[str]:
    """An unnamed index gets a blank name, as in a CSV file."""
    return ["" if name == "__index_level_0__" else name for name in names]


def _height(names: list[str]) -> int:
    return max(1, VALUES_PER_BLOCK // max(len(names), LEAST_WIDTH))
