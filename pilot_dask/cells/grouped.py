"""Sums over groups of cells. A task holds only the groups that it meets: a few, in an atlas sorted by sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pilot_dask.engine import Block, Blocks, Engine

# Sums this small are cheaper to hold whole than to find the groups of.
FEW_VALUES = 2**17
CODES_AT_ONCE = 2**16


class Totals(NamedTuple):
    """`sums[i]` belongs to `groups[i]`. The groups rise."""

    groups: np.ndarray
    sums: np.ndarray

    def for_all(self, n_groups: int) -> np.ndarray:
        if len(self.groups) == n_groups:
            return self.sums
        sums = np.zeros((n_groups, *self.sums.shape[1:]))
        sums[self.groups] = self.sums
        return sums


def grouped_sums(
    add_block: Callable[..., None],
    blocks: Blocks,
    groups: np.ndarray,
    shape: tuple[int, ...],
    *common: Any,
    per_group: Sequence[np.ndarray] = (),
    engine: Engine,
    label: str,
) -> np.ndarray:
    """Sums of this `shape`, whose first axis is the group.

    `add_block(block, places, sums, *per_group, *common)` adds each row to `sums[place]`. The arrays `per_group`
    reach it cut so that the places index them too.
    """
    lanes = []
    for rows, part in blocks.split(engine.n_lanes):
        is_small = math.prod(shape) <= FEW_VALUES
        present = np.arange(shape[0]) if is_small else groups_in(groups[rows], shape[0])
        arguments = *(each[present] for each in per_group), *common
        lanes.append(part.lane(_sum_groups, add_block, present, shape[1:], arguments, per_row=[groups[rows]]))
    return engine.reduce(lanes, merge, label).for_all(shape[0])


def group_sizes(groups: np.ndarray, n_groups: int) -> np.ndarray:
    """`np.bincount` a piece at a time, since it first widens all codes to eight bytes."""
    step = max(CODES_AT_ONCE, 4 * n_groups)
    pieces = (np.bincount(groups[at : at + step], minlength=n_groups) for at in range(0, len(groups), step))
    return sum(pieces, np.zeros(n_groups, np.int64))


def groups_in(groups: np.ndarray, n_groups: int) -> np.ndarray:
    return np.flatnonzero(group_sizes(groups, n_groups))


def places_among(present: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's group as a position in `present`."""
    table = np.empty(present[-1] + 1, np.int64)
    table[present] = np.arange(len(present))
    return table[groups]


def merge(*parts: Totals) -> Totals:
    groups = np.unique(np.concatenate([part.groups for part in parts]))
    sums = np.zeros((len(groups), *parts[0].sums.shape[1:]))
    for part in parts:
        # A run of neighbours at a time, which needs no copy.
        places = np.searchsorted(groups, part.groups)
        gaps = np.flatnonzero(np.diff(places) > 1) + 1
        for start, stop in pairwise([0, *gaps, len(places)]):
            sums[places[start] : places[start] + stop - start] += part.sums[start:stop]
    return Totals(groups, sums)


def group_members(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each group that occurs, with its rows."""
    # Narrow codes sort in one pass.
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    ordered = groups[order]
    starts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    return zip(ordered[starts].tolist(), np.split(order, starts[1:]))


def _sum_groups(
    parts: Iterator[tuple[Block, np.ndarray]],
    add_block: Callable[..., None],
    present: np.ndarray,
    shape: tuple[int, ...],
    arguments: tuple[Any, ...],
) -> Totals:
    sums = np.zeros((len(present), *shape))
    for block, groups in parts:
        add_block(block, places_among(present, groups), sums, *arguments)
    return Totals(present, sums)
