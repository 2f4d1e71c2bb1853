import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import pilot_dask
from pilot_dask import InputError
from pilot_dask.curves import curves_of
from pilot_dask.engine import Engine
from pilot_dask.schema import models

QUICK = {"bootstrap": 0, "permutations": 19}
SEVERE = "condition: severe vs healthy"


@pytest.fixture(scope="module")
def truth(simulated):
    return anndata.read_zarr(simulated).uns["true_genes"]["trend"]


@pytest.fixture(scope="module")
def results(finished):
    return pilot_dask.genes(finished)


@pytest.fixture(scope="module")
def found(results):
    return results.tables


def share_called(table, truth):
    return (table["p_adj"] < 0.05).groupby(table["feature"].map(truth).astype(str)).mean()


def headline(results, topic):
    return results.tables["findings"].query("topic == @topic").iloc[0]


def test_planted_trends_are_found_and_null_genes_are_not(results, found, truth):
    trends = found["gene_trends"].query("state == 'type_3'")
    called = share_called(trends, truth)
    assert called[["up", "down", "opposite"]].min() == 1
    assert called["none"] < 0.04
    assert trends.loc[trends["feature"].map(truth) == "u-shaped", "p"].median() < 0.02
    patterns = trends.groupby(trends["feature"].map(truth).astype(str))["pattern"].agg(lambda each: each.mode()[0])
    assert patterns[["up", "down", "u-shaped"]].tolist() == ["up", "down", "dip"]
    assert np.nanmin(curves_of(found["gene_trends"])) >= 0

    overall = found["gene_trends"].query("state == 'all'")
    assert overall["p"].isna().all()
    assert overall["p_descriptive"].notna().sum() > 200
    assert headline(results, "trends")["verdict"] == "found"


def test_opposite_slopes_are_specific_and_shared_ones_are_not(found, truth):
    called = share_called(found["gene_specificity"].query("state == 'type_1'"), truth)
    assert called["opposite"] == 1
    assert called["none"] < 0.04
    assert called[["up", "down"]].max() < 0.4


def test_differential_expression_has_the_planted_signs_and_one_correction(results, found, truth):
    contrast = found["differential_expression"].query("contrast == @SEVERE")
    assert set(contrast["state"]) == {"all", *results.samples.var_names}
    np.testing.assert_allclose(contrast["p_adj"], stats.false_discovery_control(contrast["p"]))

    table = contrast.query("state == 'type_3'")
    changes = table["log2_fc"].groupby(table["feature"].map(truth).astype(str)).median()
    assert changes["up"] == pytest.approx(0.8 * 4 / 3 / np.log(2), abs=0.4)
    assert changes["down"] < -1
    assert share_called(table, truth)["none"] < 0.04
    trend = found["differential_expression"].query("state == 'type_3' and contrast.str.contains('trend over')")
    assert share_called(trend, truth)["up"] == 1

    finding = headline(results, "expression")
    assert finding["verdict"] == "found"
    assert finding["low"] < finding["effect"] < finding["high"]


def test_every_gene_can_be_looked_up(results, found):
    stored = models.GENES.read(results.model)
    assert set(found["gene_trends"]["feature"]) <= set(stored["features"])
    points = found["gene_trend_points"]
    axes = pd.Index(stored["states"]), results.samples.obs_names, pd.Index(stored["features"])
    places = tuple(axis.get_indexer(points[name]) for axis, name in zip(axes, ("state", "sample", "feature")))
    np.testing.assert_allclose(stored["values"][places], points["mean"], rtol=1e-3)


def test_memory_workers_and_chunks_change_nothing(finished, found, two_workers):
    for client in (Engine(threads=1), two_workers):
        again = pilot_dask.genes(finished, state=["type_3", "type_1"], client=client).tables
        for name in ("gene_trends", "gene_specificity"):
            both = again[name].merge(found[name], on=["state", "feature"])
            assert set(again[name]["state"]) == {"type_1", "type_3"}
            assert len(both) == len(again[name])
            np.testing.assert_allclose(both["p_x"], both["p_y"], rtol=1e-6)


