"""Sums of genes by sample and state, and the states' markers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pilot_dask.cells import markers
from pilot_dask.cells.markers import find_markers
from pilot_dask.cells.profiles import Labels, Pool, Reading, profile_passes
from pilot_dask.engine import Engine, as_blocks
from pilot_dask.engine.memory import BASELINE_BYTES
from pilot_dask.marking import state_label

RNG = np.random.default_rng(0)
SAMPLES = RNG.integers(0, 6, 900)
STATES = RNG.integers(0, 4, 900)
TYPES = STATES // 2
COUNTS = RNG.poisson(RNG.gamma(2, 0.5, (4, 150))[STATES] * RNG.uniform(0.5, 2, (900, 1))).astype(float)
POOLS = [Pool("a", 0, (0,), (1, 2)), Pool("b", 0, (1,)), Pool("type", 1, (1,))]


def profiles_of(matrix, scale="counts", engine=None, rows=100):
    engine = engine or Engine(threads=1)
    labels = Labels(SAMPLES, 6, [STATES, TYPES], [4, 2])
    passes = profile_passes(as_blocks(matrix, rows), Reading(scale, matrix.shape[1]), labels, POOLS, engine)
    return [dict(zip(tasks, engine.compute(list(tasks.values())))) for tasks in passes]


@pytest.mark.parametrize("memory", [BASELINE_BYTES, 4 * BASELINE_BYTES])
def test_profiles_are_the_sums_by_sample_in_any_number_of_passes(memory):
    passes = profiles_of(sparse.csr_matrix(COUNTS), engine=Engine(threads=2, memory=memory))
    assert len(passes) == (3 if memory == BASELINE_BYTES else 1)
    found = {name: profile for each in passes for name, profile in each.items()}
    members = {"a": STATES == 0, "b": STATES == 1, "type": TYPES == 1, "all": STATES >= 0}
    cases = [(found[name], cells) for name, cells in members.items()]
    cases += [(found["a"].peers, np.isin(STATES, (1, 2))), (found["a"].others, STATES != 0)]
    for profile, cells in cases:
        expected = pd.DataFrame(COUNTS[cells]).groupby(SAMPLES[cells]).sum()
        np.testing.assert_array_equal(profile.sums, expected[profile.genes])
        np.testing.assert_allclose(profile.exposure, expected.sum(axis=1) / 1e4)
        np.testing.assert_array_equal(profile.sizes, np.bincount(SAMPLES[cells]))
    # Poisson counts vary as much as their mean.
    assert np.median(found["a"].spread / found["a"].overall) == pytest.approx(1, abs=0.05)


def test_logs_in_either_base_give_the_counts_again():
    normalised = 1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True)
    [natural] = profiles_of(np.log1p(normalised), "log")
    [binary] = profiles_of(np.log2(1 + normalised), "log2", rows=900)
    expected = pd.DataFrame(normalised).groupby(SAMPLES).mean()
    np.testing.assert_allclose(natural["all"].means, expected[natural["all"].genes])
    np.testing.assert_allclose(binary["all"].sums, natural["all"].sums)
    assert natural["all"].sums.sum() == pytest.approx(COUNTS.sum(), rel=0.2)


def test_a_gene_that_some_cells_lack_is_left_out():
    counts = COUNTS.copy()
    counts[SAMPLES == 2, 7] = np.nan
    [found] = profiles_of(counts)
    assert found["a"].n_incomplete == 1
    assert 7 not in found["a"].genes
    assert np.isfinite(found["a"].means).all()


def test_markers_are_means_against_the_other_cells_or_those_of_the_parent():
    values = COUNTS[:, :5] - 1
    for within, is_other in ((None, STATES != 3), (np.array([0, 0, 1, 1]), STATES == 2)):
        found = find_markers(as_blocks(values, 100), "as-is", STATES, 4, Engine(threads=2), within)
        own = found[found["group"] == 3].sort_values("feature")
        np.testing.assert_allclose(own["mean"], values[STATES == 3].mean(axis=0))
        np.testing.assert_allclose(own["mean_elsewhere"], values[is_other].mean(axis=0))


def test_a_draw_reads_few_cells_and_still_finds_a_rare_states_marker(monkeypatch):
    monkeypatch.setattr(markers, "MOST_VALUES", 150 * 320)
    states = np.repeat([0, 1, 2], [2_950, 30, 3_020])
    counts = np.random.default_rng(0).poisson(0.3, (6_000, 150))
    counts[np.arange(6_000), states] += 5
    read = []
    blocks = as_blocks(counts, 20).map(lambda block: read.append(len(block)) or block)
    found = find_markers(blocks, "counts", states, 3, Engine(threads=1))
    assert found.groupby("group")["feature"].first().tolist() == [0, 1, 2]
    assert sum(read) < 600


def test_only_a_numbered_state_is_named_by_its_markers():
    table = pd.DataFrame({"state": "7", "symbol": ["CD3", "CD8", "CD4", "CD19"], "score": [2, 1, 0.1, -3]})
    assert state_label(table, 7) == "state 7 (high CD3, CD8)"
    assert state_label(table[2:], "7") == "state 7 (low CD19)"
    assert state_label(table.assign(state="7 (T)"), "7 (T)") == "state 7 (T; high CD3, CD8)"
    assert state_label(None, "7") == "state 7"
    assert state_label(table.assign(state="T cells"), "T cells") == "T cells"
