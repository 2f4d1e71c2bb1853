"""Cell Ranger's count matrices: HDF5 files, and Matrix Market files with their barcodes and features."""

import csv
import re
from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse

from pilot_dask.engine import Blocks, Step
from pilot_dask.engine.block import as_block
from pilot_dask.engine.blocks import regular_offsets, rows_per_block
from pilot_dask.errors import InputError
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, VALUES_PER_PEEK, MatrixInfo, Source, choose_modality
from pilot_dask.io.sources.elements import check_compressed, is_array, read_column, read_compressed
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.matrix_market import MatrixMarket, reading_10x
from pilot_dask.io.sources.store import Store
from pilot_dask.io.streaming import Streamer, scattered_blocks

GENES = "Gene Expression"
LIBRARY = "library"
FEATURE_COLUMNS = ("gene_ids", "name", "feature_types", "chromosome", "start", "end")


class TenxSource(Source):
    """X holds one type of feature, by default the genes. Each other type is a matrix in `obsm`."""

    def __init__(
        self, files: list[str], barcodes: Any, table: pd.DataFrame, dtype: np.dtype, modality: str | None
    ) -> None:
        self.files = files
        self.location = files[0]
        self.n_cells = len(barcodes)
        self._barcodes = pd.Index(barcodes, dtype=object)
        # After `cellranger aggr`, a barcode's suffix tells its library.
        self._library = pd.Categorical(self._barcodes.str.extract(r"-(\d+)$", expand=False))
        self.columns = [LIBRARY] if len(self._library.categories) > 1 else []

        types = table.get("feature_types", pd.Series(GENES, table.index))
        kinds = list(types.unique())
        main = choose_modality(kinds, modality or (GENES if GENES in kinds else None), files[0])
        names = {kind: "X" if kind == main else "obsm/" + re.sub(r"\W+", "_", kind.lower()) for kind in kinds}
        self._table = table
        self._wanted = {names[kind]: (types == kind).to_numpy() for kind in kinds}
        self.matrices = {name: MatrixInfo(int(mask.sum()), True, dtype) for name, mask in self._wanted.items()}

    @abstractmethod
    def _all_features(self, chunk_rows: int | None) -> Blocks: ...

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        return pd.Series(self._library[rows], name=name)

    def cell_names(self) -> pd.Index:
        return self._barcodes

    def features(self, matrix: str) -> pd.DataFrame:
        table = self._table[self._wanted[matrix]]
        return table.drop(columns="name").set_axis(make_index_unique(pd.Index(list(table["name"]), dtype=object)))

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        width = self.matrices[matrix].n_features
        return self._all_features(chunk_rows).map(wanted_columns, self._wanted[matrix], n_features=width).map(as_block)

    @property
    def fingerprint(self) -> str:
        return digest([fingerprint_of(file).content for file in self.files])

    def version(self, matrix: str) -> str | None:
        stamps = [fingerprint_of(file).version for file in self.files]
        return digest([self._wanted[matrix], stamps]) if all(stamps) else None

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        for name in self.matrices.keys() - {"X"}:
            yield f"uns/{name.removeprefix('obsm/')}_features", self.features(name)


class H5Source(TenxSource):
    """Before version 3, a file has one group for each genome. Those with the same cells stand side by side."""

    def __init__(self, store: Store, groups: list[str], modality: str | None) -> None:
        with store.open() as root:
            barcodes = [read_column(root[name], "barcodes") for name in groups]
            have_same_cells = all(np.array_equal(each, barcodes[0]) for each in barcodes)
            if groups != ["matrix"] and (modality or not have_same_cells):
                # Here `modality` names a genome, rather than a type of feature.
                genome = choose_modality(groups, modality, store.url)
                barcodes = [barcodes[groups.index(genome)]]
                groups = [genome]
                modality = None
            for name in groups:
                check_compressed(root[name], len(barcodes[0]), int(root[name]["shape"][0]))
            table = pd.concat([_feature_table(root[name], name) for name in groups], ignore_index=True)
            self.store = store
            self.groups = groups
            self.n_values = sum(len(root[name]["data"]) for name in groups)
            super().__init__([store.url], barcodes[0], table, root[groups[0]]["data"].dtype, modality)

    def version(self, matrix: str) -> str | None:
        stamp = super().version(matrix)
        return stamp and digest([stamp, self.groups])

    def _all_features(self, chunk_rows: int | None) -> Blocks:
        offsets = regular_offsets(self.n_cells, chunk_rows or rows_per_block(self.n_cells, self.n_values))
        steps = [Step(_read_cells, self.store, self.groups, slice(*span)) for span in pairwise(offsets.tolist())]
        return Blocks(steps, offsets, len(self._table), True)

    def peek(self, matrix: str) -> np.ndarray:
        with self.store.open() as root:
            return root[self.groups[0]]["data"][:VALUES_PER_PEEK]


