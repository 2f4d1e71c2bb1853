"""The trajectory and the subgroups of whole runs, against their controls."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score

import pilot_dask

QUICK = {"bootstrap": 0, "permutations": 19}


def counts_of(logs, n_cells, seed=0):
    counts = np.random.default_rng(seed).multinomial(n_cells, special.softmax(logs, axis=1))
    return pd.DataFrame(counts).rename(index="s{}".format, columns="state {}".format)


def gradient(n, strength=1.5, seed=0):
    rng = np.random.default_rng(seed)
    position = rng.random(n)
    return position, strength * np.outer(position - 0.5, np.linspace(-1, 1, 12)) + rng.normal(0, 0.1, (n, 12))


def verdicts(results):
    return results.tables["findings"].dropna(subset="verdict").set_index("topic")["verdict"]


def sentences(results):
    return " ".join(results.tables["findings"]["text"])


@pytest.mark.parametrize("method", ["multiview", "clr"])
def test_sampling_noise_is_no_trajectory_even_where_it_follows_the_number_of_cells(method):
    shares = np.tile(np.log(np.geomspace(1, 0.003, 20)), (60, 1))
    results = pilot_dask.run(counts_of(shares, np.tile([40, 1500], 30)), method=method, **QUICK)
    assert "found" not in verdicts(results)[["trajectory", "subgroups"]].tolist()
    assert "marked by" not in sentences(results) and results.samples.obs["subgroup"].nunique() == 1


def test_a_gradient_is_a_trajectory_and_no_subgroups_and_its_distances_alone_cannot_tell():
    position, logs = gradient(50)
    counts = counts_of(logs, 3000)
    results = pilot_dask.run(counts, **QUICK)
    assert verdicts(results)[["trajectory", "subgroups"]].tolist() == ["found", "not found"]
    assert "marked by" in sentences(results)
    assert abs(spearmanr(results.samples.obs["pseudotime"][counts.index], position)[0]) > 0.95

    other = pilot_dask.run(counts, method="clr", **QUICK)
    assert verdicts(pilot_dask.analyze(other.distances, permutations=19))["trajectory"] == "cannot tell"
    combined = verdicts(pilot_dask.combine([results, other], permutations=19))
    assert combined[["trajectory", "subgroups"]].tolist() == ["found", "not found"]


def test_patients_who_differ_in_every_direction_have_no_trajectory():
    logs = np.random.default_rng(0).normal(0, 0.4, (40, 20))
    check = pilot_dask.run(counts_of(logs, 5000), **QUICK).facts.trajectory.check
    assert (check.verdict, check.failure) == ("not found", "unstable")


def test_one_patients_visits_do_not_make_a_trajectory():
    logs = np.random.default_rng(0).normal(0, 0.15, (40, 20))
    logs[:12, :10] += 2
    counts = counts_of(logs, 5000)
    sheet = pd.DataFrame({"sample": counts.index, "patient": np.maximum(np.arange(40), 11).astype(str)})
    assert verdicts(pilot_dask.run(counts, **QUICK))[["subgroups"]].tolist() == ["found"]
    found = verdicts(pilot_dask.run(counts, samples=sheet, subject_key="patient", **QUICK))
    assert found[["trajectory", "subgroups"]].tolist() == ["not found", "not found"]


def test_intervals_widen_where_other_patients_would_give_another_order():
    def width(logs):
        obs = pilot_dask.run(counts_of(logs, 100_000), bootstrap=30, permutations=19).samples.obs
        return (obs["pseudotime_high"] - obs["pseudotime_low"]).median()

    # With so many cells, resampling them alone would leave both near 0.
    assert width(gradient(30, strength=3)[1]) < 0.1 and width(gradient(30, strength=0)[1]) > 0.3


@pytest.mark.parametrize("shape", ["tree", "line"])
def test_the_chosen_shape_places_the_cohorts_own_samples_where_they_were(shape):
    counts = counts_of(gradient(24)[1], 2000)
    cohort = pilot_dask.run(counts, trajectory=shape, **QUICK)
    assert cohort.facts.trajectory.shape == shape
    placed = pilot_dask.project(cohort, counts.iloc[:5]).samples.obs["pseudotime"]
    np.testing.assert_allclose(placed, cohort.samples.obs["pseudotime"][placed.index], atol=1e-5)


def test_renaming_the_samples_changes_nothing():
    counts = counts_of(gradient(30)[1], 500)
    names = pd.Series(np.random.default_rng(0).permutation(counts.index), counts.index)
    first, second = (pilot_dask.run(each, bootstrap=5, permutations=19) for each in (counts, counts.rename(names)))
    columns = ["pseudotime", "pseudotime_low", "pseudotime_high"]
    np.testing.assert_allclose(
        first.samples.obs.loc[names.index, columns], second.samples.obs.loc[names, columns], atol=1e-5
    )
    assert first.facts.trajectory.check.halves == pytest.approx(second.facts.trajectory.check.halves)


def test_tumour_and_normal_colon_are_subgroups(shared):
    folder = shared / "data/composition"
    roles = {"condition_key": "Tissue", "subject_key": "patient"}
    results = pilot_dask.run(folder / "pelka_counts.csv", samples=folder / "pelka_samples.csv", **roles, **QUICK)
    assert verdicts(results)["subgroups"] == "found"
    assert adjusted_rand_score(results.samples.obs["Tissue"], results.samples.obs["subgroup"]) > 0.9


def test_the_kidneys_lie_along_a_reproducible_continuum(shared):
    atlas = shared / "data/atlases/kidney_igan_glomeruli.h5ad"
    results = pilot_dask.run(atlas, sample_key="sampleID", cell_type_key="Cell_type", **QUICK)
    assert verdicts(results)[["trajectory", "subgroups"]].tolist() == ["found", "not found"]


def test_a_sample_far_from_all_others_is_an_outlier_in_the_cohort_and_when_placed():
    logs = gradient(31)[1]
    logs[30, :3] += 6
    counts = counts_of(logs, 3000)
    assert pilot_dask.run(counts, **QUICK).samples.obs.query("outlier").index.tolist() == ["s30"]
    placed = pilot_dask.project(pilot_dask.run(counts.iloc[:26], **QUICK), counts.iloc[26:])
    assert placed.samples.obs.query("outlier").index.tolist() == ["s30"]