def test_values_are_logs_of_normalised_sums_and_logged_data_gives_the_same(adata, roles, found):
    counts = adata.X.toarray().astype(float)
    points = found["gene_trend_points"].query("state == 'type_2'")
    sums = (
        pd.DataFrame(counts, columns=adata.var_names)
        .groupby([adata.obs[key].array for key in ("cell_type", "sample")], observed=True)
        .sum()
        .loc["type_2"]
    )
    logs = np.log1p(1e4 * sums.div(sums.sum(axis=1), axis=0)).stack()
    expected = logs[list(zip(points["sample"], points["feature"]))].to_numpy()
    assert np.median(np.abs(points["mean"] - expected)) < 0.1

    adata.X = sparse.csr_matrix(np.log2(1 + 1e4 * counts / counts.sum(axis=1, keepdims=True)))
    again = pilot_dask.genes(pilot_dask.run(adata, **QUICK, **roles), atlas=adata, state="type_3").tables
    both = again["differential_expression"].merge(found["differential_expression"], on=["state", "contrast", "feature"])
    both = both.query("contrast == @SEVERE")
    assert np.polyfit(both["log2_fc_y"], both["log2_fc_x"], 1) == pytest.approx([1, 0], abs=0.05)


def test_cell_level_curves_keep_the_clustered_p_values(finished, found):
    cells = pilot_dask.genes(finished, state="type_3", level="cell").tables["gene_trends"]
    both = cells.merge(found["gene_trends"], on=["state", "feature"]).head(15)
    np.testing.assert_allclose(both["p_x"], both["p_y"])
    assert (both["r2_x"] < both["r2_y"]).all()
    assert np.corrcoef(both["change_x"], both["change_y"])[0, 1] > 0.95


@pytest.mark.parametrize("level", ["sample", "cell"])
def test_thinning_the_later_half_of_a_real_cohort_moves_no_gene(shared, level):
    atlas = anndata.read_h5ad(shared / "data/atlases/onek1k_subset.h5ad")[:, :300].copy()
    options = {"sample_key": "indiv", "cell_type_key": "cell_type", "method": "clr", **QUICK}
    pseudotime = pilot_dask.run(atlas, **options).samples.obs["pseudotime"]
    kept = np.where(pseudotime > pseudotime.median(), 0.5, 1)[pseudotime.index.get_indexer(atlas.obs["indiv"])]
    counts = atlas.X.toarray().astype(int)
    thinned = atlas.copy()
    thinned.X = sparse.csr_matrix(np.random.default_rng(0).binomial(counts, kept[:, None]).astype(float))

    state = atlas.obs["cell_type"].mode()[0]
    before, after = (
        pilot_dask.genes(pilot_dask.run(each, **options), atlas=each, state=state, level=level).tables["gene_trends"]
        for each in (atlas, thinned)
    )
    both = before.merge(after, on="feature")
    assert (after["p_adj"] < 0.05).sum() <= (before["p_adj"] < 0.05).sum() + 2
    assert abs((both["change_y"] - both["change_x"]).mean()) < 0.08


def test_trends_keep_their_level_under_a_pca_of_the_same_genes(tmp_path):
    size = {"cells": 6_000, "samples": 30, "states": 3, "genes": 200, "depth": 400, "effect": 0, "batch_effect": 0}
    atlas = anndata.read_zarr(pilot_dask.simulate(tmp_path / "null.zarr", seed=2, **size))
    del atlas.obsm["X_pca"]
    results = pilot_dask.genes(
        pilot_dask.run(atlas, sample_key="sample", cell_type_key="cell_type", **QUICK), atlas=atlas
    )
    p = results.tables["gene_trends"].query("state != 'all'")["p"]
    assert p.notna().all()
    assert (p < 0.05).mean() < 0.07
    assert headline(results, "trends")["verdict"] != "found"


