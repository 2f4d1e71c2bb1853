"""Normalising counts, a block at a time."""

import numpy as np
from scipy import sparse

from pilot_dask.engine import Block, Blocks, share

COUNTS_PER_CELL = 10_000


def normalized(blocks: Blocks, kind: str, genes: np.ndarray | None = None) -> Blocks:
    """`rawn`: counts over the cell's total. `log1n`: log2(1 + x) over the cell's total of those.
    `log1p`: log(1 + counts per 10,000). `none`: as they are.

    Totals are over all genes; `genes` are taken afterwards. An empty cell stays zero.
    """
    if kind == "none" and genes is None:
        return blocks
    return blocks.map(
        normalize_block, kind, share(genes), n_features=blocks.n_features if genes is None else len(genes)
    )


def normalize_block(block: Block, kind: str, genes: np.ndarray | None = None) -> Block:
    if kind == "none":
        return block if genes is None else _columns(block, genes)
    rows = sparse.csr_matrix(block)
    values = np.log2(1 + rows.data.astype(float)) if kind == "log1n" else rows.data.astype(float)
    rows = sparse.csr_matrix((values, rows.indices, rows.indptr), rows.shape)
    totals = rows @ np.ones(rows.shape[1])
    rows = rows if genes is None else rows[:, genes].sorted_indices()
    rows.data /= np.repeat(np.where(totals > 0, totals, 1), np.diff(rows.indptr))
    if kind == "log1p":
        rows.data = np.log1p(COUNTS_PER_CELL * rows.data)
    return rows.toarray() if isinstance(block, np.ndarray) else rows


def _columns(block: Block, genes: np.ndarray) -> Block:
    return block.take(genes, axis=1) if isinstance(block, np.ndarray) else block[:, genes].sorted_indices()
