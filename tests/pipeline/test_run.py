import json
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, average_precision_score

import pilot_dask

KIDNEY = {"sample_key": "sampleID", "cell_type_key": "Cell_type", "condition_key": "status"}
COLUMNS = {
    "samples": "sample n_cells subgroup pseudotime pseudotime_low pseudotime_high condition batch",
    "associations": "covariate against test statistic p p_adj",
    "state_trends": "state model r2 p_descriptive",
    "abundance": "state term log2_fc statistic p p_adj",
}


def test_the_results_folder(finished):
    samples = anndata.read_zarr(finished.path / "samples.zarr")
    assert samples.shape == (36, 8) and samples.obsm["X_diffmap"].shape == (36, 2)
    assert samples.layers["counts"].sum() == 12_000 and samples.varp["cost"].shape == (8, 8)
    np.testing.assert_allclose(samples.X.sum(axis=1), 1)
    stored = pd.read_csv(finished.path / "tables/distances.csv", index_col=0, dtype=object).astype(float)
    np.testing.assert_array_equal(stored.loc[samples.obs_names, samples.obs_names], samples.obsp["distances"])
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(pd.read_csv(finished.path / f"tables/{name}.csv"))
    manifest = json.loads((finished.path / "manifest.json").read_text())
    assert (
        manifest["format_version"],
        manifest["parameters"]["prior"],
        manifest["facts"]["distance"]["embedding"],
    ) == (
        2,
        0.1,
        "X_pca",
    )
    assert {stage["status"] for stage in manifest["stages"].values()} == {"done"}

    again = pilot_dask.open_results(finished.path)
    assert repr(again) == repr(finished) and set(again.tables) == set(finished.tables)
    for name, table in finished.tables.items():
        pd.testing.assert_frame_equal(
            again.tables[name], table, check_dtype=False, check_categorical=False, check_column_type=False
        )


def test_the_planted_truth_is_found(finished, adata):
    obs, truth = finished.samples.obs, adata.uns["true_samples"]
    assert spearmanr(obs["pseudotime"], truth["gradient"])[0] > 0.9
    trends = finished.tables["state_trends"].set_index("state")
    assert trends.loc[["type_1", "type_2"], "pattern"].tolist() == ["up", "down"] and trends["p"].isna().all()
    p = finished.tables["associations"].set_index(["covariate", "against"])["p_adj"]
    assert p["condition"].max() < 0.01 and p["age"].min() > 0.05
    changes = finished.tables["abundance"].query("term == 'condition: severe vs healthy'").set_index("state")
    assert changes.loc["type_1", "log2_fc"] > 1 > -1 > changes.loc["type_2", "log2_fc"]


def test_workers_chunks_and_row_order_change_nothing(finished, adata, simulated, roles, two_workers):
    shuffled, before = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy(), adata.obs.copy()
    for atlas, options in ((simulated, {"client": two_workers, "chunk_size": 999}), (shuffled, {}), (adata, {})):
        found = pilot_dask.run(atlas, **roles, **options)
        assert found.path is None
        for name in set(finished.tables) - {"cell_map"}:
            pd.testing.assert_frame_equal(found.tables[name], finished.tables[name], rtol=1e-7)
    pd.testing.assert_frame_equal(adata.obs, before)


