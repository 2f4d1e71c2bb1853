import anndata
import dask.array as da
import kmedoids
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

from pilot_dask import InputError, cluster_atlas, pairwise_distances, pam, silhouette
from pilot_dask.cells.pam import clustering, costs, guesses, lookahead, points, search, tiling
from pilot_dask.cells.pam.silhouette import filter_cells
from pilot_dask.engine import Engine, as_blocks, engine_for
from pilot_dask.options import METRICS

NO_ROOM = Engine(memory=500 * 2**20)


def oracle(x, metric):
    if metric == "centered-cosine":
        matrix = cdist(x - x.mean(axis=0), x - x.mean(axis=0), "cosine") / 2
    elif metric == "pearson":
        matrix = 1 - np.abs(np.corrcoef(x))
    else:
        matrix = cdist(x, x, {"l1": "cityblock", "l2": "euclidean"}.get(metric, metric))
    np.fill_diagonal(matrix, 0)
    return matrix


def cells(kind, n=700, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "noise":
        return rng.poisson(0.05, (n, 400)) * rng.uniform(0.5, 2, (n, 400))
    if kind == "sparse":
        counts = rng.poisson(rng.gamma(0.3, 0.6, (5, 200))[rng.integers(0, 5, n)])
        return counts * rng.uniform(0.5, 2, counts.shape)
    width = {"narrow": 12, "usual": 30, "wide": 150}[kind]
    return rng.normal(0, 1.5, (6, width))[rng.integers(0, 6, n)] + rng.normal(size=(n, width))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["narrow", "usual", "wide", "sparse", "noise"])
