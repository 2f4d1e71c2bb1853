import anndata
import numpy as np
import ot
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import minmax_scale

import pilot_dask
from pilot_dask import sample_distances
from pilot_dask.options import METHOD_NAMES
from pilot_dask.samples.phate import phate
from pilot_dask.samples.registry import METHODS

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}


def counts_of(adata, like):
    return pd.crosstab(adata.obs["sample"], adata.obs["cell_type"]).loc[like.index].to_numpy().copy("C")


def skip_without_torch(method):
    if method == "pilot-gm-vae":
        pytest.importorskip("torch")


def test_the_registry_has_every_method():
    assert tuple(METHODS) == METHOD_NAMES


@pytest.mark.parametrize("cost", ["cosine", "euclidean", "manhattan", "chebyshev", "correlation"])
def test_pilot_matches_its_formulas(adata, cost):
    found = sample_distances(adata, "pilot", cost=cost, **KEYS)
    counts = counts_of(adata, found)
    proportions = (counts + 0.1 * counts.sum(0) / counts.sum()) / (counts.sum(1, keepdims=True) + 0.1)
    medians = pd.DataFrame(adata.obsm["X_pca"].astype(float)).groupby(adata.obs["cell_type"].array.codes).median()
    matrix = cdist(medians, medians, cost.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(found.iloc[0], [ot.emd2(proportions[0], row, matrix) for row in proportions], atol=1e-12)


def test_costs_without_features(adata, tmp_path):
    labels = anndata.AnnData(obs=adata.obs)
    found = sample_distances(labels, "pilot", cost="uniform", prior=0, **KEYS)
    shares = counts_of(adata, found) / counts_of(adata, found).sum(1, keepdims=True)
    np.testing.assert_allclose(found, cdist(shares, shares, "cityblock") / 2, atol=1e-12)
    states = adata.obs["cell_type"].cat.categories
    line = pd.DataFrame(np.abs(np.arange(8)[:, None] - np.arange(8)), states, states)
    line.iloc[::-1].to_csv(tmp_path / "cost.csv")
    found = sample_distances(labels, "pilot", cost=tmp_path / "cost.csv", prior=0, **KEYS)
    np.testing.assert_allclose(found, cdist(shares.cumsum(1), shares.cumsum(1), "cityblock"), atol=1e-12)


@pytest.mark.parametrize("transport", ["sinkhorn", "unbalanced"])
def test_smooth_transport_follows_the_exact_one(adata, transport):
    exact, smooth = (
        sample_distances(adata, "pilot", transport=each, **KEYS).to_numpy() for each in ("exact", transport)
    )
    assert not np.allclose(exact, smooth) and stats.spearmanr(exact.ravel(), smooth.ravel())[0] > 0.9


def test_composition_methods_from_an_atlas_or_its_counts(adata):
    found = sample_distances(adata, "proportions", **KEYS)
    counts = counts_of(adata, found)
    np.testing.assert_allclose(found, cdist(counts, counts, "cosine"), atol=1e-12)
    ratios = np.log((counts + 0.5) / stats.gmean(counts + 0.5, axis=1, keepdims=True))
    table = pd.crosstab(adata.obs["sample"], adata.obs["cell_type"])
    for given in (sample_distances(adata, "clr", **KEYS), sample_distances(table, "clr")):
        np.testing.assert_allclose(given, cdist(ratios, ratios), atol=1e-12)


def test_phate_matches_the_library():
    library, rng = pytest.importorskip("phate"), np.random.default_rng(0)
    along = np.sort(rng.random(80))
    points = np.column_stack([np.cos(4 * along), np.sin(4 * along), along]) + rng.normal(0, 0.06, (80, 3))
    expected = library.PHATE(verbose=0, random_state=0, mds_solver="smacof").fit_transform(points)
    assert np.corrcoef(pdist(phate(points)), pdist(expected))[0, 1] > 0.995


def test_phemd_moves_mass_along_the_tree(make_atlas):
    corners, states = np.array([[0.0, 0], [3, 0], [3, 4]]), [np.zeros(9, int), np.full(9, 2), np.repeat([0, 1, 2], 3)]
    found = sample_distances(make_atlas([corners[each] for each in states], states), "phemd", **KEYS)
    np.testing.assert_allclose(found.iloc[0], [0, 7, 10 / 3])


def test_phemd_moves_mass_for_free_between_states_with_one_mean(make_atlas):
    corners, states = np.array([[1.0, 0], [1, 0], [4, 4]]), [np.full(9, state) for state in range(3)]
    found = sample_distances(make_atlas([corners[each] for each in states], states), "phemd", **KEYS)
    np.testing.assert_allclose(found.iloc[0], [0, 0, 5], atol=1e-12)


def test_pseudobulk_is_wittens_distance_or_a_cosine(adata):
    found = sample_distances(adata, "pseudobulk", sample_key="sample")
    sums = np.array(
        [adata.X[(adata.obs["sample"] == name).to_numpy()].toarray().sum(0, dtype=float) for name in found.index]
    )

    def witten(x, y):
        pair = np.array([x, y])
        expected = np.outer(pair.sum(1), pair.sum(0)) / pair.sum()
        effect = (pair + 1) / (expected + 1)
        return (expected - expected * effect + pair * np.log(effect)).sum()

    np.testing.assert_allclose(found, cdist(sums, sums, witten), rtol=1e-8, atol=1e-6)
    adata.X = sparse.csr_matrix(np.log1p(adata.X.toarray().astype(float)))
    means = adata.to_df().groupby(adata.obs["sample"], observed=True).mean()
    points = PCA(svd_solver="full").fit_transform(minmax_scale(means))
    np.testing.assert_allclose(
        sample_distances(adata, "pseudobulk", sample_key="sample"), cdist(points, points, "cosine"), atol=1e-9
    )


@pytest.mark.parametrize(("options", "tolerance"), [({"k": 1}, 0.08), ({}, 0.2), ({"estimator": "knn"}, 0.3)])
def test_gloscope_approaches_the_divergence_of_two_gaussians(make_atlas, options, tolerance):
    rng = np.random.default_rng(0)
    cells = [rng.normal(size=(6_000, 2)) * scale + shift for scale, shift in ((1, 0), (1.2, [1, 0]), (1, 0))]
    found = sample_distances(make_atlas(cells), "gloscope", sample_key="sample", **options).to_numpy()
    assert found[0, 1] == pytest.approx((1.44 + 1 / 1.44 - 2) + (1 + 1 / 1.44) / 2, rel=tolerance)
    assert 0 <= found[0, 2] < 0.06


@pytest.mark.parametrize("estimator", ["gmm", "knn"])
def test_gloscope_runs_with_samples_too_small_to_halve(make_atlas, estimator):
    rng = np.random.default_rng(0)
    atlas = make_atlas([rng.normal(shift, size=(size, 2)) for shift, size in enumerate([2, 3, 40, 40, 40, 40])])
    results = pilot_dask.run(atlas, method="gloscope", estimator=estimator, sample_key="sample")
    assert np.isfinite(results.facts.trajectory.check.halves)


@pytest.mark.parametrize(("method", "expected"), [("bures", 5), ("pilot-gm", 5), ("qot", 25)])
def test_a_shifted_copy_is_as_far_as_its_shift(make_atlas, method, expected):
    states = np.arange(400) % 2
    cells = np.random.default_rng(0).normal(size=(400, 2)) + 100 * states[:, None]
    found = sample_distances(make_atlas([cells, cells + np.array([3, 4])], [states] * 2), method, shrinkage=0, **KEYS)
    assert found.iloc[0, 1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("shrinkage", [0, 7])
def test_bures_estimates_each_samples_gaussians(make_atlas, shrinkage):
    rng = np.random.default_rng(0)
    states = [np.repeat([0, 1], sizes) for sizes in ([20, 30], [1, 25], [40, 0])]
    cells = [rng.normal(size=(len(each), 3)) + 4 * each[:, None] + at for at, each in enumerate(states)]
    weights, means, covariances = np.zeros((3, 2)), np.zeros((3, 2, 3)), np.zeros((3, 2, 3, 3))
    for sample, state in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]:
        own, pooled = cells[sample][states[sample] == state], np.concatenate(cells)[np.concatenate(states) == state]
        scatter = np.cov(own.T, bias=True) * len(own) + shrinkage * np.cov(pooled.T)
        weights[sample, state] = len(own)
        means[sample, state] = (own.sum(0) + shrinkage * pooled.mean(0)) / (len(own) + shrinkage)
        covariances[sample, state] = scatter / max(len(own) - 1 + shrinkage, 1) + 1e-4 * np.eye(3) * (shrinkage == 0)
    found = sample_distances(make_atlas(cells, states), "bures", shrinkage=shrinkage, **KEYS)
    np.testing.assert_allclose(found, pilot_dask.pairwise_bures_ot(weights, means, covariances), rtol=1e-9)


@pytest.mark.parametrize("change", ["shift", "spread"])
@pytest.mark.parametrize("method", ["pilot", "bures", "pilot-gm", "pilot-gm-vae"])
def test_a_change_within_states_is_seen_by_the_mixtures_alone(make_atlas, method, change):
    skip_without_torch(method)
    rng, is_case = np.random.default_rng(0), np.arange(16) % 2
    centres, states = rng.normal(0, 12, (3, 4)), [rng.integers(0, 3, 1_200) for _ in is_case]
    noise = [rng.normal(size=(1_200, 4)) for _ in is_case]
    cells = [
        centres[s] + (x + case if change == "shift" else x * (1 + case)) for s, x, case in zip(states, noise, is_case)
    ]
    score = silhouette_score(sample_distances(make_atlas(cells, states), method, **KEYS), is_case, metric="precomputed")
    assert score < 0.1 if method == "pilot" else score > 0.4


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_chunks_workers_and_storage_change_no_distance(simulated, adata, two_workers, method):
    skip_without_torch(method)
    options = {"subset": {"batch": "batch_1"}, **KEYS}
    if method == "pilot-gm-vae":
        options["epochs"] = 2
    expected = sample_distances(adata, method, **options)
    found = sample_distances(simulated, method, chunk_size=1_777, client=two_workers, **options)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)
    assert (expected.to_numpy() + np.eye(12) > 0).all()


@pytest.mark.parametrize("method", ["multiview", "pilot", "bures", "phemd", "pseudobulk", "clr", "proportions-phate"])
def test_the_order_of_the_cells_changes_no_distance(adata, method):
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    pd.testing.assert_frame_equal(*(sample_distances(each, method, **KEYS) for each in (adata, shuffled)), rtol=1e-7)
