"""The first pass over a matrix: missing values, empty droplets, and what the choice of genes will need."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pilot_dask.cells.grouped import group_members
from pilot_dask.engine import Block, Blocks, Engine
from pilot_dask.engine.block import as_sparse
from pilot_dask.kernels.tally import tally_rows

# Nearly all counts are below this, and are tallied in a plain table.
SMALL_COUNT = 16
LARGEST_COUNT = 2**31 - 2
# To keep a feature, samples with up to this share of the cells are given up.
NEGLIGIBLE_SHARE = 0.01
# A sample is unfiltered if this share of its barcodes have next to no counts: at most so many, and a fiftieth of
# what its fullest cells have.
EMPTY_SHARE = 0.25
NEXT_TO_NONE = 10
FULL_TO_EMPTY = 50
# Cell Ranger's first rule: a cell has at least a tenth of the counts of the cells' 99th percentile.
FULL_QUANTILE = 0.99
FULL_TO_FAINT = 10
CELLS_AT_FIRST = 3_000
MOST_ROUNDS = 10


@dataclass(frozen=True)
class Tally:
    """How many cells have each whole count of each gene. It stands in for further passes over the cells."""

    genes: np.ndarray
    counts: np.ndarray
    n_cells: np.ndarray

    def sums(self, n_genes: int, ceiling: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each gene's sum and sum of squares, with no count above the gene's `ceiling`."""
        values = self.counts.astype(float) if ceiling is None else np.minimum(self.counts, ceiling[self.genes])
        weighted = values * self.n_cells
        return np.bincount(self.genes, weighted, n_genes), np.bincount(self.genes, weighted * values, n_genes)

    def among(self, genes: np.ndarray) -> "Tally":
        """That of some genes, which are in order."""
        is_kept = np.isin(self.genes, genes)
        return Tally(np.searchsorted(genes, self.genes[is_kept]), self.counts[is_kept], self.n_cells[is_kept])


def count_up(blocks: Blocks, engine: Engine) -> tuple[np.ndarray, Tally | None]:
    """Each cell's total, which is not finite if one of its values is not; and the tally, if all counts are whole."""
    totals, table = engine.reduce(blocks.each(_count_block), _merge, "Checking cells")
    if table is None:
        return totals, None
    entries = table.tocoo()
    return totals, Tally(entries.row, entries.col, entries.data)


def absent_features(blocks: Blocks, samples: np.ndarray, is_finite: np.ndarray, engine: Engine) -> np.ndarray:
    """The features that were not measured in some samples, as after an outer join. They are better lost than those."""
    sizes = np.bincount(samples)
    has_no_finite_cell = np.bincount(samples[is_finite], minlength=len(sizes)) == 0
    is_suspect = has_no_finite_cell[samples]
    if not is_suspect.any():
        return np.zeros(0, int)
    tasks = blocks.select(is_suspect).each(_count_missing, len(sizes), per_row=[samples[is_suspect]])
    missing = engine.reduce(tasks, _add_sparse, "Finding missing values").tocoo()
    is_lacked = missing.data == sizes[missing.row]
    lacking, lacked = missing.row[is_lacked], missing.col[is_lacked]
    # A sample that lacks everything is lost in any case.
    can_be_saved = np.bincount(lacking, minlength=len(sizes)) < blocks.n_features
    cells_at_stake = np.bincount(lacked, np.where(can_be_saved, sizes, 0)[lacking], blocks.n_features)
    return np.flatnonzero(cells_at_stake > NEGLIGIBLE_SHARE * len(samples))


def empty_droplets(totals: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Which barcodes of the unfiltered samples hold no cell."""
    is_empty = np.zeros(len(totals), bool)
    for _, rows in group_members(samples):
        own = np.nan_to_num(totals[rows], posinf=0)
        if np.mean(own <= NEXT_TO_NONE) <= EMPTY_SHARE:
            continue
        full = _total_of_full_cells(own)
        if np.mean(own <= min(NEXT_TO_NONE, full / FULL_TO_EMPTY)) > EMPTY_SHARE:
            is_empty[rows] = own < full / FULL_TO_FAINT
    return is_empty


def _total_of_full_cells(totals: np.ndarray) -> float:
    """The quantile depends on the number of cells, and that on the quantile, so both are refined in turn."""
    falling = np.sort(totals)[::-1]
    n_cells = min(CELLS_AT_FIRST, len(falling))
    for _ in range(MOST_ROUNDS):
        full = float(np.quantile(falling[:n_cells], FULL_QUANTILE))
        n_cells = max(1, int(np.count_nonzero(falling >= full / FULL_TO_FAINT)))
    return full


def _count_block(block: Block) -> tuple[np.ndarray, sparse.csr_matrix | None]:
    """The rows' totals, and a table of genes x counts."""
    rows = as_sparse(block)
    totals = np.empty(rows.shape[0], np.float32)
    small = np.zeros((SMALL_COUNT, rows.shape[1]), np.int32)
    rest = np.empty(rows.nnz, np.int64)
    rest = rest[: tally_rows(rows.data, rows.indices, rows.indptr, totals, small, rest)]
    large = rows.data[rest]
    if not ((large > 0) & (large < LARGEST_COUNT) & (large == large.round())).all():
        return totals, None
    small_counts, small_genes = np.divmod(np.flatnonzero(small > 0), rows.shape[1])
    genes = np.concatenate([small_genes, rows.indices[rest]])
    counts = np.concatenate([small_counts, large.astype(np.int64)])
    n_cells = np.concatenate([small[small_counts, small_genes], np.ones(len(rest), np.int64)])
    return totals, sparse.csr_matrix((n_cells, (genes, counts)), (rows.shape[1], LARGEST_COUNT + 1))


def _merge(*parts: tuple[np.ndarray, sparse.csr_matrix | None]) -> tuple[np.ndarray, sparse.csr_matrix | None]:
    totals, tables = zip(*parts)
    return np.concatenate(totals), None if any(table is None for table in tables) else _add_sparse(*tables)


def _count_missing(block: Block, samples: np.ndarray, n_samples: int) -> sparse.csr_matrix:
    """Samples x features."""
    entries = as_sparse(block).tocoo()
    is_missing = ~np.isfinite(entries.data)
    places = samples[entries.row[is_missing]], entries.col[is_missing]
    return sparse.csr_matrix((np.ones(is_missing.sum(), np.int64), places), (n_samples, block.shape[1]))


def _add_sparse(first: sparse.csr_matrix, *others: sparse.csr_matrix) -> sparse.csr_matrix:
    return sum(others, first)