def test_analyze_gives_the_sample_level_half(simulated, roles, cli, tmp_path):
    # Multiview's trajectory also uses the samples' lengths, which its distances do not hold.
    finished = pilot_dask.run(simulated, method="pilot", bootstrap=0, output=tmp_path / "run", **roles)
    sheet = finished.tables["samples"][["sample", "condition", "batch"]]
    sheet.iloc[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    np.save(tmp_path / "d.npy", finished.distances.to_numpy())
    for matrix, name in ((finished.path / "tables/distances.csv", "reversed"), (tmp_path / "d.npy", "sheet")):
        options = "--samples", tmp_path / f"{name}.csv", "--condition-key", "condition", "--control", "healthy"
        assert cli("analyze", matrix, *options, "-o", tmp_path / name)[0] == 0
        obs = pilot_dask.open_results(tmp_path / name).samples.obs
        np.testing.assert_allclose(obs["pseudotime"], finished.samples.obs["pseudotime"], atol=1e-9)
        assert obs["subgroup"].tolist() == finished.samples.obs["subgroup"].tolist()


def test_choosing_cells_and_samples(adata, roles):
    adata.obs["cell_type"] = adata.obs["cell_type"].mask(np.arange(adata.n_obs) < 3)
    adata.obsm["X_pca"][5:7, 2] = np.nan
    options = {"subset": "batch=batch_1,batch_2,batch_3", "exclude": {"cell_type": ["type_8"]}, "min_cells": 200}
    found = pilot_dask.run(adata, bootstrap=0, **roles, **options)
    obs = adata.obs.drop(adata.obs_names[[0, 1, 2, 5, 6]]).query("cell_type != 'type_8'")
    sizes = obs["sample"].value_counts().loc[lambda sizes: sizes >= 200]
    assert found.samples.obs["n_cells"].to_dict() == sizes.to_dict() and len(sizes) < 36
    for words in ("3 cells with no 'cell_type'", "with a missing or infinite coordinate", "fewer than 200 cells"):
        assert words in " ".join(found.notes)


def test_a_condition_within_samples_is_refused_and_can_be_split(adata, roles):
    adata.obs["side"] = np.where(np.arange(adata.n_obs) % 2, "left", "right")
    options = roles | {"condition_key": "side", "condition_order": None}
    with pytest.raises(pilot_dask.InputError, match="--split-by side"):
        pilot_dask.run(adata, **options)
    found = pilot_dask.run(adata, split_by="side", bootstrap=0, **options)
    assert found.samples.n_obs == 72 and found.samples.obs_names[0] == "sample_1_left"
    assert found.samples.obs[found.study.subject].nunique() == 36


def test_a_named_root_and_a_number_of_subgroups(finished, simulated, roles):
    last = finished.samples.obs["pseudotime"].idxmax()
    obs = pilot_dask.run(simulated, root=last, n_subgroups=5, bootstrap=0, **roles).samples.obs
    assert obs.loc[last, "pseudotime"] < 0.1 and obs["subgroup"].nunique() == 5


def test_features_of_a_narrow_x_are_tested_within_states(adata, roles):
    gradient = adata.uns["true_samples"]["gradient"][adata.obs["sample"]].to_numpy()
    x = adata.obsm["X_pca"] + 20
    x[:, 0] += 3 * gradient * (adata.obs["cell_type"] == "type_3")
    table = pilot_dask.run(anndata.AnnData(x, adata.obs), **roles).tables["feature_trends"]
    assert table.iloc[0][["state", "feature", "pattern"]].tolist() == ["type_3", "0", "up"]
    assert (table["p"].isna() == (table["state"] == "all")).all() and (table["p_adj"] < 0.01).sum() == 1


def test_raw_counts_without_annotation_or_embedding(adata, cli, tmp_path):
    anndata.AnnData(adata.X, adata.obs.drop(columns="cell_type")).write_h5ad(tmp_path / "raw.h5ad")
    options = "--sample-key", "sample", "-k", 8, "--fit-cells", 3_000, "--exclude", "sample=sample_1"
    status, output, _ = cli("run", tmp_path / "raw.h5ad", *options, "-o", tmp_path / "out")
    assert status == 0
    for words in ("principal components of 240 features", "computed here", "will take", "fitted on 3,000"):
        assert words in output
    cells = anndata.read_zarr(tmp_path / "out/cells.zarr").obs
    assert cells.index.equals(adata.obs_names) and cells["is_medoid"].sum() == 8
    assert (cells["state"].isna() == (adata.obs["sample"] == "sample_1")).all()
    assert adjusted_rand_score(adata.obs["cell_type"][cells["kept"]], cells["state"].dropna()) > 0.9


def test_pam_names_its_clusters_and_counts_the_kept_cells(simulated, adata, cli, flags, tmp_path):
    options = "-k", "4,8", "--silhouette-filter", "--subset", "batch=batch_1"
    assert cli("pam", simulated, *options, *flags, "-o", tmp_path)[0] == 0
    found = pilot_dask.open_results(tmp_path)
    cells = found.cells.obs
    assert (cells["state_k4"].nunique(), cells["state_k8"].nunique()) == (4, 8)
    main = adata.obs["cell_type"].groupby(cells["state"], observed=True).agg(lambda types: types.mode()[0])
    assert list(main.index) == [f"{at} ({name})" for at, name in enumerate(main, 1)]
    assert found.samples.layers["counts"].sum() == cells["kept"].sum() < cells["state"].count()
    assert set(found.tables["medoids"]["cell"]) == set(cells.index[cells["is_medoid"]])
    assert {"silhouette_by_k.png", "medoids.svg", "cell_abundance.png"} <= {
        each.name for each in (tmp_path / "figures").iterdir()
    }


def test_help_and_a_default_run_import_nothing_heavy(simulated, flags, tmp_path):
    script = "import sys, pilot_dask_cli\ntry: pilot_dask_cli.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    for arguments, heavy in (
        (["run", "--help"], {"numpy", "dask", "pandas"}),
        (["run", simulated, *flags, "-o", tmp_path], {"sklearn", "ot", "torch", "statsmodels", "distributed"}),
    ):
        done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
        assert not heavy & set(done.stderr.split())


