"""Reading the chunk files of a local zarr store directly.

zarr sends every read through one event loop, on which two threads are no faster than one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr


@dataclass(frozen=True)
class ChunkFiles:
    """A version 2 array that is chunked by rows only. Indexing it with a slice gives those rows."""

    folder: Path
    suffix: str
    shape: tuple[int, ...]
    chunk_rows: int
    dtype: np.dtype
    codec: dict[str, Any]
    fill: Any

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        indices, codec = range(start // self.chunk_rows, -(-stop // self.chunk_rows)), numcodecs.get_codec(self.codec)
        chunks = np.empty((len(indices), self.chunk_rows, *self.shape[1:]), self.dtype)
        for index, chunk in zip(indices, chunks):
            try:
                packed = (self.folder / f"{index}{self.suffix}").read_bytes()
            except FileNotFoundError:
                self.folder.stat()  # a chunk of fill values is never written, but its array must be there
                chunk[:] = self.fill
            else:
                chunk[:] = np.frombuffer(codec.decode(packed), self.dtype).reshape(chunk.shape)
        first = start % self.chunk_rows
        return chunks.reshape(-1, *self.shape[1:])[first : first + stop - start]


def chunk_files(array: Any) -> ChunkFiles | None:
    """None for an array that is stored in any other way."""
    if not isinstance(array, zarr.Array) or not isinstance(array.store, zarr.storage.LocalStore):
        return None
    about = array.metadata
    is_plain = about.zarr_format == 2 and about.compressor and not about.filters and about.order == "C"
    if not is_plain or array.chunks[1:] != array.shape[1:]:
        return None
    folder, suffix = Path(array.store.root, array.path), f"{about.dimension_separator}0" * (array.ndim - 1)
    codec = about.compressor.get_config()
    return ChunkFiles(folder, suffix, array.shape, array.chunks[0], array.dtype, codec, array.fill_value or 0)
