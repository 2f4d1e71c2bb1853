"""Input that has changed or is damaged, and stores that hold the user's work."""

import os
import shutil

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from pilot_dask import InputError, convert, open_atlas
from pilot_dask.io import writer
from pilot_dask.io.atomic import workshop_for
from pilot_dask.io.sources import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def small():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"sample": pd.Categorical(np.repeat(list("abc"), 20)), "size": rng.random(60)})
    x = sparse.csr_matrix(1 + rng.poisson(2, (60, 8)).astype("f4"))
    return anndata.AnnData(x, obs.rename(index=str), obsm={"X_pca": rng.normal(size=(60, 4))})


@pytest.fixture
def ours(small, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "VALUES_PER_CHUNK", 80)
    monkeypatch.setattr(writer, "BOUNDS_PER_CHUNK", 16)
    small.obsm["X_pca"][20:40] = 0
    return convert(small, tmp_path / "ours.zarr")


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(fingerprint, "READ_WHOLE_BYTES", 0)
    monkeypatch.setattr(fingerprint, "N_PROBES", 1)
    monkeypatch.setattr(fingerprint, "PROBE_BYTES", 8)


def unsign(store):
    """Make it a store of the first release, which left out chunks of zeros."""
    for _, node in zarr.open_group(store).members(max_depth=None):
        node.attrs.put({name: value for name, value in node.attrs.items() if name != "pilot-dask"})
    (store / "obsm/X_pca/1.0").unlink()


@pytest.mark.parametrize(
    "chunk", ["X/data/2", "X/indices/0", "X/indptr/1", "obsm/X_pca/0.0", "obs/sample/codes/0", "obs/size/0"]
)
def test_a_lost_chunk_is_named(ours, whole, chunk):
    (ours / chunk).unlink()
    atlas = open_atlas(ours)
    with pytest.raises(InputError, match=f"{chunk} is missing"):
        atlas.source.cell_table(), whole(atlas, "X"), whole(atlas, "obsm/X_pca")


def test_chunks_of_zeros_are_read_whether_written_or_not(ours, small, whole):
    np.testing.assert_array_equal(whole(open_atlas(ours), "obsm/X_pca"), small.obsm["X_pca"])
    unsign(ours)
    np.testing.assert_array_equal(whole(open_atlas(ours), "obsm/X_pca"), small.obsm["X_pca"])


@pytest.mark.parametrize("chunk", ["indptr/0", "indptr/1", "indptr/3", "indices/2"])
def test_in_any_store_the_structure_gives_a_lost_chunk_away(ours, whole, chunk):
    unsign(ours)
    (ours / "X" / chunk).unlink()
    with pytest.raises(InputError, match=chunk.partition("/")[0]):
        whole(open_atlas(ours, chunk_size=5), "X")


@pytest.mark.parametrize("overflow", [lambda bounds: np.minimum(bounds, 127), lambda bounds: bounds])
def test_an_indptr_that_is_stuck_or_has_wrapped(small, save, overflow):
    path = save(small, "a.h5ad")
    with h5py.File(path, "r+") as file:
        del file["X/indptr"]
        file["X/indptr"] = overflow(small.X.indptr).astype(np.int8)
    with pytest.raises(InputError, match="overflowed"):
        open_atlas(path).blocks("X")


@pytest.mark.parametrize(("part", "value"), [("indices", 8), ("indices", -1), ("indptr", 10**6)])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_matrix_in_memory_is_checked_too(small, layout, part, value):
    small.X = small.X[:, :8].asformat(layout)
    getattr(small.X, part)[3] = value * 10
    with pytest.raises(InputError, match="X is damaged"):
        open_atlas(small).blocks("X")


