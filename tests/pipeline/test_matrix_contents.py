"""What the matrix holds, and what has changed in it, from the command to the results."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pilot_dask
from pilot_dask import InputError
from pilot_dask.io.sources import fingerprint, stored

KEYS = {"sample_key": "sample", "cell_type_key": "type"}
QUICK = {"method": "pilot", "bootstrap": 0, "condition_key": "group"}


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=480)
    rates = rng.gamma(2, 1, 120) * rng.lognormal(0, 0.5, (3, 120))
    obs = {"sample": np.repeat(list("abcdefgh"), 60), "type": types.astype(str), "group": np.repeat(["x", "y"], 240)}
    return anndata.AnnData(rng.poisson(rates[types]).astype("f4"), pd.DataFrame(obs, dtype="category").rename(str))


def analysed(adata, **options):
    return pilot_dask.run(adata, **{**KEYS, **QUICK, "permutations": 19, **options})


def test_genes_that_an_outer_join_left_missing_cost_no_sample(counts):
    expected = analysed(counts[:, :110].copy())
    counts.X[240:, 110:] = np.nan
    found = analysed(counts)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-5)
    assert any("10 features" in note and "'110'" in note for note in found.notes)


def test_a_sample_that_is_lost_to_missing_values_is_named(counts):
    counts.X[:60] = np.nan
    found = analysed(counts)
    assert list(found.distances.index) == list("bcdefgh")
    assert any("the samples 'a'" in note for note in found.notes)


def test_a_gap_outside_the_chosen_features_costs_no_cell(counts):
    counts.X = np.log1p(counts.X)[:, :120] - 1
    counts = counts[:, :20].copy()
    counts.X[::2, 7] = np.nan
    assert analysed(counts, features="1,2,3").samples.obs["n_cells"].sum() == 480


def test_empty_droplets_change_nothing(counts):
    del counts.obs["type"]
    obs = pd.DataFrame({"sample": np.repeat(["a", "b"], 300), "group": "x"}).rename(lambda at: f"e{at}")
    droplets = anndata.AnnData(np.random.default_rng(1).poisson(0.01, (600, 120)).astype("f4"), obs)
    found = analysed(anndata.concat([counts, droplets]), cell_type_key=None, k=3)
    np.testing.assert_allclose(found.distances, analysed(counts, cell_type_key=None, k=3).distances, rtol=1e-5)
    assert any("empty droplets" in note and "'a', 'b'" in note for note in found.notes)


@pytest.mark.parametrize(("kept_share", "n_reads"), [(1 / 8, 1), (0, 2)])
def test_a_pca_reads_the_counts_once_if_they_fit_and_else_twice(counts, tmp_path, monkeypatch, kept_share, n_reads):
    monkeypatch.setattr("pilot_dask.io.atlas.KEPT_SHARE", kept_share)
    counts.X = sparse.csr_matrix(counts.X)
    counts.write_h5ad(tmp_path / "a.h5ad")
    monkeypatch.setattr("pilot_dask.pipeline.stages.coordinates.PCA_GENES", 50)
    reads, read_rows = [], stored._read_rows
    monkeypatch.setattr(stored, "_read_rows", lambda *given: reads.append(given[-1]) or read_rows(*given))
    found = pilot_dask.sample_distances(tmp_path / "a.h5ad", **KEYS, chunk_size=60)
    # A block that no look at the matrix's start, middle or end falls on.
    assert reads.count(slice(120, 180)) == n_reads
    monkeypatch.setattr("pilot_dask.pipeline.stages.coordinates.GENES_SHARE", 0)
    np.testing.assert_allclose(pilot_dask.sample_distances(counts, **KEYS), found, rtol=1e-4)


def test_new_samples_must_be_on_the_cohorts_scale(counts):
    logs, other = counts.copy(), counts.copy()
    logs.X, other.X = np.log1p(counts.X), np.log2(1 + counts.X)
    with pytest.raises(InputError, match=r"'log'.*'log2'"):
        pilot_dask.project(analysed(logs, method="bures"), other)


@pytest.mark.parametrize(("column", "rows", "has_digests"), [("type", 2, True), ("group", 1, True), ("type", 1, False)])
def test_genes_refuses_labels_that_were_edited_since(counts, tmp_path, monkeypatch, column, rows, has_digests):
    for name, value in {"READ_WHOLE_BYTES": 0, "N_PROBES": 1, "PROBE_BYTES": 8}.items():
        monkeypatch.setattr(fingerprint, name, value)
    if not has_digests:
        monkeypatch.setattr(pilot_dask.io.atlas.Atlas, "label_digests", lambda *_: {})
    counts.obs.loc[["0", "1"], "type"] = ["0", "1"]
    counts.write_h5ad(tmp_path / "a.h5ad")
    results = pilot_dask.run(tmp_path / "a.h5ad", **KEYS, **QUICK)
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        # Two cells that swap their types leave every count as it was.
        file[f"obs/{column}/codes"][:rows] = [1, 0][:rows]
    with pytest.raises(InputError, match="has changed since"):
        pilot_dask.genes(results)


def test_new_samples_are_read_from_the_matrix_that_the_cohort_was(counts):
    counts.layers["counts"] = counts.X.copy()
    counts.X = np.log1p(counts.X)
    cohort = analysed(counts, method="bures", layer="X")
    placed = pilot_dask.project(cohort, counts, subset="sample=a")
    np.testing.assert_allclose(
        placed.tables["cohort_distances"].iloc[0, -8:].astype(float), cohort.distances["a"], atol=1e-3
    )
