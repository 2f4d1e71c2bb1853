import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.analysis.regions import LandmarkTests, find_regions

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "arm", "bootstrap": 0}


def atlas(shares, seed=0):
    """Three cell types. This share of each sample's T cells is activated, which raises marker 3."""
    rng = np.random.default_rng(seed)
    sample = np.repeat(np.arange(len(shares)), 300)
    kind = rng.integers(3, size=len(sample))
    is_active = (kind == 0) & (rng.random(len(sample)) < np.asarray(shares)[sample])
    x = rng.normal(size=(len(sample), 6)) + 6 * np.eye(6)[kind] + 4 * np.outer(is_active, np.eye(6)[3])
    columns = {
        "sample": [f"s{at}" for at in sample],
        "cell_type": np.array(["T", "B", "NK"])[kind],
        "arm": np.where(sample % 2, "treated", "control"),
        "pair": [f"p{at // 2}" for at in sample],
        "dose": np.asarray(shares)[sample],
        "is_active": is_active,
    }
    var = pd.DataFrame(index=[f"marker{at}" for at in range(6)])
    return anndata.AnnData(x, pd.DataFrame(columns, [f"c{at}" for at in range(len(sample))]), var)


def verdict(results):
    findings = results.tables["findings"]
    return findings.loc[findings["topic"] == "subpopulations", "verdict"].dropna().item()


@pytest.fixture(scope="module")
def planted():
    adata = atlas([0.05, 0.4] * 10)
    return adata, pilot_dask.run(adata, **KEYS)


def test_a_planted_subpopulation_is_outlined_and_described(planted, cli, tmp_path):
    adata, _ = planted
    adata.write_h5ad(tmp_path / "a.h5ad")
    pilot_dask.run(tmp_path / "a.h5ad", output=tmp_path / "out", **KEYS)
    assert cli("subpopulations", tmp_path / "out")[0] == 0
    found = pilot_dask.open_results(tmp_path / "out")
    best = found.tables["subpopulations"].iloc[0]
    assert (best["subpopulation"], best["state"], verdict(found)) == ("P1 (T)", "T", "found")
    assert best["low"] < 3 < best["high"] + 0.5 and best["p_adj"] < 1e-4
    is_inside = found.cells.obs["subpopulation"] == "P1 (T)"
    assert is_inside.sum() == best["n_cells"]
    assert 2 * (is_inside & adata.obs["is_active"]).sum() / (is_inside.sum() + adata.obs["is_active"].sum()) > 0.85
    assert found.tables["subpopulation_markers"].iloc[0][["subpopulation", "feature"]].tolist() == ["P1 (T)", "marker3"]
    shares = found.tables["subpopulation_shares"].query("subpopulation == 'P1 (T)'").set_index("sample")["share"]
    np.testing.assert_allclose(shares, is_inside.groupby(adata.obs["sample"], observed=True).mean()[shares.index])


@pytest.mark.parametrize("design", ["~ pair + arm", "~ arm + (1|pair)", "~ dose"])
def test_every_design_finds_it(planted, design):
    adata, results = planted
    best = pilot_dask.subpopulations(results, atlas=adata, design=design).tables["subpopulations"].iloc[0]
    assert best["state"] == "T" and best["log2_fc"] > 1


def test_chunks_workers_and_row_order_change_nothing(planted, two_workers):
    adata, results = planted
    expected = pilot_dask.subpopulations(results, atlas=adata)
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    again = pilot_dask.run(shuffled, chunk_size=700, **KEYS)
    found = pilot_dask.subpopulations(again, atlas=shuffled, client=two_workers)
    pd.testing.assert_frame_equal(found.tables["subpopulations"], expected.tables["subpopulations"], rtol=1e-6)
    pd.testing.assert_frame_equal(found.cells.obs.loc[adata.obs_names], expected.cells.obs)


def test_one_patients_cells_are_no_subpopulation(tmp_path):
    adata = atlas([0, 0.9, *[0] * 10])
    adata.write_h5ad(tmp_path / "a.h5ad")
    pilot_dask.run(tmp_path / "a.h5ad", output=tmp_path / "out", **KEYS)
    pilot_dask.subpopulations(tmp_path / "out")
    found = pilot_dask.open_results(tmp_path / "out")
    assert verdict(found) == "not found" and found.tables["subpopulations"].empty
    assert found.cells.obs["subpopulation"].isna().all()


def test_lone_false_landmarks_beside_a_true_region_are_not_regions():
    p = np.full((200, 1), 0.5)
    p[:100], p[[150, 170]] = 1e-9, 0.01
    chain = np.eye(200) + 0.3 * (np.eye(200, k=1) + np.eye(200, k=-1))
    regions = find_regions(LandmarkTests(np.ones((200, 1)), p), chain)
    assert regions.of_landmark.tolist() == [0] * 100 + [-1] * 100


def test_cells_without_features_or_a_condition_are_refused(planted):
    adata, _ = planted
    bare = anndata.AnnData(obs=adata.obs)
    with pytest.raises(InputError, match="features"):
        pilot_dask.subpopulations(pilot_dask.run(bare, **KEYS), atlas=bare)
    with pytest.raises(InputError, match="nothing to test"):
        pilot_dask.subpopulations(pilot_dask.run(adata, **KEYS | {"condition_key": None}), atlas=adata)


def test_an_atlas_with_only_an_embedding_has_subpopulations_without_markers(planted):
    adata = anndata.AnnData(obs=planted[0].obs, obsm={"X_pca": planted[0].X})
    found = pilot_dask.subpopulations(pilot_dask.run(adata, **KEYS), atlas=adata)
    assert verdict(found) == "found"
    assert found.tables["subpopulation_markers"].empty
