import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

from pilot_dask import InputError, trajectory
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.distances import order_agreement
from pilot_dask.analysis.trajectory import Trajectory, fit_trajectory
from pilot_dask.analysis.tree import principal_tree

SHAPES = ("auto", "tree", "line")


def framed(points):
    ids = [f"s{at}" for at in range(len(points))]
    return pd.DataFrame(cdist(points, points), ids, ids)


def noisy(position, noise=0.03):
    return np.random.default_rng(0).normal(0, noise, (len(position), 4)) + np.outer(position, [1, 0, 0, 0])


def fork(n):
    rng = np.random.default_rng(0)
    depth, side = rng.random(n), rng.choice([-1, 1], n)
    beyond = np.maximum(depth - 0.5, 0)
    return depth, np.column_stack([depth - beyond / 2, side * beyond]) + rng.normal(0, 0.02, (n, 2))


def long_cloud(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 12)) * np.append(2.2, np.ones(11))


CASES = {
    "six samples": np.linspace(0, 1, 6),
    "many samples": np.linspace(0, 1, 420),
    "one far outlier": np.append(np.linspace(0, 1, 40), 1e3),
    "separate groups": np.linspace(0, 1, 90) + 30 * (np.arange(90) // 30),
}


@pytest.mark.parametrize("shape", ["tree", "line"])
@pytest.mark.parametrize("case", CASES)
def test_pseudotime_follows_a_gradient_from_the_controls(case, shape):
    position = CASES[case]
    distances = framed(noisy(position))
    for sign, controls in ((1, distances.index[: len(position) // 3]), (-1, distances.index[-len(position) // 3 :])):
        found = trajectory(distances, controls=controls, trajectory=shape)
        time = found.pseudotime
        assert sign * spearmanr(time, position)[0] > 0.88
        assert (time.min(), time.max()) == (0, 1) and time.is_unique and found.shape == shape


def test_the_line_is_the_principal_component_unless_an_outlier_claims_that():
    points = long_cloud(150)
    component = PCA(1).fit_transform(points)[:, 0]
    assert abs(np.corrcoef(trajectory(framed(points), trajectory="line").pseudotime, component)[0, 1]) > 0.99
    points[0, 5] = 300
    assert abs(spearmanr(PCA(1).fit_transform(points)[:, 0], component)[0]) < 0.5
    assert abs(spearmanr(trajectory(framed(points), trajectory="line").pseudotime, component)[0]) > 0.97


@pytest.mark.parametrize("shape", SHAPES)
def test_duplicates_share_their_pseudotime(shape):
    distances = framed(np.repeat(noisy(np.linspace(0, 1, 7)), 12, axis=0))
    time = trajectory(distances, root="s0", trajectory=shape).pseudotime.to_numpy()
    assert np.ptp(time.reshape(7, 12), axis=1).max() < 1e-9 and (np.diff(time[::12]) > 0).all()


def test_a_fork_is_a_tree_with_three_leaves():
    depth, points = fork(150)
    distances = framed(points)
    found = trajectory(distances, controls=distances.index[depth < 0.25])
    assert len(found.graph.leaves) == 3 and spearmanr(found.pseudotime, depth)[0] > 0.95


def test_where_the_tree_is_unstable_the_default_holds_still():
    distances = framed(long_cloud(60))
    rng = np.random.default_rng(1)
    subsets = [rng.permutation(distances.index)[:48] for _ in range(6)]

    def kept(shape):
        whole = trajectory(distances, trajectory=shape).pseudotime
        parts = [trajectory(distances.loc[ids, ids], trajectory=shape).pseudotime for ids in subsets]
        return np.mean([abs(spearmanr(part, whole[part.index])[0]) for part in parts])

    assert kept("tree") < 0.9 and kept("auto") > 0.95


def test_the_tree_matches_elpigraph():
    elpigraph, points = pytest.importorskip("elpigraph"), fork(400)[1]
    expected = elpigraph.computeElasticPrincipalTree(points, NumNodes=20, Lambda=0.01, Mu=0.1, Do_PCA=False)[0]
    found = principal_tree(points, 20)
    assert len(found.leaves) == (np.bincount(expected["Edges"][0].ravel()) == 1).sum()
    gaps = cdist(found.nodes, expected["NodePositions"])
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.05


@pytest.mark.parametrize("shape", SHAPES)
def test_names_row_order_and_scale_change_nothing(shape):
    distances = framed(long_cloud(50)).to_numpy()
    order = np.random.default_rng(1).permutation(50)
    expected = trajectory(distances, trajectory=shape).pseudotime.to_numpy()[order]
    found = trajectory(1e-5 * distances[np.ix_(order, order)], trajectory=shape).pseudotime
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("shape", ["tree", "line"])
def test_chords_and_lengths_give_the_trajectory_of_the_vectors_themselves(shape):
    points = long_cloud(40)
    lengths = np.linalg.norm(points, axis=1)
    chords = framed(points / lengths[:, None])
    found = fit_trajectory(Cloud(chords.to_numpy(), chords.index, lengths), shape)
    np.testing.assert_allclose(found.pseudotime, trajectory(framed(points), trajectory=shape).pseudotime, atol=1e-7)
    stored = Trajectory.from_arrays(found.to_arrays(), chords.index)
    np.testing.assert_allclose(stored.place(chords.to_numpy()[:9], lengths[:9])[1], found.pseudotime[:9], atol=1e-9)


@pytest.mark.parametrize("shape", ["tree", "line"])
def test_a_large_cohort_is_placed_on_the_curve_of_some_of_its_samples(shape, monkeypatch):
    monkeypatch.setattr("pilot_dask.analysis.trajectory.MAX_ANCHORS", 40)
    position = np.random.default_rng(0).random(300)
    found = trajectory(framed(noisy(position)), root=f"s{position.argmax()}", trajectory=shape)
    assert len(found.curve.anchors) <= 41 and spearmanr(found.pseudotime, position)[0] < -0.98


def test_order_agreement_is_spearmans_with_ties():
    first, second = np.random.default_rng(0).integers(5, size=(2, 30))
    assert order_agreement(first, second) == pytest.approx(abs(spearmanr(first, second)[0]))


def test_what_has_no_trajectory_is_named():
    for distances, options, message in (
        (np.zeros((5, 5)), {}, "All distances are 0"),
        (1 - np.eye(2), {}, "at least 3"),
        (framed(np.eye(4)), {"controls": ["s7"]}, "no sample 's7'"),
        (framed(np.eye(4)), {"trajectory": "lines"}, "'line'"),
    ):
        with pytest.raises(InputError, match=message):
            trajectory(distances, **options)
