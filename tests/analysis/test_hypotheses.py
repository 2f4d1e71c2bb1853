import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from pilot_dask import InputError
from pilot_dask.analysis.formula import FormulaColumns, formula_columns
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.analysis.mixed import mixed_fit
from pilot_dask.analysis.moderated import effect_without_one, moderated_test
from pilot_dask.study import Study


def sheet(**columns):
    table = pd.DataFrame(columns)
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def result_of(hypothesis, values):
    """A single row has no other to borrow from, so its test is the ordinary one."""
    design = hypothesis.design()
    return moderated_test(design.mean(np.asarray(values)[:, None]).T, design).iloc[0]


@pytest.fixture(scope="module")
def trial():
    """18 patients in three groups, each seen three times."""
    rng = np.random.default_rng(0)
    patient = np.arange(54) // 3
    return sheet(
        group=np.repeat(["g1", "g2", "g3"], 18),
        patient=[f"p{at}" for at in patient],
        nested=[f"n{at % 6}" for at in patient],
        time=["t0", "t1", "t2"] * 18,
        arm=rng.choice(["a", "b"], 54),
        chip=rng.integers(1, 5, 54),
        age=np.where(np.arange(54) == 5, np.nan, rng.normal(50, 9, 54)),
        dose=rng.random(54),
        y=rng.normal(size=18)[patient] + rng.normal(size=54),
    )


@pytest.mark.parametrize(
    ("others", "term"),
    [
        ("1", "group"),
        ("age + C(chip)", "arm"),
        ("chip + arm", "age"),
        ("patient", "time"),
        ("group + time", "group:time"),
        ("group", "group:time"),
        ("time", "group:time"),
        ("1", "group:time"),
        ("group + group:nested", "group:time"),
        ("group + group:patient", "group:time"),
        ("patient + time", "group:time"),
        ("arm + age", "arm:age"),
        ("arm", "arm:age"),
        ("1", "arm:age"),
        ("age + dose", "age:dose"),
        ("group * time", "arm"),
        ("group:time", "dose"),
        ("(group + time + dose) ** 2", "group:time:dose"),
        ("group / time + arm", "arm:dose"),
        ("0 + group", "time"),
    ],
)
def test_formulas_match_statsmodels(trial, others, term):
    data = trial.dropna() if "age" in others + term else trial
    with warnings.catch_warnings(action="ignore"):
        full = smf.ols(f"y ~ {others} + {term}", data).fit()
        _, p, df = full.compare_f_test(smf.ols(f"y ~ {others}", data).fit())
    hypothesis = plan_tests(trial, Study(design=f"~ {others} + {term}"))[0]
    assert hypothesis.design().n_tested == df
    assert result_of(hypothesis, trial["y"])["p"] == pytest.approx(p)


@pytest.mark.parametrize(
    ("design", "label", "coefficient"),
    [
        ("arm + group", "group: g3 vs g1", "group[T.g3]"),
        ("group + age", "age", "age"),
        ("group * time", "time (t2 vs t0) in group g2 vs in group g1", "group[T.g2]:time[T.t2]"),
        ("group + group:time", "time (t1 vs t0) in group g3", "group[g3]:time[T.t1]"),
        ("dose * arm", "dose in arm b vs in arm a", "dose:arm[T.b]"),
        ("dose * age", "age for each unit of dose", "dose:age"),
    ],
)
def test_each_label_names_its_coefficient(trial, design, label, coefficient):
    expected = smf.ols(f"y ~ {design}", trial).fit()
    hypotheses = {each.label: each for each in plan_tests(trial, Study(design=design))}
    found = result_of(hypotheses[label], trial["y"])
    assert found["effect"] == pytest.approx(expected.params[coefficient])
    assert found[["low", "high"]].tolist() == pytest.approx(expected.conf_int().loc[coefficient].tolist())


