"""Valid input in layouts that other programs, and other versions of anndata, write."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse

from pilot_dask import InputError, convert, open_atlas
from pilot_dask.io.sources import matrix_market

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def check(rich, whole):
    def reads_as_rich(source):
        atlas = open_atlas(source, chunk_size=25)
        np.testing.assert_array_equal(whole(atlas, "X"), rich.X.toarray())
        np.testing.assert_array_equal(whole(atlas, "obsm/X_pca"), rich.obsm["X_pca"])
        np.testing.assert_array_equal(whole(atlas, "obsm/frame"), rich.obsm["frame"])
        assert list(atlas.source.cell_names()) == list(rich.obs_names)
        assert list(atlas.source.features("raw/X").index) == list(rich.raw.var_names)
        for name in ("donor", "depth"):
            assert list(atlas.source.column(name)) == list(rich.obs[name])
            assert atlas.source.column(name).nunique() == rich.obs[name].nunique()
        assert atlas.source.fingerprint and atlas.version("X") == open_atlas(source, chunk_size=25).version("X")
        return atlas

    return reads_as_rich


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_read_lazy(rich, save, check, name, tmp_path):
    pytest.importorskip("xarray")
    lazy = anndata.experimental.read_lazy(save(rich.copy(), name))
    check(lazy)
    assert (anndata.read_zarr(convert(lazy, tmp_path / "o.zarr")).X != rich.X).nnz == 0


def test_numbered_members_of_anndata_0_14(rich, save, check):
    path = save(rich.copy(), "a.h5ad")
    with h5py.File(path, "r+") as file:
        for table in (file["obs"], file["raw/var"], file["obsm/frame"]):
            names = [table.attrs.pop("_index"), *table.attrs.pop("column-order")]
            for at, name in enumerate(names):
                table.move(name, f"column_{at}")
            anndata.io.write_elem(table, "columns", np.array(names, object))
            table.attrs.update({"encoding-version": "0.3.0", "df:index": 0})
        names = list(file["obsm"])
        for at, name in enumerate(names):
            file["obsm"].move(name, f"item_{at}")
        anndata.io.write_elem(file["obsm"], "keys", np.array(names, object))
        file["obsm"].attrs["encoding-version"] = "0.2.0"
    check(path)


@pytest.mark.skipif(not hasattr(anndata, "WriteCompat"), reason="needs anndata 0.14")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata_0_14_as_it_writes(rich, save, check, name, tmp_path):
    check(convert(check(save(rich.copy(), name, compat="0.14")).source.location, tmp_path / "o.zarr"))


def test_attributes_of_fixed_length(rich, save, check):
    def shorten(_, node):
        for name, value in node.attrs.items():
            if isinstance(value, str) or (name == "column-order" and len(value)):
                node.attrs[name] = np.array(value, "S")

    path = save(rich.copy(), "a.h5ad")
    with h5py.File(path, "r+") as file:
        file.visititems(shorten)
    check(path)


def test_big_endian_columns(rich, save, check):
    rich.obs["dose"] = pd.Categorical(np.arange(60) // 20 * 1.5)
    path = save(rich.copy(), "a.h5ad")
    with h5py.File(path, "r+") as file:
        for name in ("obs/depth", "obs/dose/categories", "obs/age/values", "X/data", "X/indices", "obsm/X_pca"):
            values, attributes = file[name][:], dict(file[name].attrs)
            del file[name]
            file.create_dataset(name, data=values, dtype=values.dtype.newbyteorder(">")).attrs.update(attributes)
    source = check(path).source
    assert source.column("dose").value_counts().to_dict() == {0: 20, 1.5: 20, 3: 20}
    assert source.column("age").nunique() == 1
    swapped = rich.copy()
    swapped.obs["depth"] = swapped.obs["depth"].to_numpy().astype(">f4")
    check(swapped)


def test_seuratdisks_table_without_attributes(rich, save, check):
    path = save(rich.copy(), "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["raw/var"].attrs.clear()
    check(path)


def test_a_symlinked_matrix(rich, save, check, tmp_path):
    path = save(rich.copy(), "a.zarr")
    shutil.move(path / "X", tmp_path / "elsewhere")
    (path / "X").symlink_to(tmp_path / "elsewhere")
    before = check(path).version("X")
    zarr.open_array(tmp_path / "elsewhere/data")[0] = 99
    assert open_atlas(path).version("X") != before


def test_another_process_reads_what_is_backed_for_writing(rich, save, two_workers):
    from pilot_dask.engine import engine_for

    backed = anndata.read_h5ad(save(rich.copy(), "a.h5ad"), backed="r+")
    [found] = engine_for(two_workers).compute([open_atlas(backed).blocks("X").whole()])
    backed.file.close()
    np.testing.assert_array_equal(found.toarray(), rich.X.toarray())


@contextmanager
def serving(folder, lists_folders):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if lists_folders else self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("writer", "lists_folders"), [("anndata", False), ("ours", False), ("ours", True)])
def test_zarr_over_http(rich, save, whole, tmp_path, writer, lists_folders):
    pytest.importorskip("aiohttp")
    adata = anndata.AnnData(rich.X, rich.obs[["donor"]], obsm={"X_pca": rich.obsm["X_pca"]})
    path = convert(adata, tmp_path / "a.zarr") if writer == "ours" else save(adata, "a.zarr")
    with serving(tmp_path, lists_folders) as address:
        atlas = open_atlas(f"{address}/a.zarr")
        assert list(atlas.source.matrices) == ["X", "obsm/X_pca"]
        np.testing.assert_array_equal(whole(atlas, "X"), rich.X.toarray())
        before = atlas.source.fingerprint, atlas.version("obsm/X_pca")
        zarr.open_array(path / "obsm/X_pca")[7, 1] = 99
        assert atlas.source.fingerprint != before[0]
        assert open_atlas(atlas).version("obsm/X_pca") != before[1]


def test_mudata_with_repeated_barcodes(tmp_path):
    shared = pd.DataFrame({"donor": pd.Categorical(list("aabb"))}, list("xyxy"))
    with h5py.File(tmp_path / "a.h5mu", "w") as file:
        modalities = {"rna": anndata.AnnData(obs=shared[[]]), "protein": anndata.AnnData(obs=shared[[]].iloc[[3, 0]])}
        anndata.io.write_elem(file, "mod", modalities)
        anndata.io.write_elem(file, "obs", shared)
        anndata.io.write_elem(file, "obsmap", {"protein": np.array([2, 0, 0, 1], "u4")})
    for modality, donors in (("rna", "aabb"), ("protein", "ba")):
        assert list(open_atlas(tmp_path / "a.h5mu", modality=modality).source.column("donor")) == list(donors)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("integer", "unsigned-integer"),
        lambda text: text.replace(" ", "  ").replace("\n", " \r\n"),
        lambda text: text.replace("\n2 ", "\n\n2 ").rstrip(),
    ],
)
def test_matrix_market_however_it_is_spaced(tmp_path, whole, monkeypatch, change):
    monkeypatch.setattr(matrix_market, "PART_BYTES", 20)
    counts = np.random.default_rng(0).poisson(2, (3, 7))
    io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_matrix(counts))
    (tmp_path / "matrix.mtx").write_text(change((tmp_path / "matrix.mtx").read_text()), newline="")
    (tmp_path / "barcodes.tsv").write_text("\n".join("abcdefg"))
    # As in Multiome output, where not every feature has a place in the genome.
    features = "E1\tA\tGene Expression\nE2\tB\tGene Expression\tchr1\t5\t9\nchr1:1-5\tchr1:1-5\tPeaks\tchr1\t1\t5\n"
    (tmp_path / "features.tsv").write_text(features)
    atlas = open_atlas(tmp_path / "matrix.mtx")
    np.testing.assert_array_equal(whole(atlas, "X"), counts[:2].T)
    np.testing.assert_array_equal(whole(atlas, "obsm/peaks"), counts[2:].T)


def test_an_x_that_cannot_be_understood_does_not_just_disappear(rich, save):
    path = save(rich, "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X"].attrs["encoding-type"] = "novel"
    with pytest.raises(InputError, match="unknown way"):
        open_atlas(path)
