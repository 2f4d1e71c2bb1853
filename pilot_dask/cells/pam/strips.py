"""The matrix of dissimilarities as strips of columns, one task each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pilot_dask.kernels.slabs import SLAB_COLUMNS

PANEL_COLUMNS, TILE_ROWS = 1024, 256
# The error of a tile's entry, as a share of it: when it is summed in float32, and when it is only stored so.
FLOAT32_SUMS, ROUNDED_ONCE = 1e-5, 2e-7

Tiles = Iterator[tuple[np.ndarray, np.ndarray, slice]]


class TileSource(Protocol):
    def panel(self, cells: np.ndarray) -> Any: ...

    def fill(self, rows: np.ndarray, panel: Any, tile: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Strip:
    """Some panels of columns, on a worker: the first ones `kept`, the rest computed from `source` when read."""

    columns: Sequence[range | np.ndarray]
    source: TileSource | None
    kept: list[np.ndarray]

    def panels(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tiles]]:
        """Each panel's columns, and its tiles as (tile, the lines of it to read, which of `rows` those are)."""
        for at, columns in enumerate(map(as_array, self.columns)):
            if at < len(self.kept):
                yield columns, iter([(self.kept[at], rows, slice(0, len(rows)))])
            else:
                yield columns, self._computed(rows, columns)

    def _computed(self, rows: np.ndarray, columns: np.ndarray) -> Tiles:
        assert self.source is not None
        panel = self.source.panel(columns)
        buffer = np.empty((TILE_ROWS, len(columns)), np.float32)
        lines = np.arange(TILE_ROWS)
        for start in range(0, len(rows), TILE_ROWS):
            some = rows[start : start + TILE_ROWS]
            tile = self.source.fill(some, panel, buffer[: len(some)])
            yield tile, lines[: len(some)], slice(start, start + len(some))


def as_array(cells: range | np.ndarray) -> np.ndarray:
    """A range travels to a worker as two numbers."""
    return np.arange(cells.start, cells.stop) if isinstance(cells, range) else cells


def panel_columns(columns: range, widest: int = PANEL_COLUMNS) -> list[range]:
    """A strip's columns as panels of about equal width, which is a whole number of slabs."""
    n_panels = math.ceil(len(columns) / widest)
    width = math.ceil(len(columns) / n_panels / SLAB_COLUMNS) * SLAB_COLUMNS
    return [columns[start : start + width] for start in range(0, len(columns), width)]
