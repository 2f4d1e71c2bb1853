"""The test of the condition in all views, and what the findings say of it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import pilot_dask
from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.hypotheses import whole_term
from pilot_dask.analysis.views import compare_views
from pilot_dask.views import Views

ROLES = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "condition", "bootstrap": 0}


def compare(coordinates, condition, adjust=None, patients=None, permutations=199):
    """The columns are two views of two states."""
    if isinstance(condition, pd.Categorical):
        condition = condition.rename_categories(str)
    width = coordinates.shape[1]
    views = Views(coordinates, np.repeat(["composition", "expression"], width // 2), np.arange(width) % 2)
    subjects = None if patients is None else pd.Series(pd.Categorical(patients), name="patient")
    adjustment = Adjustment(pd.DataFrame(adjust, range(len(coordinates))), subjects)
    return compare_views(views, ["A", "B"], whole_term(pd.Series(condition, name="x"), adjustment), permutations, 0)


def condition_findings(atlas, **options):
    results = pilot_dask.run(atlas, **ROLES | options)
    findings = results.tables["findings"]
    own = findings[findings["topic"] == "condition"]
    return own["verdict"].iloc[0], " ".join(own["text"]), results


def test_r2_is_that_of_least_squares_after_the_adjustment():
    rng = np.random.default_rng(0)
    age, dose = rng.normal(size=(2, 30))
    dose += age
    coordinates = rng.normal(size=(30, 8)) + age[:, None]
    coordinates[:, 5] += 2 * dose
    table = compare(coordinates, dose, {"age": age}).table.set_index(["view", "state"])

    def unexplained(*columns):
        return (sm.OLS(coordinates[:, [5, 7]], np.column_stack([np.ones(30), *columns])).fit().resid ** 2).sum()

    expected = (unexplained(age) - unexplained(age, dose)) / unexplained()
    assert table.loc[("expression", "B"), "r2"] == pytest.approx(expected)
    assert set(table.index[table["p_adj"] < 0.05]) == {("expression", "all"), ("expression", "B")}
    assert table.loc[("expression", "B"), "share"] > 0.9


@pytest.mark.parametrize("trap", ["repeats", "scatter", "confounder"])
def test_the_level_holds(trap):
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(60):
        coordinates = rng.normal(size=(36, 8))
        is_case = np.arange(36) < 9
        options = {}
        if trap == "repeats":
            options["patients"] = np.arange(36) // 3
            coordinates += 3 * rng.normal(size=(12, 8))[options["patients"]]
        elif trap == "scatter":
            coordinates[is_case] *= 2
        else:
            options["adjust"] = {"age": is_case + rng.normal(0, 0.5, 36)}
            coordinates += 2 * options["adjust"]["age"][:, None]
        p_values.append(compare(coordinates, pd.Categorical(is_case), permutations=99, **options).p)
    assert np.mean(np.array(p_values) <= 0.05) < 0.14


def test_the_order_of_the_samples_changes_no_p_value():
    rng = np.random.default_rng(0)
    coordinates, patients, order = rng.normal(size=(24, 8)), np.arange(24) // 2, rng.permutation(24)
    condition = pd.Categorical(np.arange(24) % 2)
    expected = compare(coordinates, condition, patients=patients)
    found = compare(coordinates[order], condition[order], patients=rng.permutation(12)[patients[order]])
    pd.testing.assert_frame_equal(found.table, expected.table)
    assert (found.p, found.high) == pytest.approx((expected.p, expected.high))


def test_the_interval_covers_the_planted_share():
    rng = np.random.default_rng(0)
    is_case = np.arange(40) % 2
    tests = [
        compare(rng.normal(size=(40, 8)) + is_case[:, None], pd.Categorical(is_case), permutations=19)
        for _ in range(40)
    ]
    assert np.mean([each.low <= 0.25 / 1.25 <= each.high for each in tests]) >= 0.87
    assert np.mean([each.high - each.low for each in tests]) < 0.25


def test_one_patient_can_hold_the_effect():
    rng = np.random.default_rng(0)
    dose = rng.normal(size=30)
    dose[4] = 9
    coordinates = rng.normal(size=(30, 8))
    coordinates[4] += 12
    found = compare(coordinates, dose)
    assert found.influential == 4 and found.kept_without < 0.25


def test_a_blind_method_is_told_where_the_difference_lies(make_cohort):
    verdict, text, results = condition_findings(make_cohort(shift=2, seed=1), method="clr")
    assert verdict == "found"
    assert "mostly expression" in text and "most in t2" in text and "clr is blind to expression" in text
    assert results.samples.obsm["X_factors"].shape == (16, 15)


def test_a_change_of_abundance_is_not_taken_for_expression(make_cohort):
    verdict, text, results = condition_findings(make_cohort(log_fold=1.5))
    assert verdict == "found" and "mostly composition" in text and "most in t2" in text and "blind" not in text
    whole = results.tables["views"].query("state == 'all'").set_index("view")["p_adj"]
    assert (whole[["expression", "density"]] > 0.05).all()


def test_yield_alone_is_not_found(make_cohort):
    verdict, _, results = condition_findings(make_cohort(n_samples=120, sizes=(200, 12)))
    assert verdict == "not found" and results.facts.condition.is_thinned


def test_three_pairs_cannot_tell_but_are_described(shared):
    keys = {"sample_key": "sample_id", "cell_type_key": "cell", "condition_key": "stim", "subject_key": "ind"}
    verdict, text, results = condition_findings(shared / "data/atlases/kang_3donors.h5ad", **keys)
    assert verdict == "cannot tell" and "under 0.25" in text
    assert "mostly expression" in text and "CD14+ Monocytes" in text
    assert results.facts.condition.adjusted_r2 > 0.3
