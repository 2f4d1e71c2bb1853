import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

import pilot_dask
from pilot_dask.analysis.survival import FollowUp, cox, log_rank


def test_r_reference(shared):
    expected = json.loads((shared / "reference/survival/tests.json").read_text())
    options = {"sample_key": "sample", "cell_type_key": "celltype", "condition_key": "patientGroup"}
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
    assert set(tables["survival"]["predictor"]) == {"pseudotime", "subgroup", "patientGroup", "mean features"}


def test_ties_and_strata_match_statsmodels():
    rng = np.random.default_rng(0)
    x, event = rng.normal(size=(90, 2)), rng.random(90) < 0.7
    time = np.ceil(rng.exponential(4 * np.exp(-0.5 * x[:, 1])))
    full, null = (PHReg(time, columns, event, ties="efron").fit() for columns in (x, x[:, :1]))
    found = cox(FollowUp(time, event), x[:, 1:], x[:, :1], 0)
    assert (found["statistic"], found["hazard_ratio"]) == pytest.approx(
        (2 * (full.llf - null.llf), np.exp(full.params[1]))
    )
    groups, strata = rng.integers(0, 3, 90), rng.integers(0, 2, 90)
    found = log_rank(FollowUp(time, event), groups, strata, 0)
    assert (found["statistic"], found["p"]) == pytest.approx(survdiff(time, event.astype(int), groups, strata=strata))


def test_a_small_cohort_gets_the_permutation_p_even_when_groups_separate():
    follow_up, groups = FollowUp(np.arange(1.0, 7), np.ones(6, bool)), np.repeat([0, 1], 3)
    for found in (
        cox(follow_up, groups[:, None] * 1.0, np.zeros((6, 0)), 0),
        log_rank(follow_up, groups, 0 * groups, 0),
    ):
        assert found["p"] == pytest.approx(2 / 20, abs=0.03)
