"""Exact medians of every feature in every group of cells, in bounded memory.

A pass counts the values below a bracket and samples those inside it. The sample gives a narrower bracket, and
once the inside is small enough to keep whole, the median is read from it. Two passes nearly always suffice.
"""

import numpy as np

from pilot_dask.engine import Blocks, Engine, share, task
from pilot_dask.kernels.selection import bracket_block, scatter

MIN_BUDGET = 2**22
BUDGET_PER_CELL = 3
MIN_SAMPLE = 256
MAX_PASSES = 100
# A bracket this many standard errors wide misses its median about once in a million, and is then reopened.
SAFETY = 5.0

Pass = tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]


def grouped_medians(
    blocks: Blocks, groups: np.ndarray, n_groups: int, engine: Engine, budget: int | None = None
) -> np.ndarray:
    """(groups, features) medians of finite values. No group may be empty. About `budget` values are held."""
    budget = budget or max(MIN_BUDGET, BUDGET_PER_CELL * blocks.n_rows)
    shape = n_groups, blocks.n_features
    sizes = np.bincount(groups, minlength=n_groups)[:, None]
    ranks = np.broadcast_to(np.stack([(sizes - 1) // 2, sizes // 2]), (2, *shape))
    low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
    medians, inside = np.full(shape, np.nan), np.broadcast_to(sizes, shape)

    for round_number in range(MAX_PASSES):
        is_open = np.isnan(medians)
        if not is_open.any():
            return medians
        # The next bracket's size falls with the root of the sample, which makes this share the best.
        inside = np.where(is_open, inside, 0)
        demand = inside.sum(axis=1) ** (2 / 3)
        rate = np.maximum(budget * demand / demand.sum(), MIN_SAMPLE * is_open.sum(axis=1)) / (
            inside.sum(axis=1) + 1e-9
        )
        rate = np.ones(n_groups) if inside.sum() <= 1.5 * budget else np.minimum(rate, 1)
        bounds = share((np.where(is_open, low, 0), np.where(is_open, high, 0), rate))
        parts = [
            task(_survey, step, groups[span].astype(np.int32), bounds, hash((round_number, span.start)) % 2**63)
            for step, span in zip(blocks.densified().steps, blocks.spans)
        ]
        counts, samples = engine.reduce(parts, _merge, "Medians")
        values, starts, lengths = _sorted_runs(samples, shape)

        # 0: under the bracket, 1: its low end, 2: inside, 3: its high end, 4: over it
        zone = (ranks[:, None] >= np.maximum.accumulate(counts)).sum(axis=1)
        n_inside = np.maximum(counts[2] - counts[1], 1)
        from_inside = values[starts + np.clip(ranks - counts[1], 0, np.maximum(lengths - 1, 0))]
        middle = np.choose(zone, [np.nan, low, np.where(lengths == n_inside, from_inside, np.nan), high, np.nan])
        medians = np.where(is_open, middle[0] / 2 + middle[1] / 2, medians)

        margin = SAFETY / 2 * np.sqrt(lengths) + 1
        expected = (ranks - counts[1]) / n_inside * lengths
        first, last = np.floor(expected[0] - margin).astype(int), np.ceil(expected[1] + margin).astype(int)
        is_missed = (zone[0] == 0) | (zone[1] == 4)
        narrows_low, narrows_high = (
            ~is_missed & (first >= 0) & (first < lengths),
            ~is_missed & (last >= 0) & (last < lengths),
        )
        low = np.where(narrows_low, values[starts + first * narrows_low], np.where(zone[0] == 0, -np.inf, low))
        high = np.where(narrows_high, values[starts + last * narrows_high], np.where(zone[1] == 4, np.inf, high))
        inside = np.where(is_missed, sizes, n_inside * np.minimum((last - first) / np.maximum(lengths, 1), 1))
    raise RuntimeError("The medians did not converge.")


def _survey(block: np.ndarray, groups: np.ndarray, bounds: tuple[np.ndarray, ...], seed: int) -> Pass:
    low, high, rate = bounds
    counts, places, values = bracket_block(block, groups, low.astype(block.dtype), high.astype(block.dtype), rate, seed)
    return counts, [(places, values)]


def _merge(left: Pass, right: Pass) -> Pass:
    return left[0].astype(np.int64) + right[0], left[1] + right[1]


def _sorted_runs(
    samples: list[tuple[np.ndarray, np.ndarray]], shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All sampled values in one array, with the start and length of each group and feature's sorted run."""
    lengths = np.sum([np.bincount(places, minlength=shape[0] * shape[1]) for places, _ in samples], axis=0)
    starts = lengths.cumsum() - lengths
    runs, cursors = np.zeros(lengths.sum() + 1, samples[0][1].dtype), starts.copy()
    while samples:
        scatter(*samples.pop(), cursors, runs)
    for start, stop in zip(starts[lengths > 1], cursors[lengths > 1]):
        runs[start:stop].sort()
    return runs, starts.reshape(shape), lengths.reshape(shape)