def test_a_number_an_interaction_and_unpaired_visits_are_tested(make_atlas):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(14), 2)[3:-1]
    is_late = np.tile([0, 1], 14)[3:-1]
    is_treated = patient % 2
    age = rng.uniform(20, 80, 14)[patient]
    logs = rng.normal(0, 0.3, (14, 120))[patient] + rng.normal(0, 0.08, (24, 120))
    logs[:, 0] += is_late * is_treated
    logs[:, 1] += 0.05 * (age - 50)
    columns = {"patient": [f"p{at}" for at in patient], "age": age, "visit": np.where(is_late, "late", "early")}
    atlas = make_atlas(
        [rng.normal(size=(40, 3)) for _ in patient], group=np.where(is_treated, "drug", "control"), **columns
    )
    atlas = anndata.AnnData(
        rng.poisson(np.repeat(5 * 2**logs, 40, axis=0)).astype(float), atlas.obs, obsm=dict(atlas.obsm)
    )
    run = pilot_dask.run(
        atlas, sample_key="sample", condition_key="age", subject_key="patient", method="pseudobulk", **QUICK
    )

    for options, gene, effect, words in (
        ({}, "1", 0.05, "for each unit of age"),
        ({"design": "~ group * visit + (1|patient)"}, "0", 1, "visit (late vs early) in group drug"),
    ):
        results = pilot_dask.genes(run, atlas=atlas, **options)
        top = results.tables["differential_expression"].iloc[0]
        assert (top["feature"], top["n_patients"], top["n_cells"]) == (gene, 13, 960)
        assert top["log2_fc"] == pytest.approx(effect, rel=0.25)
        assert words in headline(results, "expression")["text"]


def test_a_change_in_proportions_alone_is_not_claimed_as_expression(make_atlas):
    rng = np.random.default_rng(0)
    is_case = np.arange(12) % 2
    types = [np.repeat([0, 1], [30 + 60 * case, 90 - 60 * case]) for case in is_case]
    atlas = make_atlas([rng.normal(size=(120, 3)) for _ in types], types, arm=np.array(["a", "b"])[is_case])
    counts = rng.poisson(rng.gamma(2, 1, (2, 120))[np.concatenate(types)]).astype(float)
    atlas = anndata.AnnData(counts, atlas.obs, obsm=dict(atlas.obsm))
    run = pilot_dask.run(atlas, sample_key="sample", cell_type_key="cell_type", condition_key="arm", **QUICK)
    finding = headline(pilot_dask.genes(run, atlas=atlas), "expression")
    assert finding["verdict"] == "cannot tell"
    assert "proportions" in finding["reason"]


def test_values_used_as_they_are_have_differences_and_markers(shared):
    path = shared / "data/atlases/debiasi_covid_flow.h5ad"
    run = pilot_dask.run(path, sample_key="sample_id", cell_type_key="meta20", condition_key="condition", **QUICK)
    atlas = anndata.read_h5ad(path)
    row = run.tables["markers"].iloc[0]
    values = atlas.to_df()[row["feature"]]
    is_own = atlas.obs["meta20"] == row["state"]
    assert [row["mean"], row["mean_elsewhere"]] == pytest.approx([values[is_own].mean(), values[~is_own].mean()], 1e-4)

    results = pilot_dask.genes(run)
    table = results.tables["differential_expression"]
    np.testing.assert_allclose(table["log2_fc"], table["difference"])
    text = headline(results, "expression")["text"]
    assert "(high " in text
    assert "fold" not in text
    assert "gene" not in text


def test_the_commands_add_to_the_folder_and_a_rerun_keeps_that(finished, simulated, truth, cli, flags, tmp_path):
    folder = shutil.copytree(finished.path, tmp_path / "results")
    moved = shutil.copytree(simulated, tmp_path / "moved.zarr")
    sets = {"rising": truth.index[truth == "up"].str.upper(), "flat": truth.index[truth == "none"][:30]}
    (tmp_path / "sets.gmt").write_text("".join("\t".join([name, "", *genes]) + "\r\n" for name, genes in sets.items()))
    assert cli("genes", folder, "--state", "type_3", "--gene-sets", tmp_path / "sets.gmt", "--atlas", moved)[0] == 0
    options = "--time-key", "time", "--event-key", "event", "--gene", "GENE_1", "--state", "type_1"
    assert cli("survival", folder, *options)[0] == 0
    assert cli("run", simulated, *flags, "-o", folder)[0] == 0

    tables = pilot_dask.open_results(folder).tables
    assert tables["enrichment"].iloc[0]["gene_set"] == "rising"
    assert tables["enrichment"]["p_adj"].min() < 1e-3
    assert tables["findings"]["text"].str.contains("leading gene set .* is rising").any()
    assert {"up", "down", "transient"} <= set(tables["modules"]["shape"])
    cox = tables["survival"].query("test == 'cox'").set_index("predictor")
    assert cox.loc["pseudotime", "p"] < 0.01
    assert (cox.loc[["pseudotime", "gene GENE_1", "state type_1"], "hazard_ratio"] > 1).all()
    figures = {path.stem for path in (folder / "figures").iterdir()}
    assert {"gene_trends", "volcano", "modules", "enrichment", "kaplan_meier_1"} <= figures


