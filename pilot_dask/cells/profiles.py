"""Reducing the cells' expression to what the gene tests need: one pass for as many states as memory holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pilot_dask.cells.grouped import Totals, groups_in, merge, places_among
from pilot_dask.cells.normalize import normalize_block
from pilot_dask.engine import Block, Blocks, Engine, Task, share, task
from pilot_dask.engine.block import as_sparse
from pilot_dask.engine.memory import BASELINE_BYTES
from pilot_dask.engine.tasks import add, fold
from pilot_dask.errors import InputError
from pilot_dask.kernels.sparse import add_moments, add_rows

MIN_DETECTED = 0.05
ALL = -1


@dataclass(frozen=True)
class Profile:
    """One state, or all cells: samples x the `genes` that are detected in it.

    `means` are of normalised expression, `spread` is its variance between the cells of a sample, and `counts`
    are summed raw counts. `others` is the mean of all other cells about their own states' means, so that it does
    not follow the proportions. `peers` is the pseudobulk of the state's peers, if it has any.
    """

    genes: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    spread: np.ndarray
    counts: np.ndarray | None
    others: "Profile | None" = None
    peers: "Profile | None" = None


@dataclass(frozen=True)
class Layout:
    """What one pass sums. `sizes` is samples x states; each of the `pools` is a set of states summed together."""

    sizes: np.ndarray
    pools: Sequence[tuple[int, ...]]
    n_genes: int
    is_counts: bool


class Sums(NamedTuple):
    """Samples x pools x (normalised values, counts) x genes, where the last pool is all cells; and states x genes x
    (sum, sum of squares, cells that detect it)."""

    by_sample: list[Totals]
    by_state: np.ndarray


def state_profiles(
    blocks: Blocks,
    is_counts: bool,
    samples: np.ndarray,
    states: np.ndarray,
    sizes: np.ndarray,
    peers: dict[int, tuple[int, ...]],
    engine: Engine,
) -> Iterator[dict[int, Task]]:
    """Tasks for the profile of each state in `peers` (or of ALL), a pass at a time."""
    runs = [(rows, run, groups_in(samples[rows], len(sizes))) for rows, run in blocks.split(engine.n_lanes)]
    n_held = sum(len(present) for *_, present in runs) + 1.5 * len(sizes)
    per_pool, room = 8 * (1 + is_counts) * n_held * blocks.n_features, 0.8 * (engine.worker_memory - 2 * BASELINE_BYTES)
    waiting = list(peers)
    while waiting:
        batch, pools = list[int](), list[tuple[int, ...]]()
        while waiting and (not batch or per_pool * (len(pools) + 2) < room):
            batch.append(state := waiting.pop(0))
            pools += [pool for pool in ((state,), peers[state]) if pool not in ((), (ALL,), *pools)]
        layout = share(Layout(sizes, pools, blocks.n_features, is_counts))
        lanes = [run.lane(_sum_lane, own, layout, per_row=[samples[rows], states[rows]]) for rows, run, own in runs]
        [sums] = engine.persist([fold(_merge_lanes, lanes)], "Summing genes")
        yield {state: task(_profile, sums, layout, state, peers[state]) for state in batch}


def _sum_lane(parts: Iterator[tuple[Block, np.ndarray, np.ndarray]], present: np.ndarray, layout: Layout) -> Sums:
    n_states, n_pools = layout.sizes.shape[1], len(layout.pools) + 1
    by_sample = np.zeros((len(present), n_pools, 1 + layout.is_counts, layout.n_genes))
    by_state, lines = np.zeros((n_states, layout.n_genes, 3)), by_sample.reshape(-1, layout.n_genes)
    # A state is in at most two pools besides the last: its own, and one of peers.
    pools_of = np.full((3, n_states), -1)
    pools_of[2] = n_pools - 1
    for at, pool in enumerate(layout.pools):
        pools_of[int(pools_of[0, list(pool)].max() >= 0), list(pool)] = at
    for block, samples, states in parts:
        raw, places = as_sparse(block), places_among(present, samples)
        values = np.asarray((normalize_block(raw, "log1p") if layout.is_counts else raw).data, float)
        layers = [values, raw.data] if layout.is_counts else [values]
        for pools in pools_of[pools_of.max(axis=1) >= 0][:, states]:
            for at, layer in enumerate(layers):
                targets = np.where(pools < 0, -1, (places * n_pools + pools) * len(layers) + at)
                add_rows(layer, raw.indices, raw.indptr, targets, lines)
        add_moments(values, raw.indices, raw.indptr, states.astype(np.int64), by_state)
    return Sums([Totals(present, by_sample)], by_state)


def _merge_lanes(*parts: Sums) -> Sums:
    pieces = [piece for part in parts for piece in part.by_sample]
    samples = np.concatenate([piece.groups for piece in pieces])
    # Pieces that hardly overlap would only be copied.
    pieces = [merge(*pieces)] if len(samples) > 1.5 * len(np.unique(samples)) else pieces
    return Sums(pieces, add(*(part.by_state for part in parts)))


def _profile(sums: Sums, layout: Layout, state: int, peers: tuple[int, ...]) -> Profile:
    sizes, (totals, squares, detected) = layout.sizes, sums.by_state.transpose(2, 0, 1)
    if not np.isfinite(squares).all():
        raise InputError("The expression matrix holds NaN or infinite values. Name another with --layer.")
    everyone = tuple(range(sizes.shape[1]))
    own = everyone if state == ALL else (state,)
    genes = np.flatnonzero(detected[list(own)].sum(axis=0) >= max(MIN_DETECTED * sizes[:, own].sum(), 1))

    def by_sample(at: int, layer: int) -> np.ndarray:
        pieces = (Totals(piece.groups, piece.sums[:, at, layer].take(genes, axis=1)) for piece in sums.by_sample)
        return merge(*pieces).for_all(len(sizes))

    def pooled(pool: tuple[int, ...]) -> Profile:
        at, n = layout.pools.index(pool) if pool in layout.pools else -1, sizes[:, pool].sum(axis=1)
        summed = by_sample(at, 0)
        means = summed / np.maximum(n, 1)[:, None]
        within = squares[list(pool)][:, genes].sum(axis=0) - (summed * means).sum(axis=0)
        spread = np.maximum(within, 0) / max(n.sum() - np.count_nonzero(n), 1)
        return Profile(genes, n, means, spread, by_sample(at, 1) if layout.is_counts else None)

    profile, rest = pooled(own), np.isin(everyone, own, invert=True)
    if not rest.any():
        return profile
    n = sizes[:, rest].sum(axis=1)
    state_means = totals[rest][:, genes] / np.maximum(sizes[:, rest].sum(axis=0), 1)[:, None]
    excess = by_sample(-1, 0) - profile.sizes[:, None] * profile.means - sizes[:, rest] @ state_means
    spread = np.maximum(squares[rest][:, genes] - totals[rest][:, genes] * state_means, 0).sum(axis=0) / max(n.sum(), 1)
    others = Profile(genes, n, excess / np.maximum(n, 1)[:, None], spread, None)
    return replace(profile, others=others, peers=pooled(peers) if peers else None)