def test_medoids_tiles_and_silhouettes_match_the_libraries(kind, metric):
    x = cells(kind)
    given, matrix = sparse.csr_matrix(x) if kind in ("sparse", "noise") else x, oracle(x, metric)
    expected, found = kmedoids.fastpam1(matrix, 8, init="build", max_iter=1000), pam(given, 8, metric)
    assert sorted(found.medoids) == sorted(expected.medoids)
    assert (found.loss, found.n_swaps) == (pytest.approx(expected.loss, rel=1e-10), expected.n_swap)
    np.testing.assert_array_equal(found.labels, matrix[found.medoids].argmin(axis=0))
    np.testing.assert_array_equal(found.predict(given[:90]), found.labels[:90])
    np.testing.assert_array_equal(pam(given, 8, metric, client=NO_ROOM).medoids, found.medoids)

    tiles = pairwise_distances(given, metric, chunk_size=300).compute()
    assert tiles.dtype == np.float32 and np.array_equal(tiles, tiles.T)
    np.testing.assert_allclose(tiles, matrix, rtol=3e-5, atol=1e-6)
    widths = silhouette_samples(matrix, found.labels, metric="precomputed")
    np.testing.assert_allclose(silhouette(given, found.labels, metric), widths, atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_close_cells_that_share_few_features_keep_their_digits(metric):
    x = cells("noise", 200)
    x = np.vstack([x, x[:5], x[:5] * np.linspace(1, 1.001, 400)])
    prepared = points.make_points(x, metric)
    assert isinstance(prepared, points.IndexedPoints)
    found = prepared.exact(np.arange(len(x)), np.arange(5))
    np.testing.assert_allclose(found, oracle(x, metric)[:, :5], rtol=1e-9, atol=1e-14)
    assert not found[200:205].diagonal().any()


@pytest.mark.parametrize("metric", ["l1", "l2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3, 16, 17])
def test_tiles_keep_their_digits_at_every_closeness(width, dtype, metric):
    rng = np.random.default_rng(0)
    spreads = rng.permutation(np.logspace(-4, 2, 400))[:, None]
    x = (np.repeat(rng.normal(0, 100, (8, width)), 50, axis=0) + spreads * rng.normal(size=(400, width))).astype(dtype)
    np.testing.assert_allclose(pairwise_distances(x, metric).compute(), oracle(x, metric), rtol=3e-5)


@pytest.mark.parametrize("entry_seconds", [1e-9, 4e-9])
def test_the_usual_spread_of_timings_does_not_change_the_plan(entry_seconds):
    def plan(n_cells):
        return costs.Costs(n_cells, 30, 8, 400 * n_cells, entry_seconds).plan(Engine(memory=2**35), can_look_ahead=True)

    assert (plan(25_000).kept_share, plan(25_000).looks_ahead) == (1, False)
    assert (plan(50_000).kept_share, plan(50_000).looks_ahead) == (0, True)


def test_noise_does_not_fill_the_shortlist(monkeypatch):
    """Here a medoid gains little but its own distance, so the scores of all candidates are close."""
    x, rescored, losses = sparse.random(1_500, 8_000, 0.05, "csr", random_state=0), [], search._losses
    monkeypatch.setattr(search, "_losses", lambda *arguments: rescored.append(None) or losses(*arguments))
    found = pam(x, 20)
    assert len(rescored) < 2 * (20 + found.n_swaps)


def test_as_many_tiles_are_kept_as_fit():
    x, shares = cells("narrow", 2_500), []
    for memory in (500 * 2**20, 600_000_000, 2**32):
        engine = Engine(memory=memory, threads=1)
        tiling.open_tiling(x, "l2", engine, 5, 8, lambda seconds, share: shares.append(share))
        assert pam(x, 5, client=engine).medoids.tolist() == pam(x, 5).medoids.tolist()
    assert shares[0] == 0 < shares[1] < shares[2] == 1


def test_strips_kept_only_in_part_give_the_same_medoids(monkeypatch):
    x, engine = cells("narrow", 3_500), Engine(threads=1)
    expected, answers = pam(x, 5, client=engine), iter([True, True, False])
    monkeypatch.setattr(tiling, "_is_quick_to_touch", lambda *_: next(answers))
    found = pam(x, 5, client=engine)
    assert next(answers, None) is None
    assert (found.medoids.tolist(), found.loss) == (expected.medoids.tolist(), expected.loss)


@pytest.mark.parametrize("metric", ["l1", "centered-cosine"])
def test_workers_and_chunks_change_nothing(two_workers, metric):
    x = cells("narrow", 1_300)
    expected = pam(x, 7, metric, client=Engine(threads=1))
    for given, client in ((da.from_array(x, (97, 5)), None), (x, two_workers), (x, Engine(threads=5))):
        found = pam(given, 7, metric, client=client)
        assert found.medoids.tolist() == expected.medoids.tolist()
        assert found.loss == pytest.approx(expected.loss, rel=1e-12)


@pytest.fixture
def passes_ahead(monkeypatch):
    """Makes the search look ahead on few cells, and lists the question at which each such pass began."""
    questions, look_ahead = [], lookahead.Lookahead._look_ahead
    monkeypatch.setattr(costs.Costs, "plan", lambda *_: costs.Plan(0.0, True, 0.0))
    monkeypatch.setattr(costs.Guessing, "pays", property(lambda self: self.effort <= 4))
    monkeypatch.setattr(
        lookahead.Lookahead, "_look_ahead", lambda self, asked: questions.append(asked) or look_ahead(self, asked)
    )
    return questions


def assert_as_fastpam1(found, matrix):
    for k, clusters in found.items():
        expected = kmedoids.fastpam1(matrix, k, init="build", max_iter=1000)
        assert sorted(clusters.medoids) == sorted(expected.medoids)
        assert (clusters.loss, clusters.n_swaps) == (pytest.approx(expected.loss, rel=1e-10), expected.n_swap)


@pytest.mark.parametrize(("kind", "metric"), [("narrow", "l2"), ("wide", "l1"), ("sparse", "cosine"), ("noise", "l2")])
def test_looking_ahead_gives_the_same_medoids(passes_ahead, kind, metric):
    x = cells(kind, 1_200)
    assert_as_fastpam1(pam(x, [4, 8], metric), oracle(x, metric))
    assert passes_ahead


def test_good_guesses_need_one_pass_even_for_the_silhouettes(passes_ahead, two_workers, monkeypatch):
    x = cells("wide", 1_500)
    monkeypatch.setattr(costs, "SAMPLED", 8)
    monkeypatch.setattr(costs, "SCORED", 2)
    monkeypatch.delattr(clustering, "tiled_silhouettes")
    searched = clustering.cluster(x, [4, 6], "l2", "build", 0, engine_for(two_workers))
    assert_as_fastpam1(searched.by_k, oracle(x, "l2"))
    assert len(passes_ahead) == 1
    for k, widths in searched.silhouettes().items():
        np.testing.assert_allclose(widths, silhouette_samples(x, searched.by_k[k].labels), atol=1e-5)


def test_wrong_guesses_change_nothing_and_are_given_up(passes_ahead, monkeypatch):
    monkeypatch.setattr(guesses.Guesser, "_leaders", lambda _, estimates: np.flatnonzero(estimates < np.inf)[:2])
    x = cells("narrow")
    assert_as_fastpam1(pam(x, [3, 8]), oracle(x, "l2"))
    assert len(passes_ahead) == 3


def test_a_long_search_looks_ahead_in_several_passes(passes_ahead, monkeypatch):
    monkeypatch.setattr(lookahead, "MOST_TERMS_PER_CELL", 2)
    x = cells("wide", 1_500)
    assert_as_fastpam1(pam(x, [5, 9]), oracle(x, "l2"))
    assert {0, 5, 9} <= {question.n_slots for question in passes_ahead}


def test_a_stored_matrix_can_be_given_back(tmp_path):
    x = cells("narrow")
    pairwise_distances(x, chunk_size=256).to_zarr(tmp_path / "d.zarr")
    expected = pam(x, 6)
    for matrix, client in ((da.from_zarr(tmp_path / "d.zarr"), None), (oracle(x, "l2"), NO_ROOM)):
        assert pam(matrix, 6, "precomputed", client=client).medoids.tolist() == expected.medoids.tolist()
        widths = silhouette(matrix, expected.labels, "precomputed")
        np.testing.assert_allclose(widths, silhouette_samples(x, expected.labels), atol=1e-5)


def test_several_k_are_as_each_alone():
    x = cells("narrow")
    for k, found in pam(x, [9, 3, 6]).items():
        assert found.medoids.tolist() == pam(x, k).medoids.tolist()


def test_lab_ends_where_no_swap_helps():
    x = cells("narrow")
    found = pam(x, 8, init="lab", seed=3)
    assert kmedoids.fastpam1(oracle(x, "l2"), found.medoids.copy()).n_swap == 0
    assert pam(x, 8, init="lab", seed=3).medoids.tolist() == found.medoids.tolist()


AWKWARD = {
    "far from the origin": lambda x: x + 1e7,
    "tight and far apart": lambda x: 1e-3 * x + 1e3 * (np.arange(len(x)) % 4)[:, None],
    "one far outlier": lambda x: np.vstack([x, np.full(x.shape[1], 1e9)]),
    "duplicates": lambda x: np.tile(x[:40], (8, 1)),
    "constant features": lambda x: np.hstack([x, np.full((len(x), 3), 5.0)]),
    "all-zero cells": lambda x: np.vstack([np.zeros((90, x.shape[1])), x]),
}


@pytest.mark.parametrize("metric", ["l1", "l2"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_cells(case, metric):
    x = AWKWARD[case](cells("narrow", 300))
    matrix = oracle(x, metric)
    for client in (None, NO_ROOM):
        found = pam(x, 6, metric, client=client)
        assert found.loss == pytest.approx(matrix[found.medoids].min(axis=0).sum(), rel=1e-9)
        assert kmedoids.fastpam1(matrix, found.medoids.copy()).loss == pytest.approx(found.loss, rel=1e-9)
    np.testing.assert_allclose(pairwise_distances(x, metric).compute(), matrix, rtol=3e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("metric", ["cosine", "pearson"])
def test_an_empty_cell_is_at_a_right_angle_to_all_but_its_like(metric, form):
    x = np.vstack(
        [np.zeros((2, 200)), cells("sparse" if form is sparse.csr_matrix else "wide", 5)[:, np.arange(200) % 150]]
    )
    np.testing.assert_array_equal(pairwise_distances(form(x), metric).compute()[0], [0, 0, 1, 1, 1, 1, 1])


def test_one_cluster_every_cell_and_ties():
    x = cells("narrow", 60)
    assert pam(x, 1).medoids.tolist() == [oracle(x, "l2").sum(axis=0).argmin()]
    whole = pam(x, 60)
    assert whole.loss == 0 and whole.medoids[whole.labels].tolist() == list(range(60))
    assert pam(np.ones((300, 3)), 3).medoids.tolist() == [0, 1, 2]
    assert pam(np.repeat([[0.0], [1.0]], 200, axis=0), 2).medoids.tolist() == [0, 200]
    assert not silhouette(x, np.arange(60)).any() and not silhouette(x, np.zeros(60)).any()


def changed(matrix, at, value):
    matrix[at] = value
    return matrix


SQUARE = oracle(cells("narrow", 40), "l2")


@pytest.mark.parametrize(
    ("matrix", "k", "metric", "message"),
    [
        (changed(np.ones((9, 2)), (3, 1), np.nan), 2, "l2", "NaN"),
        (np.ones((9, 2)), 10, "l2", "number of cells, 9"),
        (np.ones((9, 2)), 0, "l2", "from 1"),
        (np.ones((9, 2)), 2, "cosin", "'cosine'"),
        (np.ones(9), 2, "l2", "1 axes"),
        (SQUARE[:30], 2, "precomputed", "square"),
        (changed(SQUARE.copy(), (3, 7), 1.0), 2, "precomputed", "not symmetric"),
        (-SQUARE, 2, "precomputed", "non-negative"),
        (changed(SQUARE.copy(), (3, 7), np.nan), 2, "precomputed", "NaN"),
    ],
)
def test_bad_input_is_named(matrix, k, metric, message):
    with pytest.raises(InputError, match=message):
        pam(matrix, k, metric)


@pytest.mark.parametrize("n_steps", [4, 11])
def test_a_restart_continues_from_the_checkpoint(tmp_path, monkeypatch, n_steps):
    x, steps, best = as_blocks(cells("narrow")), [], search.Search._best
    expected = pam(x, 8)
    assert expected.n_swaps >= 3

    def counted(self, *arguments):
        steps.append(None)
        if len(steps) == n_steps:
            raise KeyboardInterrupt
        return best(self, *arguments)

    monkeypatch.setattr(clustering, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(search.Search, "_best", counted)
    with pytest.raises(KeyboardInterrupt):
        clustering.cluster(x, [8], "l2", "build", 0, Engine(), tmp_path / "state.npz")
    found = clustering.cluster(x, [8], "l2", "build", 0, Engine(), tmp_path / "state.npz").by_k[8]
    assert (found.medoids.tolist(), found.n_swaps) == (expected.medoids.tolist(), expected.n_swaps)
    assert len(steps) == 8 + expected.n_swaps + 2


@pytest.mark.parametrize(("spread", "is_reachable"), [(2.0, True), (6, False)])
def test_the_silhouette_filter(spread, is_reachable):
    x = np.random.default_rng(0).normal(0, spread, (600, 2)) + 10 * np.eye(2)[np.arange(600) % 2] * 0.7
    searched = clustering.cluster(x, [2], "l2", "build", 0, Engine())
    labels, medoids = searched.by_k[2].labels, searched.by_k[2].medoids
    values, is_reached = filter_cells(searched.tiling, labels, medoids, searched.silhouettes()[2])
    kept = np.isfinite(values)
    np.testing.assert_allclose(values[kept], silhouette_samples(x[kept], labels[kept]), atol=1e-5)
    assert is_reached == is_reachable == ((values[kept] > 0.7).mean() >= 0.6)
    assert kept[medoids].all() and 0.5 <= kept.mean() < 0.86


@pytest.mark.parametrize("normalize", ["log1n", "rawn"])
@pytest.mark.parametrize(
    ("metric", "name"), [("l1", "L1"), ("l2", "L2"), ("centered-cosine", "Pearson"), ("pearson", "OneMinusAbsR")]
)
def test_the_r_reference_from_raw_counts(shared, normalize, metric, name):
    atlas = anndata.read_h5ad(shared / "data/clustering/mixology_celseq2_3lines.h5ad")
    found = cluster_atlas(atlas, [3, 8], metric=metric, normalize=normalize, hvg=500)
    query = "norm == @normalize and metric == @name"
    expected = pd.read_csv(shared / "reference/pam/results.csv").query(f"{query} and source == 'cluster'")
    np.testing.assert_allclose(found.tables["pam"]["loss"], expected["td"], rtol=1e-9)
    np.testing.assert_allclose(found.tables["pam"]["mean_silhouette"], expected["mean_silhouette"], atol=1e-6)
    assert list(found.model["states.space.genes"]) == pd.read_csv(shared / "reference/pam/genes.csv")["gene"].tolist()
    each = pd.read_csv(shared / "reference/pam/cells.csv").query(f"{query} and k == 3")
    assert np.flatnonzero(found.cells.obs["is_medoid"]).tolist() == sorted(each["medoid"].unique())
    np.testing.assert_allclose(found.cells.obs["silhouette"], each["silhouette"], atol=1e-5)