def test_a_condition_gives_the_joint_test_each_level_and_the_trend(trial):
    study = Study(condition="group", order=("g1", "g3", "g2"), adjust=("dose",))
    hypotheses = plan_tests(trial, study)
    labels = ["group", "group: g2 vs g1", "group: g3 vs g1", "group: trend over g1 < g3 < g2"]
    assert [each.label for each in hypotheses] == labels
    steps = trial.assign(step=np.repeat([0, 2, 1], 18))
    expected = smf.ols("y ~ dose + step", steps).fit()
    assert result_of(hypotheses[-1], trial["y"])["p"] == pytest.approx(expected.pvalues["step"])
    assert hypotheses[0].adjusted_for == ("dose",)
    assert plan_tests(trial, Study()) == []


def test_the_patient_enters_as_the_data_need(trial):
    def design(rows=slice(None), **roles):
        return plan_tests(trial[rows], Study(subject="patient", **roles))[0].design()

    between = design(condition="group")
    assert (between.n_units, between.n_groups, between.random) == (18, 1, None)
    for within in (design(condition="time"), design(design="group * time")):
        assert (within.n_units, within.n_groups, within.random) == (54, 18, None)
    partly = design(np.arange(54) % 4 > 0, condition="time")
    assert partly.random is not None
    assert (partly.n_samples, partly.n_patients) == (40, 18)


def test_a_mixed_model_matches_statsmodels(trial):
    data = trial[np.arange(54) % 4 > 0]
    design = plan_tests(data, Study(design="~ group + dose + time + (1|patient)"))[0].design()
    found = mixed_fit(design.mean(data[["y"]].to_numpy()).T, design)
    expected = smf.mixedlm("y ~ group + dose + time", data, groups=data["patient"].astype(str)).fit(gtol=1e-9)
    names = ["time[T.t1]", "time[T.t2]"]
    np.testing.assert_allclose(found.coefficients[0], expected.params[names], rtol=1e-3)
    np.testing.assert_allclose(found.within_variance, expected.scale, rtol=1e-3)
    np.testing.assert_allclose(found.between_variance, expected.cov_re.iloc[0, 0], rtol=1e-3)
    np.testing.assert_allclose(np.sqrt(found.covariance[0].diagonal()), expected.bse[names], rtol=0.03)


@pytest.mark.parametrize("term", ["group", "time"])
def test_a_balanced_mixed_model_is_the_exact_test_even_when_moderated(trial, term):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 5, (18, 40)).repeat(3, axis=0) + rng.normal(size=(54, 40))
    values *= rng.uniform(0.5, 2, 40)
    found = []
    for study in (Study(design=f"{term} + (1|patient)"), Study(condition=term, subject="patient")):
        design = plan_tests(trial, study)[0].design()
        found.append(moderated_test(design.mean(values).T, design)[["statistic", "p", "df"]])
    np.testing.assert_allclose(*found, rtol=1e-3)


@pytest.mark.parametrize("patient_sd", [0, 1, 4])
@pytest.mark.parametrize(("n_pairs", "n_single"), [(2, 4), (3, 2), (4, 12)])
def test_partly_paired_samples_keep_the_level(n_pairs, n_single, patient_sd):
    rng = np.random.default_rng(0)
    patient = np.append(np.arange(n_pairs).repeat(2), n_pairs + np.arange(n_single))
    samples = sheet(arm=["a", "b"] * (len(patient) // 2), patient=patient.astype(str))
    design = plan_tests(samples, Study(condition="arm", subject="patient"))[0].design()
    noise = rng.normal(size=(len(patient), 4_000)) * rng.lognormal(0, 0.3, 4_000)
    shifts = rng.normal(0, patient_sd, (len(patient), 4_000)) * rng.lognormal(0, 0.3, 4_000)
    found = moderated_test(design.mean(noise + shifts[patient]).T, design)
    assert design.n_samples == len(patient)
    assert 0.02 < (found["p"] < 0.05).mean() < 0.07
    assert ((found["p"] < 0.05) == (found["low"] * found["high"] > 0)).all()


def test_neither_the_order_of_samples_nor_a_constant_row_matters(trial):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(54, 9)) + trial[["y"]].to_numpy(), np.full(54, 3.0)])
    weights = rng.uniform(0.2, 3, values.shape)
    found = []
    for order, n_rows in ((np.arange(54), 9), (rng.permutation(54), 10)):
        design = plan_tests(trial.iloc[order], Study(design="age + arm + (1|patient)"))[0].design()
        by_unit = [design.mean(each[order, :n_rows]).T for each in (values, weights)]
        found.append(moderated_test(by_unit[0], design, by_unit[1]))
    np.testing.assert_allclose(found[0], found[1][:9], rtol=1e-4)
    assert found[1].loc[9, ["effect", "p"]].tolist() == [0, 1]


