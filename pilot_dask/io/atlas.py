"""An atlas: a source of cells, with the choice of which of its columns and matrices mean what."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask.credentials import redacted
from pilot_dask.engine import Blocks, Engine, as_blocks, engine_for
from pilot_dask.engine.packed import kept_packed, packed_bytes
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.digest import digest, digest_column, digest_matrix
from pilot_dask.io.features import chosen_features
from pilot_dask.io.scale import NARROW, Expression, choose_expression, judge, layer_name
from pilot_dask.io.sources.base import Scale, Source
from pilot_dask.io.sources.counts import STATE_COLUMN, CountSource
from pilot_dask.io.sources.inputs import open_source
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.options import AtlasOptions, as_list, with_keywords

FROM_COLUMNS = "obs/"
# The share of the workers' memory that a matrix may take, so as to be read only once.
KEPT_SHARE = 1 / 8
INTEGRATION = "harmony|scvi|scanvi|scanorama"
FOR_DISPLAY = re.compile("umap|t[-_]?sne", re.IGNORECASE)
# Pictures of an embedding, and the covariates and outputs that its tool leaves beside it.
NO_EMBEDDING = re.compile(
    r"^_|umap|t[-_]?sne|mde|diff_?map|draw_graph|phate|pacmap|trimap|force|(^|_)(fa|fr|fle|dm|2d|3d)(_|$)|covs|"
    r"covariate|normali[sz]ed|denoised|predict|prob|qzv|library|(no|non|pre|un|before|without)[-_]?(harmony|scvi)",
    re.IGNORECASE,
)
# From the most wanted to the least.
EMBEDDINGS = (
    rf"(x_)?(pca_)?({INTEGRATION})(_pca|_latent|_emb|_embedding)?",
    rf".*({INTEGRATION}).*",
    r"(x_)?(integrated[._]\w+|(fast)?mnn|corrected)",
    "x_pca",
    "pca",
)


@dataclass(frozen=True)
class Atlas:
    """Cells that have not been read yet. `open_atlas` makes one."""

    source: Source
    options: AtlasOptions
    _versions: dict[str, str] = field(default_factory=dict, init=False, compare=False)
    _kept: dict[str, Blocks] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        if not self.source.n_cells:
            raise InputError("The atlas has no cells.")
        if self.options.features and self.options.embedding not in (None, "X"):
            raise InputError("--features makes the embedding from X, so it cannot go with --embedding. Give only one.")
        if self.options.features:
            self._check_features()
        for key in (self.options.sample_key, self.options.cell_type_key, self.options.split_by):
            if key is not None:
                require_known(key, self.source.columns, "cell column")

    def __repr__(self) -> str:
        place = redacted(self.source.location or "memory")
        return f"Atlas of {self.source.n_cells:,} cells in {place}; matrices: {', '.join(self.source.matrices)}"

    def blocks(self, matrix: str) -> Blocks:
        if matrix in self._kept:
            return self._kept[matrix]
        if not matrix.startswith(FROM_COLUMNS):
            return self.source.blocks(matrix, self.options.chunk_size)
        return as_blocks(self._numeric_columns(matrix), self.options.chunk_size)

    def keep_if_small(self, matrix: str, engine: Engine) -> None:
        """Read sparse counts, or cells that are dear to decode, into the workers' memory. `blocks` then takes those."""
        info = self.source.matrices[matrix]
        room_per_cell = KEPT_SHARE * engine.worker_memory / self.source.n_cells
        if self.source.is_dear_to_read:
            if info.n_features * info.dtype.itemsize < room_per_cell:
                self._kept[matrix] = self.blocks(matrix).persist(engine, "Reading cells")
        elif info.is_sparse and not isinstance(self.source, MemorySource):
            cells = self.source.some_cells(matrix)
            if packed_bytes(cells) / cells.shape[0] < room_per_cell:
                self._kept[matrix] = kept_packed(self.blocks(matrix), engine, "Reading counts")

    def version(self, matrix: str, engine: Engine | None = None) -> str:
        """Changes with the matrix, its features' names and `--features`. If the source cannot vouch, it is read."""
        if matrix not in self._versions:
            is_columns = matrix.startswith(FROM_COLUMNS)
            content = digest_matrix(self._numeric_columns(matrix)) if is_columns else self.source.version(matrix)
            content = content or digest(engine_for(engine).compute(self.blocks(matrix).each(digest_matrix)))
            names = [] if is_columns or matrix.startswith("obsm/") else self.source.features(matrix).index
            self._versions[matrix] = digest([matrix, content, names, self.options.features])
        return self._versions[matrix]

    def label_digests(self, *others: str | None) -> dict[str, str]:
        """A digest of each cell column that the options name, and of the `others`.

        The fingerprint of a large file can miss an edit to them.
        """
        named = dict.fromkeys([self.options.sample_key, *Reading.of(self.options).obs_columns, *others])
        return {name: digest_column(self.source.column(name)) for name in named if name and name in self.source.columns}

    def changed_labels(self, digests: Mapping[str, str]) -> list[str]:
        """The columns that are no longer as `label_digests` found them."""
        present = [name for name in digests if name in self.source.columns]
        unchanged = [name for name in present if digest_column(self.source.column(name)) == digests[name]]
        return [name for name in digests if name not in unchanged]

    def embedding(self) -> str | None:
        """The stored matrix in which to compare cells; None when there is none, and a PCA must serve."""
        matrices = self.source.matrices
        if self.options.embedding is not None:
            return self._named_embedding(self.options.embedding)
        if not self.options.features and (default := self.default_obsm()):
            return default
        is_panel = "X" in matrices and matrices["X"].n_features <= NARROW
        return "X" if is_panel and self.scale_of("X") != "counts" else None

    def default_obsm(self) -> str | None:
        """An integrated embedding, else the principal components."""
        keys = [key for key in self.source.obsm_keys if not NO_EMBEDDING.search(key)]
        fitting = (key for pattern in EMBEDDINGS for key in keys if re.fullmatch(pattern, key, re.IGNORECASE))
        return next((f"obsm/{key}" for key in fitting), None)

    def expression(self) -> Expression | None:
        """Which matrix holds the genes, and on what scale; None in an atlas without features."""
        return self._expression

    def scale_of(self, matrix: str) -> Scale:
        """What any matrix of features holds. `--scale` speaks of the one that `expression` names."""
        chosen = self.expression() if self.options.scale else None
        return chosen.scale if chosen and chosen.matrix == matrix else judge(self.source, matrix).scale

    @cached_property
    def _expression(self) -> Expression | None:
        layers = {layer_name(name): name for name in self.source.feature_matrices}
        wanted = self.options.layer
        matrix = None if wanted is None else layers[require_known(wanted, layers, "layer")]
        return choose_expression(self.source, matrix, cast(Scale | None, self.options.scale))

    def _check_features(self) -> None:
        matrices = self.source.feature_matrices
        if not matrices:
            raise InputError("--features chooses among the markers or genes of X, and the atlas has none.")
        widest = max(matrices, key=lambda name: self.source.matrices[name].n_features)
        chosen_features(self.source.features(widest), self.options.features)

    def _named_embedding(self, wanted: str) -> str:
        keys = self.source.obsm_keys
        if wanted in keys:
            return f"obsm/{wanted}"
        if "," in wanted or wanted in self.source.columns:
            return FROM_COLUMNS + wanted
        return require_known(wanted, [*keys, "X"] if "X" in self.source.matrices else keys, "embedding")

    def _numeric_columns(self, matrix: str) -> np.ndarray:
        names = as_list(matrix.removeprefix(FROM_COLUMNS))
        columns = [self.source.column(require_known(name, self.source.columns, "cell column")) for name in names]
        for column in columns:
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"--embedding names the cell column {column.name!r}, which is not numeric.")
        return np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])


