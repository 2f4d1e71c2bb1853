import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pilot_dask import InputError, differential_abundance
from pilot_dask.analysis.abundance import compare_abundance
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.kernels.thinning import expected_logits
from pilot_dask.study import Study

CASES = [
    ("lee_binary", "PD1_vs_new", {}),
    ("adams_three_level", "joint", {"term": "Disease_Identity"}),
    ("adams_three_level", "COPD_vs_Control", {"contrast": "Disease_Identity,COPD,Control"}),
    ("adams_three_level", "IPF_vs_COPD", {"contrast": "Disease_Identity,IPF,COPD"}),
    ("ren_numeric", "age", {}),
    ("kang_adjusted", "stim_vs_ctrl", {}),
]


@pytest.mark.parametrize(("test", "change", "p"), [("lrt", "logFC", "p_lrt"), ("qlf", "ql_logFC", "p_ql")])
@pytest.mark.parametrize(("case", "name", "options"), CASES)
def test_edger_reference(shared, case, name, options, test, change, p):
    about = json.loads((shared / f"reference/edger/{case}.json").read_text())
    expected = pd.read_csv(shared / f"reference/edger/{case}_notrend.csv").query("test == @name")
    tables = (shared / f"data/composition/{about['table']}_{kind}.csv" for kind in ("counts", "samples"))
    found = differential_abundance(*tables, about["formula"], test=test, **options)
    assert found["state"].tolist() == expected["cell_type"].tolist()
    np.testing.assert_allclose(found["log2_fc"], expected[change], atol=0.01)
    np.testing.assert_allclose(np.log10(found["p"]), np.log10(expected[p]), atol=0.05)


def test_expected_logits_match_the_hypergeometric():
    counts, y = np.array([[0.0, 1, 39], [700, 3, 9_000], [0, 0, 55]]), np.arange(41)
    expected = [
        [stats.hypergeom.pmf(y, row.sum(), each, 40) @ np.log((y + 0.5) / (40.5 - y)) for each in row] for row in counts
    ]
    np.testing.assert_allclose(expected_logits(counts, 40), expected)


@pytest.fixture
def study():
    rng, ids = np.random.default_rng(0), [f"s{at}" for at in range(24)]
    samples = pd.DataFrame(
        {"arm": np.tile(["a", "b"], 12), "donor": np.arange(24) // 2, "age": rng.normal(50, 9, 24)}, ids
    )
    rates = np.exp(rng.normal(0, 0.15, (24, 12))) * 200
    rates[1::2, 0] *= 2
    return pd.DataFrame(rng.poisson(rates), ids, list("ABCDEFGHIJKL")), samples


@pytest.mark.parametrize("test", ["moderated", "lrt", "qlf"])
def test_a_doubling_is_found_whatever_else_is_odd(study, test):
    counts, samples = study
    counts = counts.assign(none=0, only_in_b=np.tile([0, 30], 12))
    counts.iloc[4] = [1, 2] + [0] * 12
    samples.loc["s7", "age"] = np.nan
    found = differential_abundance(counts, samples.iloc[::-1], "~ age + arm", test=test).set_index("state")
    assert found.loc["A", "log2_fc"] == pytest.approx(np.log2(2 * 12 / 13.15), abs=0.2)
    assert found.loc[["A", "only_in_b"], "p_adj"].max() < 1e-4 and found.loc["none", "p"] == 1
    assert found.notna().all().all() and (found["p"] > 0).all()
    assert (found["term"] == "arm: b vs a").all()


def test_ways_to_say_the_same(study):
    counts, samples = study
    paired = differential_abundance(counts, samples, "~ C(donor) + arm")
    np.testing.assert_allclose(differential_abundance(counts, samples, "arm", subject_key="donor")["p"], paired["p"])
    np.testing.assert_allclose(differential_abundance(counts, samples, "~ arm + donor", term="arm")["p"], paired["p"])
    for flipped in (
        differential_abundance(counts, samples, "~ donor + arm", contrast=("arm", "a", "b")),
        differential_abundance(counts, samples, "~ donor + arm", control="b"),
        differential_abundance(counts, samples.assign(arm=pd.Categorical(samples["arm"], ["b", "a"])), "~ donor + arm"),
    ):
        np.testing.assert_allclose(flipped[["log2_fc", "statistic"]], -paired[["log2_fc", "statistic"]], atol=1e-6)
    product = samples.assign(both=samples["age"] * (samples["arm"] == "b"))
    np.testing.assert_allclose(
        *(differential_abundance(counts, product, f"~ {f}")["p"] for f in ("age * arm", "age + arm + both"))
    )


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        ("~ batch + arm", {}, "confounded with 'batch'"),
        ("~ name", {}, "no replicates"),
        ("~ amr", {}, "'arm'"),
        ("~ arm", {"contrast": "arm,b,c"}, "no arm level 'c'"),
        ("~ arm * age", {"term": "arm"}, "interaction"),
        ("y ~ arm", {}, "right side"),
        ("~ arm + (1 | donor)", {"test": "lrt"}, "cannot fit a random intercept"),
        ("~ arm +", {}, "Cannot read"),
        ("~ 1", {}, "no term"),
    ],
)
def test_bad_designs_are_named(study, design, options, message):
    counts, samples = study
    with pytest.raises(InputError, match=message):
        differential_abundance(counts, samples.assign(batch=samples["arm"], name=samples.index), design, **options)


