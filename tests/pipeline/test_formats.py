"""Cytometry files and `--features`, through whole commands."""

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.io.features import chosen_features

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"sample": np.repeat(list("abcdef"), 40), "cell_type": rng.choice(list("TBN"), 240)})
    var = pd.DataFrame({"channel": [f"FL{at}" for at in range(5)]}, ["CD3", "pS6", "CD19", "pERK", "HLA-DR"])
    return anndata.AnnData(rng.normal(size=(240, 5)), obs.rename(index=str), var)


@pytest.mark.parametrize(
    ("wanted", "places"), [(["CD*"], [0, 2]), (["hla-dr", "CD3"], [0, 4]), (["FL1", "p*"], [1, 3]), ([], range(5))]
)
def test_names_and_patterns(panel, wanted, places):
    assert list(chosen_features(panel.var, wanted)) == list(places)


def test_features_alone_make_the_embedding(panel):
    expected = pilot_dask.sample_distances(panel[:, ["CD3", "CD19"]].copy(), **KEYS)
    panel.obsm["X_pca"] = panel.X[:, ::-1]
    pd.testing.assert_frame_equal(pilot_dask.sample_distances(panel, features="CD*", **KEYS), expected)


def test_other_features_are_another_analysis(panel, tmp_path):
    for features in ("CD*", "p*"):
        found = pilot_dask.run(panel, features=features, permutations=19, output=tmp_path / "r", overwrite=True, **KEYS)
    np.testing.assert_allclose(found.distances, pilot_dask.sample_distances(panel, features="p*", **KEYS))


def test_new_samples_need_only_the_chosen_features(panel):
    cohort = pilot_dask.run(panel, features="CD*", permutations=19, **KEYS)
    placed = pilot_dask.project(cohort, panel[:80, ["CD19", "pS6", "CD3"]].copy())
    np.testing.assert_allclose(placed.tables["cohort_distances"].iloc[:, 1:], cohort.distances[:2], atol=1e-6)


def test_a_misspelt_feature_is_refused_before_any_work(panel, tmp_path):
    with pytest.raises(InputError, match=r"'CD199'.*Did you mean 'CD19'"):
        pilot_dask.run(panel, features="CD3,CD199", output=tmp_path / "r", **KEYS)
    assert not (tmp_path / "r").exists()


def test_fcs_files_and_their_sheet_run_to_survival(shared):
    folder = shared / "data/formats/fcs_ball_cytof"
    results = pilot_dask.run(folder, permutations=19)
    assert any("'DNA1'" in note for note in results.notes)
    table = pilot_dask.survival(results, samples=next(folder.glob("*.csv")), time_key="Time", event_key="Status")
    assert table.tables["survival"]["n_events"].iloc[0] == 17
