"""The output folders of Xenium, CosMx and MERSCOPE: a matrix of counts, and a table of cells with their positions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import sparse

from pilot_dask.engine import Blocks, Step, as_blocks
from pilot_dask.engine.block import as_block
from pilot_dask.engine.blocks import rows_per_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary as words
from pilot_dask.io.digest import digest
from pilot_dask.io.sources import tenx
from pilot_dask.io.sources.base import EVERY, SPATIAL, MatrixInfo, Source
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.sources.sections import COSMX, XENIUM, Platform, Section
from pilot_dask.io.sources.store import locate
from pilot_dask.io.streaming import MAX_SCATTERED_VALUES, Streamer
from pilot_dask.labels import as_labels, as_text
from pilot_dask.schema import SAMPLE

BLOCK_BYTES = 2**23
CONTROL_TYPE = re.compile("control|codeword")


class ImagingSource(Source):
    """One sample. X has the genes without the control probes, and obsm/spatial the cells' centres."""

    def __init__(self, section: Section, name: str, reading: Reading) -> None:
        self.section = section
        self.location = str(section.counts)
        self._counts = _open_counts(section, reading.modality)
        notes: list[str] = []
        self.notes = notes

        names = self._counts.cell_names()
        # CosMx gives the transcripts outside all cells of a field to a cell numbered 0.
        self._is_cell = ~names.str.endswith("_0") if section.platform is COSMX else np.ones(len(names), bool)
        if not self._is_cell.all():
            notes.append("Left out CosMx's rows with cell_ID 0, which count the transcripts outside all cells.")
        self._cells = _read_cells(section, names[self._is_cell])
        self.n_cells = len(self._cells)

        axes = words.position_columns(self._cells.select_dtypes("number"))
        if axes is None:
            raise InputError(f"{section.cells} has no positions among its columns, {listing(self._cells)}.")
        self._positions = self._cells[list(axes)].to_numpy(float)
        if n_lost := int(np.isnan(self._positions).any(axis=1).sum()):
            notes.append(f"In {name!r}, {section.cells.name} has no position for {n_lost:,} of the cells.")

        self._is_gene = np.array(
            [not words.fits(each, words.CONTROL_PROBE) for each in self._counts.features("X").index]
        )
        # Xenium's controls are features of other types, which the 10x reader keeps apart.
        counted = self._counts.matrices
        controls = [matrix for matrix in counted if CONTROL_TYPE.search(matrix)]
        others = {matrix: info for matrix, info in counted.items() if matrix not in ("X", *controls)}
        n_controls = int((~self._is_gene).sum()) + sum(counted[matrix].n_features for matrix in controls)
        if n_controls:
            notes.append(f"Left {section.platform.name}'s {n_controls:,} control probes and blanks out of the genes.")
        self.matrices = {
            "X": MatrixInfo(int(self._is_gene.sum()), True, counted["X"].dtype),
            SPATIAL: MatrixInfo(len(axes), False, np.dtype(float)),
            **others,
        }

        self.sample_key = reading.sample_key or SAMPLE
        if self.sample_key not in self._cells:
            self._cells.insert(0, self.sample_key, pd.Categorical.from_codes(np.zeros(self.n_cells, np.int8), [name]))
        self.columns = list(self._cells)

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return self._cells[name].iloc[rows].reset_index(drop=True)

    def cell_names(self) -> pd.Index:
        return self._cells.index

    def features(self, matrix: str) -> pd.DataFrame:
        return self._counts.features(matrix)[self._is_gene] if matrix == "X" else self._counts.features(matrix)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        if matrix == SPATIAL:
            return as_blocks(self._positions, chunk_rows)
        blocks = self._counts.blocks(matrix, chunk_rows).select(self._is_cell)
        if matrix != "X":
            return blocks
        return blocks.map(tenx.wanted_columns, self._is_gene, n_features=self.matrices["X"].n_features)

    def peek(self, matrix: str) -> np.ndarray:
        return self._positions.ravel() if matrix == SPATIAL else self._counts.peek(matrix)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self._counts.fingerprint, fingerprint_of(str(self.section.cells)).content])

    def version(self, matrix: str) -> str | None:
        return digest(self._positions) if matrix == SPATIAL else self._counts.version(matrix)

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        if matrix != "X":
            yield from super().stream(matrix, streamer)
            return
        start = 0
        for block in self._counts.stream(matrix, streamer):
            yield tenx.wanted_columns(block[self._is_cell[start : start + block.shape[0]]], self._is_gene)
            start += block.shape[0]


