"""Normalising counts, a block at a time."""

import numpy as np
from scipy import sparse

from pilot_dask.engine import Block, Blocks, share
from pilot_dask.engine.block import as_sparse
from pilot_dask.kernels.sparse import normalize_rows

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
    if kind != "none":
        rows = as_sparse(block)
        values = normalize_rows(rows.data, rows.indptr, kind == "log1n", float(COUNTS_PER_CELL * (kind == "log1p")))
        rows = sparse.csr_matrix((values, rows.indices, rows.indptr), rows.shape)
        block = rows.toarray() if isinstance(block, np.ndarray) else rows
    return block if genes is None else _columns(block, genes)


def _columns(block: Block, genes: np.ndarray) -> Block:
    return block.take(genes, axis=1) if isinstance(block, np.ndarray) else block[:, genes].sorted_indices()
