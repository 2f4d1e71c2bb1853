"""One study: inherited by later commands, recorded with each table, and truly described."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.findings.methods import methods_paragraph
from pilot_dask.pipeline.commands.abundance import abundance

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}
QUICK = {"bootstrap": 0, "permutations": 19}


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "atlas.zarr"
    pilot_dask.simulate(path, cells=1_200, samples=24, states=3, genes=120, dimensions=4, seed=3)
    adata = anndata.read_zarr(path)
    codes = adata.obs["sample"].cat.codes
    adata.obs["subgroup_clinical"] = np.where(codes % 2, "early", "late")
    adata.obs["weight"] = 60 + codes * 7 % 31
    return adata


@pytest.fixture(scope="module")
def adjusted(atlas):
    options = {
        "method": "pilot",
        "transport": "sinkhorn",
        "regularization": 0.25,
        "remove": "batch",
        "adjust": "weight",
    }
    return pilot_dask.run(atlas, condition_key="condition", control="healthy", **KEYS, **QUICK, **options)


def test_abundance_inherits_the_adjustment(atlas, tmp_path, no_report):
    run = pilot_dask.run(atlas, condition_key="condition", adjust="age", output=tmp_path / "run", **KEYS, **QUICK)

    def p_values(name, **options):
        return abundance(str(run.path), output=tmp_path / name, **options).tables["abundance"]["p"].head(3)

    counts = run.samples.to_df("counts")
    with_age = pilot_dask.differential_abundance(counts, run.samples.obs, "~ age + condition")["p"]
    plain = pilot_dask.differential_abundance(counts, run.samples.obs, "~ condition")["p"]
    assert not np.allclose(with_age, plain, atol=0)
    np.testing.assert_allclose(p_values("inherited"), with_age)
    np.testing.assert_allclose(p_values("by_design", design="~ condition"), with_age)
    np.testing.assert_allclose(p_values("cleared", adjust=""), plain)


def test_each_table_has_its_own_study_in_the_manifest_and_the_methods(adjusted, atlas, tmp_path):
    sets = tmp_path / "pathways.gmt"
    sets.write_text("\t".join(["first", "", *atlas.var_names[:40]]) + "\n")
    results = pilot_dask.genes(adjusted, atlas=atlas, adjust="age", gene_sets=sets)
    results = pilot_dask.survival(results, time_key="time", event_key="event")

    studies = json.loads(json.dumps(results.manifest))["studies"]
    assert (studies["abundance"]["adjust"], studies["abundance"]["removed"]) == (["weight"], "batch")
    assert (studies["gene_trends"]["adjust"], studies["gene_trends"]["removed"]) == (["age"], "batch")
    assert studies["survival"]["adjust"] == ["weight"]

    text = methods_paragraph(results)[0]

    def sentence(start):
        return text[text.index(start) :].split(". ")[0]

    assert "adjusted for weight and batch" in sentence("Differential abundance")
    assert "adjusted for age and batch" in sentence("Differential expression")
    assert "time time, event event" in sentence("Survival")
    for part in ("sinkhorn", "regularization 0.25", "pathways.gmt", "effect of batch"):
        assert part in text
    assert "relaxation" not in text


def test_only_parameters_that_took_effect_are_listed(adjusted):
    listed = {name for name, value in adjusted.parameters.items() if value not in (None, [])}
    assert {"transport", "regularization", "cost", "remove"} <= listed
    assert not listed & {"relaxation", "epochs", "metric", "estimator", "shrinkage", "compensation"}


def test_survival_may_adjust_for_the_condition(adjusted):
    results = pilot_dask.survival(adjusted, time_key="time", event_key="event", adjust="condition")
    assert results.study_of("survival").adjusted_for == ("condition", "batch")
    assert results.tables["survival"].query("predictor == 'pseudotime'")["p"].notna().all()


def test_an_outside_cohorts_low_counts_stay_numbers(adjusted):
    counts = np.tile([0, 1, 2], 10)
    cohort = pd.DataFrame({"days": np.arange(30) + 40 * counts + 1, "died": 1, "RARE": counts}, list(range(30)))
    table = pilot_dask.survival(adjusted, time_key="days", event_key="died", cohort=cohort).tables["survival"]
    assert set(table["predictor"]) == {"gene RARE"}


def test_a_column_that_starts_like_ours_is_the_users(adjusted, atlas):
    assert adjusted.tables["associations"].query("covariate == 'subgroup_clinical'")["p"].notna().any()
    for options in ({"design": "~ subgroup_clinical"}, {"condition_key": "subgroup_clinical"}):
        table = pilot_dask.genes(adjusted, atlas=atlas, state="all", **options).tables["differential_expression"]
        assert table.loc[table["contrast"].str.startswith("subgroup_clinical"), "p"].notna().all()


def test_every_command_finds_a_sheets_column_in_another_case(adjusted, atlas):
    ids = adjusted.samples.obs_names
    sheet = pd.DataFrame({"sample": ids, "Arm": np.tile(["b", "a"], len(ids) // 2)})
    sheet["Arm"] = pd.Categorical(sheet["Arm"], ["b", "a"])
    options = {"samples": sheet, "condition_key": "arm"}
    for results in (
        pilot_dask.combine([adjusted, adjusted], permutations=19, **options),
        pilot_dask.analyze(adjusted.distances, permutations=19, **options),
        pilot_dask.run(atlas, method="clr", **KEYS, **QUICK, **options),
    ):
        assert results.samples.obs[results.study.condition].cat.categories.tolist() == ["b", "a"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"method": "clr", "epochs": 5}, "--epochs"),
        ({"method": "clr", "cost": "uniform"}, "--cost"),
        ({"method": "clr", "integrate": "batch"}, "--integrate"),
        ({"method": "pilot", "regularization": 0.5}, "--regularization"),
        ({"method": "pilot", "metric": "l1"}, "--metric"),
        ({"method": "gloscope", "estimator": "knn", "shrinkage": 3}, "--shrinkage"),
        ({"transport": "sinkhorn"}, "--transport"),
        ({"image_key": "batch"}, "--image-key"),
        ({"term": "age"}, "--term"),
    ],
)
def test_a_run_refuses_an_option_that_it_would_ignore(atlas, options, named):
    with pytest.raises(InputError, match=named):
        pilot_dask.run(atlas, **KEYS, **options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"spatial": "X_pca"}, "--spatial"),
        ({"min_cells": 5}, "--min-cells"),
        ({"adjust": "age", **KEYS}, "--adjust"),
        ({"hvg": 20, "embedding": "X_pca"}, "--embedding"),
    ],
)
def test_pam_refuses_an_option_that_it_would_ignore(atlas, options, named):
    with pytest.raises(InputError, match=named):
        pilot_dask.cluster_atlas(atlas, 3, **options)


def test_later_commands_refuse_an_option_that_they_would_ignore(adjusted, atlas):
    with pytest.raises(InputError, match="--state"):
        pilot_dask.survival(adjusted, time_key="t", event_key="e", cohort="outside.csv", state="type_1")
    with pytest.raises(InputError, match="--epochs"):
        pilot_dask.evaluate(atlas, "clr,pilot", condition_key="condition", epochs=5, **KEYS)
