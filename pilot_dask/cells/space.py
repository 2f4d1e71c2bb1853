"""The coordinates in which cells are compared: a stored embedding, chosen genes, or a PCA made here."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from pilot_dask.cells.depth import thinned_logs
from pilot_dask.cells.normalize import normalized, with_rest, without_features
from pilot_dask.cells.pca import principal_axes, projected
from pilot_dask.cells.screening import Tally
from pilot_dask.cells.variable_genes import variable_genes
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.features import chosen_features
from pilot_dask.io.scale import Expression

PCA_GENES = 2_000
PCA_COMPONENTS = 50


@dataclass(frozen=True)
class Usable:
    """What a space may be learnt from: the cells to `keep`, and all features but the `absent`.

    `tally` is that of those cells' counts, if it is known.
    """

    keep: np.ndarray
    absent: np.ndarray
    tally: Tally | None = None


@dataclass(frozen=True)
class Space:
    """A recipe: read `matrix`, normalise it, keep the features named `genes`, and project them on `axes`.

    `width` is that of a stored embedding, and `scale` that of the genes; another atlas's are checked by them.
    The features named `absent` were not measured in every sample, and are in no cell's total. `depths` are those to
    which each state's counts are thinned, if they are.
    """

    matrix: str
    normalize: str = "none"
    genes: np.ndarray | None = None
    mean: np.ndarray | None = None
    axes: np.ndarray | None = None
    width: int | None = None
    scale: str | None = None
    absent: np.ndarray | None = None
    depths: np.ndarray | None = None

    def blocks(
        self, atlas: Atlas, keep: np.ndarray, rates: np.ndarray | None = None, extract: Blocks | None = None
    ) -> Blocks:
        """`rates` are the shares of its reads that each cell keeps. An `extract` saves reading the atlas."""
        if extract is None:
            stored = self._stored(atlas, keep)
            columns = self.columns(atlas)
        else:
            stored = extract
            columns = np.arange(extract.n_features - 1)
        blocks = normalized(stored, self.normalize, columns) if rates is None else thinned_logs(stored, rates, columns)
        return blocks if self.axes is None or self.mean is None else projected(blocks, self.mean, self.axes)

    def extract(self, atlas: Atlas, keep: np.ndarray) -> Blocks:
        """All that a PCA needs of the matrix: its genes, and the sum of the rest."""
        stored = self._stored(atlas, keep)
        columns = self.columns(atlas)
        if columns is None:
            columns = np.arange(stored.n_features)
        return stored.map(with_rest, columns, n_features=len(columns) + 1)

    def columns(self, atlas: Atlas) -> np.ndarray | None:
        return None if self.genes is None else feature_columns(atlas, self.matrix, self.genes)

    def describe(self) -> str:
        name = self.matrix.removeprefix("obsm/").removeprefix("layers/").removesuffix("/X")
        if self.genes is None or (self.normalize == "none" and self.axes is None):
            return name
        scaled = {"none": "", "log1p": ", as log counts per 10,000"}.get(self.normalize, f", as {self.normalize}")
        if self.depths is not None:
            scaled += " after thinning the deeper samples"
        genes = f"{len(self.genes):,} features of {name}{scaled}"
        return genes if self.axes is None else f"{self.axes.shape[1]} principal components of {genes}"

    def _stored(self, atlas: Atlas, keep: np.ndarray) -> Blocks:
        blocks = atlas.blocks(self.matrix).select(keep)
        if self.absent is None:
            return blocks
        return without_features(blocks, np.flatnonzero(np.isin(feature_names(atlas, self.matrix), self.absent)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        return cls(**{name: value if value.ndim else value.item() for name, value in arrays.items()})


def stored_space(atlas: Atlas, matrix: str, usable: Usable) -> Space:
    if matrix != "X":
        return Space(matrix, width=atlas.blocks(matrix).n_features)
    allowed = _allowed_features(atlas, matrix, usable)
    return Space(matrix, genes=feature_names(atlas, matrix)[allowed], width=len(allowed))


def gene_space(
    atlas: Atlas, expression: Expression, usable: Usable, normalize: str, n_genes: int | None, engine: Engine
) -> Space:
    """The most variable `n_genes` of those that `--features` allows."""
    names = feature_names(atlas, expression.matrix)
    allowed = _allowed_features(atlas, expression.matrix, usable)
    blocks = atlas.blocks(expression.matrix).select(usable.keep)
    if len(allowed) < len(names):
        blocks = normalized(blocks, "none", allowed)
    tally = usable.tally and usable.tally.among(allowed)
    variable = variable_genes(blocks, n_genes or len(allowed), engine, expression.is_counts, tally)
    absent = names[usable.absent] if len(usable.absent) else None
    return Space(expression.matrix, normalize, names[allowed[variable]], scale=expression.scale, absent=absent)


def with_principal_axes(space: Space, gene_values: Blocks, engine: Engine) -> Space:
    mean, axes = principal_axes(gene_values, PCA_COMPONENTS, engine)
    return replace(space, mean=mean, axes=axes)


def feature_names(atlas: Atlas, matrix: str) -> np.ndarray:
    """One distinct name for each feature; a repeated one gets -1, -2."""
    return np.array(list(make_index_unique(pd.Index(atlas.source.features(matrix).index.astype(str), dtype=object))))


def feature_columns(atlas: Atlas, matrix: str, wanted: np.ndarray) -> np.ndarray | None:
    """Where the wanted features are; None when they are all, in order."""
    names = feature_names(atlas, matrix)
    if np.array_equal(names, wanted):
        return None
    places = pd.Index(names).get_indexer(wanted)
    if len(missing := wanted[places < 0]):
        raise InputError(
            f"The atlas has another feature space: it lacks {len(missing):,} of the {len(wanted):,} features "
            f"that the cohort uses, such as {listing(missing[:3])}."
        )
    return places


def _allowed_features(atlas: Atlas, matrix: str, usable: Usable) -> np.ndarray:
    chosen = chosen_features(atlas.source.features(matrix), atlas.options.features)
    allowed = np.setdiff1d(chosen, usable.absent)
    if not len(allowed):
        raise InputError("Every one of --features is missing (NaN) in whole samples. Leave those out with --exclude.")
    return allowed
