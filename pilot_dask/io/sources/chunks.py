"""Reading the chunks of an array directly, because threads gain nothing inside its library.

zarr sends every read through one event loop, and h5py inflates under one lock. Layouts other than the usual ones
are left to them.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numcodecs
import numpy as np
import zarr

LITTLE_ENDIAN = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}})
# These say in their own headers how they were configured.
SELF_DESCRIBING = ("blosc", "gzip", "zstd")
ENTRY_BYTES, CHECKSUM_BYTES, NO_CHUNK = 16, 4, 2**64 - 1


@dataclass(frozen=True)
class ChunkFiles:
    """A local zarr array. Indexing it with a slice gives those rows.

    A file is named by `template`, and holds one chunk or, as a shard, `per_file` chunks and then their index.
    """

    folder: Path
    template: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    per_file: tuple[int, ...] | None
    dtype: np.dtype
    codec: dict[str, Any] | None
    fill: Any

    def __getitem__(self, rows: slice) -> np.ndarray:
        return _assembled(self, rows, self._chunk)

    def _chunk(self, place: tuple[int, ...]) -> np.ndarray:
        try:
            packed = self._packed(place)
        except FileNotFoundError:
            self.folder.stat()  # a chunk of fill values is never written, but its array must be there
            packed = None
        if packed is None:
            return np.full(self.chunks, self.fill, self.dtype)
        raw = numcodecs.get_codec(self.codec).decode(packed) if self.codec else packed
        return np.frombuffer(raw, self.dtype)

    def _packed(self, place: tuple[int, ...]) -> bytes | None:
        if self.per_file is None:
            return (self.folder / self.template.format(*place)).read_bytes()
        shard, within = np.divmod(place, self.per_file)
        entries_left = math.prod(self.per_file) - int(np.ravel_multi_index(tuple(within), self.per_file))
        with (self.folder / self.template.format(*shard)).open("rb") as file:
            end = file.seek(-ENTRY_BYTES * entries_left - CHECKSUM_BYTES, 2)
            start, length = np.frombuffer(file.read(ENTRY_BYTES), "<u8").tolist()
            if start == length == NO_CHUNK:
                return None
            if start + length > end:
                raise ValueError("a shard's index points outside it")
            file.seek(start)
            return file.read(length)


def chunk_files(array: Any) -> ChunkFiles | None:
    """None for an array that is stored in any other way."""
    if not isinstance(array, zarr.Array) or not isinstance(array.store, zarr.storage.LocalStore):
        return None
    about, per_file = array.metadata, None
    if about.zarr_format == 2:
        if about.filters or about.order != "C":
            return None
        codec, dtype = about.compressor and about.compressor.get_config(), array.dtype
    else:
        steps = [step.to_dict() for step in about.codecs]
        if len(steps) == 1 and steps[0]["name"] == "sharding_indexed":
            sharding = steps[0]["configuration"]
            index, *checks = sharding["index_codecs"]
            if index not in LITTLE_ENDIAN or checks != [{"name": "crc32c"}] or sharding["index_location"] != "end":
                return None
            steps, per_file = sharding["codecs"], tuple(np.floor_divide(array.shards, array.chunks).tolist())
        names = [step["name"] for step in steps[1:]]
        if steps[0] not in LITTLE_ENDIAN or len(names) > 1 or not set(names) <= set(SELF_DESCRIBING):
            return None
        codec, dtype = {"id": names[0]} if names else None, array.dtype.newbyteorder("<")
    folder, template = Path(array.store.root, array.path), about.encode_chunk_key((0,) * array.ndim).replace("0", "{}")
    return ChunkFiles(folder, template, array.shape, array.chunks, per_file, dtype, codec, array.fill_value or 0)


def read_span(array: Any, rows: slice) -> np.ndarray:
    """`array[rows]`, with HDF5's gzip chunks inflated here."""
    is_gzip = isinstance(array, h5py.Dataset) and array.compression == "gzip" and array.dtype.kind in "uif"
    if not is_gzip or array.id.get_create_plist().get_nfilters() != 1 + array.shuffle:
        return array[rows]
    chunks, dtype, is_shuffled = array.chunks, array.dtype, array.shuffle

    def inflated(place: tuple[int, ...]) -> np.ndarray:
        try:
            skipped_filters, packed = array.id.read_direct_chunk(tuple(np.multiply(place, chunks).tolist()))
        except (RuntimeError, OSError):
            raise _IrregularChunkError from None
        if skipped_filters:
            raise _IrregularChunkError
        raw = np.frombuffer(zlib.decompress(packed), np.uint8)
        return (raw.reshape(dtype.itemsize, -1).T.ravel() if is_shuffled else raw).view(dtype)

    try:
        return _assembled(array, rows, inflated)
    except _IrregularChunkError:
        return array[rows]


class _IrregularChunkError(Exception):
    """It was never written, or was left unfiltered."""


def _assembled(array: Any, rows: slice, chunk_at: Callable[[tuple[int, ...]], np.ndarray]) -> np.ndarray:
    shape, chunks = array.shape, array.chunks
    start, stop, _ = rows.indices(shape[0])
    lows, highs = (start, *[0] * (len(shape) - 1)), (max(start, stop), *shape[1:])
    values = np.empty(np.subtract(highs, lows), array.dtype)
    # For each axis and each chunk along it: its number, where its part goes, and which part that is.
    axes = [
        [
            (
                at,
                slice(max(at * size - low, 0), (at + 1) * size - low),
                slice(max(low - at * size, 0), high - at * size),
            )
            for at in range(low // size, -(-high // size))
        ]
        for low, high, size in zip(lows, highs, chunks)
    ]
    for parts in product(*axes) if values.size else ():
        place, target, source = zip(*parts)
        values[target] = chunk_at(place).reshape(chunks)[source]
    return values
