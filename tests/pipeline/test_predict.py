import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import pilot_dask
from pilot_dask import InputError

QUICK = {"permutations": 99, "bootstrap": 0, "repeats": 2}


def cohort(n, effect=0.8, seed=0, prefix="s"):
    """Counts in which illness, a dose and the hazard all go with state A; and their sheet."""
    rng = np.random.default_rng(seed)
    is_ill = np.arange(n) % 2 == 1
    logs = rng.normal(0, 0.3, (n, 6))
    logs[:, 0] += effect * is_ill
    shares = np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)
    ids = [f"{prefix}{at}" for at in range(n)]
    columns = {
        "disease": np.where(is_ill, "ill", "well"),
        "dose": 10 * logs[:, 0] + rng.normal(size=n),
        "days": rng.exponential(np.exp(-3 * logs[:, 0])),
        "died": rng.random(n) < 0.8,
        "site": rng.choice(["north", "south", "west"], n),
        "age": rng.normal(50, 10, n),
    }
    return pd.DataFrame(rng.multinomial(1_000, shares), ids, list("ABCDEF")), pd.DataFrame(columns, ids)


def verdict(results):
    findings = results.tables["findings"]
    return findings.loc[findings["topic"] == "prediction", "verdict"].dropna().item()


def test_a_class_is_predicted_stored_and_projected(cli, tmp_path):
    counts, sheet = cohort(60)
    sheet.loc[["s0", "s1"], "disease"] = np.nan
    counts.to_csv(tmp_path / "counts.csv")
    sheet.to_csv(tmp_path / "sheet.csv")
    options = "--samples", tmp_path / "sheet.csv", "--target", "disease", "--adjust", "age", "--permutations", 99
    status, output, _ = cli("predict", tmp_path / "counts.csv", *options, "-o", tmp_path / "out")
    assert status == 0 and "The cells add to age" in output
    results = pilot_dask.open_results(tmp_path / "out")
    auc, predictions = results.tables["prediction"].iloc[0], results.tables["predictions"].set_index("sample")
    known = predictions.dropna(subset="observed")
    assert verdict(results) == "found" and auc["low"] < auc["value"] < auc["high"] and auc["covariates_alone"] < 0.7
    assert auc["value"] == pytest.approx(roc_auc_score(known["observed"] == "ill", known["score_ill"]))
    assert predictions.loc[["s0", "s1"], "predicted"].tolist() == ["well", "ill"]
    np.testing.assert_allclose(predictions["probability_ill"] + predictions["probability_well"], 1)
    assert results.tables["importance"].query("view == 'all'")["state"].iloc[0] == "A"

    new_counts, new_sheet = cohort(200, seed=1, prefix="new")
    new_counts.iloc[0] = [0, 0, 1_000, 0, 0, 0]
    placed = pilot_dask.project(tmp_path / "out", new_counts, samples=new_sheet)
    assert placed.tables["prediction"]["value"].iloc[0] == pytest.approx(auc["value"], abs=0.06)
    assert placed.tables["predictions"]["outlier"].iloc[0] and placed.tables["predictions"]["outlier"].mean() < 0.05
    assert "unlike the cohort" in repr(placed)
    assert "prediction" not in pilot_dask.project(results, counts, samples=sheet).tables


@pytest.mark.parametrize(
    ("what", "metric", "least"),
    [({"target": "dose"}, "r2", 0.6), ({"time_key": "days", "event_key": "died"}, "concordance", 0.7)],
)
def test_numbers_and_survival_are_predicted(what, metric, least):
    counts, sheet = cohort(80)
    results = pilot_dask.predict(counts, samples=sheet, **what, **QUICK)
    row = results.tables["prediction"].iloc[0]
    assert (row["metric"], verdict(results)) == (metric, "found") and row["value"] > least
    new_counts, new_sheet = cohort(100, seed=1, prefix="new")
    outside = pilot_dask.project(results, new_counts, samples=new_sheet).tables["prediction"].iloc[0]
    assert outside["value"] == pytest.approx(row["value"], abs=0.1)


def test_cells_add_nothing_to_a_covariate_that_tells_all():
    counts, sheet = cohort(40)
    sheet["ward"] = sheet["disease"].str.upper()
    results = pilot_dask.predict(counts, samples=sheet, target="disease", adjust="ward", **QUICK)
    row = results.tables["prediction"].iloc[0]
    assert (row["covariates_alone"], row["gain"]) == (1, 0) and "do not clearly add to ward" in repr(results)


def test_a_label_that_only_follows_the_site_is_not_predicted_at_another():
    counts, sheet = cohort(90, effect=0)
    rng = np.random.default_rng(0)
    counts.loc[sheet["site"] == "north", "B"] *= 4
    sheet["disease"] = np.where(rng.random(90) < np.where(sheet["site"] == "north", 0.9, 0.1), "ill", "well")
    options = {"samples": sheet, "target": "disease", "permutations": 99, "bootstrap": 0}
    assert verdict(pilot_dask.predict(counts, repeats=2, **options)) == "found"
    assert verdict(pilot_dask.predict(counts, hold_out="site", **options)) == "not found"


@pytest.mark.parametrize(
    ("n", "options", "words"),
    [
        (20, {"target": "rare"}, "only one patient"),
        (6, {"target": "disease"}, "Only 6 patients"),
        (20, {"time_key": "days", "event_key": "seldom"}, "Only 2 patients had the event"),
        (20, {"time_key": "days"}, "Say what to predict"),
        (20, {"target": "disease", "hold_out": "disease"}, "cannot be told apart"),
        (20, {"target": "disease", "adjust": "disease"}, "names the target"),
        (20, {"target": "diseas"}, "Did you mean 'disease'"),
    ],
)
def test_what_cannot_be_learnt_is_refused(n, options, words, tmp_path):
    counts, sheet = cohort(n)
    sheet = sheet.assign(rare=["x", *sheet["disease"][1:]], seldom=np.arange(n) < 2)
    with pytest.raises(InputError, match=words):
        pilot_dask.predict(counts, samples=sheet, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_atlas_must_have_one_target_a_sample_and_the_cohorts_features(adata):
    keys = {"sample_key": "sample", "cell_type_key": "cell_type"}
    with pytest.raises(InputError, match="varies within"):
        pilot_dask.predict(adata, target="cell_type", **keys)
    results = pilot_dask.predict(adata, target="condition", **keys, **QUICK)
    assert verdict(results) == "found"
    with pytest.raises(InputError, match="another feature space"):
        pilot_dask.project(results, anndata.AnnData(obs=adata.obs, obsm={"X_pca": adata.obsm["X_pca"][:, :5]}))


def test_autism_is_not_predictable_from_three_cell_types(shared):
    atlas = shared / "data/atlases/velmeshev_autism.h5ad"
    results = pilot_dask.predict(atlas, target="diagnosis", sample_key="donor", cell_type_key="cell_type", **QUICK)
    assert verdict(results) == "not found"
