"""Exact medians of every feature in every group of cells, in bounded memory.

Sorting all values would need them all in one place. Instead each median has a *bracket*, two values that it lies
between, and every pass over the cells narrows the brackets:

1. Each lane *surveys* its cells. It counts the values below each bracket, and draws some of those inside.
2. The counts say which of the values inside is the median. If all of them were drawn, it is read off.
3. Otherwise the draw shows where that value must lie, which is the next bracket.

Two passes nearly always suffice. Chance decides only how many there are, never the answer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.cells.grouped import group_sizes
from pilot_dask.engine import Blocks, Engine, task
from pilot_dask.engine.blocks import even_spans
from pilot_dask.kernels.selection import append_runs, append_values, bracket_block

# The budget is how many values a pass may draw.
MIN_BUDGET = 2**21
BUDGET_PER_CELL = 2
# Fewer values than this would hardly narrow a bracket.
MIN_DRAW = 256
MAX_PASSES = 100
MAX_NARROWING_TASKS = 8
# A bracket this many standard errors wide misses its median about once in a million, and is then reopened.
SAFETY = 5.0


@dataclass(frozen=True)
class Brackets:
    """Groups x features: the medians found (NaN elsewhere), the others' brackets, and about how many lie inside."""

    medians: np.ndarray
    low: np.ndarray
    high: np.ndarray
    n_inside: np.ndarray

    @classmethod
    def widest(cls, sizes: np.ndarray, n_features: int) -> Self:
        shape = len(sizes), n_features
        return cls(*(np.broadcast_to(value, shape) for value in (np.nan, -np.inf, np.inf, sizes)))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.hstack([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    @property
    def is_open(self) -> np.ndarray:
        return np.isnan(self.medians)

    def of_features(self, features: slice) -> "Brackets":
        return Brackets(**{name: table[:, features] for name, table in vars(self).items()})


@dataclass(frozen=True)
class Survey:
    """What a pass saw.

    `counts` are four tables of groups x features: the values `< low`, `<= low`, `< high` and `<= high`. `drawn` has
    one run of values for each feature and group, in that order, and `n_drawn` (features x groups) the runs' lengths.
    """

    counts: np.ndarray
    n_drawn: np.ndarray
    drawn: np.ndarray

    def of_features(self, features: slice) -> "Survey":
        start = self.n_drawn[: features.start].sum()
        stop = self.n_drawn[: features.stop].sum()
        return Survey(self.counts[..., features], self.n_drawn[features], self.drawn[start:stop])


@dataclass(frozen=True)
class SortedDraw:
    """The values that all lanes drew. `starts` and `lengths` (groups x features) say where each sorted run lies."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, surveys: Sequence[Survey]) -> Self:
        n_drawn = np.sum([survey.n_drawn for survey in surveys], axis=0)
        lengths = n_drawn.ravel()
        values = _in_runs(append_runs, [(survey.n_drawn.ravel(), survey.drawn) for survey in surveys], lengths)
        starts = lengths.cumsum() - lengths
        for start, length in zip(starts[lengths > 1], lengths[lengths > 1]):
            values[start : start + length].sort()
        return cls(values, starts.reshape(n_drawn.shape).T, n_drawn.T)

    def at(self, ranks: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
        """Each run's value of this rank, or `otherwise` where the run has no such rank."""
        exists = (ranks >= 0) & (ranks < self.lengths)
        return np.where(exists, self.values[self.starts + np.where(exists, ranks, 0)], otherwise)


def grouped_medians(
    blocks: Blocks, groups: np.ndarray, n_groups: int, engine: Engine, budget: int | None = None
) -> np.ndarray:
    """(groups, features) medians of finite values. No group may be empty. About `budget` values are held."""
    sizes = group_sizes(groups, n_groups)[:, None]
    budget = budget or _budget_for_two_passes(sizes, blocks.n_features)
    parts = blocks.densified().split(engine.n_lanes)
    n_narrowing = min(engine.n_lanes, MAX_NARROWING_TASKS)
    feature_spans = even_spans(blocks.n_features, math.ceil(blocks.n_features / n_narrowing))

    brackets = Brackets.widest(sizes, blocks.n_features)
    for seed in range(MAX_PASSES):
        # An empty bracket draws nothing for a median that is found.
        low = np.where(brackets.is_open, brackets.low, 0)
        high = np.where(brackets.is_open, brackets.high, 0)
        rates = _drawing_rates(brackets, budget)
        # These three are not shared: Dask would send every lane to the one worker that holds them.
        surveys = [part.lane(_survey, low, high, rates, seed, per_row=[groups[rows]]) for rows, part in parts]
        narrowed = []
        for features in feature_spans:
            seen = [task(Survey.of_features, survey, features) for survey in surveys]
            narrowed.append(task(_narrow, brackets.of_features(features), sizes, *seen))
        brackets = Brackets.side_by_side(engine.compute(narrowed, "Medians"))
        if not brackets.is_open.any():
            return brackets.medians
    raise RuntimeError("The medians did not converge.")


def _budget_for_two_passes(sizes: np.ndarray, n_features: int) -> int:
    # A draw of m from n values leaves n SAFETY / sqrt(m) inside, and the last pass may hold two budgets. Solving
    # for m gives (n SAFETY / 2)^(2/3); 0.6 in place of the half leaves some slack.
    wanted = n_features * ((0.6 * SAFETY * sizes) ** (2 / 3)).sum()
    affordable = BUDGET_PER_CELL * sizes.sum()
    return int(max(MIN_BUDGET, min(wanted, affordable)))


def _drawing_rates(brackets: Brackets, budget: int) -> np.ndarray:
    """The share of each group's rows to draw."""
    n_inside = np.where(brackets.is_open, brackets.n_inside, 0).sum(axis=1)
    if n_inside.sum() <= 2 * budget:
        return np.ones(len(n_inside))
    # A bracket shrinks with the root of its draw, so this division of the budget leaves the fewest inside.
    claims = n_inside ** (2 / 3)
    n_wanted = np.maximum(budget * claims / claims.sum(), MIN_DRAW * brackets.is_open.sum(axis=1))
    return np.minimum(n_wanted / np.maximum(n_inside, 1), 1)


def _survey(
    blocks: Iterator[tuple[np.ndarray, np.ndarray]], low: np.ndarray, high: np.ndarray, rates: np.ndarray, seed: int
) -> Survey:
    rng = np.random.default_rng(seed)
    counts = np.zeros((4, *low.shape), np.int32)
    n_drawn = np.zeros(low.size, np.int64)
    draws = []
    for block, groups in blocks:
        ends = low.astype(block.dtype), high.astype(block.dtype)
        runs, values = bracket_block(block, groups.astype(np.int32), *ends, rates, rng.integers(2**63), counts)
        n_drawn += np.bincount(runs, minlength=low.size)
        # Copies, so that the kernel's buffers of a whole block's size are freed.
        draws.append((runs.copy(), values.copy()))
        del runs, values
    return Survey(counts, n_drawn.reshape(low.T.shape), _in_runs(append_values, draws, n_drawn))


def _in_runs(
    append: Callable[..., None], draws: list[tuple[np.ndarray, np.ndarray]], lengths: np.ndarray
) -> np.ndarray:
    """The values of all draws, put into runs of these `lengths` by the kernel `append`. Empties the list."""
    # One spare value, so that an empty last run can be indexed.
    values = np.zeros(lengths.sum() + 1, draws[0][1].dtype)
    cursors = lengths.cumsum() - lengths
    while draws:
        append(*draws.pop(), cursors, values)
    return values


def _narrow(brackets: Brackets, sizes: np.ndarray, *surveys: Survey) -> Brackets:
    """The medians that these surveys settle, and the next brackets of the others."""
    below_low, up_to_low, below_high, up_to_high = np.sum([survey.counts for survey in surveys], axis=0)
    n_inside = np.maximum(below_high - up_to_low, 1)
    draw = SortedDraw.of(surveys)

    def value_of_rank(rank: np.ndarray) -> np.ndarray:
        """Known if it is an end of the bracket, or lies inside and the whole inside was drawn; else NaN."""
        inside = np.where(draw.lengths == n_inside, draw.at(rank - up_to_low, np.nan), np.nan)
        zones = [rank < below_low, rank < up_to_low, rank < below_high, rank < up_to_high]
        return np.select(zones, [np.nan, brackets.low, inside, brackets.high], np.nan)

    # A median is the mean of the two middle values, which are one and the same in a group of odd size.
    lower_rank, upper_rank = (sizes - 1) // 2, sizes // 2
    middle = value_of_rank(lower_rank) / 2 + value_of_rank(upper_rank) / 2
    medians = np.where(brackets.is_open, middle, brackets.medians)

    # Those two have expected ranks in the draw too, with a standard error of at most half the root of its length.
    margin = SAFETY / 2 * np.sqrt(draw.lengths) + 1
    drawn_share = draw.lengths / n_inside
    first = np.floor((lower_rank - up_to_low) * drawn_share - margin).astype(int)
    last = np.ceil((upper_rank - up_to_low) * drawn_share + margin).astype(int)
    share_left = np.minimum((last - first) / np.maximum(draw.lengths, 1), 1)

    # A bracket that has missed its median is not narrowed, but opened on that side.
    is_too_high = lower_rank < below_low
    is_too_low = upper_rank >= up_to_high
    has_missed = is_too_high | is_too_low
    low = np.select([is_too_high, has_missed], [-np.inf, brackets.low], draw.at(first, brackets.low))
    high = np.select([is_too_low, has_missed], [np.inf, brackets.high], draw.at(last, brackets.high))
    return Brackets(medians, low, high, np.where(has_missed, sizes, n_inside * share_left))
