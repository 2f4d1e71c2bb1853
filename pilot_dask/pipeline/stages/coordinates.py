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
from pilot_dask.pipeline.workspace import Stage, Workspace

NOT_FINITE = "a missing or infinite coordinate"


@dataclass(frozen=True)
class Coordinates:
    """The chosen cells of an atlas in a space. `stage` stands for both, in the keys of later stages."""

    atlas: Atlas
    keep: np.ndarray
    stage: Stage
    engine: Engine

    @property
    def space(self) -> Space:
        return Space.from_arrays(dict(self.stage.values))

    @cached_property
    def blocks(self) -> Blocks:
        blocks = self.space.blocks(self.atlas, self.keep)
        # A projection is dear to repeat and small to keep.
        is_worth_keeping = self.space.axes is not None
        if is_worth_keeping and 4 * blocks.n_rows * blocks.n_features < self.engine.worker_memory / 2:
            return blocks.persist(self.engine, "Projecting cells")
        return blocks


@dataclass(frozen=True)
class Plan:
    """How a space will be made from `matrix`, once it is known which cells are kept."""

    matrix: str
    recipe: str
    make: Callable[[np.ndarray, Engine], Space]

    def coordinates(self, atlas: Atlas, keep: np.ndarray, workspace: Workspace, engine: Engine) -> Coordinates:
        depends = [partial(atlas.version, self.matrix), self.recipe, np.packbits(keep)]
        stage = workspace.stage(self.recipe, depends, lambda: self.make(keep, engine).to_arrays())
        return Coordinates(atlas, keep, stage, engine)


def finite_cells(atlas: Atlas, plans: Iterable[Plan | None], workspace: Workspace, engine: Engine) -> np.ndarray | None:
    """The first pass over the matrices: which cells are finite in them all; None if every cell is."""
    check_workers(atlas.source, engine)
    matrices = sorted({plan.matrix for plan in plans if plan})

    def find() -> dict[str, np.ndarray]:
        found = [np.flatnonzero(~finite_rows(atlas.blocks(matrix), engine)) for matrix in matrices]
        return {"rows": np.concatenate([np.zeros(0, int), *found])}

    rows = workspace.stage("finite", [partial(atlas.version, matrix) for matrix in matrices], find)["rows"]
    return np.bincount(rows, minlength=atlas.source.n_cells) == 0 if len(rows) else None


def plan_embedding(atlas: Atlas) -> Plan:
    matrix = atlas.embedding()
    if matrix is not None:
        return Plan(matrix, "embedding", lambda keep, engine: stored_space(atlas, matrix))
    expression = require_expression(
        atlas,
        "The atlas has no embedding and no X, so cells cannot be compared. With annotated cell types, "
        "use --cost uniform or a cost table, or a method that only counts: --method clr.",
    )
    return Plan(expression.matrix, "pca", lambda keep, engine: pca_space(atlas, expression, keep, engine))


def plan_pam_space(atlas: Atlas, options: PamOptions) -> Plan:
    """The genes if `--normalize` or `--hvg` asks for them, else the embedding."""
    if options.normalize is None and options.hvg is None:
        return plan_embedding(atlas)
    expression = require_expression(atlas, "--normalize and --hvg cluster the genes, and the atlas has no X.")
    kind = options.normalize or ("log1n" if expression.is_counts else "none")
    if kind != "none" and (atlas.source.peek(expression.matrix) < 0).any():
        raise InputError(f"{expression.matrix} has negative values, so it is normalised already. Use --normalize none.")

    def make(keep: np.ndarray, engine: Engine) -> Space:
        return gene_space(atlas, expression, keep, kind, options.hvg, engine)

    return Plan(expression.matrix, f"{options.hvg or 'all'}_genes_{kind}", make)


def require_expression(atlas: Atlas, complaint: str) -> Expression:
    expression = atlas.expression()
    if expression is None:
        raise InputError(complaint)
    return expression
