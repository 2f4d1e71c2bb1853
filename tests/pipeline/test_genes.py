import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pilot_dask
from pilot_dask import InputError
from pilot_dask.engine import Engine


@pytest.fixture(scope="module")
def truth(simulated):
    return anndata.read_zarr(simulated).uns["true_genes"]["trend"]


@pytest.fixture(scope="module")
def found(finished):
    return pilot_dask.genes(finished).tables


def share_called(table, truth):
    return (table["p_adj"] < 0.05).groupby(table["feature"].map(truth).astype(str)).mean()


def test_planted_trends_are_found_and_null_genes_are_not(found, truth):
    trends = found["gene_trends"].query("state == 'type_3'")
    called = share_called(trends, truth)
    assert called[["up", "down", "opposite"]].min() == 1 and called["none"] < 0.04
    assert trends.loc[trends["feature"].map(truth) == "u-shaped", "p"].median() < 0.02
    patterns = trends.groupby(trends["feature"].map(truth).astype(str))["pattern"].agg(lambda each: each.mode()[0])
    assert patterns[["up", "down", "u-shaped"]].tolist() == ["up", "down", "dip"]
    overall = found["gene_trends"].query("state == 'all'")
    assert len(overall) and overall["p"].isna().all() and overall["p_descriptive"].notna().all()


def test_opposite_slopes_are_specific_and_shared_ones_are_not(found, truth):
    called = share_called(found["gene_specificity"].query("state == 'type_1'"), truth)
    assert called["opposite"] == 1 and called["none"] < 0.04 and called[["up", "down"]].max() < 0.4


def test_differential_expression_has_the_planted_signs(found, truth):
    table = found["differential_expression"].query("state == 'type_3' and contrast == 'condition: severe vs healthy'")
    changes = table["log2_fc"].groupby(table["feature"].map(truth).astype(str)).median()
    assert changes["up"] == pytest.approx(0.8 * 4 / 3 / np.log(2), abs=0.4) and changes["down"] < -1
    assert share_called(table, truth)["none"] < 0.04
    assert found["differential_expression"]["contrast"].str.startswith("subgroup: ").any()


def test_memory_workers_and_chunks_change_nothing(finished, found, two_workers):
    for client in (Engine(memory=600 * 2**20), two_workers):
        again = pilot_dask.genes(finished, state=["type_3", "type_1"], client=client).tables
        for name in ("gene_trends", "gene_specificity"):
            both = again[name].merge(found[name], on=["state", "feature"])
            assert set(again[name]["state"]) == {"type_1", "type_3"} and len(both) == len(again[name])
            np.testing.assert_allclose(both["statistic_x"], both["statistic_y"], rtol=1e-6)


def test_means_are_of_log_counts_and_normalised_data_is_left_alone(adata, roles, found):
    counts = adata.X.toarray().astype(float)
    adata.X = sparse.csr_matrix(np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)))
    point = found["gene_trend_points"].query("state == 'type_2'").iloc[0]
    cells = ((adata.obs["sample"] == point["sample"]) & (adata.obs["cell_type"] == "type_2")).to_numpy()
    assert point["mean"] == pytest.approx(adata[cells, point["feature"]].X.mean())
    again = pilot_dask.genes(pilot_dask.run(adata, bootstrap=0, **roles), atlas=adata).tables
    pd.testing.assert_frame_equal(again["gene_trends"], found["gene_trends"], rtol=1e-5)
    assert again["differential_expression"]["p_adj"].min() < 1e-4


def test_cell_level_curves_keep_the_clustered_p_values(finished, found):
    cells = pilot_dask.genes(finished, state="type_3", level="cell").tables["gene_trends"]
    both = cells.merge(found["gene_trends"], on=["state", "feature"]).head(15)
    np.testing.assert_allclose(both["p_x"], both["p_y"])
    assert (both["r2_x"] < both["r2_y"]).all() and np.corrcoef(both["change_x"], both["change_y"])[0, 1] > 0.95


