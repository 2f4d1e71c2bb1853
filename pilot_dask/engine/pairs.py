"""A value for every pair of items, computed in tiles.

The items of each side are cut into strips. A tile is one strip of the left against one of the right, and is one task.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product
from typing import Any, TypeAlias

import numpy as np

from pilot_dask.engine.blocks import even_spans
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Task, identity, share, task

Arrays: TypeAlias = Mapping[str, np.ndarray]

# Beside a task of this length, the cost of scheduling it is lost.
TILE_SECONDS = 0.1
# Less work than this is done before a cluster could answer, and a bootstrap asks hundreds of times.
ROUND_TRIP_SECONDS = 0.03
FEWEST_STRIPS, MOST_STRIPS = 4, 150
# Finished tiles wait beside the matrix until their round ends, so a large matrix is filled in several rounds.
PAIRS_PER_ROUND = 2**23


@dataclass(frozen=True, eq=False)
class _Strip:
    """Some items: where they lie in the matrix, and the task that prepares them."""

    span: slice
    items: Task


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
    their `upper` triangle only. `prepare` turns a strip of items into what `tile` takes, on a worker. The tiling
    follows from `pair_seconds`, a rough cost, and never from the engine, so that results are the same everywhere.
    """
    matrix = np.empty((_n_items(left), _n_items(right or left)))
    side = _tile_side(matrix.size, pair_seconds)
    if matrix.size * pair_seconds < ROUND_TRIP_SECONDS:
        engine = replace(engine, client=None)
    row_strips = _strips(left, side, prepare)
    if right:
        places = list(product(row_strips, _strips(right, side, prepare)))
    else:
        places = list(combinations_with_replacement(row_strips, 2))

    shared = [share(value) for value in common]
    rounds = even_spans(len(places), max(PAIRS_PER_ROUND // side**2, engine.slots))
    for number, span in enumerate(rounds, start=1):
        tasks = [task(tile, rows.items, columns.items, rows is columns, *shared) for rows, columns in places[span]]
        heading = label if len(rounds) == 1 else f"{label}, part {number} of {len(rounds)}"
        for (rows, columns), values in zip(places[span], engine.compute(tasks, heading)):
            matrix[rows.span, columns.span] = _mirrored(values) if rows is columns else values
            if not right and rows is not columns:
                matrix[columns.span, rows.span] = values.T
    return matrix


def _n_items(items: Arrays) -> int:
    return len(next(iter(items.values())))


def _tile_side(n_pairs: int, pair_seconds: float) -> int:
    """How many items a strip has."""
    matrix_side = math.sqrt(n_pairs)
    usual = math.sqrt(TILE_SECONDS / pair_seconds)
    # A small job gets smaller tiles, so that it still spreads over the threads, but not so small that they are no work.
    side = np.clip(matrix_side / FEWEST_STRIPS, usual / FEWEST_STRIPS, usual)
    # A large job gets larger ones, so that scheduling them is not the work.
    return int(max(side, matrix_side / MOST_STRIPS, 1))


def _strips(items: Arrays, side: int, prepare: Callable[[Arrays], Any]) -> list[_Strip]:
    return [
        _Strip(span, task(prepare, {name: values[span] for name, values in items.items()}))
        for span in even_spans(_n_items(items), side)
    ]


def _mirrored(values: np.ndarray) -> np.ndarray:
    """The symmetric tile with this upper triangle, and zeros on its diagonal."""
    upper = np.triu(values, 1)
    return upper + upper.T
