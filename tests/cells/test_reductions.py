import anndata
import dask.array as da
import numpy as np
import pytest
import scanpy
from dask_ml.decomposition import PCA
from scipy import sparse

from pilot_dask.cells import medians
from pilot_dask.cells.moments import finite_rows, grouped_means, grouped_scatter
from pilot_dask.cells.normalize import normalized
from pilot_dask.cells.pca import principal_axes, projected
from pilot_dask.cells.subset import stratified_subset
from pilot_dask.cells.variable_genes import variable_genes
from pilot_dask.engine import Engine, as_blocks, dense

ENGINE = Engine()


def gathered(blocks):
    return dense(ENGINE.compute([blocks.whole()])[0])


@pytest.mark.parametrize("budget", [None, 500])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [lambda x: x, np.round, lambda x: np.maximum(x, 0), np.sign, lambda x: np.sort(x, 0)])
def test_medians_are_exact(shape, dtype, budget):
    rng = np.random.default_rng(0)
    x = shape(rng.normal(size=(20_001, 5))).astype(dtype)
    groups = np.append(rng.choice(4, 19_998, p=[0.7, 0.2, 0.09, 0.01]), [4, 5, 5])
    found = medians.grouped_medians(as_blocks(x, 3_000), groups, 6, ENGINE, budget)
    np.testing.assert_array_equal(found, [np.median(x[groups == at].astype(float), axis=0) for at in range(6)])


def test_a_bracket_that_misses_its_median_is_reopened(monkeypatch):
    monkeypatch.setattr(medians, "SAFETY", 1.0)
    x = np.random.default_rng(1).normal(size=(9_000, 30))
    found = medians.grouped_medians(as_blocks(x, 999), np.zeros(len(x), int), 1, ENGINE, 500)
    np.testing.assert_array_equal(found[0], np.median(x, axis=0))


@pytest.mark.parametrize("rows", [None, 17])
def test_moments_keep_their_digits_far_from_the_origin(rows):
    rng = np.random.default_rng(0)
    near, groups = rng.normal(size=(400, 3)), rng.integers(0, 4, 400)
    blocks = as_blocks(near + 1e8, rows)
    means, squares = grouped_means(blocks, groups, 5, ENGINE)
    scatter = grouped_scatter(blocks, groups, means, ENGINE)
    for at in range(4):
        expected = np.cov(near[groups == at].T) * ((groups == at).sum() - 1)
        np.testing.assert_allclose(means[at] - 1e8, near[groups == at].mean(axis=0), atol=1e-7)
        np.testing.assert_allclose(scatter[at], expected, atol=1e-5)
        np.testing.assert_allclose(squares[at], expected.diagonal(), atol=1e-5)
    assert not scatter[4].any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_cells_with_nan_or_infinity_are_found(form):
    x = np.eye(6)
    x[1, 4], x[5, 0], x[3] = np.nan, -np.inf, 0
    assert finite_rows(as_blocks(form(x), 4), ENGINE).tolist() == [True, False, True, True, True, False]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_normalisation_uses_all_genes_and_leaves_its_input(form):
    counts = np.array([[1.0, 3, 0, 4], [0, 0, 0, 0], [7, 0, 1, 0]])
    logs, genes, given = np.log2(1 + counts), np.array([0, 2]), form(counts.copy())
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    expected = {
        "rawn": shares,
        "log1n": logs / np.maximum(logs.sum(1, keepdims=True), 1),
        "log1p": np.log1p(1e4 * shares),
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(gathered(normalized(as_blocks(given, 2), kind, genes)), values[:, genes])
        np.testing.assert_allclose(gathered(normalized(as_blocks(given, 2), kind)), values)
    np.testing.assert_array_equal(dense(given), counts)


@pytest.mark.parametrize("form", [dense, sparse.csr_matrix])
def test_variable_genes_match_scanpy(adata, form):
    expected = scanpy.pp.highly_variable_genes(
        anndata.AnnData(adata.X), flavor="seurat_v3", n_top_genes=60, inplace=False
    )
    found = variable_genes(as_blocks(form(adata.X), 5_000), 60, ENGINE)
    np.testing.assert_array_equal(found, np.flatnonzero(expected["highly_variable"]))


@pytest.mark.parametrize(
    ("form", "rate", "shift"), [(np.asarray, 1, 1e7), (sparse.csr_matrix, 0.1, 0), (sparse.csr_matrix, 2, 0)]
)
def test_pca_matches_a_full_svd(form, rate, shift):
    x = np.random.default_rng(0).poisson(rate * np.linspace(0.1, 2, 40), (500, 40)).astype(float)
    left, lengths, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    blocks = as_blocks(form(x + shift), 77)
    scores = gathered(projected(blocks, *principal_axes(blocks, 10, ENGINE)))
    np.testing.assert_allclose(np.abs(scores), np.abs(left * lengths)[:, :10], atol=1e-5)


def test_pca_matches_dask_ml():
    x = np.random.default_rng(0).normal(size=(600, 12)) * np.arange(1, 13) + 5
    theirs = PCA(4, svd_solver="full").fit(da.from_array(x, (200, 12)))
    mean, axes = principal_axes(as_blocks(x, 77), 4, ENGINE)
    np.testing.assert_allclose(mean, theirs.mean_)
    np.testing.assert_allclose(np.abs(theirs.components_ @ axes), np.eye(4), atol=1e-8)


def test_a_subset_takes_equally_many_from_each_sample_that_has_them():
    samples = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [10, 500, 5_000]))
    assert np.bincount(samples[stratified_subset(samples, 410, 0)]).tolist() == [10, 200, 200]


@pytest.mark.parametrize("order", ["sorted", "in runs", "shuffled"])
@pytest.mark.parametrize("threads", [1, 3, 40])
def test_lanes_that_meet_different_groups_add_up(order, threads, monkeypatch):
    monkeypatch.setattr("pilot_dask.cells.grouped.FEW_VALUES", 0)
    rng = np.random.default_rng(1)
    x, groups = rng.normal(size=(600, 3)), np.sort(rng.choice([0, 1, 3, 4, 5, 8, 9], 600))
    groups = {"sorted": groups, "in runs": rng.permutation(10)[groups], "shuffled": rng.permutation(groups)}[order]
    blocks, engine = as_blocks(x, 37), Engine(threads=threads)
    means, _ = grouped_means(blocks, groups, 11, engine)
    for group, scatter in enumerate(grouped_scatter(blocks, groups, means, engine)):
        own = x[groups == group]
        np.testing.assert_allclose(means[group], own.mean(axis=0) if len(own) else 0, atol=1e-12)
        np.testing.assert_allclose(scatter, len(own) * np.cov(own.T, ddof=0) if len(own) else 0, atol=1e-10)
