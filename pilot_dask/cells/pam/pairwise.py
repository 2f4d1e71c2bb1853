"""The whole matrix of dissimilarities, as a lazy Dask array."""

from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import Alias

from pilot_dask.cells.pam.points import make_points, require_finite
from pilot_dask.engine import Block, ClientLike, Task, as_blocks, task
from pilot_dask.engine.block import as_block, column_sums, stack
from pilot_dask.engine.blocks import is_lazy
from pilot_dask.engine.tasks import add, fold, graph_of, identity
from pilot_dask.errors import require_known
from pilot_dask.options import METRICS


def pairwise_distances(X: Any, metric: str = "l2", *, chunk_size: int = 4096, client: ClientLike = None) -> da.Array:
    """The dissimilarities between all rows: a lazy, exactly symmetric float32 array in square tiles.

    `X` and `metric` are as in `pam`. Nothing runs until the array is computed or stored, wherever Dask then runs.

    Examples
    --------
    >>> pairwise_distances([[0, 0], [3, 4]]).compute().tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    >>> import dask.array
    >>> _ = pairwise_distances([[0], [1], [2], [10], [11], [12]]).to_zarr("distances.zarr")
    >>> pam(dask.array.from_zarr("distances.zarr"), 2, metric="precomputed").labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """
    require_known(metric, METRICS, "metric")
    blocks = as_blocks(X, chunk_size)
    if not is_lazy(X):
        require_finite(as_block(X))
    strips = blocks.each(identity)
    sums = fold(add, blocks.each(column_sums)) if metric == "centered-cosine" else np.zeros(0)
    means = task(np.divide, sums, blocks.n_rows)
    tiles: dict[tuple[int, int], Task] = {}
    for i, rows in enumerate(strips):
        for j in range(i, len(strips)):
            tiles[i, j] = task(_tile, rows, None if i == j else strips[j], metric, means)
            tiles.setdefault((j, i), task(np.transpose, tiles[i, j]))
    name = f"pairwise-{uuid4().hex}"
    graph = graph_of(tiles.values()) | {(name, *at): Alias((name, *at), tile.key) for at, tile in tiles.items()}
    sides = tuple(np.diff(blocks.offsets).tolist())
    return da.Array(graph, name, (sides, sides), dtype=np.float32)


def _tile(rows: Block, columns: Block | None, metric: str, gene_means: np.ndarray) -> np.ndarray:
    """Without `columns`, the tile on the diagonal, whose two halves are made equal to the last bit."""
    points = make_points(rows if columns is None else stack(rows, columns), metric, gene_means)
    cells = np.arange(len(points.sizes))
    left = cells[: rows.shape[0]]
    right = cells if columns is None else cells[rows.shape[0] :]
    tile = points.fill(left, points.panel(right), np.empty((len(left), len(right)), np.float32))
    return np.minimum(tile, tile.T) if columns is None else tile