def test_what_genes_cannot_use_is_named(finished, adata, tmp_path):
    (tmp_path / "other.gmt").write_text("set\t\tCD4\tCD8A\n")
    for options, message in (
        ({"atlas": adata[:100]}, "not the atlas"),
        ({"state": "type_33"}, "Did you mean"),
        ({"gene_sets": tmp_path / "other.gmt"}, "same kind of ids"),
        ({"adjust": "subject"}, "confounded"),
    ):
        with pytest.raises(InputError, match=message):
            pilot_dask.genes(finished, **options)


def test_a_changing_cluster_is_compared_with_its_unchanged_peers(make_atlas):
    rng = np.random.default_rng(0)
    is_case = np.arange(12) % 2
    states = [
        np.repeat(range(4), rng.integers(0, 15, 4) + np.array([30 + 90 * case, 100, 100, 100 - 90 * case]))
        for case in is_case
    ]
    cells = [20 * np.eye(4)[each] + rng.normal(size=(len(each), 4)) for each in states]
    atlas = make_atlas(cells, [each // 2 for each in states], arm=np.array(["a", "b"])[is_case])
    rates = np.full((atlas.n_obs, 120), 2.0)
    rates[np.concatenate(states) == 0, 7] = 8
    atlas = anndata.AnnData(rng.poisson(rates).astype(float), atlas.obs, obsm=dict(atlas.obsm))
    results = pilot_dask.run(atlas, sample_key="sample", cell_type_key="cell_type", condition_key="arm", k=4, **QUICK)
    table = pilot_dask.genes(results, atlas=atlas).tables["differential_expression"]
    assert {"all", "0", "1"} < set(table["state"])
    peers = table[table["contrast"].str.contains("peers")]
    assert peers["p"].isna().all()
    top = peers.nsmallest(1, "p_descriptive").iloc[0]
    assert top["feature"] == "7"
    assert top["log2_fc"] == pytest.approx(2, abs=0.15)


def test_interferon_is_found_in_b_cells_although_the_clusters_split_by_condition(shared):
    options = {"sample_key": "sample_id", "condition_key": "stim", "subject_key": "ind", "k": 10, **QUICK}
    run = pilot_dask.run(shared / "data/atlases/kang_8donors_bcells.h5ad", **options)
    results = pilot_dask.genes(run, gene_sets=shared / "data/formats/reactome_human.gmt")
    table = results.tables["differential_expression"].query("state == 'all' and p_adj < 0.05")
    # A paired DESeq2 finds about 780.
    assert 700 < len(table) < 900
    # Under 5% of all cells have it, but more of the stimulated ones.
    assert "APOL6" in set(table["feature"]) & set(results.tables["gene_trends"]["feature"])
    assert "ISG15" in table["feature"].head(5).tolist()
    assert results.tables["gene_trends"]["n_cells"].min() >= 50
    said = results.tables["findings"].query("topic == 'expression'")
    assert f"{len(table)} of" in said["text"].iloc[0]
    assert said["text"].str.contains("higher in stim is Interferon").any()


def test_an_outside_cohort(finished, tmp_path):
    rng = np.random.default_rng(0)
    cohort = pd.DataFrame(rng.normal(size=(150, 30)), [f"p{at}" for at in range(150)]).add_prefix("G")
    cohort["days"] = rng.exponential(np.exp(-cohort["G7"]))
    cohort["status"] = rng.choice(["Dead", "Alive"], 150, p=[0.8, 0.2])
    cohort.to_csv(tmp_path / "bulk.csv")
    results = pilot_dask.survival(finished, cohort=tmp_path / "bulk.csv", time_key="days", event_key="status")
    table = results.tables["survival"]
    assert len(table) == 60
    assert set(table.query("p_adj < 0.01")["predictor"]) == {"gene G7"}
    with pytest.raises(InputError, match="Code an event as 1"):
        pilot_dask.survival(finished, time_key="time", event_key="batch")
