"""The most variable genes, out of core."""

import numpy as np

from pilot_dask.cells.screening import Tally
from pilot_dask.engine import Block, Blocks, Engine, share
from pilot_dask.errors import InputError

# The share of the genes in the loess's window: Seurat's, and then wider ones.
SPANS = (0.3, 0.5, 0.75, 1.0)
FEWEST_MEANS = 10


def variable_genes(
    blocks: Blocks, n_genes: int, engine: Engine, is_counts: bool = True, tally: Tally | None = None
) -> np.ndarray:
    """The indices, in order, of the top genes: by Seurat's vst for counts, else by plain variance.

    With the `tally` of the counts, no cell is read.
    """
    if n_genes >= blocks.n_features:
        return np.arange(blocks.n_features)

    def gene_sums(ceiling: np.ndarray | None, label: str) -> tuple[np.ndarray, np.ndarray]:
        if tally is not None:
            return tally.sums(blocks.n_features, ceiling)
        return engine.reduce(blocks.each(_gene_sums, share(ceiling)), label=label)

    n = blocks.n_rows
    sums, squares = gene_sums(None, "Gene means")
    mean = sums / n
    score = np.maximum(squares - n * mean**2, 0) / max(n - 1, 1)
    if is_counts:
        # The variance again, with outliers clipped, over that expected of a gene with this mean.
        expected = _expected_variance(mean, score)
        sums, squares = gene_sums(mean + np.sqrt(n * expected), "Gene variances")
        score = (squares - 2 * mean * sums + n * mean**2) / expected
    return np.sort(np.argsort(-score, kind="stable")[:n_genes])


def _expected_variance(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    from skmisc.loess import loess

    varies = variance > 0
    expected = np.ones(len(mean))
    x, y = np.log10(mean[varies]), np.log10(variance[varies])
    # Where many genes share one mean, as in small data, a narrow window holds too few points for a parabola.
    spans = SPANS if len(np.unique(x)) >= FEWEST_MEANS else ()
    for span in spans:
        try:
            curve = loess(x, y, span=span, degree=2)
            curve.fit()
        except ValueError:
            continue
        expected[varies] = 10**curve.outputs.fitted_values
        return expected
    raise InputError(f"Only {varies.sum()} genes vary, at too few levels of expression to choose variable genes.")


def _gene_sums(block: Block, ceiling: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(block, np.ndarray):
        values = block.astype(float) if ceiling is None else np.minimum(block, ceiling)
        return values.sum(axis=0), (values**2).sum(axis=0)
    genes = block.indices.astype(np.intp)
    values = block.data.astype(float) if ceiling is None else np.minimum(block.data, ceiling[genes])
    return np.bincount(genes, values, block.shape[1]), np.bincount(genes, values**2, block.shape[1])
