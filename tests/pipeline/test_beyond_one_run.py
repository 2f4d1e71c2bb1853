"""Projection, combination, evaluation, removing a covariate, the bootstrap and transport plans."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import metrics, model_selection, neighbors

import pilot_dask
from pilot_dask import InputError
from pilot_dask.analysis.scores import SCORES, friedman_ranks, mean_ranks
from pilot_dask.analysis.trajectory import Trajectory
from pilot_dask.engine import Engine
from pilot_dask.io.arrays import unnest
from pilot_dask.options import METHOD_NAMES
from pilot_dask.samples.transport import emd


@pytest.mark.parametrize(
    "options", [{"method": name} for name in METHOD_NAMES] + [{"k": 6}, {"k": 6, "hvg": 50}], ids=str
)
def test_a_cohorts_own_samples_are_placed_where_they_were(adata, roles, options):
    if options.get("method") == "pilot-gm-vae":
        pytest.importorskip("torch")
        options = options | {"epochs": 3}
    adata = adata[adata.obs["batch"] == "batch_1"].copy()
    cohort = pilot_dask.run(adata, bootstrap=0, **roles, **options)
    ids = cohort.samples.obs_names[[1, 4, 7]]
    placed = pilot_dask.project(cohort, adata[adata.obs["sample"].isin(ids), np.arange(240)[::-1]].copy())
    found = placed.tables["cohort_distances"].set_index("sample")
    np.testing.assert_allclose(found, cohort.distances.loc[ids], atol=1e-5 * found.max().max())
    np.testing.assert_allclose(placed.samples.obs["pseudotime"], cohort.samples.obs["pseudotime"][ids], atol=1e-3)
    assert placed.samples.obs["subgroup"].tolist() == cohort.samples.obs["subgroup"][ids].tolist()
    assert placed.samples.obs["nearest_sample"].tolist() == list(ids)


@pytest.mark.parametrize(
    ("filters", "kept"), [({"subset": ["grade=a,b", "grade=b,c"]}, ["b"]), ({"exclude": "grade=a,nan"}, ["b", "c"])]
)
def test_new_samples_cells_are_chosen_as_the_cohorts_were(adata, roles, filters, kept):
    adata.obs["grade"] = pd.Categorical.from_codes(np.arange(adata.n_obs) % 4 - 1, ["a", "b", "c"])
    cohort = pilot_dask.run(adata, method="clr", **roles, **filters)
    assert pilot_dask.project(cohort, adata).samples.obs["n_cells"].sum() == adata.obs["grade"].isin(kept).sum()


def test_project_flags_strangers_and_changes_nothing(finished, adata, cli, tmp_path):
    is_odd = (adata.obs["sample"] != "sample_2") & (adata.obs["cell_type"] == "type_7")
    adata.obs.loc[is_odd, "sample"] = "sample_1"
    adata[is_odd | (adata.obs["sample"] == "sample_2")].copy().write_h5ad(tmp_path / "new.h5ad")
    before = {path: path.stat().st_mtime_ns for path in finished.path.rglob("*")}
    assert cli("project", finished.path, tmp_path / "new.h5ad", "-o", tmp_path / "out")[0] == 0
    assert pilot_dask.open_results(tmp_path / "out").samples.obs["outlier"].tolist() == [True, False]
    assert cli("project", finished.path, tmp_path / "new.h5ad", "-o", finished.path, "--overwrite")[0] == 2
    assert {path: path.stat().st_mtime_ns for path in finished.path.rglob("*")} == before


def test_unknown_states_and_other_features_are_named(finished, adata, roles):
    renamed = adata.obs.assign(cell_type=adata.obs["cell_type"].cat.rename_categories({"type_1": "new"}))
    with pytest.raises(InputError, match="no states 'new'"):
        pilot_dask.project(finished, anndata.AnnData(obs=renamed))
    narrower = anndata.AnnData(obs=adata.obs, obsm={"X_pca": adata.obsm["X_pca"][:, :5]})
    with pytest.raises(InputError, match="another feature space"):
        pilot_dask.project(pilot_dask.run(adata, method="bures", **roles), narrower)
    raw = anndata.AnnData(adata.X, adata.obs, adata.var)
    with pytest.raises(InputError, match="lacks 40 of the 240"):
        pilot_dask.project(pilot_dask.run(raw, method="bures", **roles), raw[:, :200].copy())


def test_held_out_kidneys_get_their_pseudotime(shared):
    atlas = anndata.read_h5ad(shared / "data/atlases/kidney_igan_glomeruli.h5ad")
    options = {"sample_key": "sampleID", "cell_type_key": "Cell_type", "condition_key": "status", "control": ">60"}
    full = pilot_dask.run(atlas, **options).samples.obs["pseudotime"]
    is_held = atlas.obs["sampleID"].isin(full.index[::5])
    placed = pilot_dask.project(pilot_dask.run(atlas[~is_held], **options), atlas[is_held]).samples.obs["pseudotime"]
    assert stats.spearmanr(placed, full[placed.index])[0] >= 0.95


def test_intervals_cover_the_noise_free_position(tmp_path, roles):
    covered, widths, sizes = [], [], []
    for seed in range(4):
        path = pilot_dask.simulate(
            tmp_path / f"{seed}.zarr", cells=30_000, samples=60, genes=0, yield_ratio=3, seed=seed
        )
        results = pilot_dask.run(path, method="pilot", trajectory="line", **roles)
        obs, model = results.samples.obs, unnest("method", results.model)
        distances = emd(anndata.read_zarr(path).uns["true_proportions"], results.samples.X, model["cost"], Engine())
        truth = Trajectory.from_arrays(unnest("trajectory", results.model), obs.index).place(distances)[1]
        covered += list((obs["pseudotime_low"] <= truth) & (truth <= obs["pseudotime_high"]))
        assert obs["subgroup_stability"].between(0, 1).all() and obs["subgroup_stability"].mean() > 0.7
        widths += list(obs["pseudotime_high"] - obs["pseudotime_low"])
        sizes += list(obs["n_cells"])
    # The truth is placed on the cohort's own trajectory, so allowing for other trajectories covers it more often.
    assert 0.88 <= np.mean(covered) <= 0.99
    assert stats.spearmanr(widths, sizes)[0] < -0.1


@pytest.mark.parametrize("method", ["bures", "pseudobulk", "clr"])
def test_other_methods_resample_their_cells_on_request(simulated, roles, method):
    assert "pseudotime_low" not in pilot_dask.run(simulated, method=method, **roles).samples.obs
    obs = pilot_dask.run(simulated, method=method, bootstrap=5, **roles).samples.obs
    assert 0 < (obs["pseudotime_high"] - obs["pseudotime_low"]).median() < 0.4


def test_a_batch_effect_goes_and_the_condition_stays(tmp_path, roles):
    path = pilot_dask.simulate(tmp_path / "a.zarr", cells=30_000, samples=45, genes=0, batch_effect=2.5)
    before, after = (pilot_dask.run(path, method="clr", remove=name, bootstrap=20, **roles) for name in (None, "batch"))

    def r2(results, covariate):
        return results.tables["associations"].set_index(["covariate", "against"]).loc[(covariate, "distances"), "r2"]

    assert r2(before, "batch") > 0.3 and "goes with batch" in repr(before)
    assert r2(after, "batch") < 1e-9 and r2(after, "condition") > r2(before, "condition")
    points = pd.DataFrame(before.model["measures.points"])
    residuals = points - points.groupby(before.samples.obs["batch"].array, observed=True).transform("mean")
    np.testing.assert_allclose(after.distances, cdist(residuals, residuals), atol=1e-9)


def test_modalities_are_matched_by_id_scaled_and_summed(finished, simulated, roles, cli, tmp_path):
    other = pilot_dask.run(simulated, method="clr", exclude="sample=sample_3", output=tmp_path / "clr", **roles)
    assert cli("combine", finished.path, other.path, "-o", tmp_path / "both")[0] == 0
    both, ids = pilot_dask.open_results(tmp_path / "both"), other.samples.obs_names
    parts = [each.distances.loc[ids, ids].to_numpy() for each in (finished, other)]
    np.testing.assert_allclose(both.distances, sum(part / part[~np.eye(35, dtype=bool)].mean() for part in parts))
    assert "'sample_3'" in both.notes[0] and both.study.control == "healthy"
    assert both.samples.obs["progression_sum"].corr(both.samples.obs["pseudotime"]) > 0.9


def test_scores_match_scikit_learn(finished, simulated, cli, flags, tmp_path):
    counts, obs = finished.samples.to_df("counts"), finished.samples.obs
    counts.to_csv(tmp_path / "counts.csv")
    obs[["condition"]].to_csv(tmp_path / "sheet.csv")
    (tmp_path / "more.toml").write_text('[table]\natlas = "counts.csv"\nsamples = "sheet.csv"\ncell-type-key = ""\n')
    options = "--methods", "pilot,clr,proportions", "-o", tmp_path / "out"
    assert cli("evaluate", simulated, tmp_path / "more.toml", *flags, *options)[0] == 0
    tables = pilot_dask.open_results(tmp_path / "out").tables
    scores = tables["scores"].set_index(["dataset", "method"])
    assert "Does not apply" in scores.loc[("table", "pilot"), "note"] and set(tables["ranks"]["method"]) == {
        "clr",
        "proportions",
    }
    assert scores.loc[("table", "clr"), "silhouette"] == scores.loc[("atlas", "clr"), "silhouette"]

    distances = pilot_dask.sample_distances(simulated, "pilot", sample_key="sample", cell_type_key="cell_type")
    severity = obs["condition"].cat.codes
    time = pilot_dask.trajectory(distances).pseudotime
    time *= np.sign(stats.spearmanr(time, severity)[0])
    expected = {
        "ari": metrics.adjusted_rand_score(severity, pilot_dask.subgroups(distances, n_subgroups=3)),
        "silhouette": metrics.silhouette_score(distances, severity, metric="precomputed"),
        "aucpr": metrics.average_precision_score(severity > 0, time),
        "spearman": stats.spearmanr(time, severity)[0],
    }
    assert scores.loc[("atlas", "pilot"), list(expected)].to_dict() == pytest.approx(expected)
    classifier = neighbors.KNeighborsClassifier(3, metric="precomputed")
    guess = model_selection.cross_val_predict(
        classifier, distances.to_numpy(), severity, cv=model_selection.LeaveOneOut()
    )
    assert scores.loc[("atlas", "pilot"), "knn_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(severity, guess), abs=0.03
    )


def test_friedman_and_nemenyi():
    values = np.random.default_rng(0).random((6, 4)).round(1)
    scores = pd.DataFrame(values).rename_axis(index="dataset", columns="method").stack().rename("ari").reset_index()
    scores = scores.assign(**{name: np.nan for name in SCORES if name != "ari"})
    ranks = friedman_ranks(scores.assign(mean_rank=mean_ranks(scores)))
    assert ranks["p"].iloc[0] == pytest.approx(stats.friedmanchisquare(*values.T).pvalue)
    assert ranks["critical_difference"].iloc[0] == pytest.approx(2.569 * np.sqrt(4 * 5 / 36), rel=1e-3)


def test_plans_explain_distances(simulated, roles):
    finished = pilot_dask.run(simulated, method="pilot", bootstrap=0, **roles)
    plan = pilot_dask.transport_plan(finished, "sample_1", "sample_2")
    assert plan["cost"].sum() == pytest.approx(finished.distances.iloc[0, 1]) and plan["mass"].sum() == pytest.approx(1)
    groups = pilot_dask.transport_plan(finished, "healthy", "severe")
    assert groups.iloc[0]["source"] == "type_2" and "type_1" in groups["target"].head(3).tolist()
    pd.testing.assert_frame_equal(finished.tables["transport_plans"].head(len(groups)), groups)


def test_the_abundance_command_takes_results_or_a_table(finished, cli, tmp_path):
    finished.samples.to_df("counts").to_csv(tmp_path / "counts.csv")
    finished.samples.obs.to_csv(tmp_path / "sheet.csv")
    options = "--design", "~ condition", "--contrast", "condition,severe,healthy"
    expected = finished.tables["abundance"].query("term == 'condition: severe vs healthy'")
    for at, source in enumerate([[finished.path], [tmp_path / "counts.csv", "--samples", tmp_path / "sheet.csv"]]):
        assert cli("abundance", *source, *options, "-o", tmp_path / str(at))[0] == 0
        np.testing.assert_allclose(pd.read_csv(tmp_path / f"{at}/tables/abundance.csv")["p"], expected["p"])
