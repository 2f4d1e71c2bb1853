import anndata
import numpy as np
import pytest
from scipy import sparse

import pilot_dask
from pilot_dask.engine import Engine, as_blocks
from pilot_dask.engine.packed import kept_packed
from pilot_dask.io import atlas
from pilot_dask.io.sources import elements


@pytest.mark.parametrize("width", [255, 256, 257, 70_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_value_comes_back(width, dtype):
    values = np.zeros((9, width), dtype)
    values[:8, -1] = [1, 255, 256, 0.5, -3, np.nan, np.inf, 2**24 - 1]
    values[::2, 0] = 7
    [found] = Engine().compute([kept_packed(as_blocks(sparse.csr_matrix(values), 4), Engine(), "").whole()])
    np.testing.assert_array_equal(found.toarray(), values, strict=True)


def test_raw_counts_are_read_once_if_they_fit_and_give_the_same_distances(tmp_path, monkeypatch):
    adata = anndata.read_zarr(pilot_dask.simulate(tmp_path / "a.zarr", cells=6_000, samples=6, genes=2_200))
    anndata.AnnData(adata.X, adata.obs, adata.var).write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    spans, read = [], elements.read_compressed
    monkeypatch.setattr(elements, "read_compressed", lambda *given: spans.append(given[1]) or read(*given))

    def distances():
        spans.clear()
        keys = {"sample_key": "sample", "cell_type_key": "cell_type", "chunk_size": 100}
        return pilot_dask.sample_distances(tmp_path / "a.h5ad", **keys), spans.count(slice(4_000, 4_100))

    kept, n_reads = distances()
    monkeypatch.setattr(atlas, "KEPT_SHARE", 0)
    streamed, n_streamed_reads = distances()
    assert (n_reads, n_streamed_reads) == (1, 2)
    np.testing.assert_array_equal(kept, streamed)
