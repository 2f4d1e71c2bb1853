import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, silhouette_score

from pilot_dask import InputError, subgroups, trajectory
from pilot_dask.analysis.tree import principal_tree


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


CASES = {
    "six samples": np.linspace(0, 1, 6),
    "many samples": np.linspace(0, 1, 500),
    "one far outlier": np.append(np.linspace(0, 1, 40), 1e3),
    "separate groups": np.linspace(0, 1, 90) + 30 * (np.arange(90) // 30),
}


@pytest.mark.parametrize("case", CASES)
def test_pseudotime_follows_a_gradient_from_the_controls(case):
    position = CASES[case]
    distances = framed(noisy(position))
    for sign, controls in ((1, distances.index[: len(position) // 3]), (-1, distances.index[-len(position) // 3 :])):
        time = trajectory(distances, controls=controls).pseudotime
        assert sign * spearmanr(time, position)[0] > 0.88
        assert (time.min(), time.max()) == (0, 1) and time.is_unique


def test_duplicates_share_their_pseudotime():
    time = trajectory(framed(np.repeat(noisy(np.linspace(0, 1, 7)), 12, axis=0)), root="s0").pseudotime.to_numpy()
    assert np.ptp(time.reshape(7, 12), axis=1).max() < 1e-9 and (np.diff(time[::12]) > 0).all()


def test_a_fork_is_a_tree_with_three_leaves():
    depth, points = fork(150)
    distances = framed(points)
    found = trajectory(distances, controls=distances.index[depth < 0.25])
    assert len(found.graph.leaves) == 3 and spearmanr(found.pseudotime, depth)[0] > 0.95


def test_the_tree_matches_elpigraph():
    elpigraph, points = pytest.importorskip("elpigraph"), fork(400)[1]
    expected = elpigraph.computeElasticPrincipalTree(points, NumNodes=20, Lambda=0.01, Mu=0.1, Do_PCA=False)[0]
    found = principal_tree(points, 20)
    assert len(found.leaves) == (np.bincount(expected["Edges"][0].ravel()) == 1).sum()
    gaps = cdist(found.nodes, expected["NodePositions"])
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.05


def test_the_order_of_the_samples_and_the_scale_change_nothing():
    distances, order = framed(fork(60)[1]), np.random.default_rng(1).permutation(60)
    shuffled = 1e-5 * distances.iloc[order, order]
    pd.testing.assert_series_equal(trajectory(shuffled).pseudotime, trajectory(distances).pseudotime.iloc[order])
    pd.testing.assert_series_equal(subgroups(shuffled), subgroups(distances).iloc[order])


def test_planted_subgroups_are_found_and_scored():
    truth = np.repeat([0, 1, 2, 3], [40, 25, 15, 12])
    distances = framed(5 * np.eye(4)[truth] + noisy(0 * truth, 0.6))
    found = subgroups(distances)
    assert adjusted_rand_score(truth, found) == 1 and found.iloc[0] == "1"
    assert found.attrs["silhouette"] == pytest.approx(silhouette_score(distances, truth, metric="precomputed"))
    assert [subgroups(distances, n_subgroups=n).nunique() for n in (1, 2, 3, 7, 92)] == [1, 2, 3, 7, 92]


def test_what_has_no_trajectory_is_named():
    for distances, controls, message in (
        (np.zeros((5, 5)), None, "All distances are 0"),
        (1 - np.eye(2), None, "at least 3"),
        (framed(np.eye(4)), ["s7"], "no sample 's7'"),
    ):
        with pytest.raises(InputError, match=message):
            trajectory(distances, controls=controls)
