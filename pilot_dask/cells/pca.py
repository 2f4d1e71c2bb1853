"""Exact principal components from a float64 Gram matrix, out of core."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from pilot_dask.engine import Block, Blocks, Engine, dense, share
from pilot_dask.engine.block import column_sums
from pilot_dask.kernels.sparse import add_gram

# Past this share of stored values, a dense product beats the sparse kernel.
DENSE_SHARE = 0.2
DENSE_ROWS = 2048


def principal_axes(blocks: Blocks, n_components: int, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the leading axes as columns. Each axis has its largest loading positive."""
    n, width = blocks.n_rows, blocks.n_features
    # Dense values may lie far from the origin, so they are summed about one of the cells.
    origin = np.zeros(width) if blocks.is_sparse else dense(blocks.take(np.array([0]), engine))[0].astype(float)
    lanes = [part.lane(_gram, origin) for _, part in blocks.split(engine.n_lanes)]
    sums, gram = engine.reduce(lanes, label="PCA")
    scatter = gram - np.outer(sums, sums / n)

    n_components = max(1, min(n_components, width, n - 1))
    _, rising = linalg.eigh(scatter, lower=True, subset_by_index=[width - n_components, width - 1])
    axes = rising[:, ::-1]
    largest_loadings = axes[np.abs(axes).argmax(axis=0), np.arange(n_components)]
    return origin + sums / n, axes * np.sign(largest_loadings)


def projected(blocks: Blocks, mean: np.ndarray, axes: np.ndarray) -> Blocks:
    return blocks.map(_project, share((mean, axes)), n_features=axes.shape[1], is_sparse=False)


def _gram(parts: Iterator[tuple[Block]], origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of the cells less `origin`, and of their products, of which only the lower triangle is whole."""
    sums = np.zeros(len(origin))
    gram = np.zeros((len(origin), len(origin)))
    for (block,) in parts:
        if not isinstance(block, np.ndarray) and block.nnz < DENSE_SHARE * block.shape[0] * block.shape[1]:
            add_gram(block.data.astype(float, copy=False), block.indices, block.indptr, gram)
            sums += column_sums(block)
            continue
        for start in range(0, block.shape[0], DENSE_ROWS):
            rows = dense(block[start : start + DENSE_ROWS]) - origin
            gram += rows.T @ rows
            sums += rows.sum(axis=0)
    return sums, gram


def _project(block: Block, model: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    mean, axes = model
    scores = (block - mean) @ axes if isinstance(block, np.ndarray) else block @ axes - mean @ axes
    return scores.astype(np.float32)
