"""An atlas: a source of cells, with the choice of which of its columns and matrices mean what."""

import os
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask.credentials import redacted
from pilot_dask.engine import Blocks, as_blocks
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.counts import MAX_CELLS, STATE_COLUMN, CountSource
from pilot_dask.io.sources.inputs import Reading, open_source
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.options import AtlasOptions, as_list

NARROW = 100
INTEGRATED = re.compile("harmony|scvi|scanvi|scanorama", re.IGNORECASE)
FOR_DISPLAY = re.compile("umap|t[-_]?sne", re.IGNORECASE)
FROM_COLUMNS = "obs/"


@dataclass(frozen=True)
class Expression:
    """The matrix of genes or features, and whether it holds raw counts."""

    matrix: str
    is_counts: bool


@dataclass(frozen=True)
class Atlas:
    """Cells that have not been read yet. `open_atlas` makes one."""

    source: Source
    options: AtlasOptions

    def __post_init__(self) -> None:
        if not self.source.n_cells:
            raise InputError("The atlas has no cells.")
        for key in (self.options.sample_key, self.options.cell_type_key, self.options.split_by):
            if key is not None:
                require_known(key, self.source.columns, "cell column")

    def __repr__(self) -> str:
        place = redacted(self.source.location or "memory")
        return f"Atlas of {self.source.n_cells:,} cells in {place}; matrices: {', '.join(self.source.matrices)}"

    def blocks(self, matrix: str) -> Blocks:
        if not matrix.startswith(FROM_COLUMNS):
            return self.source.blocks(matrix, self.options.chunk_size)
        return as_blocks(self._numeric_columns(matrix), self.options.chunk_size)

    def version(self, matrix: str) -> str:
        return matrix + (self.source.fingerprint if matrix.startswith(FROM_COLUMNS) else self.source.version(matrix))

    def embedding(self) -> str | None:
        """The stored matrix in which to compare cells; None when there is none, and a PCA must serve."""
        matrices, wanted = self.source.matrices, self.options.embedding
        keys = [name.removeprefix("obsm/") for name in matrices if name.startswith("obsm/")]
        if wanted is not None:
            if wanted not in keys and ("," in wanted or wanted in self.source.columns):
                return FROM_COLUMNS + wanted
            require_known(wanted, keys + ["X"] * ("X" in matrices), "embedding")
            return f"obsm/{wanted}" if wanted in keys else "X"
        if default := self.default_obsm():
            return default
        if "X" in matrices and matrices["X"].n_features <= NARROW and not self.source.holds_counts("X"):
            return "X"
        return None

    def default_obsm(self) -> str | None:
        """An integrated embedding, else the principal components."""
        usable = [name for name in self.source.matrices if name.startswith("obsm/") and not FOR_DISPLAY.search(name)]
        ranked = [name for name in usable if INTEGRATED.search(name)]
        ranked += [name for usual in ("obsm/x_pca", "obsm/pca") for name in usable if name.lower() == usual]
        return next(iter(ranked), None)

    def expression(self) -> Expression | None:
        """Where the counts are, else X taken as normalised; None in an atlas without features."""
        matrices = self.source.matrices
        named = {name.removeprefix("layers/").removesuffix("/X"): name for name in matrices if name[:5] != "obsm/"}
        if self.options.layer is not None:
            matrix = named[require_known(self.options.layer, named, "layer")]
            return Expression(matrix, self.source.holds_counts(matrix))
        for matrix in ("layers/counts", "X", "raw/X"):
            if matrix in matrices and self.source.holds_counts(matrix):
                return Expression(matrix, True)
        return Expression("X", False) if "X" in matrices else None

    def _numeric_columns(self, matrix: str) -> np.ndarray:
        names = as_list(matrix.removeprefix(FROM_COLUMNS))
        columns = [self.source.column(require_known(name, self.source.columns, "cell column")) for name in names]
        for column in columns:
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"--embedding names the cell column {column.name!r}, which is not numeric.")
        return np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])


AtlasLike: TypeAlias = Atlas | AnnData | pd.DataFrame | str | os.PathLike[str]


def open_atlas(source: AtlasLike, **options: Any) -> Atlas:
    """Open an atlas without reading its matrices.

    Parameters
    ----------
    source
        An AnnData, a DataFrame of cells, or the path of anything that `convert` reads. An h5ad file or a zarr
        store may be a URL.
    **options
        The command line's options about the atlas: `sample_key`, `cell_type_key`, `embedding`, `layer`,
        `modality`, `subset`, `exclude`, `min_cells`, `split_by`, `chunk_size`.

    Examples
    --------
    >>> open_atlas("atlas.zarr", sample_key="donor", subset={"tissue": ["lung"]})  # doctest: +SKIP
    """
    if isinstance(source, Atlas):
        return Atlas(source.source, AtlasOptions.parse(source.options.values() | options))
    chosen = AtlasOptions.parse(options)
    filtered = [rule.partition("=")[0] for rule in (*chosen.subset, *chosen.exclude)]
    named = (chosen.cell_type_key, chosen.split_by, *filtered, *as_list(chosen.embedding))
    reading = Reading(chosen.modality, chosen.sample_key, tuple(filter(None, named)))
    return Atlas(open_source(source, reading), chosen)


def open_counts(table: TableLike, **options: Any) -> Atlas:
    try:
        counts = read_counts(table)
    except InputError as error:
        raise InputError(
            f"{error} (It was read as counts by sample. A table of cells needs --cell-type-key or -k.)"
        ) from None
    empty = counts.index[~counts.any(axis=1)]
    if len(empty):
        raise InputError(f"The samples {listing(empty)} have no cells in the count table. Remove those rows.")
    if counts.to_numpy().sum() > MAX_CELLS:
        raise InputError(f"The table counts {counts.to_numpy().sum():,} cells; the limit is {MAX_CELLS:,}.")
    key = options.get("sample_key") or "sample"
    location = None if isinstance(table, pd.DataFrame) else os.path.realpath(table)
    chosen = AtlasOptions.parse(options | {"sample_key": key, "cell_type_key": STATE_COLUMN})
    return Atlas(CountSource(counts, key, location), chosen)
