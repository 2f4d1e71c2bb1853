"""Rows of chunked arrays, against zarr's and h5py's own reading."""

import pickle
import shutil
import zlib

import h5py
import numpy as np
import pytest
import zarr
from zarr import codecs

from pilot_dask.io.sources.chunks import LocalArray, read_span

SPANS = [slice(None), slice(0, 0), slice(3, 4), slice(7, 31), slice(10, 20), slice(40, 99), slice(47, 47)]
LAYOUTS = {
    "version 2": {"zarr_format": 2},
    "version 2, by columns": {"zarr_format": 2, "order": "F"},
    "version 2, big-endian": {"zarr_format": 2, "dtype": ">f4"},
    "zstd": {},
    "transposed": {"filters": [codecs.TransposeCodec(order=(1, 0))]},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "shards": {"shards": (20, 4)},
}


def values_with(fill):
    """Whole chunks, and a whole shard, hold only the fill value and are never written."""
    values = np.random.default_rng(0).integers(1, 100, (47, 5)).astype("f4")
    values[10:40] = fill
    return values


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fill", [0, 7])
def test_a_local_array_gives_what_zarr_stored(tmp_path, layout, fill):
    values = values_with(fill)
    options = {"dtype": "f4"} | LAYOUTS[layout]
    zarr.create_array(tmp_path, shape=values.shape, chunks=(10, 2), fill_value=fill, **options)[:] = values
    array = pickle.loads(pickle.dumps(LocalArray(tmp_path)))
    for rows in SPANS:
        np.testing.assert_array_equal(read_span(array, rows), values[rows], strict=True)
    assert "zarrs" not in zarr.config.get("codec_pipeline.path")


def test_a_shards_checksum_is_checked(tmp_path):
    values = values_with(7)
    # With data=, an older zarr writes the chunks of one shard at the same time, and they overwrite each other.
    zarr.create_array(tmp_path, shape=values.shape, dtype="f4", chunks=(10, 2), shards=(50, 6))[:] = values
    shard = tmp_path / "c/0/0"
    content = shard.read_bytes()
    shard.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises((ValueError, RuntimeError), match="checksum"):
        read_span(LocalArray(tmp_path), slice(0, 47))


def test_a_store_that_has_gone_away_is_not_zeros(tmp_path):
    zarr.create_array(tmp_path / "a", data=values_with(7), chunks=(10, 2))
    array = LocalArray(tmp_path / "a")
    read_span(array, slice(0, 10))
    shutil.rmtree(tmp_path / "a")
    with pytest.raises((OSError, ValueError)):
        read_span(array, slice(10, 20))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"fletcher32": True}, {"dtype": ">f8"}, {"scaleoffset": 2}])
def test_inflating_chunks_gives_what_h5py_gives(tmp_path, options):
    values = np.random.default_rng(0).normal(size=(47, 11))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        square = file.create_dataset("square", data=values, chunks=(8, 4), compression="gzip", **options)
        flat = file.create_dataset("flat", data=values.ravel(), chunks=(16,), compression="gzip", **options)
        holed = file.create_dataset("holed", (47,), "f4", chunks=(8,), compression="gzip", fillvalue=5)
        holed[:8] = 1
        holed.id.write_direct_chunk((16,), np.arange(8, dtype="f4").tobytes(), filter_mask=1)
        for array in (square, flat, holed):
            for rows in (*SPANS, slice(16, 24)):
                np.testing.assert_array_equal(read_span(array, rows), array[rows])


def test_unusual_hdf5_types_and_filter_orders(tmp_path):
    values = np.arange(-20, 20, dtype="i2")
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, kind in ((b"narrow", twelve_bits), (b"reversed", h5py.h5t.STD_I16LE)):
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_chunk((16,))
            layout.set_deflate(4)
            if name == b"reversed":
                layout.set_shuffle()
            array = h5py.Dataset(h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((40,)), layout))
            array[:] = values
            np.testing.assert_array_equal(read_span(array, slice(None)), values)


@pytest.mark.parametrize("damage", [lambda packed: packed[:-1] + b"?", lambda packed: zlib.compress(b"shrt")])
def test_a_gzip_chunks_checksum_and_length_are_checked(tmp_path, damage):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("a", data=np.arange(16, dtype="f4"), chunks=(16,), compression="gzip")
        array.id.write_direct_chunk((0,), damage(array.id.read_direct_chunk((0,))[1]))
        with pytest.raises(Exception, match=r"Decompression failed|reshape"):
            read_span(array, slice(None))
