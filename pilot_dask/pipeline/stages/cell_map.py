"""A draw of the cells in two dimensions, for showing where abundance changes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.cells.pca import principal_axes
from pilot_dask.engine import as_blocks, dense
from pilot_dask.facts import Facts
from pilot_dask.io.atlas import FOR_DISPLAY, Atlas
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables

N_SHOWN = 5_000
MAX_FEATURES = 500


@dataclass(frozen=True)
class CellMap:
    """The `rows` of the drawn cells among those that take part, their `points`, and the names of the two `axes`."""

    rows: np.ndarray
    points: np.ndarray
    axes: tuple[str, ...]

    def part(self, states: pd.Categorical) -> Part:
        x, y = self.points.astype(float).T
        table = pd.DataFrame({"state": np.asarray(states[self.rows], object), "x": x, "y": y})
        return Part(tables={tables.CELL_MAP: table}, facts=Facts(cell_map_axes=self.axes))


def map_cells(space: Coordinates, workspace: Workspace) -> CellMap:
    """On the atlas's own UMAP or t-SNE, or else on two principal components."""
    atlas = space.atlas
    picture = _stored_picture(atlas)

    def compute() -> CellMap:
        kept_rows = np.flatnonzero(space.keep)
        rows = np.random.default_rng(0).choice(len(kept_rows), min(len(kept_rows), N_SHOWN), replace=False)
        if picture is None:
            return CellMap(rows, _principal_components(space, rows), _axes("principal component"))
        points = dense(atlas.blocks(picture).take(kept_rows[rows], space.engine))[:, :2]
        return CellMap(rows, points, _axes(picture.removeprefix("obsm/").removeprefix("X_").upper()))

    depends = [space.stage, lambda: picture and atlas.version(picture)]
    return workspace.stage("cell_map", depends, CellMap, compute).value


def _stored_picture(atlas: Atlas) -> str | None:
    matrices = atlas.source.matrices
    return next((name for name in matrices if FOR_DISPLAY.search(name) and matrices[name].n_features > 1), None)


def _principal_components(space: Coordinates, rows: np.ndarray) -> np.ndarray:
    cells = space.blocks.take(rows, space.engine)
    strength = np.ravel(abs(cells).sum(axis=0))
    cells = dense(cells[:, np.argsort(-strength, kind="stable")[:MAX_FEATURES]])
    mean, axes = principal_axes(as_blocks(cells), 2, space.engine)
    points = (cells - mean) @ axes
    # A single feature has no second component.
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def _axes(name: str) -> tuple[str, str]:
    return f"{name} 1", f"{name} 2"