def test_kidney_distances_match_pilotpy(shared):
    found = pilot_dask.run(shared / "data/atlases/kidney_igan_glomeruli.h5ad", method="pilot", prior=0.2, **KIDNEY)
    ids = pd.read_csv(shared / "reference/pilotpy_kidney/samples.csv").iloc[:, 0]
    scaled = found.distances.loc[ids, ids] / found.samples.varp["cost"].max()
    np.testing.assert_allclose(scaled, np.load(shared / "reference/pilotpy_kidney/distances.npy"), atol=1e-5)


@pytest.mark.parametrize(("method", "aucpr", "spearman"), [("pilot", 0.59, 0.37), ("multiview", 0.65, 0.45)])
def test_kidney_pseudotime_is_as_good_as_the_papers(shared, method, aucpr, spearman):
    atlas = shared / "data/atlases/kidney_igan_glomeruli.h5ad"
    obs = pilot_dask.run(atlas, method=method, condition_order=">60,30-60,<30", **KIDNEY).samples.obs
    severity = obs["status"].cat.codes
    assert average_precision_score(severity > 0, obs["pseudotime"]) >= aucpr
    assert spearmanr(severity, obs["pseudotime"])[0] >= spearman


def test_the_gmvae_runs_on_kidney(shared, tmp_path):
    pytest.importorskip("torch")
    atlas = shared / "data/atlases/kidney_igan_glomeruli.h5ad"
    found = pilot_dask.run(atlas, method="pilot-gm-vae", epochs=5, subset="status=<30,30-60", output=tmp_path, **KIDNEY)
    assert found.samples.n_vars == 14 and (found.distances.to_numpy() + np.eye(234) > 0).all()
    assert (tmp_path / "figures/training_loss.svg").exists() and (tmp_path / "figures/state_types.svg").exists()


@pytest.mark.parametrize(
    ("name", "n_samples", "options"),
    [
        (
            "stephenson_covid_pca",
            20,
            "sample_id --cell-type-key cluster_id --condition-key phenotype --control Healthy",
        ),
        ("keren_tnbc_mibi", 39, "sample --cell-type-key celltype --condition-key patientGroup"),
        ("debiasi_covid_flow", 32, "sample_id --cell-type-key meta20 --condition-key condition --control CTR"),
        (
            "damond_diabetes_imc",
            120,
            "imageID --cell-type-key cellType --condition-key stage --subject-key case --cost uniform",
        ),
        ("kang_3donors", 6, "sample_id --cell-type-key cell --condition-key stim --subject-key ind"),
    ],
)
def test_real_atlases_run(shared, cli, tmp_path, name, n_samples, options):
    assert cli("run", shared / f"data/atlases/{name}.h5ad", "--sample-key", *options.split(), "-o", tmp_path)[0] == 0
    found = pilot_dask.open_results(tmp_path)
    assert found.samples.obs["pseudotime"].between(0, 1).sum() == n_samples
    assert found.tables["associations"]["p"].between(0, 1, "right").all()
