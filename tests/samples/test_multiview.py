import anndata
import numpy as np
import ot
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import pilot_dask
from pilot_dask import sample_distances
from pilot_dask.analysis.scores import neighbour_scores
from pilot_dask.cells.depth import thinned_logs
from pilot_dask.cells.draw import draw_cells
from pilot_dask.cells.landmarks import learn_landmarks
from pilot_dask.engine import Engine, as_blocks
from pilot_dask.kernels.depth import thinned_values
from pilot_dask.labels import cross_count
from pilot_dask.options import CostOptions
from pilot_dask.samples.method import Cells
from pilot_dask.samples.multiview import MULTIVIEW, model, split_samples
from pilot_dask.views import Views

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}
ENGINE = Engine(threads=2, show_progress=False)


def separation(distances, classes=None):
    if classes is None:
        classes = distances.index.str[1:].astype(int) % 2
    return neighbour_scores(distances.to_numpy(), np.asarray(classes, int), np.arange(len(distances)))["separation"]


def cells_of(atlas):
    samples, states = (pd.Categorical(atlas.obs[key]) for key in KEYS.values())
    return Cells(
        cross_count(samples, states), samples.codes, states.codes, lambda: as_blocks(atlas.obsm["X_pca"]), None
    )


@pytest.mark.parametrize("change", [{"shift": 2}, {"widening": 4}, {"log_fold": 1.2}])
def test_it_sees_a_change_of_any_kind_in_one_state(make_cohort, change):
    assert separation(sample_distances(make_cohort(**change), **KEYS)) > 0.65


def test_the_distance_is_the_chord_between_weighted_views(make_cohort):
    cells = cells_of(make_cohort())
    measured = MULTIVIEW.measure(cells, CostOptions(), ENGINE, None)
    views = Views.of(measured.samples, measured.model)
    variances = {name: views.columns(views.view == name).coordinates.var(axis=0).sum() for name in views.names}
    assert variances == pytest.approx({"composition": 1, "transport": 0.5, "expression": 1, "density": 1})
    np.testing.assert_allclose(views.coordinates.mean(axis=0), 0, atol=1e-12)
    distances = MULTIVIEW.compare(measured.samples, None, measured.model, CostOptions(), ENGINE)
    np.testing.assert_allclose(distances**2 / 2, cdist(views.coordinates, views.coordinates, "cosine"), atol=1e-12)

    # Samples of one size are shrunk alike, so the transport view keeps the roots of POT's distances.
    shares = cells.counts.to_numpy() + measured.model["prior"]
    shares /= shares.sum(axis=1, keepdims=True)
    expected = pdist(shares, lambda a, b: ot.emd2(a, b, measured.model["cost"]))
    assert np.corrcoef(pdist(views.columns(views.view == "transport").coordinates) ** 2, expected)[0, 1] > 0.99


@pytest.mark.parametrize("keys", [KEYS, {"sample_key": "sample", "fit_cells": 500}])
def test_names_order_chunks_and_seed_change_nothing(make_cohort, monkeypatch, keys):
    monkeypatch.setattr(model, "N_DRAWN", 1_000)
    atlas = make_cohort(n_samples=70, sizes=(40, 60))
    expected = sample_distances(atlas, **keys)
    rng = np.random.default_rng(1)
    new_names = dict(zip(expected.index, map("x{}".format, rng.permutation(70))))
    shuffled = atlas[rng.permutation(atlas.n_obs)].copy()
    shuffled.obs["sample"] = shuffled.obs["sample"].map(new_names)
    found = sample_distances(shuffled, chunk_size=333, seed=7, **keys)
    order = list(new_names.values())
    np.testing.assert_allclose(found.loc[order, order], expected, rtol=1e-9)


def test_cell_yield_does_not_separate(make_cohort):
    found = [separation(sample_distances(make_cohort(24, sizes=(600, 30), seed=seed), **KEYS)) for seed in range(4)]
    assert np.mean(found) < 0.54