class FlatCounts(Source):
    """A CSV file with a row of counts for each cell. Only the ids are read here; the counts are kept sparse."""

    def __init__(self, path: Path, platform: Platform) -> None:
        self.location = str(path.resolve())
        header = _header(path)
        ids = _id_columns(header, platform, path)
        # Newer exports of CosMx have one more id, `cell`.
        self._genes = [name for name in header if name not in (*ids, "cell", "cell_id")]
        options = csv.ConvertOptions(include_columns=ids, column_types=dict.fromkeys(ids, pa.string()))
        with _reading(path):
            self._names = _cell_names(
                csv.open_csv(self.location, _read_options(), convert_options=options).read_pandas()
            )
        self.n_cells = len(self._names)
        self.columns = []
        self.matrices = {"X": MatrixInfo(len(self._genes), True, np.dtype(np.float32))}

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        raise KeyError(name)

    def cell_names(self) -> pd.Index:
        return self._names

    def features(self, matrix: str) -> pd.DataFrame:
        return pd.DataFrame(index=pd.Index(self._genes, dtype=object))

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        """Rows of text cannot be sought, so one task reads the file."""
        n_values = self._first_rows.nnz * self.n_cells / self._first_rows.shape[0]
        if n_values > MAX_SCATTERED_VALUES:
            raise InputError(
                f"{self.location} is too large to hold in memory. Run `pilot-dask convert FOLDER -o atlas.zarr` first."
            )
        whole = Step(_all_counts, self.location, self._genes)
        height = chunk_rows or rows_per_block(self._first_rows.shape[0], self._first_rows.nnz)
        return Blocks([whole], np.array([0, self.n_cells]), len(self._genes), True).rechunk(height)

    def peek(self, matrix: str) -> np.ndarray:
        return self._first_rows.data

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(str(self.location)).content

    def version(self, matrix: str) -> str | None:
        return fingerprint_of(str(self.location)).version

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[sparse.csr_matrix]:
        return _count_batches(str(self.location), self._genes)

    @cached_property
    def _first_rows(self) -> sparse.csr_matrix:
        return next(_count_batches(str(self.location), self._genes))


def _open_counts(section: Section, modality: str | None) -> Source:
    if section.platform is not XENIUM:
        return FlatCounts(section.counts, section.platform)
    if section.counts.suffix != ".h5":
        return tenx.MtxSource(section.counts, modality)
    store = locate(str(section.counts))
    return tenx.H5Source(store, tenx.matrix_groups(store), modality)


def _read_cells(section: Section, names: pd.Index) -> pd.DataFrame:
    """The rows of the table of cells, in the order of the counts."""
    path = section.cells
    with _reading(path):
        header = parquet.read_schema(path).names if path.suffix == ".parquet" else _header(path)
        ids = _id_columns(header, section.platform, path)
        options = csv.ConvertOptions(column_types=dict.fromkeys(ids, pa.string()), timestamp_parsers=[])
        table = parquet.read_table(path) if path.suffix == ".parquet" else csv.read_csv(path, convert_options=options)
    cells = table.to_pandas()
    cells.index = _cell_names(cells[ids])
    if not cells.index.is_unique:
        raise InputError(f"{path} lists the cells {listing(cells.index[cells.index.duplicated()], 3)} more than once.")
    if not names.isin(cells.index).any():
        raise InputError(
            f"{path} and {section.counts.name} have no cell in common: one has {listing(cells.index, 2)}, the other "
            f"{listing(names, 2)}. Both must be of one segmentation."
        )
    cells = cells.drop(columns=ids[-1])
    texts = [name for name, column in cells.items() if column.dtype.kind not in "biuf"]
    return cells.assign(**{name: as_labels(cells[name]) for name in texts}).reindex(names)


def _id_columns(header: list[str], platform: Platform, path: Path) -> list[str]:
    if absent := [name for name in platform.ids if name not in header]:
        raise InputError(f"{path} lacks the column {listing(absent)}, which {platform.name} writes.")
    return list(platform.ids) or header[:1]


def _cell_names(ids: pd.DataFrame) -> pd.Index:
    return pd.Index(["_".join(map(as_text, row)) for row in ids.itertuples(index=False, name=None)], dtype=object)


def _header(path: Path) -> list[str]:
    with _reading(path):
        return csv.open_csv(str(path), _read_options()).schema.names


def _read_options() -> csv.ReadOptions:
    return csv.ReadOptions(block_size=BLOCK_BYTES, use_threads=False)


def _count_batches(path: str, genes: list[str]) -> Iterator[sparse.csr_matrix]:
    options = csv.ConvertOptions(include_columns=genes, column_types=dict.fromkeys(genes, pa.float32()))
    with _reading(path):
        for batch in csv.open_csv(path, _read_options(), convert_options=options):
            yield sparse.csr_matrix(batch.to_tensor(null_to_nan=True).to_numpy())


def _all_counts(path: str, genes: list[str]) -> sparse.csr_matrix:
    return as_block(sparse.vstack(list(_count_batches(path, genes)), format="csr"))


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path}: it is truncated or damaged ({str(error)[:200]}).") from None
