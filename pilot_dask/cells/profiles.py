"""Reducing the cells' expression to what the gene tests need: one pass for as many states as memory holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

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
    per_pool = 8 * (1 + is_counts) * len(sizes) * blocks.n_features
    room = 0.8 * (engine.worker_memory - 2 * BASELINE_BYTES) / (engine.n_lanes + 1.5)
    waiting = list(peers)
    while waiting:
        batch, pools = list[int](), list[tuple[int, ...]]()
        while waiting and (not batch or per_pool * (len(pools) + 2) < room):
            batch.append(state := waiting.pop(0))
            pools += [pool for pool in ((state,), peers[state]) if pool not in ((), (ALL,), *pools)]
        layout = share(Layout(sizes, pools, blocks.n_features, is_counts))
        [sums] = engine.persist(
            [fold(add, blocks.lanes(_sum_lane, engine.n_lanes, layout, per_row=[samples, states]))], "Summing genes"
        )
        yield {state: task(_profile, sums, layout, state, peers[state]) for state in batch}


def _sum_lane(parts: Iterator[tuple[Block, np.ndarray, np.ndarray]], layout: Layout) -> tuple[np.ndarray, ...]:
    """Normalised values and counts by pool and sample (the last pool is all cells), and moments by state."""
    (n_samples, n_states), n_pools = layout.sizes.shape, len(layout.pools)
    by_sample = np.zeros((1 + layout.is_counts, (n_pools + 1) * n_samples, layout.n_genes))
    by_state = np.zeros((n_states, layout.n_genes, 3))
    # A state is in at most two pools: its own, and one of peers.
    places = np.full((3, n_states), -1)
    places[2] = n_pools
    for at, pool in enumerate(layout.pools):
        places[int(places[0, list(pool)].max() >= 0), list(pool)] = at
    for block, samples, states in parts:
        raw = as_sparse(block)
        values = np.asarray((normalize_block(raw, "log1p") if layout.is_counts else raw).data, float)
        layers = [values, raw.data][: len(by_sample)]
        for place in places[places.max(axis=1) >= 0][:, states]:
            for layer, sums in zip(layers, by_sample):
                add_rows(layer, raw.indices, raw.indptr, np.where(place < 0, -1, place * n_samples + samples), sums)
        add_moments(values, raw.indices, raw.indptr, states.astype(np.int64), by_state)
    return by_sample, by_state


def _profile(sums: tuple[np.ndarray, np.ndarray], layout: Layout, state: int, peers: tuple[int, ...]) -> Profile:
    sizes, (totals, squares, detected) = layout.sizes, sums[1].transpose(2, 0, 1)
    if not np.isfinite(squares).all():
        raise InputError("The expression matrix holds NaN or infinite values. Name another with --layer.")
    by_sample = sums[0].reshape(len(sums[0]), -1, len(sizes), layout.n_genes)
    everyone = tuple(range(sizes.shape[1]))
    own = everyone if state == ALL else (state,)
    genes = np.flatnonzero(detected[list(own)].sum(axis=0) >= max(MIN_DETECTED * sizes[:, own].sum(), 1))

    def pooled(pool: tuple[int, ...]) -> Profile:
        at, n = layout.pools.index(pool) if pool in layout.pools else -1, sizes[:, pool].sum(axis=1)
        summed = by_sample[:, at][:, :, genes]
        means = summed[0] / np.maximum(n, 1)[:, None]
        within = squares[list(pool)][:, genes].sum(axis=0) - (summed[0] * means).sum(axis=0)
        spread = np.maximum(within, 0) / max(n.sum() - np.count_nonzero(n), 1)
        return Profile(genes, n, means, spread, summed[1] if layout.is_counts else None)

    profile, rest = pooled(own), np.isin(everyone, own, invert=True)
    if not rest.any():
        return profile
    n = sizes[:, rest].sum(axis=1)
    state_means = totals[rest][:, genes] / np.maximum(sizes[:, rest].sum(axis=0), 1)[:, None]
    excess = by_sample[0, -1][:, genes] - profile.sizes[:, None] * profile.means - sizes[:, rest] @ state_means
    spread = np.maximum(squares[rest][:, genes] - totals[rest][:, genes] * state_means, 0).sum(axis=0) / max(n.sum(), 1)
    others = Profile(genes, n, excess / np.maximum(n, 1)[:, None], spread, None)
    return replace(profile, others=others, peers=pooled(peers) if peers else None)
