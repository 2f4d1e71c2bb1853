"""An atlas: a source of cells, with the choice of which of its columns and matrices mean what."""

import os
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask.engine import Blocks, as_blocks
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.source import MemorySource, Source
from pilot_dask.io.stored import open_stored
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
        place = self.source.location or "memory"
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
        usable = [key for key in keys if not FOR_DISPLAY.search(key)]
        ranked = [key for key in usable if INTEGRATED.search(key)]
        ranked += [key for name in ("x_pca", "pca") for key in usable if key.lower() == name]
        if ranked:
            return f"obsm/{ranked[0]}"
        if "X" in matrices and matrices["X"].n_features <= NARROW and not self.holds_counts("X"):
            return "X"
        return None

    def expression(self) -> Expression | None:
        """Where the counts are, else X taken as normalised; None in an atlas without features."""
        matrices = self.source.matrices
        named = {name.removeprefix("layers/").removesuffix("/X"): name for name in matrices if "obsm/" not in name}
        if self.options.layer is not None:
            matrix = named[require_known(self.options.layer, named, "layer")]
            return Expression(matrix, self.holds_counts(matrix))
        for matrix in ("layers/counts", "X", "raw/X"):
            if matrix in matrices and self.holds_counts(matrix):
                return Expression(matrix, True)
        return Expression("X", False) if "X" in matrices else None

    def holds_counts(self, matrix: str) -> bool:
        values = self.source.peek(matrix).astype(float)
        values = values[np.isfinite(values)]
        return bool((values >= 0).all() and (values == values.round()).all())

    def _numeric_columns(self, matrix: str) -> np.ndarray:
        names = as_list(matrix.removeprefix(FROM_COLUMNS))
        columns = [self.source.column(require_known(name, self.source.columns, "cell column")) for name in names]
        for column in columns:
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"--embedding names the cell column {column.name!r}, which is not numeric.")
        return np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])


AtlasLike: TypeAlias = Atlas | AnnData | str | os.PathLike[str]


def open_atlas(source: AtlasLike, **options: Any) -> Atlas:
    """Open an atlas without reading its matrices.

    Parameters
    ----------
    source
        An AnnData, or the path or URL of an h5ad file or a zarr store.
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
    return Atlas(open_source(source, chosen.modality), chosen)


def open_source(source: AnnData | str | os.PathLike[str], modality: str | None = None) -> Source:
    if isinstance(source, AnnData):
        return MemorySource(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"An atlas is an AnnData or a path, not a {type(source).__name__}.")
    return open_stored(os.fspath(source), modality)
