"""Curves along pseudotime, and values that do not follow depth."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import r2_score

from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.genes import TRENDS, GeneStudy, analyse_pool
from pilot_dask.analysis.modules import gene_modules
from pilot_dask.analysis.orderings import RunOrdering, independent_orderings
from pilot_dask.analysis.pseudobulk import Values, levels
from pilot_dask.analysis.trends import course_of, trends
from pilot_dask.cells.profiles import Profile, Reading
from pilot_dask.curves import COEFFICIENTS, TIMES, curves_of, is_covered
from pilot_dask.kernels.profiles import thinned_cells, thinned_logs
from pilot_dask.kernels.regression import huber_fit, new_fit, robust_scale
from pilot_dask.kernels.trends import fit_cells

COUNTS = Reading("counts", 400)


def unadjusted(n, subjects=None):
    return Adjustment(pd.DataFrame(index=range(n)), subjects)


def fit(t, means, subjects=None, **bounds):
    means = np.reshape(means, (len(t), -1))
    values = Values(means, np.full(means.shape, 1e-6), np.ones(len(t), bool))
    return trends(values, course_of(pd.Series(t), unadjusted(len(t), subjects)), **bounds)


def profile_of(counts, cells=50):
    exposure = counts.sum(axis=1) / 1e4
    rates = counts.sum(axis=0) / exposure.sum()
    sizes = np.full(len(counts), cells)
    expected = np.broadcast_to(rates, counts.shape)
    return Profile(np.arange(len(rates)), sizes, counts * 1.0, exposure, rates, expected, np.ones(len(rates)))


def minimise_huber(x, y, limit):
    def loss(b):
        return special.huber(limit, y - b[0] - b[1:] @ x).sum()

    return optimize.minimize(loss, np.zeros(len(x) + 1), tol=1e-12)


def test_huber_fits_reach_the_minimum():
    rng = np.random.default_rng(0)
    t = rng.random(41)
    columns = np.array([t, t**2])
    y = 2 * t + rng.standard_t(2, 41)
    groups = np.zeros(41, int)
    work = new_fit(columns, groups)
    expected = minimise_huber(columns, y, 0.8)
    assert huber_fit(work, columns, groups, y, np.ones(41), 0.8) == pytest.approx(expected.fun)
    np.testing.assert_allclose(work.coefficients, expected.x[1:], atol=0.01)
    assert robust_scale(y, np.ones(41)) == pytest.approx(np.median(np.abs(y)) / stats.norm.ppf(0.75))

    owners = np.repeat(np.arange(41), 30)
    cells = np.log1p(rng.poisson(0.5 + 2 * t[owners]))
    stored = cells > 0
    loss, slopes, _ = fit_cells(cells[stored], np.ones(stored.sum()), owners[stored], np.full(41, 30.0), columns, 0.5)
    expected = minimise_huber(columns[:, owners], cells, 0.5)
    assert loss == pytest.approx(expected.fun)
    assert slopes == pytest.approx(expected.x[1:], abs=0.01)


def test_each_shape_is_named_despite_an_outlier_and_noise_is_not():
    rng = np.random.default_rng(0)
    t = np.linspace(0, 1, 80)
    means = np.column_stack([t, -2 * t**2, 4 * (t - 0.5) ** 2, np.zeros((80, 500))]) + rng.normal(0, 0.05, (80, 503))
    means[3, :3] = 50
    means[:, 3] = 7
    found = fit(t, means)
    assert found["model"][:3].tolist() == ["linear", "quadratic", "linear_quadratic"]
    assert found["pattern"][:4].tolist() == ["up", "down", "dip", "flat"]
    np.testing.assert_allclose(found[COEFFICIENTS][:4], [[0, 1, 0], [0, 0, -2], [1, -4, 4], [7, 0, 0]], atol=0.2)
    assert found["p"][:3].max() < 1e-3
    assert found["p"][3] == 1
    assert (found["p"][4:] < 0.05).mean() < 0.075


def test_the_test_without_one_patient_spares_a_real_trend_and_not_a_chance_one():
    t = np.linspace(0, 1, 30)
    noise = np.random.default_rng(0).normal(0, 1, (30, 2_000))
    null = fit(t, noise)
    assert (null["p"] < 0.01).sum() > 3 * (null["p_without_one"] < 0.01).sum()
    assert fit(t, 10 * t + noise[:, 0])["p_without_one"][0] < 1e-6


def test_a_sevenfold_rise_with_an_early_sag_is_a_rise():
    t = np.linspace(0, 1, 40)
    [row] = fit(t, 0.4 + 4 * (t - 0.25) ** 2 * 1.6).itertuples()
    assert row.pattern == "up"
    assert row.change == pytest.approx(3.2, abs=0.01)


def test_a_curve_stays_among_its_samples():
    t = np.linspace(0, 1, 41)
    values = Values(t[:, None], np.full((41, 1), 1e-6), t >= 0.6)
    found = trends(values, course_of(pd.Series(t), unadjusted(41), values.usable))
    assert found.loc[0, ["start", "end", "change"]].tolist() == pytest.approx([0.6, 1, 0.4])
    assert np.isfinite(curves_of(found)[0]).tolist() == (TIMES > 0.595).tolist()

    crowded = np.append(np.linspace(0.999, 1, 20), 0)
    for usable in (None, crowded > 0):
        with pytest.raises(UntestableError, match="nearly the same pseudotime"):
            course_of(pd.Series(crowded), unadjusted(21), usable)


def test_nothing_turns_or_switches_in_a_gap():
    t = np.concatenate([np.linspace(0, 0.2, 12), np.linspace(0.8, 1, 12)])
    found = fit(t, np.column_stack([-((t - 0.5) ** 2), t]))
    assert found["model"].tolist() == ["linear", "linear"]
    assert found["p"][0] > 0.5
    assert is_covered(t)[[10, 50, 90]].tolist() == [True, False, True]
    modules = gene_modules(found[1:].assign(state="T", feature=0, symbol=""), t)[1]
    assert modules["switching_time"].isna().all()


def test_a_curve_keeps_its_bounds_and_still_follows_the_points():
    rng = np.random.default_rng(0)
    t = np.sort(rng.random(40))
    switches = (t[:, None] > rng.uniform(0.3, 0.8, 200)) * rng.uniform(0.8, 1, (40, 200))
    assert np.nanmin(curves_of(fit(t, switches))) < -0.05
    found = fit(t, switches, bounds=(0, 1))
    curves = curves_of(found)
    assert np.nanmin(curves) >= -1e-12
    assert np.nanmax(curves) <= 1 + 1e-12
    assert found["r2"].median() > 0.55


def test_r2_is_that_of_the_plotted_points_in_paired_data():
    rng = np.random.default_rng(0)
    t = np.tile([0.0, 0.9], 10) + rng.uniform(0, 0.1, 20)
    patients = pd.Series(pd.Categorical(np.repeat(np.arange(10), 2)), name="patient")
    y = t + np.repeat(rng.normal(0, 1.2, 10), 2) + rng.normal(0, 0.02, 20)
    [row] = fit(t, y, patients).itertuples()
    assert row.p < 1e-6
    assert row.r2 == pytest.approx(r2_score(y, row.intercept + row.linear * t + row.quadratic * t**2))
    assert row.r2 < 0.5


def test_modules_group_curves_by_shape():
    t = np.linspace(0, 1, 50)
    shapes = np.repeat([t, 5 - 3 * t, 4 * t * (1 - t)], [30, 20, 10], axis=0).T
    table = fit(t, shapes + np.random.default_rng(0).normal(0, 0.01, shapes.shape))
    members, modules = gene_modules(table.assign(state="T", feature=range(60), symbol=""), t)
    assert modules.set_index("shape")["n_genes"].to_dict() == {"up": 30, "down": 20, "transient": 10}
    np.testing.assert_allclose(modules["switching_time"], 0.5, atol=0.02)
    assert members.sort_values("feature")["shape"].tolist() == ["up"] * 30 + ["down"] * 20 + ["transient"] * 10


@pytest.mark.parametrize("prior", [0.4, 1.0, 25.0])
def test_thinned_logs_are_binomial_means(prior):
    counts = np.array([[0, 1, 2, 7, 40, 99, 101, 3000.0]] * 2)
    shares = np.array([1, 0.3])
    kept = np.arange(3001)[:, None, None]
    logs = special.digamma(kept + prior) - special.digamma(prior)
    expected = (stats.binom.pmf(kept, counts, shares[:, None]) * logs).sum(axis=0)
    np.testing.assert_allclose(thinned_logs(counts, shares, prior, special.digamma(prior)), expected, atol=1e-3)


def test_thinned_cells_are_binomial_outcomes():
    outcomes, chances, cells = thinned_cells(np.array([3.0, 3.0]), np.array([2.0, 2.0]), np.array([0.4, 1.0]))
    np.testing.assert_allclose(outcomes, np.log1p([1 / 0.8, 2 / 0.8, 3 / 0.8, 1.5]))
    np.testing.assert_allclose(chances, [*stats.binom.pmf([1, 2, 3], 3, 0.4), 1])
    assert cells.tolist() == [0, 0, 0, 1]


def test_levels_are_logs_of_normalised_sums_whatever_the_depth():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.5, 400)
    rates /= rates.sum()
    deep = levels(profile_of(rng.poisson(1e7 * rates, (4, 400))), COUNTS, np.ones(4, bool)).values
    np.testing.assert_allclose(deep.mean(axis=0), np.log1p(1e4 * rates), atol=0.05)

    is_deep = np.arange(600) % 2 == 1
    counts = rng.poisson(np.where(is_deep, 30_000, 3_000)[:, None] * rates)
    plain = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    values = levels(profile_of(counts), COUNTS, np.ones(600, bool)).values
    assert plain[is_deep].mean() - plain[~is_deep].mean() > 0.1
    assert abs(values[is_deep].mean() - values[~is_deep].mean()) < 0.01


def trend_p(profile, trajectory):
    orderings = independent_orderings(profile, COUNTS, [f"G{at}" for at in profile.genes], trajectory)
    study = GeneStudy(COUNTS, unadjusted(len(profile.sizes)), trajectory.pseudotime)
    return analyse_pool(profile, "state", study, orderings).tables[TRENDS].set_index("feature")


def test_depth_that_follows_pseudotime_makes_no_trends():
    rng = np.random.default_rng(0)
    t = pd.Series(np.linspace(0, 1, 100))
    rates = rng.lognormal(2, 1.5, 400) * rng.lognormal(0, 0.2, (100, 400))
    found = trend_p(profile_of(rng.poisson(rates * np.where(t > 0.5, 1.7, 1)[:, None])), RunOrdering(t, False))
    assert len(found) > 250
    assert (found["p"] < 0.05).mean() < 0.075


@pytest.mark.parametrize("effect", [0, 1])
def test_a_pseudotime_learnt_from_the_genes_does_not_confirm_itself(effect):
    rng = np.random.default_rng(0)
    planted = np.outer(np.linspace(-1, 1, 60), np.arange(100) < 20)
    logs = rng.normal(0, 0.3, (60, 100)) + effect * planted
    first_component = np.linalg.svd(logs - logs.mean(axis=0))[0][:, 0]
    t = pd.Series(stats.rankdata(first_component) / 60)
    profile = profile_of(rng.poisson(200 * np.exp(logs)))

    found = trend_p(profile, RunOrdering(t, is_from_expression=True, is_above_noise=True))
    assert not found["is_circular"].any()
    assert (found["p"][20:] < 0.05).mean() < 0.075
    if effect:
        assert found["p"][:20].max() < 1e-6
    else:
        assert (trend_p(profile, RunOrdering(t, is_from_expression=False))["p"] < 0.05).mean() > 0.1


def test_genes_that_differ_only_by_noise_order_nothing():
    counts = np.random.default_rng(0).poisson(200, (30, 100))
    found = trend_p(profile_of(counts), RunOrdering(pd.Series(np.linspace(0, 1, 30)), is_from_expression=True))
    assert found["is_circular"].all()
