import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from pilot_dask.analysis import geometry
from pilot_dask.analysis import permanova as module
from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.associations import associations
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.distances import gower
from pilot_dask.analysis.p_values import benjamini_hochberg
from pilot_dask.analysis.permanova import permanova, permanova_of_factors
from pilot_dask.analysis.welch import welch_tests
from pilot_dask.engine import Engine


def levels(values, name=None):
    return pd.Series(pd.Categorical(values), name=name)


@pytest.mark.parametrize(
    ("model", "by", "term", "adjust"),
    [
        ("Tissue", "terms", "Tissue", []),
        ("TissueSiteSimple", "terms", "TissueSiteSimple", []),
        ("Age", "terms", "Age", []),
        ("Age + Tissue", "margin", "Age", ["Tissue"]),
        ("Age + Tissue", "margin", "Tissue", ["Age"]),
    ],
)
def test_permanova_matches_vegan(shared, model, by, term, adjust):
    folder = shared / "reference/permanova"
    samples = pd.read_csv(folder / "samples.csv", dtype={"Tissue": "category", "TissueSiteSimple": "category"})
    expected = pd.read_csv(folder / "adonis2.csv").query("model == @model and by == @by and term == @term").iloc[0]
    gram = gower(pd.read_csv(folder / "distance.csv", index_col=0).to_numpy())
    found = permanova(gram, Adjustment(samples[adjust]).design(encode(samples[term]), term), 9_999, 0)
    assert (found.statistic, found.r2) == pytest.approx((expected["F"], expected["R2"]), rel=1e-9)
    # With adjustment, vegan permutes the raw distances and we permute against their residuals.
    if not adjust:
        assert found.p == pytest.approx(expected["p"], abs=6 * np.sqrt(expected["p"] / 1e4))


def test_permanova_on_a_line_is_anova_by_either_path(monkeypatch):
    rng = np.random.default_rng(0)
    y, groups = rng.normal(size=(1_100, 1)), levels(rng.integers(0, 20, 1_100))
    expected = stats.f_oneway(*(y[groups == at, 0] for at in range(20)))
    design = Adjustment(pd.DataFrame(index=groups.index)).design(encode(groups), "g")
    for many in (12, 100):
        monkeypatch.setattr(module, "MANY_LEVELS", many)
        found = permanova(gower(cdist(y, y)), design, 999, 0)
        assert found.statistic == pytest.approx(expected.statistic) and found.p == pytest.approx(
            expected.pvalue, rel=0.35
        )


@pytest.mark.parametrize(("n_levels", "adjust", "n_patients"), [(3, ["age"], 0), (14, [], 0), (2, [], 20)])
def test_factors_give_what_their_distances_give(n_levels, adjust, n_patients):
    rng = np.random.default_rng(0)
    factors, n_cells = rng.normal(size=(60, 5)), rng.integers(20, 900, 60)
    patients = levels(np.arange(60) % n_patients) if n_patients else None
    adjustment = Adjustment(pd.DataFrame({"age": rng.random(60)})[adjust], patients)
    design = adjustment.design(encode(levels(rng.integers(0, n_levels, 60))), "arm", np.arange(60) > 2)
    expected = permanova(gower(cdist(factors, factors)), design, 199, 0, n_cells)
    assert vars(permanova_of_factors(factors, design, 199, 0, n_cells)) == pytest.approx(vars(expected))


def test_a_large_cohort_is_tested_on_its_leading_coordinates(monkeypatch):
    rng = np.random.default_rng(0)
    arm = levels(np.arange(400) % 2)
    points = rng.normal(size=(400, 100)) / np.arange(1, 101) + 0.15 * np.outer(arm == 1, np.arange(100) < 4)
    distances = cdist(points, points)
    design = Adjustment(pd.DataFrame(index=arm.index)).design(encode(arm), "arm")
    exact = geometry.geometry_of(distances).permanova(design, 999, 0)
    monkeypatch.setattr(geometry, "MAX_FOR_GRAM", 100)
    monkeypatch.setattr(geometry, "N_FACTORS", 12)
    reduced = geometry.geometry_of(distances)
    assert reduced.matrix.shape == (400, 12)
    found = reduced.permanova(design, 999, 0)
    assert (found.statistic, found.r2) == pytest.approx((exact.statistic, exact.r2), rel=0.01)
    assert found.p == pytest.approx(exact.p, abs=0.005)


