"""A value for every pair of items, computed in tiles."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from pilot_dask.engine.blocks import regular_offsets
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Task, identity, share, task

Arrays: TypeAlias = Mapping[str, np.ndarray]
TILE_SECONDS = 0.1


def all_pairs(
    tile: Callable[..., np.ndarray],
    left: Arrays,
    right: Arrays | None,
    *common: Any,
    engine: Engine,
    pair_seconds: float,
    prepare: Callable[[Arrays], Any] = identity,
    label: str = "Distances",
) -> np.ndarray:
    """`tile(some of left, some of right, upper, *common)` over all pairs; the arrays' first axis is the item.

    Without `right` the result is the symmetric matrix within `left`, and tiles on its diagonal are asked for
    their `upper` triangle only. `prepare` runs once for each strip of items, on a worker. The tiling follows
    from `pair_seconds`, a rough cost, and never from the engine, so that results are the same everywhere.
    """
    n_left, n_right = (len(next(iter(items.values()))) for items in (left, right or left))
    # Tiles shrink so that a small job still spreads, and grow so that scheduling a large one is not the work.
    n, usual = (n_left * n_right) ** 0.5, (TILE_SECONDS / pair_seconds) ** 0.5
    side = int(max(min(usual, max(n / 4, usual / 4)), n / 150, 1))
    rows = _strips(left, n_left, side, prepare)
    columns = _strips(right, n_right, side, prepare) if right else rows
    places = [(i, j) for i in range(len(rows)) for j in range(0 if right else i, len(columns))]
    commons = [share(value) for value in common]
    tasks = [task(tile, rows[i][1], columns[j][1], not right and i == j, *commons) for i, j in places]

    tiles = engine.compute(tasks, label)
    matrix = np.empty((n_left, n_right))
    for i, j in reversed(places):
        values = tiles.pop()
        if not right and i == j:
            values = np.triu(values, 1) + np.triu(values, 1).T
        elif not right:
            matrix[columns[j][0], rows[i][0]] = values.T
        matrix[rows[i][0], columns[j][0]] = values
    return matrix


def _strips(items: Arrays, n: int, side: int, prepare: Callable[[Arrays], Any]) -> list[tuple[slice, Task]]:
    even_side = -(-n // -(-n // side))
    spans = [slice(start, stop) for start, stop in pairwise(regular_offsets(n, even_side))]
    return [(span, task(prepare, {name: values[span] for name, values in items.items()})) for span in spans]
