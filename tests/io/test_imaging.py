"""Xenium, CosMx and MERSCOPE folders."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pilot_dask import InputError, convert, open_atlas


@pytest.fixture
def copied(shared, tmp_path):
    def copy(name, to):
        (tmp_path / to).mkdir(parents=True)
        for file in (shared / "data/formats" / name).iterdir():
            shutil.copyfile(file, tmp_path / to / file.name)
        return sorted((tmp_path / to).iterdir())

    return copy


def test_xenium(copied, tmp_path):
    matrix, table = copied("xenium", "brain/outs")
    cells = pd.read_csv(table)
    cells[::-1].to_parquet(table.with_name("cells.parquet"))
    (table.parent / "transcripts.zarr.zip").touch()
    found = anndata.read_zarr(convert(tmp_path / "brain", tmp_path / "o.zarr"))
    with h5py.File(matrix) as file:
        stored = file["matrix"]
        arrays = tuple(stored[name][()] for name in ("data", "indices", "indptr"))
        counts = sparse.csr_matrix(arrays, stored["shape"][()][::-1])
    assert found.shape == (36_602, 248) and list(found.obsm) == ["spatial"]
    assert (counts[:, :248] != found.X).nnz == 0
    np.testing.assert_allclose(found.obsm["spatial"], cells[["x_centroid", "y_centroid"]])
    assert set(found.obs["sample"]) == {"brain"}


def test_cosmx_has_no_cell_zero_and_no_negative_probes(copied, tmp_path, whole):
    counts, cells = map(pd.read_csv, copied("cosmx", "in"))
    atlas = open_atlas(tmp_path / "in", chunk_size=10)
    converted = anndata.read_zarr(convert(tmp_path / "in", tmp_path / "o.zarr"))
    np.testing.assert_array_equal(whole(atlas, "X"), counts.iloc[1:, 2:-10])
    np.testing.assert_array_equal(converted.X.toarray(), counts.iloc[1:, 2:-10])
    np.testing.assert_allclose(whole(atlas, "obsm/spatial"), cells[["CenterX_global_px", "CenterY_global_px"]])
    assert "cell_ID 0" in atlas.source.notes[0] and "10 control" in atlas.source.notes[1]


def test_merscope_folders_are_samples_and_cells_meet_by_id(copied, tmp_path, whole):
    counts, cells = (pd.read_csv(path, index_col=0, dtype={0: str}) for path in copied("merscope", "all/A"))
    _, table = copied("merscope", "all/B")
    cells[:0:-1].to_csv(table)
    atlas = open_atlas(tmp_path / "all")
    genes = counts.loc[:, ~counts.columns.str.startswith("Blank")]
    positions = cells.loc[counts.index, ["center_x", "center_y"]]
    np.testing.assert_array_equal(whole(atlas, "X"), np.vstack([genes, genes]))
    lacking = positions.drop(cells.index[0]).reindex(counts.index)
    np.testing.assert_allclose(whole(atlas, "obsm/spatial"), np.vstack([positions, lacking]))
    assert atlas.source.column(atlas.options.sample_key).value_counts().to_dict() == {"A": 100, "B": 100}
    assert any("'B'" in note and "no position for 1 " in note for note in atlas.source.notes)


@pytest.mark.parametrize(("name", "at"), [("xenium", 0), ("xenium", 1), ("cosmx", 0), ("merscope", 1)])
def test_a_truncated_file_is_named(copied, tmp_path, name, at):
    path = copied(name, "in")[at]
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=path.name):
        open_atlas(tmp_path / "in")


def test_counts_need_their_cells(copied, tmp_path):
    copied("cosmx", "in")[1].unlink()
    with pytest.raises(InputError, match=r"needs Run5642_S3_Quarter_metadata_file\.csv beside it"):
        open_atlas(tmp_path / "in")
