"""Normalising counts, a block at a time."""

import numpy as np
from scipy import sparse

from pilot_dask.engine import Block, Blocks, share
from pilot_dask.engine.block import as_sparse
from pilot_dask.kernels.sparse import normalize_rows, take_columns

COUNTS_PER_CELL = 10_000


def normalized(blocks: Blocks, kind: str, genes: np.ndarray | None = None) -> Blocks:
    """`rawn`: counts over the cell's total. `log1n`: log2(1 + x) over the cell's total of those.
    `log1p`: log(1 + counts per 10,000). `none`: as they are.

    Totals are over all genes that are not NaN; `genes` are taken afterwards. An empty cell stays zero.
    """
    if kind == "none" and genes is None:
        return blocks
    n_features = blocks.n_features if genes is None else len(genes)
    return blocks.map(normalize_block, kind, share(genes), n_features=n_features)


def normalize_block(block: Block, kind: str, genes: np.ndarray | None = None) -> Block:
    if kind == "none":
        return _columns(block, genes)
    rows = as_sparse(block)
    rest = np.zeros(rows.shape[0])
    if kind != "log1n" and genes is not None:
        # The other genes matter only to the totals, which saves most of the logarithms.
        rows, rest = split_genes(rows, genes)
        genes = None
    total_before_log = COUNTS_PER_CELL if kind == "log1p" else 0
    values = normalize_rows(rows.data, rows.indptr, rest, kind == "log1n", float(total_before_log))
    rows = sparse.csr_matrix((values, rows.indices, rows.indptr), rows.shape)
    return _columns(rows.toarray() if isinstance(block, np.ndarray) else rows, genes)


def without_features(blocks: Blocks, columns: np.ndarray) -> Blocks:
    """With these columns 0 in every cell, so that they are in no cell's total."""
    return blocks.map(_blank, columns) if len(columns) else blocks


def split_genes(rows: sparse.csr_matrix, genes: np.ndarray) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Some distinct genes, and each cell's sum of all others that are not NaN."""
    places = np.full(rows.shape[1], -1, np.int32)
    places[genes] = np.arange(len(genes))
    *arrays, rest = take_columns(rows.data, rows.indices, rows.indptr, places)
    chosen = sparse.csr_matrix(tuple(arrays), (rows.shape[0], len(genes)))
    if (np.diff(genes) < 0).any():
        chosen.sort_indices()
    return chosen, rest


def with_rest(block: Block, genes: np.ndarray) -> Block:
    """Some genes, and a last column with the sum of all others. Each cell keeps its total."""
    if isinstance(block, np.ndarray):
        chosen = block.take(genes, axis=1)
        rest = np.nansum(block, axis=1, dtype=float) - np.nansum(chosen, axis=1, dtype=float)
        return np.column_stack([chosen, rest.astype(block.dtype)])
    rows, rest = split_genes(block, genes)
    return sparse.hstack([rows, sparse.csr_matrix(rest.astype(block.dtype)[:, None])], format="csr")


def _columns(block: Block, genes: np.ndarray | None) -> Block:
    if genes is None:
        return block
    if isinstance(block, np.ndarray):
        return block.take(genes, axis=1)
    chosen = block[:, genes]
    chosen.sort_indices()
    return chosen


def _blank(block: Block, columns: np.ndarray) -> Block:
    blanked = block.copy()
    if isinstance(blanked, np.ndarray):
        blanked[:, columns] = 0
    else:
        blanked.data[np.isin(blanked.indices, columns)] = 0
    return blanked
