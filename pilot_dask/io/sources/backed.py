"""An AnnData that was opened in backed mode."""

from collections.abc import Iterator
from typing import Any

import anndata
import numpy as np

from pilot_dask.engine import Blocks
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.store import Store
from pilot_dask.io.sources.stored import open_stored
from pilot_dask.io.streaming import Streamer


class BackedSource(MemorySource):
    """A backed AnnData, or the rows that `keep` marks: X is read from `file`, and the rest as it is in memory."""

    def __init__(self, adata: anndata.AnnData, file: Source, keep: np.ndarray) -> None:
        super().__init__(adata)
        self.file = file
        self.keep = keep
        on_disk = ("X",) if adata.raw is None else ("X", "raw/X")
        self.matrices = {name: file.matrices[name] for name in on_disk if name in file.matrices} | dict(self.matrices)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        if matrix in self._values:
            return super().blocks(matrix, chunk_rows)
        return self.file.blocks(matrix, chunk_rows).select(self.keep)

    def peek(self, matrix: str) -> np.ndarray:
        return super().peek(matrix) if matrix in self._values else self.file.peek(matrix)

    def version(self, matrix: str) -> str | None:
        if matrix in self._values:
            return super().version(matrix)
        stamp = self.file.version(matrix)
        return stamp and digest([stamp, self.keep])

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        return super().stream(matrix, streamer) if matrix in self._values else Source.stream(self, matrix, streamer)

    def _held(self) -> dict[str, Any]:
        return self._entries("layers", "obsm")


def open_backed(adata: anndata.AnnData) -> Source:
    # `read_lazy` also calls its result backed, but holds every matrix as a Dask array.
    if hasattr(type(adata.obs), "to_memory"):
        return MemorySource(adata)
    handle = adata.file["obs"].file if adata.file.is_open else None
    is_held_for_writing = handle is not None and handle.mode == "r+"
    if handle is not None and is_held_for_writing:
        handle.flush()
    file = open_stored(Store(str(adata.filename.resolve()), False, is_held_for_writing=is_held_for_writing))
    if not adata.is_view:
        return BackedSource(adata, file, np.ones(adata.n_obs, bool))
    names = file.cell_names()
    keep = names.isin(adata.obs_names)
    if list(names[keep]) == list(adata.obs_names) and list(file.features("X").index) == list(adata.var_names):
        return BackedSource(adata, file, keep)
    return MemorySource(adata.to_memory())
