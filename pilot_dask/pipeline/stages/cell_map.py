"""A sample of the cells in two dimensions, for showing where abundance changes."""

from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.cells.pca import principal_axes
from pilot_dask.engine import as_blocks, dense
from pilot_dask.io.atlas import FOR_DISPLAY
from pilot_dask.io.results import Results
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Workspace

N_SHOWN, MAX_FEATURES = 5_000, 500


def with_cell_map(results: Results, space: Coordinates | None, states: pd.Categorical, workspace: Workspace) -> Results:
    if space is None or "abundance" not in results.tables:
        return results
    matrices, engine = space.atlas.source.matrices, space.engine
    display = next((name for name, info in matrices.items() if FOR_DISPLAY.search(name) and info.n_features > 1), None)
    rows = np.random.default_rng(0).choice(len(states), min(len(states), N_SHOWN), replace=False)

    def place() -> dict[str, Any]:
        if display:
            return {"points": dense(space.atlas.blocks(display).take(np.flatnonzero(space.keep)[rows], engine))[:, :2]}
        cells = space.space.blocks(space.atlas, space.keep).take(rows, engine)
        cells = dense(cells[:, np.argsort(-np.ravel(abs(cells).sum(axis=0)), kind="stable")[:MAX_FEATURES]])
        mean, axes = principal_axes(as_blocks(cells), 2, engine)
        return {"points": np.pad((cells - mean) @ axes, [(0, 0), (0, 2 - axes.shape[1])])}

    stage = workspace.stage("cell_map", [space.stage, lambda: display and space.atlas.version(display)], place)
    x, y = stage["points"].T
    name = display.removeprefix("obsm/").removeprefix("X_").upper() if display else "principal component"
    workspace.facts["cell_map_axes"] = [f"{name} 1", f"{name} 2"]
    table = pd.DataFrame({"state": np.asarray(states[rows], object), "x": x.astype(float), "y": y.astype(float)})
    return results.with_tables(cell_map=table)