def test_the_other_tests_match_scipy():
    rng = np.random.default_rng(0)
    time, group = pd.Series(rng.random(200)), levels(rng.integers(0, 3, 200))
    covariates = pd.DataFrame({"site": levels(rng.integers(0, 3, 200)), "age": rng.integers(20, 60, 200) - 9 * time})
    covariates = covariates.assign(age=covariates["age"].round().mask(time > 0.95), id=levels(np.arange(200)), same=1.0)
    distances = cdist(*[time.to_numpy()[:, None]] * 2)
    table = associations(
        geometry.geometry_of(distances), covariates, group, time, Adjustment(covariates[[]]), Engine()
    ).set_index(["covariate", "against"])
    age = covariates["age"].dropna()
    expected = {
        ("site", "subgroup"): stats.chi2_contingency(pd.crosstab(covariates["site"], group))[:2],
        ("site", "pseudotime"): stats.f_oneway(*(time[covariates["site"] == at] for at in range(3))),
        ("age", "subgroup"): stats.f_oneway(*(age[group == at] for at in range(3))),
        ("age", "pseudotime"): stats.spearmanr(age, time[age.index]),
    }
    for key, values in expected.items():
        assert tuple(table.loc[key, ["statistic", "p"]]) == pytest.approx(tuple(values))
    assert set(table.index.get_level_values(0)) == {"site", "age"}


def test_patients_are_the_units():
    rng, patient = np.random.default_rng(0), levels(np.repeat(np.arange(12), 4), "patient")
    time = pd.Series(rng.normal(size=12).repeat(4) + rng.normal(0, 0.3, 48))
    covariates = pd.DataFrame({"arm": levels(np.arange(48) // 24), "visit": levels(np.arange(48) % 2)})
    distances = cdist(*[time.to_numpy()[:, None]] * 2)
    table = associations(
        geometry.geometry_of(distances),
        covariates,
        levels(time > 0),
        time,
        Adjustment(covariates[[]], patient),
        Engine(),
        9_999,
    )
    p = table.set_index(["covariate", "against"])["p"]
    means = time.to_numpy().reshape(12, 2, 2).mean(axis=1)
    for name, test in (
        ("arm", stats.ttest_ind(*means.mean(axis=1).reshape(2, 6))),
        ("visit", stats.ttest_rel(*means.T)),
    ):
        assert p[name, "pseudotime"] == pytest.approx(test.pvalue)
        assert p[name, "distances"] == pytest.approx(test.pvalue, abs=0.06)


def test_confounded_and_unreplicated_designs_are_named():
    arm = levels([0, 0, 1, 1], "arm")
    with pytest.raises(UntestableError, match="confounded with 'batch'"):
        Adjustment(levels(list("aabb"), "batch").to_frame()).design(encode(arm), "arm")
    with pytest.raises(UntestableError, match="no replicates"):
        Adjustment(arm.to_frame()[[]], levels(list("aabb"), "patient")).design(encode(arm), "arm")


def test_welch_and_benjamini_hochberg_match_scipy():
    rng = np.random.default_rng(0)
    values, group = pd.DataFrame(rng.normal(size=(30, 4))), levels(np.repeat(["1", "2"], [20, 10]))
    found, expected = welch_tests(values, group), stats.ttest_ind(values[20:], values[:20], equal_var=False)
    np.testing.assert_allclose(found[["t", "p_descriptive"]].T, expected)
    assert found["p"].isna().all()
    p = rng.random(50) ** 3
    np.testing.assert_allclose(benjamini_hochberg(np.append(p, np.nan)), [*stats.false_discovery_control(p), np.nan])
