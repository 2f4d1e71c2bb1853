import h5py
import numpy as np
import pytest
import zarr
from zarr import codecs

from pilot_dask.io.sources.chunks import chunk_files, read_span

SPANS = [slice(None), slice(0, 0), slice(3, 4), slice(7, 31), slice(10, 20), slice(40, 99), slice(47, 47)]
LAYOUTS = {
    "version 2": {"zarr_format": 2},
    "version 2, nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "version 2, plain": {"zarr_format": 2, "compressors": None},
    "zstd": {},
    "blosc": {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    "gzip": {"compressors": codecs.GzipCodec(), "chunk_key_encoding": {"name": "default", "separator": "."}},
    "plain": {"compressors": None},
    "shards": {"shards": (20, 4)},
    "one shard": {"shards": (50, 6)},
}
OTHERS = [
    {"zarr_format": 2, "order": "F"},
    {"filters": [codecs.TransposeCodec(order=(1, 0))]},
    {"serializer": codecs.BytesCodec(endian="big")},
    {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]},
    {"shards": {"shape": (20, 4), "index_location": "start"}},
]


def values_of(dtype, n_axes):
    """Whole chunks, and a whole shard, hold only the fill value and are never written."""
    values = np.random.default_rng(0).integers(0, 100, (47, 5)).astype(dtype)
    values[10:40] = 7
    return values[:, 0] if n_axes == 1 else values


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "n_axes"), [("f4", 2), ("i8", 1), ("u1", 2)])
def test_chunk_files_give_what_zarr_stored(tmp_path, layout, dtype, n_axes):
    values, options = values_of(dtype, n_axes), dict(LAYOUTS[layout], chunks=(10, 2))
    options |= {name: options[name][:n_axes] for name in ("chunks", "shards") if name in options}
    zarr.create_array(tmp_path / "a0", data=values, fill_value=7, **options)
    files = chunk_files(zarr.open_array(tmp_path / "a0", mode="r"))
    for rows in SPANS:
        np.testing.assert_array_equal(files[rows], values[rows], strict=True)


@pytest.mark.parametrize("options", OTHERS)
def test_other_layouts_are_left_to_zarr(tmp_path, options):
    zarr.create_array(tmp_path, data=values_of("f4", 2), chunks=(10, 2), **options)
    assert chunk_files(zarr.open_array(tmp_path, mode="r")) is None


@pytest.mark.parametrize("n_lost", [1, 16, 40])
def test_a_truncated_shard_is_noticed(tmp_path, n_lost):
    files = chunk_files(zarr.create_array(tmp_path, data=values_of("f4", 2), chunks=(10, 2), shards=(50, 6)))
    shard = tmp_path / "c/0/0"
    shard.write_bytes(shard.read_bytes()[:-n_lost])
    with pytest.raises((ValueError, RuntimeError)):
        files[:]


def test_an_hdf5_chunk_that_was_never_written_is_filled(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("a", (47, 5), "f4", chunks=(10, 2), compression="gzip", shuffle=True, fillvalue=7)
        values = values_of("f4", 2)
        array[:10], array[40:] = values[:10], values[40:]
        for rows in SPANS:
            np.testing.assert_array_equal(read_span(array, rows), values[rows])