def test_the_commands_add_to_the_folder_and_a_rerun_keeps_that(finished, simulated, truth, cli, flags, tmp_path):
    folder, moved = (
        shutil.copytree(finished.path, tmp_path / "results"),
        shutil.copytree(simulated, tmp_path / "moved.zarr"),
    )
    sets = {"rising": truth.index[truth == "up"].str.upper(), "flat": truth.index[truth == "none"][:30]}
    (tmp_path / "sets.gmt").write_text("".join("\t".join([name, "", *genes]) + "\r\n" for name, genes in sets.items()))
    assert cli("genes", folder, "--state", "type_3", "--gene-sets", tmp_path / "sets.gmt", "--atlas", moved)[0] == 0
    options = "--time-key", "time", "--event-key", "event", "--gene", "GENE_1", "--state", "type_1"
    assert cli("survival", folder, *options)[0] == 0
    assert cli("run", simulated, *flags, "-o", folder)[0] == 0
    tables = pilot_dask.open_results(folder).tables
    assert tables["enrichment"].iloc[0]["gene_set"] == "rising" and tables["enrichment"]["p_adj"].min() < 1e-3
    assert {"up", "down", "transient"} <= set(tables["modules"]["shape"])
    cox = tables["survival"].query("test == 'cox'").set_index("predictor")
    assert (
        cox.loc["pseudotime", "p"] < 0.01
        and (cox.loc[["pseudotime", "gene GENE_1", "state type_1"], "hazard_ratio"] > 1).all()
    )
    figures = {path.stem for path in (folder / "figures").iterdir()}
    assert {"gene_trends", "volcano", "modules", "enrichment", "kaplan_meier_1"} <= figures


def test_what_genes_cannot_use_is_named(finished, adata, tmp_path):
    (tmp_path / "other.gmt").write_text("set\t\tCD4\tCD8A\n")
    for options, message in (
        ({"atlas": adata[:100]}, "fingerprint"),
        ({"state": "type_33"}, "Did you mean"),
        ({"gene_sets": tmp_path / "other.gmt"}, "same kind of ids"),
        ({"adjust": "subject"}, "confounded"),
    ):
        with pytest.raises(InputError, match=message):
            pilot_dask.genes(finished, **options)


def test_a_changing_cluster_is_compared_with_its_unchanged_peers(make_atlas):
    rng, is_case = np.random.default_rng(0), np.arange(12) % 2
    states = [
        np.repeat(range(4), rng.integers(0, 15, 4) + np.array([30 + 90 * case, 100, 100, 100 - 90 * case]))
        for case in is_case
    ]
    cells = [20 * np.eye(4)[each] + rng.normal(size=(len(each), 4)) for each in states]
    atlas = make_atlas(cells, [each // 2 for each in states], arm=np.array(["a", "b"])[is_case])
    rates = np.full((atlas.n_obs, 120), 2.0)
    rates[np.concatenate(states) == 0, 7] = 8
    atlas = anndata.AnnData(rng.poisson(rates).astype(float), atlas.obs, obsm=dict(atlas.obsm))
    results = pilot_dask.run(
        atlas, sample_key="sample", cell_type_key="cell_type", condition_key="arm", k=4, bootstrap=0
    )
    table = pilot_dask.genes(results, atlas=atlas).tables["differential_expression"]
    peers = table[table["contrast"].str.contains("peers")]
    assert peers["p"].isna().all()
    top = peers.nsmallest(1, "p_descriptive").iloc[0]
    assert top["feature"] == "7" and top["log2_fc"] == pytest.approx(2, abs=0.15)


def test_real_genes_and_gene_sets(shared):
    options = {"sample_key": "sample_id", "condition_key": "stim", "subject_key": "ind", "method": "pseudobulk"}
    results = pilot_dask.run(shared / "data/atlases/kang_8donors_bcells.h5ad", **options)
    sets = [shared / f"data/formats/{name}_human.gmt" for name in ("reactome", "wikipathways_2019")]
    tables = pilot_dask.genes(results, gene_sets=sets).tables
    assert "ISG15" in tables["differential_expression"]["feature"].head(10).tolist()
    assert "interferon" in tables["enrichment"]["gene_set"].iloc[0].lower() and tables["gene_trends"]["p"].isna().all()


def test_an_outside_cohort(finished, tmp_path):
    rng = np.random.default_rng(0)
    cohort = pd.DataFrame(rng.normal(size=(150, 30)), [f"p{at}" for at in range(150)]).add_prefix("G")
    cohort = cohort.assign(
        days=rng.exponential(np.exp(-cohort["G7"])), status=rng.choice(["Dead", "Alive"], 150, p=[0.8, 0.2])
    )
    cohort.to_csv(tmp_path / "bulk.csv")
    table = pilot_dask.survival(finished, cohort=tmp_path / "bulk.csv", time_key="days", event_key="status").tables[
        "survival"
    ]
    assert len(table) == 60 and set(table.query("p_adj < 0.01")["predictor"]) == {"gene G7"}
    with pytest.raises(InputError, match="Code an event as 1"):
        pilot_dask.survival(finished, time_key="time", event_key="batch")
