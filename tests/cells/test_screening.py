"""The first pass over a matrix, against plain NumPy and planted truths."""

import numpy as np
import pytest
from scipy import sparse

from pilot_dask.cells.normalize import normalize_block
from pilot_dask.cells.screening import absent_features, count_up, empty_droplets
from pilot_dask.cells.variable_genes import variable_genes
from pilot_dask.engine import Engine, as_blocks, dense

ENGINE = Engine(show_progress=False)
FORMS = [np.asarray, sparse.csr_matrix]


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    values = rng.negative_binomial(1, 1 / (1 + rng.lognormal(-1, 2, 300)), (400, 300)).astype("f4")
    values[7, :40] = 5000
    values[[0, 9, 399]] = 0
    return values


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [33, 400])
def test_the_tally_chooses_the_genes_that_two_more_passes_would(counts, form, rows):
    blocks = as_blocks(form(counts), rows)
    totals, tally = count_up(blocks, ENGINE)
    np.testing.assert_array_equal(totals, counts.sum(axis=1))
    ceiling = np.linspace(0.5, 60, 300)
    clipped = np.minimum(counts, ceiling)
    np.testing.assert_allclose(tally.sums(300, ceiling), [clipped.sum(axis=0), (clipped**2).sum(axis=0)])
    np.testing.assert_allclose(tally.among(np.array([3, 50])).sums(2, None)[0], counts[:, [3, 50]].sum(axis=0))
    assert list(variable_genes(blocks, 40, ENGINE, tally=tally)) == list(variable_genes(blocks, 40, ENGINE))


@pytest.mark.parametrize("value", [0.5, -1, np.nan, np.inf])
def test_only_whole_counts_are_tallied(counts, value):
    counts[200, 3] = value
    totals, tally = count_up(as_blocks(counts, 50), ENGINE)
    assert tally is None
    np.testing.assert_array_equal(totals, counts.sum(axis=1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gap", [1, np.nan])
def test_logs_of_some_genes_are_over_the_total_of_all_that_were_measured(counts, form, gap):
    counts[20:60, 5] = gap
    genes = np.array([200, 3, 17])
    expected = np.log1p(1e4 * counts / np.maximum(np.nansum(counts, axis=1, keepdims=True, dtype=float), 1))
    np.testing.assert_allclose(dense(normalize_block(form(counts), "log1p", genes)), expected[:, genes], rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_feature_is_given_up_for_a_sample_but_not_for_a_few_cells(counts, form):
    samples = np.random.default_rng(0).permutation(np.repeat(np.arange(5), [2, 98, 100, 100, 100]))
    counts[samples == 0, 1] = np.nan  # a tiny sample
    counts[samples == 1, 2:4] = np.nan  # an outer join
    counts[np.flatnonzero(samples == 2)[:50], 4] = np.nan  # some of a sample's cells
    counts[samples == 3] = np.nan  # a sample with nothing
    found = absent_features(as_blocks(form(counts), 64), samples, np.isfinite(counts).all(axis=1), ENGINE)
    assert list(found) == [2, 3]


@pytest.mark.parametrize("n_cells", [300, 8_000])
def test_cells_are_called_only_in_unfiltered_samples(n_cells):
    rng = np.random.default_rng(0)
    raw = [rng.lognormal(8.3, 0.4, n_cells), rng.lognormal(4, 0.5, 60_000), rng.poisson(0.7, 500_000)]
    # A wide range of real cells, and a shallow panel.
    filtered = [rng.lognormal(7, 1.3, 3_000), rng.poisson(rng.gamma(2, 6, 3_000))]
    totals = np.concatenate([*raw, *filtered]).round()
    samples = np.repeat([0, 1, 2], [n_cells + 560_000, 3_000, 3_000])
    is_empty = empty_droplets(totals, samples)
    assert is_empty[:n_cells].mean() < 0.01
    assert is_empty[n_cells:-6_000].all()
    assert not is_empty[-6_000:].any()