def test_an_edit_that_keeps_size_and_date_changes_the_version(small, save, as_if_large):
    path = save(small, "a.h5ad")
    before, status = open_atlas(path).version("obsm/X_pca"), path.stat()
    assert open_atlas(path).version("obsm/X_pca") == before
    with h5py.File(path, "r+") as file:
        file["obsm/X_pca"][30, 1] = 9
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_atlas(path).version("obsm/X_pca") != before


def test_edited_labels_are_noticed_between_the_probes(small, save, as_if_large):
    path = save(small, "a.h5ad")
    atlas = open_atlas(path, sample_key="sample", embedding="size")
    known, digests, version = atlas.source.fingerprint, atlas.label_digests(), atlas.version("obs/size")
    assert atlas.changed_labels(digests) == []
    with h5py.File(path, "r+") as file:
        file["obs/sample/codes"][19:21] = 1, 0
        file["obs/size"][5] = 2
    atlas = open_atlas(atlas)
    assert atlas.source.fingerprint == known
    assert atlas.changed_labels(digests) == ["sample", "size"]
    assert atlas.version("obs/size") != version


@pytest.mark.parametrize("route", ["external link", "virtual", "dask"])
def test_what_lies_behind_the_atlas_is_digested(small, save, tmp_path, route):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["pca"] = small.obsm["X_pca"]
    path = save(small, "a.h5ad")
    with h5py.File(path, "r+") as file:
        del file["obsm/X_pca"]
        if route == "virtual":
            layout = h5py.VirtualLayout((60, 4), "f8")
            layout[:] = h5py.VirtualSource(str(tmp_path / "other.h5"), "pca", (60, 4))
            file.create_virtual_dataset("obsm/X_pca", layout)
        else:
            file["obsm/X_pca"] = h5py.ExternalLink("other.h5", "pca")

    def read():
        with h5py.File(tmp_path / "other.h5") as file:
            return file["pca"][:]

    small.obsm["X_pca"] = da.map_blocks(read, chunks=((60,), (4,)), dtype="f8")
    source = small if route == "dask" else path
    before = open_atlas(source).version("obsm/X_pca")
    assert open_atlas(source).version("obsm/X_pca") == before
    with h5py.File(tmp_path / "other.h5", "r+") as file:
        file["pca"][30, 1] = 9
    assert open_atlas(source).version("obsm/X_pca") != before


def test_what_a_file_manager_leaves_is_no_change(ours, small):
    before = open_atlas(ours).source.fingerprint, open_atlas(ours).version("X")
    for name in (".DS_Store", "X/.DS_Store", "X/data/._0"):
        (ours / name).write_bytes(b"litter")
    assert (open_atlas(ours).source.fingerprint, open_atlas(ours).version("X")) == before
    convert(small, ours, overwrite=True)


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("name", ["notes.txt", "X/data/notes.txt", "results/samples.zarr/.zgroup", "a.zarr/.zgroup"])
def test_overwriting_deletes_nothing_of_the_users(ours, small, name, is_signed):
    if not is_signed:
        unsign(ours)
    (ours / name).parent.mkdir(parents=True, exist_ok=True)
    (ours / name).write_text("{}")
    with pytest.raises(InputError, match="will not delete"):
        convert(small, ours, overwrite=True)
    assert (ours / name).exists()


def test_nor_an_embedding_that_the_user_added(ours, small):
    anndata.io.write_elem(zarr.open_group(ours / "obsm"), "X_scVI", np.ones((60, 2)))
    assert open_atlas(ours).embedding() == "obsm/X_scVI"
    with pytest.raises(InputError, match="X_scVI"):
        convert(small, ours, overwrite=True)


def test_the_draft_of_a_killed_conversion_is_cleared_and_that_of_a_live_one_is_not(small, tmp_path):
    with workshop_for(tmp_path / "a.zarr") as live:
        shutil.copytree(live, tmp_path / ".partial-0123abcd-a.zarr")
        convert(small, tmp_path / "a.zarr")
        assert set(tmp_path.iterdir()) == {live, tmp_path / "a.zarr"}
