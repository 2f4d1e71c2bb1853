import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

from pilot_dask import InputError, run, subgroups
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.gaps import gap_evidence
from pilot_dask.analysis.subgroups import fit_subgroups


def cloud_of(points, **known):
    return Cloud(cdist(points, points), pd.RangeIndex(len(points)), **known)


def planted(sizes, seed=0):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return truth, 5 * np.eye(6)[truth] + np.random.default_rng(seed).normal(0, 0.6, (len(truth), 6))


@pytest.mark.parametrize("sizes", [(40, 25, 15, 12), (3, 3), (110, 7)])
def test_planted_subgroups_are_found_and_scored(sizes):
    truth, points = planted(sizes)
    distances = cdist(points, points)
    found = subgroups(distances)
    assert adjusted_rand_score(truth, found) == 1 and found.attrs["verdict"] == "found"
    assert found.value_counts(sort=False).tolist() == list(sizes)
    assert found.attrs["silhouette"] == pytest.approx(silhouette_score(distances, truth, metric="precomputed"))


def test_a_number_that_is_asked_for_is_given_and_judged():
    truth, points = planted((14, 10, 8))
    found = {n: subgroups(cdist(points, points), n_subgroups=n) for n in (1, 3, 7, 31, 32)}
    assert all(labels.nunique() == n for n, labels in found.items())
    assert [n for n, labels in found.items() if labels.attrs["verdict"] == "found"] == [3]
    assert adjusted_rand_score(truth, found[3]) == 1
    assert subgroups(np.zeros((8, 8)), n_subgroups=5).nunique() == 5
    with pytest.raises(InputError, match="33 subgroups of 32"):
        subgroups(cdist(points, points), n_subgroups=33)


CONTINUA = {
    "even": lambda rng, n: np.outer(rng.uniform(0, 20, n), [1, 0]),
    "skewed": lambda rng, n: np.outer(rng.exponential(6, n), [1, 0]),
    "half circle": lambda rng, n: 10 * np.cos(rng.uniform(0, np.pi, (n, 1)) - [0, np.pi / 2]),
    "outlier": lambda rng, n: np.outer(np.arange(n) == 0, [100, 0]),
}


@pytest.mark.parametrize("name", CONTINUA)
def test_one_continuous_cloud_has_no_subgroups(name):
    rng = np.random.default_rng(0)
    n_found = 0
    for n in (8, 20, 60, 150) * 3:
        points = np.pad(CONTINUA[name](rng, n), [(0, 0), (0, 4)]) + rng.normal(size=(n, 6))
        n_found += subgroups(cdist(points, points)).nunique() > 1
    assert n_found <= 1


def test_patients_are_no_subgroups_but_a_treatment_within_them_is():
    patients = np.repeat(np.arange(5), 6)
    points = planted([6] * 5)[1]
    assert fit_subgroups(cloud_of(points), None, [], 0)[0].max() == 4
    codes, check = fit_subgroups(cloud_of(points, subjects=patients), None, [], 0)
    assert not codes.any() and (check.verdict, check.failure) == ("not found", "patient")
    is_treated = np.arange(30) % 2
    points[:, 5] += 20 * is_treated
    assert adjusted_rand_score(is_treated, fit_subgroups(cloud_of(points, subjects=patients), None, [], 0)[0]) == 1


def test_groups_that_differ_in_their_numbers_of_cells_cannot_be_judged():
    truth, points = planted((10, 10))
    codes, check = fit_subgroups(cloud_of(points, n_cells=100 + 900 * truth), None, [], 0)
    assert not codes.any() and check.verdict == "cannot tell"


@pytest.mark.parametrize("n_subgroups", [None, 4])
def test_names_row_order_scale_and_seed_change_nothing(n_subgroups):
    points = planted((20, 20))[1]
    distances = cdist(points, points)
    order = np.random.default_rng(1).permutation(40)
    expected = subgroups(distances, n_subgroups=n_subgroups).to_numpy()[order]
    found = subgroups(1e-5 * distances[np.ix_(order, order)], n_subgroups=n_subgroups, seed=7)
    assert found.tolist() == expected.tolist()


def test_the_rest_of_a_large_cohort_join_their_neighbours(monkeypatch):
    monkeypatch.setattr("pilot_dask.analysis.subgroups.MAX_CLUSTERED", 40)
    monkeypatch.setattr("pilot_dask.analysis.subgroups.MAX_CHECKED", 40)
    truth, points = planted((200, 120))
    assert adjusted_rand_score(truth, subgroups(cdist(points, points))) == 1


def test_the_evidence_for_a_gap_is_a_likelihood_ratio_of_exponential_spacings():
    def log_likelihood(spacings):
        return stats.expon.logpdf(spacings, scale=np.mean(spacings)).sum()

    # Both sides reach one spacing out, and the wider one decides.
    expected = log_likelihood([30]) + log_likelihood([2]) - log_likelihood([30, 2])
    assert gap_evidence(np.array([0.0, 1]), np.array([31.0, 33])) == pytest.approx(expected, rel=1e-2)
    assert gap_evidence(np.arange(10.0), np.arange(10.0, 20)) == 0


@pytest.mark.parametrize("n_subgroups", [None, 2])
def test_the_boundary_lies_in_the_gap_between_paired_samples(shared, n_subgroups):
    """Some donors' two samples are neighbours, so their community reaches across the gap."""
    keys = {"sample_key": "sample_id", "cell_type_key": "cell", "condition_key": "stim", "subject_key": "ind"}
    results = run(shared / "data/atlases/kang_8donors_bcells.h5ad", n_subgroups=n_subgroups, bootstrap=0, **keys)
    obs = results.samples.obs
    assert adjusted_rand_score(obs["stim"], obs["subgroup"]) == 1
