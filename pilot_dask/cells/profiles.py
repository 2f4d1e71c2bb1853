"""Reducing the cells' expression to sums for each sample and state: one pass for as many states as memory holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pilot_dask import schema
from pilot_dask.cells.grouped import Totals, group_sizes, groups_in, merge, places_among
from pilot_dask.cells.normalize import COUNTS_PER_CELL
from pilot_dask.engine import Block, Blocks, Engine, Task, share, task
from pilot_dask.engine.memory import BASELINE_BYTES
from pilot_dask.engine.tasks import add, fold
from pilot_dask.io.scale import NARROW
from pilot_dask.io.sources.base import Scale
from pilot_dask.kernels.profiles import add_gene_moments, row_summaries
from pilot_dask.kernels.sparse import add_rows

# The share of a state's cells in which a gene of a transcriptome must be seen.
MIN_DETECTED = 0.02
# Single precision holds the counts of this many cells exactly, or very nearly.
CELLS_FOR_SINGLE_PRECISION = 2**16
# Lanes are added up when they hold each sample this many times over. Otherwise they would only be copied.
OVERLAP_TO_MERGE = 1.5
LITTLE_OVERLAP = 1.15
FINE_LANES = 8
# Hardly more genes than this are detected in one state. Its tests hold this many arrays of them at once.
MOST_DETECTED = 10_000
COPIES_TO_TEST = 12
# The share of the room that several tests at once may take from the sums.
SHARE_FOR_TESTS = 0.4


@dataclass(frozen=True)
class Reading:
    """How the values of a matrix are summed and compared."""

    scale: Scale
    n_features: int

    @property
    def is_wide(self) -> bool:
        return self.n_features > NARROW

    @property
    def is_tallied(self) -> bool:
        """Whether the values are counts, or were made from counts, and so are noisier at a lower depth."""
        return self.scale in ("counts", "log", "log2") or (self.scale == "linear" and self.is_wide)

    @property
    def is_relative(self) -> bool:
        """Whether each value is a share of a library, so that one gene's rise lowers all the others."""
        return self.scale == "counts" or (self.is_tallied and self.is_wide)

    def rows(self, block: Block) -> sparse.csr_matrix:
        """The block with any logarithm undone."""
        if isinstance(block, np.ndarray) and not self.is_wide:
            # A panel has few zeros, which are not worth looking for.
            n_rows, width = block.shape
            layout = np.tile(np.arange(width), n_rows), width * np.arange(n_rows + 1)
            block = sparse.csr_matrix((block.ravel(), *layout), block.shape)
        rows = sparse.csr_matrix(block)
        values = np.asarray(rows.data, float)
        if self.scale in ("log", "log2"):
            values = np.expm1(values * np.log(2) if self.scale == "log2" else values)
        return sparse.csr_matrix((values, rows.indices, rows.indptr), rows.shape)

    def depths(self, rows: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's exposure, over which its values are normalised ones; and what one count has become in it."""
        ones = np.ones(rows.shape[0])
        if not self.is_tallied:
            return ones, ones
        totals, smallest = row_summaries(rows.data, rows.indptr)
        return (totals / COUNTS_PER_CELL, ones) if self.scale == "counts" else (ones, smallest)


@dataclass(frozen=True)
class Pool:
    """Cells that are summed together: the `members` among the groups of one labelling.

    `peers` are groups of the same labelling to compare them with.
    """

    name: str
    labelling: int
    members: tuple[int, ...]
    peers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Labels:
    """Each cell's sample, and its group in each labelling: its state, and perhaps also its annotated type."""

    samples: np.ndarray
    n_samples: int
    groups: Sequence[np.ndarray]
    n_groups: Sequence[int]

    @property
    def everyone(self) -> Pool:
        """All cells, as the groups of the last labelling."""
        return Pool(schema.ALL_CELLS, len(self.groups) - 1, tuple(range(self.n_groups[-1])))


@dataclass(frozen=True)
class Profile:
    """The cells of one pool, by sample.

    Attributes
    ----------
    genes
        The matrix's columns that are detected in these cells.
    sizes
        Each sample's number of cells.
    sums, exposure
        Samples x genes, and one number for each sample. Their ratio is the mean normalised expression. Tallied
        values are summed as counts.
    spread
        For each gene, the sampling variance of that ratio at an exposure of 1.
    expected
        That ratio, if each of the pool's groups were alike in all samples. It follows their proportions.
    detected
        The share of the cells in which each gene is not 0.
    others, peers
        The same genes in all other cells, and in the pool's peers.
    n_incomplete
        How many genes were left out because some cells have no value for them.
    """

    genes: np.ndarray
    sizes: np.ndarray
    sums: np.ndarray
    exposure: np.ndarray
    spread: np.ndarray
    expected: np.ndarray
    detected: np.ndarray
    others: "Profile | None" = None
    peers: "Profile | None" = None
    n_incomplete: int = 0

    def of_genes(self, chosen: np.ndarray) -> "Profile":
        by_gene = ("genes", "sums", "spread", "expected", "detected")
        return replace(self, others=None, peers=None, **{name: getattr(self, name)[..., chosen] for name in by_gene})

    @property
    def means(self) -> np.ndarray:
        """0 for a sample without cells."""
        return _ratio(self.sums, self.exposure[:, None])

    @property
    def overall(self) -> np.ndarray:
        """Each gene's mean over all samples."""
        return _ratio(self.sums.sum(axis=0), self.exposure.sum())

    @property
    def noise(self) -> np.ndarray:
        """The sampling variance of the `means`."""
        return _ratio(self.spread, self.exposure[:, None])


@dataclass(frozen=True)
class _Layout:
    """What one pass sums for each sample: the `totals`, each a labelling and some of its groups, and last all cells."""

    totals: Sequence[tuple[int, tuple[int, ...]]]
    n_samples: int
    n_groups: Sequence[int]
    reading: Reading
    dtype: type

    def targets(self) -> list[tuple[int, np.ndarray]]:
        """Labellings, each with the total that takes each of its groups, or -1. Totals that overlap get a turn each."""
        turns: list[tuple[int, np.ndarray]] = []
        for at, (labelling, members) in enumerate(self.totals):
            free = [table for own, table in turns if own == labelling and (table[list(members)] < 0).all()]
            if not free:
                free = [np.full(self.n_groups[labelling], -1)]
                turns.append((labelling, free[0]))
            free[0][list(members)] = at
        return [*turns, (0, np.full(self.n_groups[0], len(self.totals)))]


class _Sums(NamedTuple):
    """`by_sample` is samples x totals x genes, in pieces. The others have an array for each labelling."""

    by_sample: list[Totals]
    moments: tuple[np.ndarray, ...]  # groups x genes x (sum, sum of squares over exposure, cells that detect it)
    depths: tuple[np.ndarray, ...]  # samples x groups x (cells, exposure, sum of what one count has become)


def profile_passes(
    blocks: Blocks, reading: Reading, labels: Labels, pools: Sequence[Pool], engine: Engine
) -> Iterator[dict[str, Task]]:
    """For each pass over the cells: tasks for the profiles of some of the `pools`, and always of all cells."""
    # More lanes even out the threads' work, and cost little room where the cells are sorted by sample.
    for n_lanes in (max(FINE_LANES, engine.n_lanes), engine.n_lanes):
        runs = blocks.split(n_lanes)
        present = [groups_in(labels.samples[rows], labels.n_samples) for rows, _ in runs]
        n_rows = sum(map(len, present))
        if n_rows <= LITTLE_OVERLAP * labels.n_samples:
            break
    is_small = group_sizes(labels.samples, labels.n_samples).max() <= CELLS_FOR_SINGLE_PRECISION
    dtype = np.float32 if reading.scale == "counts" and is_small else np.float64

    if n_rows > OVERLAP_TO_MERGE * labels.n_samples:
        n_rows += 2 * labels.n_samples
    bytes_per_total = n_rows * blocks.n_features * np.dtype(dtype).itemsize
    shape = labels.n_samples, blocks.n_features
    tests = for_tests(engine, *shape).slots * bytes_to_test(*shape)
    room = engine.worker_memory - BASELINE_BYTES - tests
    batches = _batches(pools, labels, room // bytes_per_total)

    for number, batch in enumerate(batches, 1):
        layout = share(_Layout(_totals_of(batch, labels), labels.n_samples, labels.n_groups, reading, dtype))
        lanes = [
            run.lane(_sum_lane, own, layout, per_row=[each[rows] for each in (labels.samples, *labels.groups)])
            for (rows, run), own in zip(runs, present)
        ]
        label = "Summing genes" if len(batches) == 1 else f"Summing genes, pass {number} of {len(batches)}"
        [sums] = engine.persist([fold(_merge_lanes, lanes)], label)
        profiles = {pool.name: task(_profile, sums, layout, pool) for pool in (*batch, labels.everyone)}
        yield profiles
        # The next pass needs the room.
        profiles.clear()
        del sums


def bytes_to_test(n_samples: int, n_genes: int) -> int:
    """What the tests of one profile hold."""
    return COPIES_TO_TEST * np.dtype(float).itemsize * n_samples * min(n_genes, MOST_DETECTED)


def for_tests(engine: Engine, n_samples: int, n_genes: int) -> Engine:
    """The engine with as many threads as can test beside the sums. Another pass would cost more than they gain."""
    room = SHARE_FOR_TESTS * (engine.worker_memory - BASELINE_BYTES)
    return replace(engine, threads=int(np.clip(room // bytes_to_test(n_samples, n_genes), 1, engine.threads)))


def _totals_of(pools: Sequence[Pool], labels: Labels) -> list[tuple[int, tuple[int, ...]]]:
    """The distinct sums that the pools need, besides that of all cells."""
    wanted = [(pool.labelling, groups) for pool in pools for groups in (pool.members, pool.peers)]
    return [(at, groups) for at, groups in dict.fromkeys(wanted) if 0 < len(groups) < labels.n_groups[at]]


def _batches(pools: Sequence[Pool], labels: Labels, most_totals: int) -> list[list[Pool]]:
    batches: list[list[Pool]] = [[]]
    for pool in pools:
        held = _totals_of(batches[-1], labels)
        if held and len(_totals_of([*batches[-1], pool], labels)) >= max(most_totals, len(held) + 1):
            batches.append([])
        batches[-1].append(pool)
    return batches


def _sum_lane(parts: Iterator[tuple[np.ndarray, ...]], present: np.ndarray, layout: _Layout) -> _Sums:
    n_genes = layout.reading.n_features
    n_totals = len(layout.totals) + 1
    by_sample: np.ndarray = np.zeros((len(present), n_totals, n_genes), layout.dtype)
    moments = tuple(np.zeros((n_groups, n_genes, 3)) for n_groups in layout.n_groups)
    depths = tuple(np.zeros((layout.n_samples, n_groups, 3)) for n_groups in layout.n_groups)
    turns = layout.targets()

    for block, samples, *groups in parts:
        rows = layout.reading.rows(block)
        stored = rows.data, rows.indices, rows.indptr
        first_lines = n_totals * places_among(present, samples)
        for labelling, table in turns:
            totals = table[groups[labelling]]
            add_rows(*stored, np.where(totals < 0, -1, first_lines + totals), by_sample.reshape(-1, n_genes))

        exposures, counts_as = layout.reading.depths(rows)
        for codes, own_moments, own_depths in zip(groups, moments, depths):
            add_gene_moments(*stored, exposures, codes.astype(np.int64), own_moments)
            places = 3 * np.ravel_multi_index((samples, codes), own_depths.shape[:2])
            for at, values in enumerate((np.ones(len(codes)), exposures, counts_as)):
                np.add.at(own_depths.ravel(), places + at, values)
    return _Sums([Totals(present, by_sample)], moments, depths)


def _merge_lanes(*parts: _Sums) -> _Sums:
    pieces = [piece for part in parts for piece in part.by_sample]
    samples = np.concatenate([piece.groups for piece in pieces])
    if len(samples) > OVERLAP_TO_MERGE * len(np.unique(samples)):
        pieces = [merge(*pieces)]
    return _Sums(pieces, add(*(part.moments for part in parts)), add(*(part.depths for part in parts)))


def _profile(sums: _Sums, layout: _Layout, pool: Pool) -> Profile:
    moments = sums.moments[pool.labelling]
    depths = sums.depths[pool.labelling]
    is_complete = np.isfinite(moments).all(axis=(0, 2))
    is_tested = is_complete.copy()
    if layout.reading.is_wide:
        n_cells = depths[:, pool.members, 0].sum()
        is_tested &= moments[pool.members, :, 2].sum(axis=0) >= max(MIN_DETECTED * n_cells, 1)
    genes = np.flatnonzero(is_tested)

    def summed(groups: tuple[int, ...]) -> np.ndarray:
        at = -1 if len(groups) == len(moments) else layout.totals.index((pool.labelling, groups))
        pieces = (Totals(piece.groups, piece.sums[:, at].take(genes, axis=1)) for piece in sums.by_sample)
        return merge(*pieces).for_all(layout.n_samples)

    def pooled(groups: tuple[int, ...], totals: np.ndarray) -> Profile:
        return _pooled(genes, totals, moments[np.array(groups)[:, None], genes], depths[:, groups])

    own = summed(pool.members)
    everyone = tuple(range(len(moments)))
    rest = tuple(group for group in everyone if group not in pool.members)
    return replace(
        pooled(pool.members, own),
        others=pooled(rest, summed(everyone) - own) if rest else None,
        peers=pooled(pool.peers, summed(pool.peers)) if pool.peers else None,
        n_incomplete=int((~is_complete).sum()),
    )


def _pooled(genes: np.ndarray, sums: np.ndarray, moments: np.ndarray, depths: np.ndarray) -> Profile:
    """From the samples' sums over some groups, and those groups' parts of `_Sums`."""
    sizes, exposure, counts_as = depths.sum(axis=1).T
    between_samples = (sums * _ratio(sums, exposure[:, None])).sum(axis=0)
    within_samples = np.maximum(moments[:, :, 1].sum(axis=0) - between_samples, 0)
    spread = within_samples / max(sizes.sum() - np.count_nonzero(sizes), 1)

    group_means = _ratio(moments[:, :, 0], depths[:, :, 1].sum(axis=0)[:, None])
    if len(group_means) == 1:
        expected = np.broadcast_to(group_means, sums.shape)
    else:
        expected = _ratio(depths[:, :, 1], exposure[:, None]) @ group_means

    # Normalised values become counts again, on average, so that their noise shows. For all others this is 1.
    to_counts = _ratio(sizes, counts_as)
    spread = spread * _ratio(sizes.sum(), counts_as.sum())
    detected = _ratio(moments[:, :, 2].sum(axis=0), sizes.sum())
    return Profile(
        genes, sizes.astype(int), sums * to_counts[:, None], exposure * to_counts, spread, expected, detected
    )


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
