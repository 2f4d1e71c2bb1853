"""Reading rows of a chunked array from many threads at once, without taking a lost chunk for zeros."""

import asyncio
import math
import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import deflate
import h5py
import numpy as np
import zarr

from pilot_dask.schema import PRODUCT

# What we add to an array's attributes when we have written every chunk of it, even those of zeros.
EVERY_CHUNK = {"every_chunk": True}
# zarr's own pipeline copies every chunk on one event loop. Each task gets one thread, since tasks fill the cores.
ZARRS = {
    "codec_pipeline.path": "zarrs.ZarrsCodecPipeline",
    "codec_pipeline.chunk_concurrent_minimum": 1,
    "threading.max_workers": 1,
}
# zarr sizes its own pool of threads by the first `max_workers` that it sees, for good. So it is shown this one first,
# or all other reads and writes of the process would share one thread.
ZARR_POOL = {"threading.max_workers": (os.cpu_count() or 1) + 4}
GZIP, SHUFFLED_GZIP = [h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
_configuring = threading.Lock()


@dataclass(frozen=True)
class LocalArray:
    """A zarr array on disk. It travels as its path, and each process opens it once."""

    store: Path
    path: str = ""
    opening: UUID = field(default_factory=uuid4)


def read_span(array: Any, rows: slice) -> np.ndarray:
    """`array[rows]`, in this machine's byte order."""
    if isinstance(array, h5py.Dataset):
        return native(_read_hdf5(array, rows))
    if isinstance(array, LocalArray):
        array = _opened(array)
        values = _read_on_this_thread(array, rows)
    else:
        values = array[rows]
    if _has_blank_chunk(values, rows.start or 0, array.chunks[0]):
        # zarr gives zeros for a chunk that is lost, and for all of a store that has gone away.
        values = without_gaps(zarr.open_array(array.store, path=array.path, mode="r"))[rows]
    return native(values)


def native(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def without_gaps(element: Any) -> Any:
    """If we wrote every chunk of the element, a view of it in which a missing one is an error."""
    if not isinstance(element, zarr.Array | zarr.Group) or element.attrs.get(PRODUCT) != EVERY_CHUNK:
        return element
    reopen = zarr.open_array if isinstance(element, zarr.Array) else zarr.open_group
    return reopen(_EveryChunk(element.store), path=element.path, mode="r", zarr_format=2)


class _EveryChunk(zarr.storage.WrapperStore):
    async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
        content = await super().get(key, *arguments, **keywords)
        is_chunk = key.rpartition("/")[2][0].isdigit()
        if content is None and is_chunk:
            raise ValueError(f"its chunk {key} is missing")
        return content


@lru_cache(maxsize=64)
def _opened(array: LocalArray) -> zarr.Array:
    import zarrs  # noqa: F401  (makes the pipeline known to zarr)

    # All these settings are the whole process's.
    with _configuring:
        with zarr.config.set({} if zarr.config.get("threading.max_workers") else ZARR_POOL):
            plain = zarr.open_array(array.store, path=array.path, mode="r")
        # zarrs fails on these two layouts. Of other rare ones it warns, and leaves them to zarr.
        if not plain.dtype.isnative or plain.order == "F":
            return plain
        with zarr.config.set(ZARRS), warnings.catch_warnings(action="ignore"):
            return zarr.open_array(array.store, path=array.path, mode="r")


class _ThisThread(ThreadPoolExecutor):
    """An event loop takes only a pool of threads as its executor. This one starts none."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(function(*arguments, **keywords))
        return done


def _read_on_this_thread(array: zarr.Array, rows: slice) -> np.ndarray:
    """`array[rows]` would pass through two more threads, each of which waits for its turn on the busy cores."""
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_ThisThread())
        return loop.run_until_complete(array.async_array.getitem(rows))


def _has_blank_chunk(values: np.ndarray, first_row: int, chunk_rows: int) -> bool:
    parts = np.split(values, range(chunk_rows - first_row % chunk_rows, len(values), chunk_rows))
    return any(part.size and not part[0].any() and not part.any() for part in parts)


def _read_hdf5(array: h5py.Dataset, rows: slice) -> np.ndarray:
    """h5py inflates with zlib, and under one lock. The usual gzip layouts are inflated here, by libdeflate."""
    if array.compression != "gzip" or array.dtype.kind not in "uif":
        return array[rows]
    layout = array.id.get_create_plist()
    filters = [layout.get_filter(at)[0] for at in range(layout.get_nfilters())]
    # HDF5 has number types that NumPy lacks, such as 12 bits inside 16, and converts them as it reads.
    is_plain = array.id.get_type() == h5py.h5t.py_create(array.dtype)
    if filters not in (GZIP, SHUFFLED_GZIP) or not is_plain:
        return array[rows]
    values = _inflated(array, rows, filters == SHUFFLED_GZIP)
    return array[rows] if values is None else values


def _inflated(array: h5py.Dataset, rows: slice, is_shuffled: bool) -> np.ndarray | None:
    """None if a chunk was never written, or was stored without its filters."""
    dtype, chunks = array.dtype, array.chunks
    chunk_bytes = math.prod(chunks) * dtype.itemsize
    wanted = [range(*rows.indices(array.shape[0])), *map(range, array.shape[1:])]
    values = np.empty([len(along) for along in wanted], dtype)
    for overlaps in product(*map(_overlaps, wanted, chunks)):
        corner, target, source = zip(*overlaps)
        try:
            skipped_filters, packed = array.id.read_direct_chunk(corner)
        except (RuntimeError, OSError):
            return None
        if skipped_filters:
            return None
        # This checks the chunk's checksum, and the reshaping its length.
        raw = np.frombuffer(deflate.zlib_decompress(packed, chunk_bytes), np.uint8)
        if is_shuffled:
            raw = np.stack(list(raw.reshape(dtype.itemsize, -1)), axis=1)
        values[target] = raw.view(dtype).reshape(chunks)[source]
    return values


def _overlaps(wanted: range, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk along one axis: where it starts, where its wanted part goes, and which part that is."""
    overlaps = []
    for start in range(wanted.start - wanted.start % size, wanted.stop, size) if wanted else ():
        low, high = max(start, wanted.start), min(start + size, wanted.stop)
        overlaps.append((start, slice(low - wanted.start, high - wanted.start), slice(low - start, high - start)))
    return overlaps