def test_proportions_are_refused(study):
    with pytest.raises(InputError, match="proportions"):
        differential_abundance(study[0].div(study[0].sum(axis=1), axis=0), study[1], "~ arm")


@pytest.mark.parametrize("template", ["~ arm + {code}", "~ arm + {{{code}}}", "~ C({code})", "~ I({code})"])
def test_a_formula_is_never_run(study, tmp_path, template):
    with pytest.raises(InputError):
        differential_abundance(*study, template.format(code=f"open('{tmp_path}/ran', 'w')"))
    assert not (tmp_path / "ran").exists()


def two_arms(n_samples):
    return plan_tests(pd.DataFrame({"arm": pd.Categorical(["a", "b"] * (n_samples // 2))}), Study(condition="arm"))[0]


def test_fractional_counts_lie_between_their_neighbours():
    found = expected_logits(np.array([[2.0, 38], [2.25, 37.75], [3, 37]]), 40)[:, 0]
    assert found[1] == pytest.approx(0.75 * found[0] + 0.25 * found[2])


def test_intervals_cover_the_fold_change_of_rare_and_common_states():
    """Half the states double and half halve, so that the shares change by just as much."""
    rng = np.random.default_rng(0)
    rates = np.geomspace(0.4, 60, 20).repeat(2) * np.tile([1, 2], 20)
    log2_fc = np.tile([1, -1], 20)
    in_b = np.arange(40)[:, None] % 2
    tables = []
    for _ in range(15):
        counts = rng.poisson(rates * 2.0 ** (in_b * log2_fc) * rng.lognormal(0, 0.5, (40, 40)) * (1 + 2 * in_b))
        tables.append(compare_abundance(pd.DataFrame(counts), two_arms(40)).table.assign(truth=log2_fc))
    table = pd.concat(tables)
    assert 0.92 < table["truth"].between(table["low"], table["high"]).mean() < 0.98
    rare = table[table["state"] < 8]
    assert (rare["log2_fc"] * rare["truth"]).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("test", ["moderated", "lrt", "qlf"])
def test_an_interval_excludes_zero_just_when_p_is_small(shared, test):
    tables = (shared / f"data/composition/lee_{kind}.csv" for kind in ("counts", "samples"))
    found = differential_abundance(*tables, "~ condition", test=test)
    assert (found["p"] < 0.05).any()
    assert ((found["p"] < 0.05) == ((found["low"] > 0) | (found["high"] < 0))).all()
    assert found["log2_fc"].between(found["low"], found["high"]).all()


@pytest.mark.parametrize("test", ["moderated", "lrt", "qlf"])
def test_only_the_expanding_state_changes_relative_to_the_others(test):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 0.15, (30, 8)) * 200
    rates[1::2, 0] *= 8
    table = compare_abundance(pd.DataFrame(rng.poisson(rates)), two_arms(30), test).table
    assert (table["p_adj"] < 0.001).all()
    assert (table["relative_p_adj"] < 0.05).tolist() == [True] + [False] * 7
    np.testing.assert_allclose(table["relative_log2_fc"], [3] + [0] * 7, atol=0.2)


def test_an_effect_from_one_sample_vanishes_without_it():
    counts = np.random.default_rng(0).poisson(200, (8, 30))
    counts[1, 0] *= 5
    counts[1::2, 1] *= 2
    table = compare_abundance(pd.DataFrame(counts), two_arms(8)).table
    assert table["log2_fc"][0] > 0.4
    np.testing.assert_allclose(table["log2_fc_without_one"][:2], [0, 1], atol=0.2)
