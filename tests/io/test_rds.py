"""Seurat and SingleCellExperiment objects: real ones, and small ones serialised here as R does."""

import gzip
import struct

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pilot_dask import InputError, convert, open_atlas
from pilot_dask.io.sources.r import objects

R_NA = -(2**31)


def ints(*values):
    return struct.pack(f">{len(values)}i", *values)


def text(value):
    return ints(9, -1) if value is None else ints(0x8009, len(value.encode())) + value.encode()


def r(value=None, **attributes):
    """R's serialisation of an S4 object (None), a list, texts or numbers. `_` in a name stands for a dot."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, dict):
        value, attributes = tuple(value.values()), {"names": list(value), **attributes}
    if value is None:
        kind, body = 25, b""
    elif isinstance(value, tuple):
        kind, body = 19, ints(len(value)) + b"".join(map(r, value))
    elif isinstance(value, list):
        kind, body = 16, ints(len(value)) + b"".join(map(text, value))
    else:
        kind = {"b": 10, "i": 13, "f": 14}[value.dtype.kind]
        body = ints(value.size) + value.astype(">f8" if kind == 14 else ">i4").tobytes(order="F")
        attributes |= {"dim": np.array(value.shape)} if value.ndim == 2 else {}
    names = {name: name if name.startswith("int_") else name.strip("_").replace("_", ".") for name in attributes}
    pairs = b"".join(ints(0x402, 1) + text(names[name]) + r(each) for name, each in attributes.items())
    return ints(kind | 0x200) + body + pairs + ints(254) if pairs else ints(kind) + body


def as_character(numbers):
    """R puts off spelling the numbers, and saves them with the name of that form."""
    form = ints(2, 1) + text("deferred_string") + ints(254)
    return ints(238) + form + ints(2) + r(numbers) + r(np.array([0])) + ints(254)


def dgc(values, **changes):
    matrix = sparse.csc_matrix(np.array(values, float))
    slots = {"i": matrix.indices, "p": matrix.indptr, "x": matrix.data, "Dim": np.array(matrix.shape)}
    return r(class_=["dgCMatrix"], **slots | changes)


CELLS = ["c1", "c2", "c3"]
LAYERS = {"counts.a": dgc([[1, 2], [3, 4]]), "counts.b": dgc([[5], [6]])}


def seurat(layers=LAYERS):
    """Layer a has cells 1 and 3 and genes 1 and 2; layer b has cell 2 and genes 2 and 3."""
    cells = r(np.array([[1, 0], [0, 1], [1, 0]], bool), dimnames=(CELLS, list(layers)))
    genes = r(np.array([[1, 0], [1, 1], [0, 1]], bool), dimnames=(["g1", "g2", "g3"], list(layers)))
    columns = {
        "dose": r(np.array([1, 2, R_NA]), levels=["low", "high"], class_=["ordered", "factor"]),
        "age": np.array([30, R_NA, 50]),
        "site": ["Köln", None, "NA"],
        "batch": as_character(np.array([7, R_NA, 12])),
    }
    embedding = r(np.array([[3.0, 30], [1, 10], [2, 20]]), dimnames=(["c3", "c1", "c2"], ["h1", "h2"]))
    return r(
        assays={"RNA": r(layers=layers, cells=cells, features=genes, class_=["Assay5"]), "SCT": r(class_=["SCTAssay"])},
        meta_data=r(columns, row_names=CELLS),
        active_assay=["SCT"],
        active_ident=r(np.array([1, 2, 1]), levels=["T", "B"], names=CELLS, class_=["factor"]),
        reductions={"pca": r(cell_embeddings=embedding), "harmony": r(cell_embeddings=embedding)},
        class_=["Seurat"],
    )


@pytest.fixture
def saved(tmp_path):
    def save_rds(value):
        (tmp_path / "a.rds").write_bytes(gzip.compress(b"X\n" + ints(2, 0x40300, 0x20300) + value))
        return tmp_path / "a.rds"

    return save_rds


def test_split_layers_equal_their_source(shared, tmp_path):
    found = anndata.read_zarr(convert(shared / "data/formats/rds/seurat_v5_assay5_split.rds", tmp_path / "o.zarr"))
    source = anndata.read_h5ad(shared / "data/atlases/velmeshev_autism.h5ad")
    source.var_names = source.var_names.str.replace("_", "-")
    expected = source[::4, found.var_names]
    assert found.shape == (1528, 500) and list(found.obs_names) == list(expected.obs_names)
    assert (found.X != expected.X).nnz == 0
    for name in ("donor", "cell_type", "diagnosis"):
        assert list(found.obs[name]) == list(expected.obs[name])


@pytest.mark.parametrize(
    ("name", "shape", "total", "embeddings"),
    [
        ("seurat_v4_pbmc_small", (80, 230), "nCount_RNA", {"X_pca", "X_tsne"}),
        ("seurat_v5_merscope", (1058, 49), "nCount_Vizgen", {"spatial"}),
        ("seurat_pbmc_demo", (500, 2000), None, {"X_pca", "X_umap"}),
        ("sce_pancreas_imc", (4742, 38), None, {"spatial"}),
        ("sce_allen", (100, 100), None, set()),
    ],
)
def test_real_objects(shared, tmp_path, name, shape, total, embeddings):
    found = anndata.read_zarr(convert(shared / f"data/formats/rds/{name}.rds", tmp_path / "o.zarr"))
    assert found.shape == shape and set(found.obsm) == embeddings
    assert not found.var_names[0].isdigit() and not found.obs.columns.empty
    if total:
        np.testing.assert_array_equal(np.ravel(found.X.sum(axis=1)), found.obs[total])


def test_layers_columns_and_reductions_keep_their_cells(saved, whole):
    atlas = open_atlas(saved(seurat()))
    assert whole(atlas, "X").tolist() == [[1, 3, 0], [0, 5, 6], [2, 4, 0]]
    assert atlas.embedding() == "obsm/X_harmony"
    assert whole(atlas, atlas.embedding())[:, 0].tolist() == [1, 2, 3]
    obs = atlas.source.cell_table()
    assert obs["dose"].cat.codes.tolist() == [0, 1, -1] and list(obs["dose"].cat.categories) == ["low", "high"]
    np.testing.assert_array_equal(obs["age"], [30, np.nan, 50])
    assert pd.isna(obs["site"]).tolist() == [False, True, False] and obs["site"].iloc[0] == "Köln"
    assert obs["batch"].dropna().to_dict() == {"c1": "7", "c3": "12"}
    assert list(obs["ident"]) == ["T", "B", "T"]
    assert "'RNA'" in atlas.source.notes[0] and "2 features are not in all" in atlas.source.notes[1]


def test_an_experiments_assays_and_reductions(saved, whole):
    def experiment(assays, **slots):
        return r(assays=r(data=r(listData=assays)), elementMetadata=r(listData={}), **slots)

    counts = np.array([[1, 0, 2], [3, 4, 0]])
    hidden = {
        "reducedDims": r(listData={"HARMONY": np.eye(3)}),
        "altExps": r(listData={"ADT": r(se=experiment({"counts": counts[:1] + 7}))}),
    }
    donors = r(values=["a", "b"], lengths=np.array([2, 1]), class_=["Rle"])
    assays = {"logcounts": np.log2(counts + 1), "counts": dgc(counts)}
    path = saved(
        experiment(assays, colData=r(rownames=CELLS, listData={"donor": donors}), int_colData=r(listData=hidden))
    )
    atlas = open_atlas(path)
    np.testing.assert_array_equal(whole(atlas, "X"), counts.T)
    assert (atlas.embedding(), list(atlas.source.column("donor"))) == ("obsm/X_harmony", ["a", "a", "b"])
    np.testing.assert_allclose(whole(open_atlas(path, modality="logcounts"), "X"), np.log2(counts.T + 1))
    assert whole(open_atlas(path, modality="ADT"), "X").ravel().tolist() == [8, 7, 9]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (seurat(LAYERS | {"counts.b": r(class_=r(["RenameDims"], package=["BPCells"]))}), "BPCells.*dgCMatrix"),
        (seurat(LAYERS | {"counts.b": r(class_=r(["HDF5Matrix"], package=["HDF5Array"]))}), "stay on disk.*h5ad"),
        (seurat(LAYERS | {"counts.b": dgc([[5], [6]], i=np.array([0, 9]))}), "do not fit together"),
        (seurat()[:-50], "truncated"),
        (r((seurat(), seurat())), "holds a list"),
        (r({"a": np.arange(3)}, class_=["data.frame"]), "holds a data.frame"),
    ],
    ids=range(6),
)
def test_refusals_name_the_way_out(saved, value, message):
    with pytest.raises(InputError, match=message):
        open_atlas(saved(value))


def test_a_cut_file_and_one_too_large(saved, monkeypatch):
    path = saved(seurat())
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        open_atlas(path)
    monkeypatch.setattr(objects, "available_memory", lambda: 300)
    with pytest.raises(InputError, match=r"too large.*h5ad"):
        open_atlas(saved(seurat()))
