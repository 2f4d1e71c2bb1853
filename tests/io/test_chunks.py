import numpy as np
import pytest
import zarr

from pilot_dask.io.sources.chunks import chunk_files


@pytest.mark.parametrize("shape", [(50,), (50, 3)])
@pytest.mark.parametrize("separator", "./")
def test_chunk_files_read_as_zarr_does(tmp_path, shape, separator):
    options = {"chunk_key_encoding": {"name": "v2", "separator": separator}, "zarr_format": 2, "fill_value": 7}
    array = zarr.create_array(tmp_path, name="a/b", shape=shape, chunks=(8, *shape[1:]), dtype="<f4", **options)
    array[:20] = array[30:] = np.random.default_rng(0).random((20, *shape[1:]))
    array[16:30] = 7
    for rows in (slice(0, 50), slice(5, 6), slice(13, 41), slice(8, 8), slice(48, 51)):
        np.testing.assert_array_equal(chunk_files(array)[rows], array[rows])


def test_other_layouts_are_left_to_zarr(tmp_path):
    for at, options in enumerate([{"zarr_format": 3}, {"chunks": (4, 2)}, {"order": "F"}]):
        array = zarr.create_array(tmp_path / str(at), shape=(9, 3), dtype="f4", **{"zarr_format": 2} | options)
        assert chunk_files(array) is None
