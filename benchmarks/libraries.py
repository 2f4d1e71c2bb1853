"""Where our own code stays in place of a library's: both on one thread, with the answers compared."""

import dask
import dask.array as da
import numpy as np
from dask_ml.cluster import KMeans as DaskKMeans
from dask_ml.decomposition import PCA
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.common import ONE_THREAD, table, timed
from benchmarks.pam import cells
from pilot_dask.cells.pca import principal_axes
from pilot_dask.engine import as_blocks
from pilot_dask.kernels import mixture, nuclear
from pilot_dask.kernels.em import fit_mixture
from pilot_dask.kernels.k_means import k_means as our_k_means

K = 20
REPEATS = 2


def compared(job, library, ours, theirs):
    """Each function gives one number that measures its answer."""
    our_seconds, our_answer = timed(ours, REPEATS)
    their_seconds, their_answer = timed(theirs, REPEATS)
    return (
        job,
        library,
        our_seconds,
        their_seconds,
        f"{their_seconds / our_seconds:.1f}x",
        f"{their_answer / our_answer:.4f}",
    )


def pca(n_cells):
    genes = cells("2,000 sparse genes", n_cells)
    stored_densely = da.from_array(genes.toarray(), (5_000, -1))

    def variance_along(axes):
        return (genes @ axes).var(axis=0).sum()

    return compared(
        f"PCA, {n_cells:,} x 2,000: variance kept",
        "dask-ml, randomised",
        lambda: variance_along(principal_axes(as_blocks(genes), 50, ONE_THREAD)[1]),
        lambda: variance_along(PCA(50, svd_solver="randomized", iterated_power=2).fit(stored_densely).components_.T),
    )


def k_means(n_cells):
    x = cells("clustered", n_cells).astype(float)

    def ours():
        labels, centres = our_k_means(x, K, np.random.default_rng(0))
        return ((x - centres[labels]) ** 2).sum()

    job = f"k-means, {n_cells:,} x 50: loss"
    yield compared(job, "scikit-learn", ours, lambda: KMeans(K, random_state=0).fit(x).inertia_)
    yield compared(job, "dask-ml", ours, lambda: DaskKMeans(K, random_state=0).fit(da.from_array(x)).inertia_)


def em(n_cells):
    x = cells("clustered", n_cells).astype(float)

    def ours():
        fitted = fit_mixture(x, K, np.random.default_rng(0), ridge=1e-6, strength=0)
        return mixture.log_density(mixture.log_joint(mixture.as_columns(x), fitted)).mean()

    job = f"EM, {n_cells:,} x 50: log-likelihood"
    return compared(job, "scikit-learn", ours, lambda: GaussianMixture(K, random_state=0).fit(x).score(x))


def nuclear_norms(n_matrices):
    matrices = np.random.default_rng(0).normal(size=(n_matrices, 50, 50))
    return compared(
        f"{n_matrices:,} nuclear norms, 50 x 50: their sum",
        "NumPy's SVD",
        lambda: sum(nuclear.nuclear_norm(matrix.copy(), 0.0) for matrix in matrices),
        lambda: np.linalg.svd(matrices, compute_uv=False).sum(),
    )


def run(quick):
    header = ["Job", "Library", "Ours, s", "Theirs, s", "Ratio", "Their answer over ours"]
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        rows = [pca(10_000 if quick else 50_000), *k_means(2_000), *k_means(20_000), em(5_000), nuclear_norms(1_000)]
    table("Our code beside the libraries'", header, rows)