def test_sequencing_depth_does_not_separate(shared):
    atlas = anndata.read_h5ad(shared / "data/atlases/onek1k_subset.h5ad")
    is_shallow = atlas.obs["indiv"].cat.codes.to_numpy() % 2
    counts = sparse.csr_matrix(atlas.X)
    rates = np.repeat(np.where(is_shallow, 0.4, 1), np.diff(counts.indptr))
    counts.data = np.random.default_rng(0).binomial(counts.data.astype(int), rates).astype(np.float32)
    atlas.X = counts
    for keys in ({"cell_type_key": "cell_type"}, {"fit_cells": 1_000}):
        distances = sample_distances(atlas, sample_key="indiv", **keys)
        assert separation(distances, atlas.obs["indiv"].cat.categories.get_indexer(distances.index) % 2) < 0.54


@pytest.mark.parametrize("count", [1, 2.5, 7, 500])
def test_thinning_is_binomial(count):
    # A second gene, never thinned away, makes the rows differ.
    rows = sparse.csr_matrix(np.column_stack([np.full(20_000, count), np.arange(20_000) + 100.0]))
    kept = thinned_values(rows.data, rows.indices, rows.indptr, np.full(20_000, 0.3, np.float32))[::2]
    assert kept.mean() == pytest.approx(0.3 * count, rel=0.03)
    assert kept.var() == pytest.approx(0.21 * (count // 1 + (count % 1) ** 2), rel=0.05)


def test_a_rate_of_one_gives_log_counts_per_ten_thousand():
    counts = np.random.default_rng(0).poisson(0.7, (50, 20)).astype(np.float32)
    genes = np.array([7, 2, 11])
    [found] = ENGINE.compute([thinned_logs(as_blocks(counts), np.ones(50, np.float32), genes).whole()])
    expected = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))[:, genes]
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-6)


def test_it_works_with_whatever_there_is(make_cohort):
    atlas = make_cohort(shift=2, log_fold=1.2)
    labels_only = sample_distances(anndata.AnnData(obs=atlas.obs), **KEYS)
    table = pd.crosstab(atlas.obs["sample"], atlas.obs["cell_type"])
    pd.testing.assert_frame_equal(sample_distances(table), labels_only, check_names=False)
    assert separation(labels_only) > 0.9
    assert separation(sample_distances(atlas[atlas.obs["cell_type"] == "t2"].copy(), **KEYS)) > 0.9

    unannotated = pilot_dask.run(atlas, sample_key="sample", bootstrap=0, fit_cells=600)
    assert separation(unannotated.distances) > 0.9
    assert any("clustered into 10 states" in note for note in unannotated.notes)
    cell_table = pd.DataFrame(atlas.obsm["X_pca"], atlas.obs_names).add_prefix("f").join(atlas.obs["sample"])
    assert separation(sample_distances(cell_table, sample_key="sample", fit_cells=600)) > 0.9


def test_odd_features_give_finite_distances(make_atlas):
    rng = np.random.default_rng(0)
    states = [rng.integers(0, 2, size) for size in (1, 2, 30, 40, 50)]
    for features in (
        lambda n: np.zeros((n, 3)),
        lambda n: rng.integers(0, 2, (n, 1)).astype(float),
        lambda n: np.column_stack([rng.normal(size=n), np.full(n, 7.0), 1e6 * rng.lognormal(size=n)]),
        lambda n: rng.normal(size=(n, 150)),
    ):
        distances = sample_distances(make_atlas([features(len(each)) for each in states], states), **KEYS).to_numpy()
        assert np.isfinite(distances).all() and distances.max() > 1