@pytest.mark.parametrize("study", [Study(condition="arm", adjust=("dose",)), Study(design="arm + dose + (1|patient)")])
def test_the_effect_without_one_patient_is_that_of_a_refit(trial, study):
    hypothesis = plan_tests(trial, study)[0]
    design = hypothesis.design()
    name = "dose" if study.design else "arm[T.b]"
    owners = trial["patient"] if study.design else trial.index.to_series()
    whole = smf.ols("y ~ arm + dose", trial).fit().params[name]
    refits = [smf.ols("y ~ arm + dose", trial[owners != each]).fit().params[name] for each in owners.unique()]
    found = effect_without_one(design.mean(trial[["y"]].to_numpy()).T, design)
    assert found == pytest.approx(min(refits) if whole > 0 else max(refits))


@pytest.mark.parametrize(
    ("values", "patients", "expected"),
    [
        (list("ababab"), "112233", 2 / 8),
        (list("abababab"), "11223344", 2 / 16),
        (list("ababab" + "ab"), "11223345", 2 / 16),
        (list("aaabbb"), "123456", 2 / 20),
        (list("aabbbb"), "123456", 1 / 15),
        (list("aabbcc"), "123456", 6 / 90),
        (list("aaaabbbb"), "11223344", 2 / 6),
        ([1.0, 2, 3, 4], "1234", 2 / 24),
        ([1.0, 2, 3, 9], "1234", 1 / 24),
    ],
)
def test_the_smallest_attainable_p(values, patients, expected):
    samples = sheet(x=values, patient=list(patients))
    for study in (Study(condition="x", subject="patient"), Study(design="x + (1|patient)")):
        assert plan_tests(samples, study)[0].design().smallest_p == pytest.approx(expected)


def test_repeats_under_one_condition_count_once():
    rng = np.random.default_rng(0)
    samples = sheet(arm=list("aabb") * 5, patient=np.arange(5).repeat(4).astype(str), y=rng.normal(size=20))
    expected = stats.ttest_rel(*samples["y"].to_numpy().reshape(5, 2, 2).mean(axis=2).T)
    hypothesis = plan_tests(samples, Study(condition="arm", subject="patient"))[0]
    assert result_of(hypothesis, samples["y"])["p"] == pytest.approx(expected.pvalue)


def test_the_columns_of_a_formula():
    found = formula_columns("~ C(`chip no`) + a*b + `x|y` + factor(lane) + ( 1 | donor id )")
    assert found == FormulaColumns(("chip no", "a", "b", "x|y", "lane", "donor id"), ("chip no", "lane"), "donor id")


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"design": "arm + (time|patient)"}, "one random intercept"),
        ({"design": "arm + (1|patient) + (1|chip)"}, "one random intercept"),
        ({"design": "arm + (1|group/patient)"}, "one random intercept"),
        ({"design": "(1|patient)"}, "no term"),
        ({"design": "patient + (1|patient)"}, "both"),
        ({"design": "arm + (1|chip)", "subject": "patient"}, "independent"),
        ({"design": "arm * time", "contrast": ("arm:time", "a", "b")}, "--term"),
        ({"design": "arm + log(age)"}, "only name columns"),
        ({"condition": "arm", "term": "age"}, "--design"),
    ],
)
def test_bad_designs_are_named(trial, roles, message):
    with pytest.raises(InputError, match=message):
        plan_tests(trial, Study(**roles))


def test_a_column_named_like_code_is_only_a_name(trial, tmp_path):
    name = f"open('{tmp_path}/ran', 'w')"
    hypothesis = plan_tests(trial.rename(columns={"dose": name}), Study(design=f"arm + `{name}`"))[0]
    assert hypothesis.label == name
    assert not (tmp_path / "ran").exists()


def test_formulaic_is_imported_only_for_a_formula():
    code = "import sys, pilot_dask.analysis.hypotheses; sys.exit('formulaic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
