"""Designs that are legitimate but unusual."""

import math

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask.labels import as_levels
from pilot_dask.options import GeneOptions

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type", "bootstrap": 0}


@pytest.fixture
def arms(make_atlas):
    """Eight donors with much of state 0, and eight patients with little, before and after a treatment."""
    rng, arm = np.random.default_rng(0), np.repeat(["ctl", "pre", "post"], 8)
    states = [rng.choice(3, 300, p=[0.7, 0.15, 0.15] if each == "ctl" else [0.1, 0.45, 0.45]) for each in arm]
    cells = [5 * np.eye(3)[each] + rng.normal(size=(300, 3)) for each in states]
    return make_atlas(cells, states, arm=arm, patient=[*range(16), *range(8, 16)])


def test_unpaired_controls_beside_paired_patients(arms):
    found = pilot_dask.run(arms, condition_key="arm", control="ctl", subject_key="patient", **KEYS)
    test = found.tables["associations"].query("covariate == 'arm' and against == 'distances'").iloc[0]
    assert (test["df"], test["n"]) == (2, 16) and test["p"] < 0.01 and "one level from each patient" in found.notes[0]
    table = found.tables["abundance"].query("state == '0'").set_index("term")
    assert len(table) == 3 and table["p"].max() < 1e-6
    assert table["n_samples"].tolist() == [24, 16, 16]


def test_samples_that_a_paired_test_cannot_use_are_named(arms):
    found = pilot_dask.run(arms, condition_key="arm", subject_key="patient", exclude=["arm=ctl", "sample=s23"], **KEYS)
    assert "compares within patients, so it leaves out 's15'" in found.notes[0]


def test_a_chance_ordering_of_four_samples_is_not_significant():
    position = np.array([0.0, 1, 2, 3])
    sheet = pd.DataFrame({"id": list("abcd"), "dose": position + 0.5})
    table = pilot_dask.analyze(np.abs(position[:, None] - position), samples=sheet).tables["associations"]
    assert table.query("test == 'spearman'")["p"].iloc[0] == pytest.approx(2 / 24, abs=0.03)


def test_fold_changes_of_plain_measurements_are_log_ratios(arms):
    x = np.random.default_rng(0).lognormal(0, 0.2, (arms.n_obs, 3)) * [1, 5, 1_000]
    atlas = anndata.AnnData(x * np.where(arms.obs[["arm"]] == "ctl", 1, 2), arms.obs, obsm=dict(arms.obsm))
    results = pilot_dask.run(atlas, condition_key="arm", control="ctl", **KEYS)
    sheet = results.samples.obs[["arm"]].astype(str)
    table = pilot_dask.genes(results, atlas=atlas, samples=sheet).tables["differential_expression"]
    np.testing.assert_allclose(table.query("contrast == 'arm: pre vs ctl'")["log2_fc"], np.ones(12), atol=0.1)


def test_split_samples_keep_their_patient_in_later_commands(adata):
    adata.obs["side"] = np.where(np.arange(adata.n_obs) % 2, "left", "right")
    results = pilot_dask.run(adata, split_by="side", condition_key="side", control="right", **KEYS)
    both = pilot_dask.combine([results, results])
    assert both.study.subject == "sample_input" and set(
        both.tables["associations"].query("covariate == 'age'")["n"]
    ) == {36}
    sheet = adata.uns["true_samples"][["time", "event"]].add_prefix("new_")
    table = pilot_dask.survival(results, samples=sheet, time_key="new_time", event_key="new_event").tables["survival"]
    assert set(table["n"]) == {36}


def test_new_samples_lose_the_cells_that_the_cohort_lost(adata):
    adata.obs["call"] = np.where(
        adata.obs["cell_type"].isin(["type_1"]) & (np.arange(adata.n_obs) % 3 > 0), "doublet", "cell"
    )
    cohort = pilot_dask.run(adata, exclude=["call=doublet", "batch=batch_2"], **KEYS)
    placed = pilot_dask.project(cohort, adata)
    assert placed.samples.n_obs == 36
    np.testing.assert_allclose(
        placed.samples.obs["pseudotime"][cohort.samples.obs_names], cohort.samples.obs["pseudotime"], atol=1e-9
    )
    assert "pseudotime" in set(
        pilot_dask.survival(placed, time_key="time", event_key="event").tables["survival"]["predictor"]
    )


def test_abundance_of_arrays_by_a_numeric_control(finished):
    counts, sheet = finished.samples.layers["counts"], finished.samples.obs[["event"]]
    forth, back = (pilot_dask.differential_abundance(counts, sheet, "~ event", control=level) for level in (0, 1))
    assert back["term"].iloc[0] == "event: 0 vs 1"
    np.testing.assert_allclose(back["log2_fc"], -forth["log2_fc"], atol=1e-6)


def test_abundance_by_what_was_learnt_from_it_is_descriptive(finished, cli, tmp_path):
    status, output, _ = cli("abundance", finished.path, "--design", "~ pseudotime", "-o", tmp_path)
    table = pd.read_csv(tmp_path / "tables/abundance.csv")
    assert (
        status == 0 and "only described" in output and table["p"].isna().all() and table["p_descriptive"].notna().all()
    )


def test_two_clumps_get_lines_and_no_impossible_p(arms):
    found = pilot_dask.run(arms, condition_key="arm", control="ctl", exclude="arm=post", **KEYS)
    assert set(found.tables["state_trends"]["model"]) == {"linear"}
    test = found.tables["associations"].query("covariate == 'arm' and against == 'pseudotime'")
    assert test["p"].iloc[0] == pytest.approx(2 / math.comb(16, 8))


def test_a_cell_type_named_all_is_not_taken_for_all_cells(adata, roles):
    def trends(name):
        adata.obs["named"] = adata.obs["cell_type"].cat.rename_categories({"type_2": name})
        results = pilot_dask.run(adata, **roles | {"cell_type_key": "named"}, bootstrap=0)
        return pilot_dask.genes(results, atlas=adata).tables["gene_trends"].set_index(["state", "feature"])["r2"]

    expected, found = trends("other"), trends("all")
    for ours, theirs in (("all", "all"), ("all (cell type)", "other")):
        np.testing.assert_allclose(found[ours].sort_index(), expected[theirs].sort_index(), atol=1e-6)


def test_samples_lost_to_missing_values_leave_too_few_for_a_trajectory(make_atlas):
    cells = np.random.default_rng(0).normal(size=(3, 40, 3))
    cells[2] = np.nan
    atlas = make_atlas(cells, [np.arange(40) % 2] * 3)
    with pytest.raises(pilot_dask.InputError, match="A trajectory needs 3 samples"):
        pilot_dask.run(atlas, sample_key="sample", cell_type_key="cell_type")


def test_two_spellings_of_a_level_are_one_and_keep_their_place():
    levels = as_levels(pd.Series(pd.Categorical(["a", "b ", "b"], ["b", "a", "b "])))
    assert list(levels) == ["a", "b", "b"] and list(levels.cat.categories) == ["b", "a"]


def test_a_numbered_state_may_be_given_as_a_number():
    assert GeneOptions(state=3).state == ("3",)