def test_a_new_sample_is_measured_alone_as_among_others(make_cohort):
    atlas = make_cohort(shift=2)
    is_new = atlas.obs["sample"].isin(["s0", "s1"])
    cohort = pilot_dask.run(atlas[~is_new].copy(), bootstrap=0, **KEYS)
    together = pilot_dask.project(cohort, atlas)
    alone = pilot_dask.project(cohort, atlas[atlas.obs["sample"] == "s1"].copy())
    distances = together.tables["cohort_distances"].set_index("sample")
    np.testing.assert_allclose(alone.tables["cohort_distances"].iloc[0, 1:].astype(float), distances.loc["s1"])
    np.testing.assert_allclose(distances.loc[cohort.distances.index], cohort.distances, atol=1e-7)
    assert int(alone.samples.obs["nearest_sample"].iloc[0][1:]) % 2 == 1

    factors = cohort.samples.obsm["X_factors"]
    expected = PCA(3, svd_solver="full").fit_transform(cohort.model["measures.coordinates"])
    np.testing.assert_allclose(np.abs(factors[:, :3]), np.abs(expected), atol=1e-8)
    np.testing.assert_allclose(together.samples[cohort.samples.obs_names].obsm["X_factors"], factors, atol=1e-8)


def test_parts_add_up_and_their_halves_share_only_the_signal(make_cohort):
    cells = cells_of(make_cohort(shift=3))
    measured = MULTIVIEW.measure(cells, CostOptions(), ENGINE, None)
    parts = split_samples(cells, CostOptions(), ENGINE, measured.model)
    np.testing.assert_allclose(parts.thinned(np.ones(16))["coordinates"], measured.samples["coordinates"], atol=1e-9)
    halves = [Views.of(half, measured.model) for half in parts.halves(np.random.default_rng(0))]

    def agreement(state):
        first, second = (half.columns((half.view == "density") & (half.state == state)) for half in halves)
        return np.corrcoef(first.coordinates.ravel(), second.coordinates.ravel())[0, 1]

    assert agreement(2) > 0.5 > abs(agreement(1))


def test_the_draw_is_even_over_the_samples():
    samples = np.repeat([0, 1, 2], [20_000, 2_000, 100])
    cells = np.random.default_rng(0).normal(size=(len(samples), 3))
    drawn = draw_cells(as_blocks(cells, 3_000), samples, None, 1_100, ENGINE)
    np.testing.assert_allclose(np.bincount(drawn.samples), [500, 500, 100], rtol=0.12)
    np.testing.assert_array_equal(drawn.values, cells[drawn.rows])
    np.testing.assert_allclose([drawn.values.mean(), drawn.values.std()], [0, 1], atol=0.06)


def test_soft_counts_match_a_plain_computation():
    rng = np.random.default_rng(0)
    cells, samples = rng.normal(size=(2_000, 4)) * [3, 2, 1, 1], rng.integers(0, 6, 2_000)
    blocks = as_blocks(cells, 300)
    landmarks = learn_landmarks(draw_cells(blocks, samples, None, 1_000, ENGINE), 30)
    variances, axes = np.linalg.eigh(landmarks.covariance)
    scaling = axes * (variances + 0.01 * variances.mean()) ** -0.25
    squares = cdist(cells @ scaling, landmarks.centres @ scaling, "sqeuclidean")
    nearest, _ = landmarks.nearest(blocks, ENGINE)
    np.testing.assert_array_equal(nearest, squares.argsort(axis=1)[:, : nearest.shape[1]])
    shares = np.maximum(np.sort(squares, axis=1)[:, [nearest.shape[1]]] - squares, 0)
    expected = pd.DataFrame(shares / shares.sum(axis=1, keepdims=True)).groupby(samples).sum()
    np.testing.assert_allclose(landmarks.soft_counts(blocks, samples, 6, ENGINE), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["bures", "pilot-gm", "qot", "gloscope"])
def test_one_wide_feature_does_not_rule_the_mixtures(make_atlas, method):
    rng = np.random.default_rng(0)
    cells = [(rng.normal(size=(200, 3)) + np.array([0, at % 2, 0])) * [1, 1e-3, 1] for at in range(8)]
    found = sample_distances(make_atlas(cells, [np.zeros(200, int)] * 8), method, **KEYS)
    assert separation(found) == 1
    in_other_units = make_atlas([each * [1e4, 1, 1] for each in cells], [np.zeros(200, int)] * 8)
    np.testing.assert_allclose(sample_distances(in_other_units, method, **KEYS), found, rtol=1e-3)
