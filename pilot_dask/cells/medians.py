"""Exact medians of every feature in every group of cells, in bounded memory.

A pass counts the values below a bracket and samples those inside it. The sample gives a narrower bracket, and
once the inside is small enough to keep whole, the median is read from it. Two passes nearly always suffice.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np

from pilot_dask.cells.grouped import group_sizes
from pilot_dask.engine import Blocks, Engine, task
from pilot_dask.engine.blocks import regular_offsets
from pilot_dask.kernels.selection import append_runs, bracket_block, scatter

MIN_BUDGET = 2**21
BUDGET_PER_CELL = 2
MIN_SAMPLE = 256
MAX_PASSES = 100
# A bracket this many standard errors wide misses its median about once in a million, and is then reopened.
SAFETY = 5.0


@dataclass(frozen=True)
class Brackets:
    """Groups x features: the medians found (NaN elsewhere), the others' brackets, and about how many lie inside."""

    medians: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inside: np.ndarray


@dataclass(frozen=True)
class Survey:
    """The counts of `bracket_block`, and the sampled values in one run for each feature and group, in that order."""

    counts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray

    def part(self, features: slice) -> "Survey":
        start, stop = self.lengths[: features.start].sum(), self.lengths[: features.stop].sum()
        return Survey(self.counts[..., features], self.lengths[features], self.values[start:stop])


def grouped_medians(
    blocks: Blocks, groups: np.ndarray, n_groups: int, engine: Engine, budget: int | None = None
) -> np.ndarray:
    """(groups, features) medians of finite values. No group may be empty. About `budget` values are held."""
    shape, sizes = (n_groups, blocks.n_features), group_sizes(groups, n_groups)[:, None]
    # A sample of m values leaves SAFETY / sqrt(m) of them inside, and the last pass may hold two budgets.
    for_two_passes = blocks.n_features * ((0.6 * SAFETY * sizes) ** (2 / 3)).sum()
    budget = budget or int(max(MIN_BUDGET, min(for_two_passes, BUDGET_PER_CELL * blocks.n_rows)))
    known = Brackets(*(np.broadcast_to(value, shape) for value in (np.nan, -np.inf, np.inf, sizes)))
    parts = [slice(*ends) for ends in pairwise(regular_offsets(shape[1], -(-shape[1] // min(engine.n_lanes, 8))))]
    runs = blocks.densified().split(engine.n_lanes)
    for seed in range(MAX_PASSES):
        is_open = np.isnan(known.medians)
        if not is_open.any():
            return known.medians
        # Not shared: Dask would send every lane to the one worker that holds them.
        bounds = np.where(is_open, known.low, 0), np.where(is_open, known.high, 0), _rates(known, budget)
        lanes = [run.lane(_survey, bounds, seed, per_row=[groups[rows]]) for rows, run in runs]
        tasks = [
            task(
                _narrow,
                Brackets(*(each[:, part] for each in astuple(known))),
                sizes,
                *(task(Survey.part, lane, part) for lane in lanes),
            )
            for part in parts
        ]
        known = Brackets(*map(np.hstack, zip(*map(astuple, engine.compute(tasks, "Medians")))))
    raise RuntimeError("The medians did not converge.")


def _rates(known: Brackets, budget: int) -> np.ndarray:
    """The share of each group's rows to sample. The next bracket shrinks with the root of the sample."""
    is_open = np.isnan(known.medians)
    inside = np.where(is_open, known.inside, 0).sum(axis=1)
    if inside.sum() <= 2 * budget:
        return np.ones(len(inside))
    shares = inside ** (2 / 3) / (inside ** (2 / 3)).sum()
    return np.minimum(np.maximum(budget * shares, MIN_SAMPLE * is_open.sum(axis=1)) / (inside + 1e-9), 1)


def _survey(parts: Iterator[tuple[np.ndarray, np.ndarray]], bounds: tuple[np.ndarray, ...], seed: int) -> Survey:
    (low, high, rate), rng = bounds, np.random.default_rng(seed)
    counts, lengths, samples = np.zeros((4, *low.shape), np.int32), np.zeros(low.size, np.int64), []
    for block, groups in parts:
        edges = low.astype(block.dtype), high.astype(block.dtype)
        inside = bracket_block(block, groups.astype(np.int32), *edges, rate, rng.integers(2**63), counts)
        # Copies, so that the kernel's buffers of a whole block's size are freed.
        places, values = map(np.copy, inside)
        lengths += np.bincount(places, minlength=low.size)
        samples.append((places, values))
    return Survey(counts, lengths.reshape(low.shape[::-1]), _in_runs(scatter, samples, lengths))


def _in_runs(
    place: Callable[..., None], samples: list[tuple[np.ndarray, np.ndarray]], lengths: np.ndarray
) -> np.ndarray:
    """The values ordered by their place, and one spare so that an empty run can be indexed."""
    runs, cursors = np.zeros(lengths.sum() + 1, samples[0][1].dtype), lengths.cumsum() - lengths
    while samples:
        place(*samples.pop(), cursors, runs)
    return runs


def _narrow(known: Brackets, sizes: np.ndarray, *surveys: Survey) -> Brackets:
    counts, by_run = (np.sum([getattr(each, name) for each in surveys], axis=0) for name in ("counts", "lengths"))
    values = _in_runs(append_runs, [(each.lengths.ravel(), each.values) for each in surveys], by_run.ravel())
    lengths, starts = by_run.T, (by_run.cumsum() - by_run.ravel()).reshape(by_run.shape).T
    for start, length in zip(starts[lengths > 1], lengths[lengths > 1]):
        values[start : start + length].sort()

    def sampled(rank: np.ndarray) -> np.ndarray:
        return values[starts + np.clip(rank, 0, np.maximum(lengths - 1, 0))]

    # The zone of each middle rank. 0: under the bracket, 1: its low end, 2: inside, 3: its high end, 4: over it.
    ranks = np.broadcast_to(np.stack([(sizes - 1) // 2, sizes // 2]), (2, *lengths.shape))
    zone = (ranks[:, None] >= np.maximum.accumulate(counts)).sum(axis=1)
    n_inside, within = np.maximum(counts[2] - counts[1], 1), ranks - counts[1]
    middle = np.choose(
        zone, [np.nan, known.low, np.where(lengths == n_inside, sampled(within), np.nan), known.high, np.nan]
    )
    medians = np.where(np.isnan(known.medians), middle[0] / 2 + middle[1] / 2, known.medians)

    margin, expected = SAFETY / 2 * np.sqrt(lengths) + 1, within / n_inside * lengths
    first, last = np.floor(expected[0] - margin).astype(int), np.ceil(expected[1] + margin).astype(int)
    is_missed = (zone[0] == 0) | (zone[1] == 4)
    low, high = np.where(zone[0] == 0, -np.inf, known.low), np.where(zone[1] == 4, np.inf, known.high)
    low, high = (
        np.where(~is_missed & (rank >= 0) & (rank < lengths), sampled(rank), end)
        for rank, end in ((first, low), (last, high))
    )
    inside = np.where(is_missed, sizes, n_inside * np.minimum((last - first) / np.maximum(lengths, 1), 1))
    return Brackets(medians, low, high, inside)
