"""Running a function on all the cells of each sample, wherever they lie in the atlas."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pilot_dask.cells.grouped import group_members
from pilot_dask.engine import Blocks, Engine


def map_samples(
    function: Callable[..., Any], blocks: Blocks, samples: np.ndarray, states: np.ndarray, *common: Any, engine: Engine
) -> list[Any]:
    """`function(a sample's cells, their states, *common)` for each sample, in order.

    A task takes a run of samples and reads the blocks that hold them. It lets go of each sample once that is
    complete, so an atlas sorted by sample streams through, and a shuffled one is read once for each run.
    """
    sizes = np.bincount(samples)
    # A run's cells, in float64, may fill a quarter of a slot's memory; the function needs the rest.
    room = engine.worker_memory / (4 * engine.slots)
    n_runs = max(2 * engine.n_lanes, math.ceil(8 * blocks.n_rows * blocks.n_features / room))
    cells_before = sizes.cumsum() - sizes
    run_of = (cells_before * n_runs // len(samples))[samples]
    tasks = []
    for run in np.unique(run_of):
        mask = run_of == run
        per_row = [samples[mask], states[mask]]
        tasks.append(blocks.select(mask).densified().lane(_each_sample, sizes, function, common, per_row=per_row))
    done = {sample: result for part in engine.compute(tasks, "Samples") for sample, result in part.items()}
    return [done[sample] for sample in range(len(sizes))]


def _each_sample(
    parts: Iterator[tuple[np.ndarray, ...]], sizes: np.ndarray, function: Callable[..., Any], common: tuple[Any, ...]
) -> dict[int, Any]:
    waiting: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    missing = sizes.copy()
    done = {}
    for block, samples, states in parts:
        for sample, rows in group_members(samples):
            waiting.setdefault(sample, []).append((block[rows], states[rows]))
            missing[sample] -= len(rows)
            if not missing[sample]:
                cells, their_states = map(np.concatenate, zip(*waiting.pop(sample)))
                done[sample] = function(cells, their_states, *common)
    return done
