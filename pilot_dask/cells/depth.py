"""Evening out the samples' sequencing depth, by thinning the deeper ones' counts.

Log counts per 10,000 still rise with depth, by another amount for each gene and state. Regressing on the cells' depth
does not undo that, since within a sample the deep cells are also the large ones. Thinning does.
"""

import numpy as np
from scipy import sparse

from pilot_dask.cells.draw import pair_codes
from pilot_dask.cells.normalize import COUNTS_PER_CELL, split_genes
from pilot_dask.engine import Block, Blocks, share
from pilot_dask.engine.block import as_sparse
from pilot_dask.kernels.depth import thinned_values
from pilot_dask.kernels.sparse import normalize_rows

# Samples are thinned to this quantile of their depths. One failed library never is the measure of a cohort.
SHALLOW = 0.1
# The depth of a state in a sample leans on that of the whole sample, as if by this many cells.
PRIOR_CELLS = 20


def target_depths(totals: np.ndarray, samples: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Each state's mean log of a cell's total count, in a shallow sample."""
    sizes, log_sums = _by_sample_and_state(totals, samples, states, int(states.max()) + 1)
    levels = log_sums.sum(axis=0) / np.maximum(sizes.sum(axis=0), 1)
    offsets = (log_sums - sizes * levels).sum(axis=1) / sizes.sum(axis=1)
    return levels + np.quantile(offsets, SHALLOW, method="higher")


def thinning_rates(totals: np.ndarray, samples: np.ndarray, states: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The share of each cell's reads to keep. It is the same for a sample's cells of one state."""
    sizes, log_sums = _by_sample_and_state(totals, samples, states, len(targets))
    excess_sums = log_sums - sizes * targets
    of_sample = excess_sums.sum(axis=1, keepdims=True) / sizes.sum(axis=1, keepdims=True)
    excess = (excess_sums + PRIOR_CELLS * of_sample) / (sizes + PRIOR_CELLS)
    return np.exp(-np.maximum(excess, 0)).astype(np.float32)[samples, states]


def thinned_logs(counts: Blocks, rates: np.ndarray, genes: np.ndarray | None) -> Blocks:
    """log(1 + counts per 10,000) of some genes, after thinning."""
    n_genes = counts.n_features if genes is None else len(genes)
    return counts.map(_thinned_logs, share(genes), per_row=[rates], n_features=n_genes, is_sparse=True)


def _by_sample_and_state(
    totals: np.ndarray, samples: np.ndarray, states: np.ndarray, n_states: int
) -> tuple[np.ndarray, np.ndarray]:
    """The number of cells, and the sum of the logs of their totals."""
    shape = int(samples.max()) + 1, n_states
    groups = pair_codes(samples, states, *shape)
    sizes = np.bincount(groups, minlength=np.prod(shape))
    log_sums = np.bincount(groups, np.log(np.maximum(totals, 1), dtype=float), np.prod(shape))
    return sizes.reshape(shape), log_sums.reshape(shape)


def _thinned_logs(block: Block, rates: np.ndarray, genes: np.ndarray | None) -> sparse.csr_matrix:
    chosen, rest = split_genes(as_sparse(block), np.arange(block.shape[1]) if genes is None else genes)
    thinned = thinned_values(chosen.data, chosen.indices, chosen.indptr, rates)
    # The other genes matter only to the total, so their expected number of reads will do.
    values = normalize_rows(thinned, chosen.indptr, rates * rest, False, float(COUNTS_PER_CELL))
    return sparse.csr_matrix((values, chosen.indices, chosen.indptr), chosen.shape)
