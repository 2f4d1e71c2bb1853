"""The stages that find which cells are usable, and the coordinates in which they are compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pilot_dask.cells.moments import finite_rows
from pilot_dask.cells.space import Space, gene_space, pca_space, stored_space
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError
from pilot_dask.io.atlas import Atlas, Expression
from pilot_dask.options import PamOptions
from pilot_dask.pipeline.stages.preflight import check_workers
from pilot_dask.pipeline.stages.selection import Requirement
from pilot_dask.pipeline.workspace import Stage, Workspace

FLOAT32_BYTES = 4


@dataclass(frozen=True)
class Coordinates:
    """The chosen cells of an atlas in a space. `stage` stands for both, in the keys of later stages.

    `rates` are the shares of its reads that each cell keeps, where counts are thinned.
    """

    atlas: Atlas
    keep: np.ndarray
    stage: Stage[Space]
    engine: Engine
    rates: np.ndarray | None = None

    @property
    def space(self) -> Space:
        return self.stage.value

    @cached_property
    def blocks(self) -> Blocks:
        blocks = self.space.blocks(self.atlas, self.keep, self.rates)
        # A projection is dear to repeat and small to keep.
        is_projected = self.space.axes is not None
        fits_in_memory = FLOAT32_BYTES * blocks.n_rows * blocks.n_features < self.engine.worker_memory / 2
        return blocks.persist(self.engine, "Projecting cells") if is_projected and fits_in_memory else blocks


@dataclass(frozen=True)
class Recipe:
    """How a space will be made from `matrix`, once it is known which cells are kept. `name` is its stage's."""

    matrix: str
    name: str
    make: Callable[[np.ndarray, Engine], Space]

    def coordinates(self, atlas: Atlas, keep: np.ndarray, workspace: Workspace) -> Coordinates:
        depends = [partial(atlas.version, self.matrix), atlas.options.scale, np.packbits(keep)]
        stage = workspace.stage(self.name, [self.name, depends], Space, lambda: self.make(keep, workspace.engine))
        return Coordinates(atlas, keep, stage, workspace.engine)


@dataclass(frozen=True)
class Unusable:
    """The rows of the cells that cannot be placed."""

    not_finite: np.ndarray


def screen_cells(atlas: Atlas, recipes: Iterable[Recipe | None], workspace: Workspace) -> list[Requirement]:
    """The first pass over the matrices. It gives a requirement only where some cell fails it."""
    check_workers(atlas.source, workspace.engine)
    matrices = sorted({recipe.matrix for recipe in recipes if recipe})

    def screen() -> Unusable:
        rows = [np.flatnonzero(~finite_rows(atlas.blocks(matrix), workspace.engine)) for matrix in matrices]
        return Unusable(np.concatenate([np.zeros(0, int), *rows]))

    versions = [partial(atlas.version, matrix) for matrix in matrices]
    unusable = workspace.stage("finite", versions, Unusable, screen).value
    if not len(unusable.not_finite):
        return []
    is_finite = np.ones(atlas.source.n_cells, bool)
    is_finite[unusable.not_finite] = False
    return [Requirement("a missing or infinite coordinate", is_finite)]


def has_features(atlas: Atlas) -> bool:
    return atlas.embedding() is not None or atlas.expression() is not None


def embedding_recipe(atlas: Atlas) -> Recipe:
    matrix = atlas.embedding()
    if matrix is not None:
        return Recipe(matrix, "embedding", lambda keep, engine: stored_space(atlas, matrix))
    expression = require_expression(
        atlas,
        "The atlas has no embedding and no X, so cells cannot be compared. With annotated cell types, "
        "use the default method, --method clr, or --method pilot with --cost uniform or a cost table.",
    )
    return Recipe(expression.matrix, "pca", lambda keep, engine: pca_space(atlas, expression, keep, engine))


def pam_recipe(atlas: Atlas, options: PamOptions) -> Recipe:
    """The genes if `--normalize` or `--hvg` asks for them, else the embedding."""
    if options.normalize is None and options.hvg is None:
        return embedding_recipe(atlas)
    expression = require_expression(atlas, "--normalize and --hvg cluster the genes, and the atlas has no X.")
    normalize = options.normalize or ("log1n" if expression.is_counts else "none")
    if normalize != "none" and (atlas.source.peek(expression.matrix) < 0).any():
        raise InputError(f"{expression.matrix} has negative values, so it is normalised already. Use --normalize none.")

    def make(keep: np.ndarray, engine: Engine) -> Space:
        return gene_space(atlas, expression, keep, normalize, options.hvg, engine)

    return Recipe(expression.matrix, f"{options.hvg or 'all'}_genes_{normalize}", make)


def require_expression(atlas: Atlas, complaint: str) -> Expression:
    expression = atlas.expression()
    if expression is None:
        raise InputError(complaint)
    return expression
