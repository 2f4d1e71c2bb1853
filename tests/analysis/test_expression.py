"""Differential expression and gene sets."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.differential import Contrasts
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.expression import effective_sizes, linearised_logs, trend_test, voom, without_depth_bias
from pilot_dask.analysis.hypotheses import whole_term
from pilot_dask.analysis.moderated import moderated_test
from pilot_dask.cells.profiles import Profile, Reading

COUNTS = Reading("counts", 400)


def profile_of(sums, cells, exposure=None, spread=1.0):
    exposure = sums.sum(axis=1) / 1e4 if exposure is None else exposure
    expected = np.broadcast_to(sums.sum(axis=0) / exposure.sum(), sums.shape)
    ones = np.ones(sums.shape[1])
    return Profile(np.arange(len(ones)), cells, sums, exposure, spread * ones, expected, ones)


def arms(is_case):
    arm = pd.Series(pd.Categorical(np.where(is_case, "b", "a")), name="arm")
    return whole_term(arm, Adjustment(arm.to_frame()[[]]))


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
    values, weights = voom(design.total(counts.T).T, design, design.total(sizes))
    tests = {"voom": moderated_test(values, design, weights), "trend": trend_test(design.total(logs.T).T, design)}
    for name, found in tests.items():
        expected = pd.read_csv(folder / f"{name}.csv")
        np.testing.assert_allclose(found["statistic"], expected["t"], rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(found["effect"], expected["logFC"], atol=1e-4)
        np.testing.assert_allclose(found["p"], expected["P.Value"], rtol=0.01)


def test_a_state_with_far_fewer_cells_in_one_condition_shows_no_shift():
    rng = np.random.default_rng(0)
    cells = np.repeat([300, 20], [130, 70])
    tables = []
    for _ in range(4):
        rates = rng.lognormal(-1, 1.2, 400) * rng.lognormal(0, 0.6, (200, 400))
        counts = rng.poisson(rates * cells[:, None]).astype(float)
        tables.append(Contrasts(profile_of(counts, cells), COUNTS).test(arms(cells == 20)))
    found = pd.concat(tables)
    assert abs(found["t"].mean()) < 0.15
    assert (found["p"] < 0.05).mean() < 0.065


@pytest.mark.parametrize("scale", ["counts", "linear", "as-is"])
def test_intervals_cover_the_planted_effect(scale):
    rng = np.random.default_rng(0)
    is_case = np.arange(16) % 2 == 1
    cells = rng.integers(30, 100, 16)
    covered = []
    for _ in range(12):
        planted = np.where(np.arange(100) < 10, rng.choice([-1.5, 1.5], 100), 0)
        logs = np.outer(is_case, planted) + rng.normal(0, 0.3, (16, 100))
        if scale == "counts":
            profile = profile_of(rng.poisson(2**logs * cells[:, None]).astype(float), cells)
        else:
            means = 2**logs if scale == "linear" else logs
            profile = profile_of(means * cells[:, None], cells, cells.astype(float), 0.01)
        found = Contrasts(profile, Reading(scale, 100)).test(arms(is_case))
        covered.append(((found["low"] < planted) & (planted < found["high"])).to_numpy())
    assert 0.92 < np.mean(covered) < 0.98
    assert np.mean(np.array(covered)[:, :10]) > 0.88


def test_a_linear_effect_is_the_log_ratio_of_the_means_even_with_zeros():
    means = np.array([[0, 1, 2, 5, 40, 0, 100, 260.0]])
    design = arms(np.arange(8) >= 4).design()
    effect = moderated_test(linearised_logs(means, design), design)["effect"]
    assert effect[0] == pytest.approx(np.log(100 / 2), abs=1e-3)


def test_one_patient_or_a_handful_of_cells_is_no_evidence():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.geomspace(200, 20_000, 400), (10, 400)).astype(float)
    with pytest.raises(UntestableError, match="single patient"):
        Contrasts(profile_of(counts, np.full(10, 100)), COUNTS).test(arms(np.arange(10) == 0))
    with pytest.raises(UntestableError, match="only 20 cells"):
        Contrasts(profile_of(counts, np.full(10, 2)), Reading("as-is", 400)).test(arms(np.arange(10) < 5))

    # Gene 0 is high in one of the two cases, and gene 1 in both.
    counts[0, 0] = counts[:2, 1] = 2000
    found = Contrasts(profile_of(counts, np.full(10, 100)), COUNTS).test(arms(np.arange(10) < 2))
    assert found["p"][:2].max() < 1e-3
    assert found["p_without_one"][0] > 0.05
    assert found["p_without_one"][1] < 1e-3


def test_enrichment_is_fishers_test_on_the_tested_genes():
    names = [f"G{at}" for at in range(100)]
    sets = GeneSets({"hit": {*names[:12], "UNTESTED"}, "miss": set(names[50:70])})
    [row] = sets.enrichment(names[4:20], names).itertuples()
    assert (row.gene_set, row.overlap, row.set_size, set(row.members.split())) == ("hit", 8, 12, set(names[4:12]))
    assert row.p == pytest.approx(stats.fisher_exact([[8, 8], [4, 80]], "greater").pvalue)
    assert row.p_adj == pytest.approx(2 * row.p)
