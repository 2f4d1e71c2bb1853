import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse


@pytest.fixture
def rich():
    """An AnnData with one of everything."""
    rng, n, width = np.random.default_rng(0), 60, 9

    def counts(columns, dtype):
        return sparse.csr_matrix(rng.poisson(0.6, (n, columns)).astype(dtype))

    def text(values, name=None):
        return pd.Index(list(values), dtype=object, name=name)

    cells = text((f"c{at}" for at in range(n)), "barcode")
    obs = {
        "donor": pd.Categorical.from_codes(np.arange(n) // 10, text(["007", "7", "NA", "d", "e", "f", "unused"])),
        "grade": pd.Categorical.from_codes(np.arange(n) // 30, text(["low", "high"]), ordered=True),
        "age": pd.array([None] * 10 + [40] * 50, "Int32"),
        "passed": pd.array([True, None, False] * 20, "boolean"),
        "note": pd.array([None, *(f"n{at}" for at in range(n - 1))], "string"),
        "depth": rng.random(n).astype(np.float32),
    }
    var = pd.DataFrame({"length": np.arange(width, dtype=np.uint16)}, text((f"g{at}" for at in range(width)), "gene"))
    adata = anndata.AnnData(counts(width, np.float32), pd.DataFrame(obs, cells), var)
    adata.layers.update(counts=counts(width, np.int32).tocsc(), scaled=rng.normal(size=(n, width)).astype(np.float16))
    adata.obsm["X_pca"] = rng.normal(size=(n, 4))
    adata.obsm["keys"] = rng.integers(2**60, 2**62, (n, 2))
    adata.obsm["frame"] = pd.DataFrame(rng.normal(size=(n, 2)), cells, text("ab"))
    adata.obsp["near"], adata.varp["alike"] = counts(n, np.float64), np.eye(width)
    adata.varm["axes"] = rng.normal(size=(width, 4))
    adata.uns.update(title="腎臓", nested={"k": 3, "colours": np.array(["red", "blue"], object)}, empty={})
    adata.raw = anndata.AnnData(counts(12, np.uint16), var=pd.DataFrame(index=text(f"r{at}" for at in range(12))))
    return adata


@pytest.fixture
def save(tmp_path):
    """Write an AnnData under a name whose ending gives the format."""

    def write(adata, name, **options):
        with anndata.settings.override(allow_write_nullable_strings=True):
            (adata.write_zarr if name.endswith(".zarr") else adata.write_h5ad)(
                tmp_path / name, convert_strings_to_categoricals=False, **options
            )
        return tmp_path / name

    return write


@pytest.fixture
def whole():
    """A matrix of an atlas as one dense array."""
    from pilot_dask.engine import dense, engine_for

    return lambda atlas, matrix: dense(engine_for(None).compute([atlas.blocks(matrix).whole()])[0])
