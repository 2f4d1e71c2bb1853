"""The stages that find the coordinates in which cells are compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from pilot_dask.cells.space import (
    PCA_GENES,
    Space,
    Usable,
    feature_names,
    gene_space,
    stored_space,
    with_principal_axes,
)
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.scale import Expression
from pilot_dask.options import PamOptions
from pilot_dask.pipeline.stages.preflight import check_workers
from pilot_dask.pipeline.stages.screen import Screened, screen_matrix
from pilot_dask.pipeline.stages.selection import Requirement
from pilot_dask.pipeline.workspace import Stage, Workspace

FLOAT32_BYTES = 4
# A value, at most, and its column.
STORED_VALUE_BYTES = 12
# The share of the workers' memory that the variable genes may take while a PCA is made of them.
GENES_SHARE = 1 / 8


@dataclass(frozen=True)
class Coordinates:
    """The chosen cells of an atlas in a space. `stage` stands for both, in the keys of later stages.

    `totals` are the cells' total counts, if the space is made of counts, and `rates` the shares of them that the cells
    keep, where counts are thinned. `extract` is the space's, if making it has left that on the workers.
    After `--integrate`, the `corrected` cells take the place of the space's.
    """

    atlas: Atlas
    keep: np.ndarray
    stage: Stage[Space]
    engine: Engine
    totals: np.ndarray | None = None
    rates: np.ndarray | None = None
    extract: Blocks | None = None
    corrected: Blocks | None = None

    @property
    def space(self) -> Space:
        return self.stage.value

    @cached_property
    def blocks(self) -> Blocks:
        if self.corrected is not None:
            return self.corrected
        blocks = self.space.blocks(self.atlas, self.keep, self.rates, self.extract)
        # A projection is dear to repeat and small to keep.
        is_projected = self.space.axes is not None
        fits_in_memory = FLOAT32_BYTES * blocks.n_rows * blocks.n_features < self.engine.worker_memory / 2
        return blocks.persist(self.engine, "Projecting cells") if is_projected and fits_in_memory else blocks


@dataclass
class Recipe:
    """How a space will be made from `matrix`, once `screen_cells` has seen it and the cells are chosen.

    `name` is its stage's. With `is_for_pca`, `make` chooses the genes, and the space is their principal components.
    """

    matrix: str
    name: str
    make: Callable[[Usable, Engine], Space]
    expression: Expression | None = None
    is_for_pca: bool = False
    screened: Screened | None = field(default=None, init=False)

    def coordinates(self, atlas: Atlas, keep: np.ndarray, workspace: Workspace) -> Coordinates:
        engine = workspace.engine
        screened = self.screened or screen_matrix(atlas, self.matrix, workspace)
        if self.expression:
            workspace.note(self.expression.sentence)
        extract = None

        def make() -> Space:
            nonlocal extract
            space = self.make(screened.usable(keep), engine)
            if not self.is_for_pca:
                return space
            extract = _extract_if_small(space, atlas, keep, engine)
            return with_principal_axes(space, space.blocks(atlas, keep, extract=extract), engine)

        choices = [self.name, self.expression and self.expression.scale, screened.seen.absent]
        depends = [partial(atlas.version, self.matrix, engine), choices, np.packbits(keep)]
        stage = workspace.stage(self.name, depends, Space, make)
        _check_fits(stage.value, screened)
        return Coordinates(atlas, keep, stage, engine, screened.totals(keep), extract=extract)


def screen_cells(atlas: Atlas, recipes: Iterable[Recipe | None], workspace: Workspace) -> list[Requirement]:
    """The first pass over the recipes' matrices. It gives a requirement only where some cell fails it."""
    check_workers(atlas.source, workspace.engine)
    passes: dict[str, Screened] = {}
    for recipe in filter(None, recipes):
        if recipe.matrix not in passes:
            passes[recipe.matrix] = screen_matrix(atlas, recipe.matrix, workspace)
        recipe.screened = passes[recipe.matrix]
    for screened in passes.values():
        workspace.note(*screened.notes())
    return [requirement for screened in passes.values() for requirement in screened.requirements()]


def has_features(atlas: Atlas) -> bool:
    return atlas.embedding() is not None or atlas.expression() is not None


def embedding_recipe(atlas: Atlas) -> Recipe:
    matrix = atlas.embedding()
    if matrix is not None:
        return Recipe(matrix, "embedding", lambda usable, engine: stored_space(atlas, matrix, usable))
    expression = require_expression(
        atlas,
        "The atlas has no embedding and no X, so cells cannot be compared. With annotated cell types, "
        "use the default method, --method clr, or --method pilot with --cost uniform or a cost table.",
    )
    normalize = "log1p" if expression.is_counts else "none"

    def make(usable: Usable, engine: Engine) -> Space:
        return gene_space(atlas, expression, usable, normalize, PCA_GENES, engine)

    return Recipe(expression.matrix, "pca", make, expression, is_for_pca=True)


def pam_recipe(atlas: Atlas, options: PamOptions) -> Recipe:
    """The genes if `--normalize` or `--hvg` asks for them, else the embedding."""
    if options.normalize is None and options.hvg is None:
        return embedding_recipe(atlas)
    expression = require_expression(atlas, "--normalize and --hvg cluster the genes, and the atlas has no X.")
    normalize = options.normalize or ("log1n" if expression.is_counts else "none")
    if normalize != "none" and (atlas.source.peek(expression.matrix) < 0).any():
        raise InputError(f"{expression.matrix} has negative values, so it is normalised already. Use --normalize none.")

    def make(usable: Usable, engine: Engine) -> Space:
        return gene_space(atlas, expression, usable, normalize, options.hvg, engine)

    return Recipe(expression.matrix, f"{options.hvg or 'all'}_genes_{normalize}", make, expression)


def require_expression(atlas: Atlas, complaint: str) -> Expression:
    expression = atlas.expression()
    if expression is None:
        raise InputError(complaint)
    return expression


def _extract_if_small(space: Space, atlas: Atlas, keep: np.ndarray, engine: Engine) -> Blocks | None:
    """With it, one reading of the matrix serves both the axes and the projection on them."""
    extract = space.extract(atlas, keep)
    values_per_cell: float = extract.n_features
    if extract.is_sparse:
        cells = atlas.source.some_cells(space.matrix)
        columns = space.columns(atlas)
        values_per_cell = (cells if columns is None else cells[:, columns]).nnz / cells.shape[0]
    is_small = STORED_VALUE_BYTES * extract.n_rows * values_per_cell < GENES_SHARE * engine.worker_memory
    return extract.persist(engine, "Reading variable genes") if is_small else None


def _check_fits(space: Space, screened: Screened) -> None:
    """A space that was learnt from another atlas may not suit this one."""
    if space.genes is None:
        return
    atlas = screened.atlas
    lacking = np.intersect1d(space.genes, feature_names(atlas, space.matrix)[screened.seen.absent])
    if len(lacking):
        raise InputError(
            f"The cohort uses the features {listing(lacking, 5)}, which are missing (NaN) in whole samples here."
        )
    if space.scale and (scale := atlas.scale_of(space.matrix)) != space.scale:
        raise InputError(
            f"The cohort's expression was on the scale {space.scale!r}, but this atlas's is on {scale!r}. "
            "Choose a like matrix with --layer or, if this one is alike, say so with --scale."
        )