class MtxSource(TenxSource):
    def __init__(self, path: Path, modality: str | None) -> None:
        self.matrix = MatrixMarket(path)
        files = _beside(path, "barcodes"), _beside(path, "features", "genes")
        barcodes, table = map(_read_lines, files)
        if table.shape[1] == 1:
            # A lone column is both id and name.
            table = table[[0, 0]]
        table = table.iloc[:, : len(FEATURE_COLUMNS)].set_axis(FEATURE_COLUMNS[: table.shape[1]], axis=1)
        if self.matrix.shape != (len(barcodes), len(table)):
            raise InputError(
                f"{path} has {self.matrix.shape[1]:,} features and {self.matrix.shape[0]:,} cells, but the files "
                f"beside it list {len(table):,} and {len(barcodes):,}. All must be of one run, with no header."
            )
        super().__init__([str(path), *map(str, files)], barcodes[0].to_numpy(), table, self.matrix.dtype, modality)

    def _all_features(self, chunk_rows: int | None) -> Blocks:
        matrix = self.matrix
        rows = chunk_rows or rows_per_block(self.n_cells, matrix.n_values)
        return scattered_blocks(Step(MatrixMarket.read, matrix), matrix.shape, matrix.n_values, rows, self.files[0])

    def peek(self, matrix: str) -> np.ndarray:
        return next((values for *_, values in self.matrix.entries()), np.empty(0))

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        whole = self.matrix
        blocks = streamer.by_rows(whole.entries(), whole.shape, whole.n_values, whole.dtype)
        return (wanted_columns(block, self._wanted[matrix]) for block in blocks)


def matrix_groups(store: Store) -> list[str]:
    """The groups of an HDF5 file that hold a 10x matrix."""
    with store.open() as root:
        return [name for name, group in root.items() if not is_array(group) and {"barcodes", "indptr"} <= set(group)]


def _feature_table(group: Any, genome: str) -> pd.DataFrame:
    if "features" not in group:
        names = {"gene_ids": "genes", "name": "gene_names"}
        return pd.DataFrame({ours: read_column(group, theirs) for ours, theirs in names.items()} | {"genome": genome})
    features = group["features"]
    keys = [key for key, column in features.items() if is_array(column) and not key.startswith("_")]
    table = pd.DataFrame({key: read_column(features, key) for key in keys})
    return table.rename(columns={"id": "gene_ids", "feature_type": "feature_types"})


def _read_cells(store: Store, groups: list[str], rows: slice) -> sparse.csr_matrix:
    with store.open() as root:
        parts = [read_compressed(root[name], rows, int(root[name]["shape"][0])) for name in groups]
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")


def wanted_columns(block: sparse.csr_matrix, wanted: np.ndarray) -> sparse.csr_matrix:
    return block if wanted.all() else block[:, wanted]


def _beside(matrix: Path, *kinds: str) -> Path:
    """Archives put the sample's name before each file's, as in GSM1_matrix.mtx.gz."""
    prefix = re.sub(r"(matrix|counts?)?\.?mtx(\.gz)?$", "", matrix.name)
    names = [f"{start}{kind}.tsv{end}" for start in (prefix, prefix + "_") for kind in kinds for end in (".gz", "")]
    present = [path for path in map(matrix.with_name, names) if path.exists()]
    if not present:
        raise InputError(f"{matrix} needs {prefix}{kinds[0]}.tsv or {prefix}{kinds[0]}.tsv.gz beside it.")
    return present[0]


def _read_lines(path: Path) -> pd.DataFrame:
    """Lines may differ in length: in Multiome output, only some features have a place in the genome."""
    with reading_10x(path), fsspec.open(str(path), "rt", compression="infer", expand=False, encoding="utf-8") as file:
        lines = [fields for fields in csv.reader(file, delimiter="\t") if fields]
    width = max(map(len, lines), default=1)
    return pd.DataFrame([fields + [""] * (width - len(fields)) for fields in lines], columns=range(width), dtype=object)