AtlasLike: TypeAlias = Atlas | AnnData | pd.DataFrame | str | os.PathLike[str]


@with_keywords
def open_atlas(source: AtlasLike, *, options: AtlasOptions) -> Atlas:
    """Open an atlas without reading its matrices.

    Parameters
    ----------
    source
        An AnnData, a DataFrame of cells, or the path of anything that `convert` reads. An h5ad file or a zarr
        store may be a URL.

    Examples
    --------
    >>> atlas = open_atlas("atlas.zarr", sample_key="sample")
    >>> atlas.embedding()
    'obsm/X_pca'
    """
    if isinstance(source, Atlas):
        return Atlas(source.source, replace(source.options, **options.changed()))
    opened = open_source(source, Reading.of(options))
    return Atlas(opened, replace(options, sample_key=options.sample_key or opened.sample_key))


def open_counts(table: TableLike, **options: Any) -> Atlas:
    """A table of counts by sample and state, as an atlas without matrices."""
    notes: list[str] = []
    try:
        counts = read_counts(table, notes)
    except InputError as error:
        raise InputError(
            f"{error} (It was read as counts by sample. A table of cells needs --cell-type-key or -k.)"
        ) from None
    empty = counts.index[~counts.any(axis=1)]
    if len(empty):
        raise InputError(f"The samples {listing(empty)} have no cells in the count table. Remove those rows.")
    key = options.get("sample_key") or "sample"
    location = None if isinstance(table, pd.DataFrame) else os.path.realpath(table)
    chosen = AtlasOptions.parse(options | {"sample_key": key, "cell_type_key": STATE_COLUMN})
    return Atlas(CountSource(counts, key, location, notes), chosen)
