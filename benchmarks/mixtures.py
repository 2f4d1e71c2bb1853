"""Mixture transport, the GM-VAE and the whole of `pilot-gm-vae`, beside plain NumPy and torch."""

import anndata
import numpy as np
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import pilot_dask
from benchmarks.common import KEYS, ONE_THREAD, SHARED, WORK, atlas, command, ratio, table, timed, verdict
from benchmarks.peers import plain_gmvae
from benchmarks.whole_run import LUPUS_SIZE

ANNOTATED = {
    "stephenson_covid_pca": "cluster_id",
    "keren_tnbc_mibi": "celltype",
    "debiasi_covid_flow": "meta20",
    "kidney_igan_glomeruli": "Cell_type",
}


def transport_seconds(k, n_cells, n=30, width=50):
    """Per pair, on one thread: all costs from cached roots and batched eigenvalues, then POT; and ours."""
    import ot

    rng = np.random.default_rng(k)
    weights, means = rng.dirichlet(np.full(k, 2), n), rng.normal(size=(k, width)) + rng.normal(0, 0.3, (n, k, width))
    factors = rng.normal(size=(n, k, n_cells, width)) * rng.uniform(0.5, 1.5, (k, 1, width)) / n_cells**0.5
    covariances = factors.mT @ factors + 1e-4 * np.eye(width)
    values, vectors = np.linalg.eigh(covariances)
    roots, traces = (vectors * np.sqrt(values)[..., None, :]) @ vectors.mT, values.sum(axis=2)

    def plain(j):
        eigenvalues = np.linalg.eigvalsh(roots[0][:, None] @ covariances[j] @ roots[0][:, None])
        fidelity = np.sqrt(eigenvalues.clip(0)).sum(axis=2)
        squared = ((means[0][:, None] - means[j]) ** 2).sum(axis=2) + traces[0][:, None] + traces[j] - 2 * fidelity
        return ot.emd2(weights[0], weights[j], np.sqrt(squared))

    with threadpool_limits(1):
        theirs, expected = timed(lambda: [plain(j) for j in range(1, 9)], 2)
        ours, found = timed(lambda: pilot_dask.pairwise_bures_ot(weights, means, covariances, client=ONE_THREAD), 2)
    np.testing.assert_allclose(found[0, 1:9], expected, rtol=1e-6)
    return theirs / 8, ours / (n * (n - 1) / 2)


def transport_rows():
    for k, n_cells in ((11, 200), (33, 200), (11, 10)):
        theirs, ours = transport_seconds(k, n_cells)
        yield k, n_cells, 1e3 * theirs, 1e3 * ours, ratio(theirs, ours, 4)


def annotated(quick):
    simulated = anndata.read_zarr(atlas(cells=10_000, states=11, genes=0))
    yield "simulated", simulated.obsm["X_pca"], simulated.obs["cell_type"]
    for name, key in list(ANNOTATED.items())[: (1 if quick else None) if SHARED.is_dir() else 0]:
        adata = anndata.read_h5ad(SHARED / f"data/atlases/{name}.h5ad")
        yield name, np.asarray(adata.obsm.get("X_pca", adata.X)), adata.obs[key]


def gmvae_rows(quick):
    import torch

    torch.set_num_threads(1)  # the peer's best setting for batches of 32
    plain_gmvae.train(np.eye(40), 2, epochs=1)
    for name, x, truth in annotated(quick):
        theirs, expected = timed(lambda: plain_gmvae.states(x, truth.nunique()))  # noqa: B023
        runs = [timed(lambda: pilot_dask.fit_gmvae(x, truth.nunique(), seed, client=ONE_THREAD)) for seed in range(3)]  # noqa: B023
        ours, agreement = np.median(
            [(seconds, adjusted_rand_score(truth, model.labels)) for seconds, model in runs], axis=0
        )
        yield name, len(x), theirs, ours, ratio(theirs, ours, 10), adjusted_rand_score(truth, expected), agreement


def whole_job(quick):
    """The peer's time is its measured rate of training and of transport, times the work at this size."""
    size = LUPUS_SIZE | ({"cells": 126_000, "samples": 80} if quick else {})
    x = np.random.default_rng(0).normal(size=(20_000, 50))
    training = timed(lambda: plain_gmvae.train(x, 11, epochs=2))[0] / 40_000 * 50 * size["cells"]
    theirs = training + transport_seconds(11, 200)[0] * size["samples"] * (size["samples"] - 1) / 2
    path = atlas(**size)
    ours, peak = command("run", path, *KEYS, "--method", "pilot-gm-vae", "--memory", "4GB", output="mixtures")
    assert pilot_dask.open_results(WORK / "mixtures").facts.states.annotation_ari >= 0.9
    yield size["cells"], size["samples"], theirs, ours, ratio(theirs, ours, 20), verdict(f"{peak:.2f}", "4", peak <= 4)


def run(quick):
    header = ["Components", "Cells behind each", "Batched, ms", "Ours, ms", "Ratio (target)"]
    table("Mixture transport in 50 dimensions, per pair", header, transport_rows())
    header = ["Atlas", "Cells", "Paper's settings, s", "Ours, s", "Ratio (target)", "Their ARI", "Our ARI"]
    table("GM-VAE", header, gmvae_rows(quick))
    header = ["Cells", "Samples", "Peer, extrapolated, s", "Ours, s", "Ratio (target)", "GB (target)"]
    table("Whole `pilot-gm-vae`, 11 components", header, whole_job(quick))
