import anndata
import pandas as pd

from pilot_dask import open_atlas, simulate


def test_a_table_of_cells_written_in_pieces_is_the_same(tmp_path, monkeypatch):
    whole = anndata.read_zarr(simulate(tmp_path / "whole.zarr", cells=1_000, genes=0))
    monkeypatch.setattr("pilot_dask.cells.simulation.ROWS_PER_PIECE", 300)
    path = simulate(tmp_path / "pieces.zarr", cells=1_000, genes=0)
    pd.testing.assert_frame_equal(anndata.read_zarr(path).obs, whole.obs)
    assert list(open_atlas(path).source.cell_names()) == list(whole.obs_names)
