import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

import pilot_dask
from pilot_dask.analysis.survival import FollowUp, cox_test, hazard_ratio, log_rank


def test_r_reference(shared):
    expected = json.loads((shared / "reference/survival/tests.json").read_text())
    options = {"sample_key": "sample", "cell_type_key": "celltype", "condition_key": "patientGroup"}
    options |= {"control": "compartmentalized", "method": "pilot"}
    results = pilot_dask.run(shared / "data/atlases/keren_tnbc_mibi.h5ad", bootstrap=0, **options)
    for adjust, test, name in (
        ("", "log-rank", "logrank_three_groups"),
        ("age", "cox", "cox_three_groups_given_age"),
        ("", "cox", "cox_three_groups"),
    ):
        tables = pilot_dask.survival(results, time_key="survival_days", event_key="event", adjust=adjust).tables
        row = tables["survival"].set_index(["predictor", "test"]).loc["patientGroup", test]
        assert row["statistic"] == pytest.approx(expected[name].get("LR") or expected[name]["chisq"], rel=1e-8)
        assert row["p"] == pytest.approx(expected[name]["p"], rel=1e-8)
    curves = tables["kaplan_meier"].query("predictor == 'patientGroup'")
    both = pd.read_csv(shared / "reference/survival/kaplan_meier.csv").merge(curves, on=["group", "time"]).dropna()
    assert len(both) >= len(curves) - 1
    ours, theirs = (
        ["n_at_risk", "survival", "standard_error", "low", "high"],
        ["n_risk", "surv", "std_err", "lower_log", "upper_log"],
    )
    np.testing.assert_allclose(both[ours], both[theirs], atol=1e-9)
    assert set(tables["survival"]["predictor"]) >= {"pseudotime", "patientGroup", "mean features"}
    assert set(curves["time_unit"]) == {"days"}

    levels = tables["survival"].set_index("term")
    for coefficient in expected["cox_three_groups"]["coefficients"]:
        row = levels.loc[f"patientGroup: {coefficient['term'].removeprefix('patientGroup')} vs compartmentalized"]
        limits = coefficient["coef"] + 1.959964 * coefficient["se"] * np.array([0, -1, 1])
        assert np.log(row[["hazard_ratio", "low", "high"]].tolist()) == pytest.approx(limits, abs=1e-5)
    models = tables["survival"].query("test == 'cox'")
    np.testing.assert_allclose(models["p_adj"], stats.false_discovery_control(models["p"]))


def test_ties_and_strata_match_statsmodels():
    rng = np.random.default_rng(0)
    x, event = rng.normal(size=(90, 2)), rng.random(90) < 0.7
    time = np.ceil(rng.exponential(4 * np.exp(-0.5 * x[:, 1])))
    full, null = (PHReg(time, columns, event, ties="efron").fit() for columns in (x, x[:, :1]))
    follow_up = FollowUp(time, event)
    assert cox_test(follow_up, x[:, 1:], x[:, :1], 0).statistic == pytest.approx(2 * (full.llf - null.llf))
    ratio = hazard_ratio(follow_up, x)
    assert np.log([ratio.hazard_ratio, ratio.low, ratio.high]) == pytest.approx([full.params[1], *full.conf_int()[1]])
    groups, strata = rng.integers(0, 3, 90), rng.integers(0, 2, 90)
    found = log_rank(follow_up, groups, strata, 0)
    assert (found.statistic, found.p) == pytest.approx(survdiff(time, event.astype(int), groups, strata=strata))


def test_the_ratio_without_one_patient_is_the_weakest_refit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 1))
    time = rng.exponential(np.exp(-x[:, 0]))
    refits = [PHReg(np.delete(time, at), np.delete(x, at, axis=0)).fit().params[0] for at in range(25)]
    found = hazard_ratio(FollowUp(time, np.ones(25, bool)), x)
    assert np.log(found.hazard_ratio_without_one) == pytest.approx(min(refits))


def test_a_small_cohort_gets_the_permutation_p_even_when_groups_separate():
    follow_up, groups = FollowUp(np.arange(1.0, 7), np.ones(6, bool)), np.repeat([0, 1], 3)
    column = groups[:, None] * 1.0
    for found in (cox_test(follow_up, column, np.zeros((6, 0)), 0), log_rank(follow_up, groups, 0 * groups, 0)):
        assert found.p == pytest.approx(2 / 20, abs=0.03)
    assert hazard_ratio(follow_up, column).hazard_ratio == 0
