"""Opening atlases where they lie."""

import subprocess
import sys

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import pilot_dask
from pilot_dask import InputError, open_atlas


@pytest.mark.parametrize("name", ["memory", "a.h5ad", "gzip.h5ad", "a.zarr"])
def test_every_matrix_and_column_is_read_in_blocks(rich, save, whole, name):
    options = {"compression": "gzip"} if "gzip" in name else {}
    atlas = open_atlas(rich if name == "memory" else save(rich.copy(), name, **options), chunk_size=7)
    expected = {
        "X": rich.X.toarray(),
        "raw/X": rich.raw.X.toarray(),
        "layers/counts": rich.layers["counts"].toarray(),
        "layers/scaled": rich.layers["scaled"],
        "obsm/frame": rich.obsm["frame"],
        "obs/depth,age": rich.obs[["depth", "age"]].to_numpy(float, na_value=np.nan),
    }
    for matrix, values in expected.items():
        np.testing.assert_array_equal(whole(atlas, matrix), values)
    for column in rich.obs:
        for rows in (slice(None), slice(5, 15)):
            assert list(map(str, atlas.source.column(column, rows))) == list(map(str, rich.obs[column].iloc[rows]))
    assert list(atlas.source.cell_names()) == list(rich.obs_names)
    assert (atlas.embedding(), atlas.expression().matrix) == ("obsm/X_pca", "layers/counts")


def test_64_bit_indices(rich, save, whole):
    rich.X.indices, rich.X.indptr = rich.X.indices.astype(np.int64), rich.X.indptr.astype(np.int64)
    path = save(rich, "a.h5ad")
    with h5py.File(path) as file:
        assert file["X/indices"].dtype == np.int64
    np.testing.assert_array_equal(whole(open_atlas(path), "X"), rich.X.toarray())


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_backed_anndata_keeps_x_on_disk(rich, save, whole, monkeypatch, mode):
    backed = anndata.read_h5ad(save(rich, "a.h5ad"), backed=mode)
    backed.obs["added"] = np.arange(60)
    monkeypatch.setattr(anndata.AnnData, "to_memory", None)
    for rows in (slice(None), np.arange(60) % 3 == 0):
        atlas = open_atlas(backed if isinstance(rows, slice) else backed[rows], chunk_size=8)
        np.testing.assert_array_equal(whole(atlas, "X"), rich.X[rows].toarray())
        np.testing.assert_array_equal(atlas.source.column("added"), np.arange(60)[rows])
    backed.file.close()


def test_a_reordered_view_of_a_backed_anndata(rich, save, whole):
    backed = anndata.read_h5ad(save(rich, "a.h5ad"), backed="r")
    np.testing.assert_array_equal(whole(open_atlas(backed[[5, 2, 9], :4]), "X"), rich.X[[5, 2, 9], :4].toarray())
    backed.file.close()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_dask_arrays(rich, whole, kind, tmp_path):
    values = rich.X.toarray()
    adata = anndata.AnnData(da.from_array(values, chunks=(7, 4)).map_blocks(kind), rich.obs)
    assert open_atlas(adata).expression().is_counts
    np.testing.assert_array_equal(whole(open_atlas(adata), "X"), values)
    np.testing.assert_array_equal(whole(open_atlas(pilot_dask.convert(adata, tmp_path / "a.zarr")), "X"), values)


def test_an_atlas_without_x(rich, save):
    atlas = open_atlas(save(anndata.AnnData(obs=rich.obs), "a.h5ad"))
    assert (atlas.source.n_cells, atlas.embedding(), atlas.expression()) == (60, None, None)


def test_mudata_gives_one_modality_with_the_shared_columns(rich, tmp_path, whole):
    rna = anndata.AnnData(rich.X[::-2], rich.obs[["depth"]].iloc[::-2])
    with h5py.File(tmp_path / "a.h5mu", "w") as file:
        anndata.io.write_elem(file, "mod", {"rna": rna, "protein": anndata.AnnData(obs=rich.obs[[]])})
        anndata.io.write_elem(file, "obs", rich.obs[["donor", "age"]].assign(**{"rna:depth": 0.0}))
    with pytest.raises(InputError, match=r"'protein', 'rna'.*--modality"):
        open_atlas(tmp_path / "a.h5mu")
    np.testing.assert_array_equal(whole(open_atlas(tmp_path / "a.h5mu", modality="rna"), "X"), rna.X.toarray())
    found = anndata.read_zarr(pilot_dask.convert(tmp_path / "a.h5mu", tmp_path / "a.zarr", modality="rna")).obs
    assert found.astype(str).equals(rich.obs[["depth", "donor", "age"]].iloc[::-2].astype(str))


def _truncate(path):
    path.write_bytes(path.read_bytes()[:3000])


def _garble(path):
    with h5py.File(path) as file:
        start = file["X/data"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(start + 4)
        file.write(b"damage")


def _stray_index(path):
    with h5py.File(path, "r+") as file:
        file["X/indices"][3] = 10**6


def _shorten(path):
    with h5py.File(path, "r+") as file:
        file["X"].attrs["shape"] = 59, 9


@pytest.mark.parametrize("damage", [_truncate, _garble, _stray_index, _shorten, lambda path: path.write_text("a,b")])
def test_damage_gets_one_message_and_leaves_nothing(rich, save, cli, tmp_path, damage):
    path = save(rich, "a.h5ad", compression="gzip")
    damage(path)
    status, _, error = cli("convert", path, "-o", tmp_path / "out.zarr", "--quiet")
    assert (status, error.count("\n")) == (2, 1)
    assert "truncated, damaged" in error
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_refused(rich, tmp_path):
    path = pilot_dask.convert(rich, tmp_path / "a.zarr")
    open_atlas(path)
    zarr.open_group(path).attrs["pilot-dask"] = {"format_version": 99}
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        open_atlas(path)


@pytest.mark.parametrize(("name", "message"), [("a.loom", "Export it as h5ad"), ("folder", "holds no h5ad")])
def test_what_is_no_atlas(tmp_path, name, message):
    (tmp_path / name).touch() if "." in name else (tmp_path / name).mkdir()
    with pytest.raises(InputError, match=message):
        open_atlas(tmp_path / name)


def test_repeated_columns_are_refused(rich):
    rich.obs = pd.concat([rich.obs, rich.obs[["age"]]], axis=1)
    with pytest.raises(InputError, match="more than one cell column named 'age'"):
        open_atlas(rich)


def test_opening_an_h5ad_imports_no_other_reader(rich, save):
    code = "import sys, pilot_dask; pilot_dask.open_atlas(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, save(rich, "a.h5ad")], text=True).split()
    assert not {
        "pilot_dask.io.sources.tenx",
        "pilot_dask.io.sources.cell_table",
        "pyarrow.parquet",
        "python_calamine",
    } & set(loaded)
