import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from pilot_dask.analysis.abundance import whole_term
from pilot_dask.analysis.design import Adjustment, encode
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.expression import effective_sizes, trend_test, voom_test, without_depth_bias
from pilot_dask.analysis.genes import GeneStudy, analyse_state
from pilot_dask.analysis.modules import gene_modules
from pilot_dask.analysis.trends import trend_design, trends
from pilot_dask.cells.profiles import Profile
from pilot_dask.kernels.regression import huber_fit, new_fit, robust_scale
from pilot_dask.kernels.trends import fit_cells


def test_limma_reference(shared):
    folder = shared / "reference/limma"
    counts = pd.read_csv(folder / "pseudobulk.csv", index_col=0).to_numpy(float)
    samples = pd.read_csv(folder / "samples.csv", dtype={"ind": "category", "stim": "category"})
    design = Adjustment(samples[[]], samples["ind"]).design(encode(samples["stim"]), "stim")
    sizes = effective_sizes(counts)
    np.testing.assert_allclose(sizes, samples["lib_size"] * samples["tmm"], rtol=1e-9)
    np.testing.assert_allclose(without_depth_bias(sizes, counts), sizes, rtol=0.05)
    prior = 2 * sizes / sizes.mean()
    logs = np.log2(1e6 * (counts + prior) / (sizes + 2 * prior))
    for name, found in (
        ("voom", voom_test(design.total(counts.T).T, design)),
        ("trend", trend_test(design.total(logs.T).T, design)),
    ):
        expected = pd.read_csv(folder / f"{name}.csv")
        np.testing.assert_allclose(found["statistic"], expected["t"], rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(found["effect"], expected["logFC"], atol=1e-4)
        np.testing.assert_allclose(found["p"], expected["P.Value"], rtol=0.01)


def minimise_huber(x, y, limit):
    return optimize.minimize(
        lambda b: special.huber(limit, y - b[0] - b[1:] @ x).sum(), np.zeros(len(x) + 1), tol=1e-12
    )


def test_huber_fits_reach_the_minimum():
    rng = np.random.default_rng(0)
    t = rng.random(41)
    columns, y, groups = np.array([t, t**2]), 2 * t + rng.standard_t(2, 41), np.zeros(41, int)
    work, expected = new_fit(columns, groups), minimise_huber(columns, y, 0.8)
    assert huber_fit(work, columns, groups, y, np.ones(41), 0.8) == pytest.approx(expected.fun)
    np.testing.assert_allclose(work.coefficients, expected.x[1:], atol=0.01)
    assert robust_scale(y, np.ones(41)) == pytest.approx(np.median(np.abs(y)) / stats.norm.ppf(0.75))

    owners = np.repeat(np.arange(41), 30)
    cells = np.log1p(rng.poisson(0.5 + 2 * t[owners]))
    loss, slopes, _ = fit_cells(cells[cells > 0], owners[cells > 0], np.full(41, 30.0), columns, 0.5)
    expected = minimise_huber(columns[:, owners], cells, 0.5)
    assert loss == pytest.approx(expected.fun) and slopes == pytest.approx(expected.x[1:], abs=0.01)


def test_each_shape_is_named_despite_an_outlier_and_noise_is_not():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 80)
    means = np.column_stack([t, -2 * t**2, 4 * (t - 0.5) ** 2, np.zeros((80, 500))]) + rng.normal(0, 0.05, (80, 503))
    means[3, :3], means[:, 3] = 50, 7
    found = trends(
        means, np.full(means.shape, 1e-4), trend_design(pd.Series(t), Adjustment(pd.DataFrame(index=range(80))))
    )
    assert found["model"][:3].tolist() == ["linear", "quadratic", "linear_quadratic"]
    assert found["pattern"][:4].tolist() == ["up", "down", "dip", "flat"]
    np.testing.assert_allclose(
        found[["intercept", "linear", "quadratic"]][:4], [[0, 1, 0], [0, 0, -2], [1, -4, 4], [7, 0, 0]], atol=0.2
    )
    assert found["p"][:3].max() < 1e-20 and found["p"][3] == 1
    assert (found["p"][4:] < 0.05).mean() < 0.075 and found["r2"][4:].mean() < 0.05


def test_modules_group_curves_by_shape():
    curves = np.repeat([[0, 1, 0], [5, -3, 0], [0, 4, -4]], [30, 20, 10], axis=0) + np.random.default_rng(0).normal(
        0, 0.02, (60, 3)
    )
    table = pd.DataFrame(curves, columns=["intercept", "linear", "quadratic"]).assign(
        state="T", feature=range(60), symbol=""
    )
    members, modules = gene_modules(table)
    assert modules.set_index("shape")["n_genes"].to_dict() == {"up": 30, "down": 20, "transient": 10}
    np.testing.assert_allclose(modules["switching_time"], 0.5, atol=0.02)
    assert members.sort_values("feature")["shape"].tolist() == ["up"] * 30 + ["down"] * 20 + ["transient"] * 10


def test_enrichment_is_fishers_test_on_the_tested_genes():
    names = [f"G{at}" for at in range(100)]
    sets = GeneSets({"hit": {*names[:12], "UNTESTED"}, "miss": set(names[50:70])})
    [row] = sets.enrichment(names[4:20], names).itertuples()
    assert (row.gene_set, row.overlap, row.set_size, set(row.members.split())) == ("hit", 8, 12, set(names[4:12]))
    assert (
        row.p == pytest.approx(stats.fisher_exact([[8, 8], [4, 80]], "greater").pvalue) == pytest.approx(row.p_adj / 2)
    )


def test_a_state_with_far_fewer_cells_in_one_condition_shows_no_shift():
    rng, cells = np.random.default_rng(0), np.repeat([300, 20], [130, 70])
    condition = pd.Series(pd.Categorical(cells == 20).rename_categories(["a", "b"]), name="condition")
    about = GeneStudy(condition.index, None, Adjustment(condition.to_frame()[[]]), [whole_term(condition)], "counts")
    tables = []
    for _ in range(5):
        rates = rng.lognormal(-1, 1.2, 400) * rng.lognormal(0, 0.6, (200, 400))
        counts = rng.poisson(rates * cells[:, None]).astype(float)
        profile = Profile(np.arange(400), cells, counts, np.ones(400), counts)
        tables.append(analyse_state(profile, "state", False, about)[0]["differential_expression"])
    found = pd.concat(tables)
    assert abs(found["t"].mean()) < 0.15 and (found["p"] < 0.05).mean() < 0.065
