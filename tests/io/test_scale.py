"""Deciding what a matrix holds, and which matrix and embedding to use."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pilot_dask import InputError, open_atlas
from pilot_dask.io.scale import choose_expression


def counts_of(n_genes=300, level=1.0):
    rng = np.random.default_rng(0)
    depths = rng.lognormal(0, 0.4, (150, 1))
    return rng.poisson(depths * level * rng.lognormal(-0.5, 1.3, n_genes)).astype(float)


def per_cell(counts, total):
    return counts / counts.sum(axis=1, keepdims=True) * total


def noise(low, high, shape):
    return np.random.default_rng(1).uniform(low, high, shape)


def less_ambient(counts):
    return np.maximum(counts - 0.05 * counts.mean(axis=0), 0)


def scaled(values):
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def atlas_of(x, **layers):
    return anndata.AnnData(np.float32(x), layers={name: np.float32(values) for name, values in layers.items()})


KINDS = {
    "whole": (lambda counts: counts, "counts"),
    "less ambient RNA": (less_ambient, "counts"),
    "shrunk in each cell": (lambda counts: counts * noise(0.85, 1, (len(counts), 1)), "counts"),
    "shared out among genes": (
        lambda counts: counts * np.where(noise(0, 1, counts.shape) < 0.3, noise(0, 1, counts.shape) * 3, 1),
        "counts",
    ),
    "CPM": (lambda counts: per_cell(counts, 1e6), "linear"),
    "CPM of some genes": (lambda counts: per_cell(counts, 1e6)[:, :150], "linear"),
    "median depth, some genes": (lambda counts: per_cell(counts, np.median(counts.sum(axis=1)))[:, :150], "linear"),
    "log": (lambda counts: np.log1p(per_cell(counts, 1e4)), "log"),
    "log of a panel": (lambda counts: np.log1p(per_cell(counts[:, :60], 100)), "log"),
    "log, cut to a panel": (lambda counts: np.log1p(per_cell(counts, 1e4))[:, :60], "log"),
    "log of fractional counts": (lambda counts: np.log1p(per_cell(less_ambient(counts), 1e4))[:, :150], "log"),
    "log of counts": (np.log1p, "log"),
    "log2": (lambda counts: np.log2(1 + per_cell(counts, 1e6)), "log2"),
    "log2 by size factors": (lambda counts: np.log2(1 + counts / noise(0.5, 2, (len(counts), 1))), "log2"),
    "scaled": (lambda counts: scaled(np.log1p(counts)), "as-is"),
    "areas and shapes": (lambda counts: noise(0, 1, (len(counts), 3)) * [1, 5, 900], "linear"),
    "shapes": (lambda counts: noise(0, 1, (len(counts), 3)), "linear"),
}


@pytest.mark.parametrize("level", [0.3, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_the_scale_is_told_from_the_values(kind, level):
    make, expected = KINDS[kind]
    values = np.float32(make(counts_of(level=level)))
    for stored in (values, sparse.csr_matrix(values)):
        assert open_atlas(anndata.AnnData(stored)).expression().scale == expected


@pytest.mark.parametrize(
    ("file", "matrix", "scale"),
    [
        ("clustering/yan_embryo.h5ad", "X", "linear"),
        ("atlases/kidney_igan_glomeruli.h5ad", "X", "linear"),
        ("atlases/keren_tnbc_mibi.h5ad", "X", "as-is"),
        ("atlases/kang_3donors.h5ad", "X", "counts"),
        ("formats/anndata_v0.5.0.h5ad", "raw/X", "log"),
    ],
)
def test_real_matrices(shared, file, matrix, scale):
    found = open_atlas(shared / "data" / file).expression()
    assert (found.matrix, found.scale) == (matrix, scale)


@pytest.mark.parametrize("name", ["raw_counts", "UMI", "soupX", "original"])
@pytest.mark.parametrize("correct", [np.asarray, less_ambient])
def test_counts_are_found_under_any_name(name, correct):
    counts = counts_of()
    logs = np.log1p(per_cell(counts, 1e4))
    found = open_atlas(atlas_of(logs, ambiguous=counts // 5, lognorm=logs, **{name: correct(counts)})).expression()
    assert (found.matrix, found.scale) == (f"layers/{name}", "counts")
    assert f"the layer {name!r}, as counts" in found.sentence


@pytest.mark.parametrize("n_kept", [50, 300])
def test_scaled_values_give_way_to_raw(n_kept):
    logs = np.log1p(per_cell(counts_of(), 1e4))
    adata = atlas_of(scaled(logs)[:, :n_kept])
    adata.raw = atlas_of(logs)
    found = open_atlas(adata).expression()
    assert (found.matrix, found.scale) == ("raw/X", "log")
    assert open_atlas(adata, layer="X").expression().scale == "as-is"


@pytest.mark.parametrize(("record", "scale"), [({}, "log"), ({"base": 2}, "log2")])
def test_scanpys_record_settles_what_the_values_cannot(save, record, scale):
    adata = atlas_of(noise(0, 5, (50, 20)))
    assert open_atlas(adata).expression().scale == "linear"
    adata.uns["log1p"] = record
    assert open_atlas(adata).expression().scale == open_atlas(save(adata, "a.h5ad")).expression().scale == scale


def test_a_stated_scale_is_of_the_matrix_that_it_can_describe():
    counts = counts_of()
    source = open_atlas(atlas_of(np.log1p(counts), counts=counts, scaled=scaled(counts))).source
    assert choose_expression(source, None, "log2").matrix == "X"
    assert choose_expression(source, None, "counts").matrix == "layers/counts"
    assert choose_expression(source, "layers/counts", "linear").scale == "linear"
    for matrix, scale in (("layers/scaled", "counts"), ("layers/counts", "log")):
        with pytest.raises(InputError, match="cannot be"):
            choose_expression(source, matrix, scale)


def test_joined_inputs_must_be_on_one_scale(save, tmp_path):
    save(atlas_of(counts_of()), "one.h5ad")
    save(atlas_of(np.log1p(counts_of())), "two.h5ad")
    with pytest.raises(InputError, match=r"counts in 'one', but natural logarithms.* in 'two'"):
        open_atlas(tmp_path).expression()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["_scvi_extra_continuous_covs", "X_mde_scvi", "X_diffmap_harmony", "X_scVI", "X_pca"], "X_scVI"),
        (["X_scVI_MDE", "X_umap_harmony", "X_pca_noharmony", "scvi_normalized", "X_pca"], "X_pca"),
        (["X_a_harmony_try", "X_pca_harmony", "X_pca"], "X_pca_harmony"),
        (["X_harmony_by_donor", "X_pca"], "X_harmony_by_donor"),
    ],
)
def test_the_embedding_is_no_picture_or_by_product_of_one(keys, expected):
    adata = anndata.AnnData(obs=pd.DataFrame(index=list("abc")), obsm={key: np.eye(3) for key in keys})
    assert open_atlas(adata).embedding() == f"obsm/{expected}"


def test_a_panel_keeps_its_markers_and_a_mask_is_no_counts():
    intensities = counts_of(20, level=300)
    assert open_atlas(atlas_of(np.arcsinh(intensities / 150) - 1, original=intensities)).expression().matrix == "X"
    assert open_atlas(atlas_of(np.log1p(counts_of()), seen=counts_of() > 0)).expression().matrix == "X"


def test_measurements_are_alike_though_one_input_has_no_negative_or_no_fraction(save, tmp_path):
    for name, values in {"a": noise(0, 9, (9, 5)), "b": noise(-1, 9, (9, 5)), "c": np.ones((1, 5))}.items():
        save(atlas_of(values), f"{name}.h5ad")
    atlas = open_atlas(tmp_path)
    assert (atlas.embedding(), atlas.expression().scale) == ("X", "as-is")
