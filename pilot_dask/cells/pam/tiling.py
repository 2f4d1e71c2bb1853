"""The plan of how to cut the matrix of dissimilarities, and which strips to keep in memory."""

import math
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pilot_dask.cells.pam.points import Points, make_points
from pilot_dask.cells.pam.precomputed import MatrixRows, checked_matrix
from pilot_dask.cells.pam.strips import TILE_ROWS, Strip, TileSource, panel_columns
from pilot_dask.engine import Blocks, Engine, Step, Task, as_blocks, dense, task
from pilot_dask.engine.memory import BASELINE_BYTES
from pilot_dask.errors import InputError, require_known
from pilot_dask.options import METRICS

MAX_CELLS = 2_000_000
# A precomputed strip is read whole; any other only has to end soon enough to be checkpointed or moved.
STORED_STRIP_ENTRIES, STRIP_ENTRIES = 2**28, 2**32
SECONDS_PER_KEPT_ENTRY = 2.5e-10
# Past a modest amount, getting memory from the system costs about this much, and cheap tiles are not worth it.
MODEST_BYTES, SECONDS_PER_FRESH_ENTRY = 2**32, 1e-8


@dataclass(frozen=True)
class Tiling:
    """The client's handle on the matrix. `exact(cells, among)` gives float64 rows, to all cells or `among` some."""

    n_cells: int
    strips: list[Step]
    exact: Callable[[np.ndarray, np.ndarray | None], np.ndarray]
    engine: Engine


def open_tiling(
    matrix: Any,
    metric: str,
    engine: Engine,
    k: int,
    n_passes: float,
    announce: Callable[[float, float], None] | None = None,
) -> Tiling:
    """Plan for `n_passes` over the matrix with `k` sums a cell. `announce` is told the seconds that this will
    take and the share of tiles that are kept, before the work starts."""
    require_known(metric, [*METRICS, "precomputed"], "metric")
    blocks = as_blocks(matrix)
    n = blocks.n_rows
    if not 0 < n <= MAX_CELLS:
        raise InputError(f"Comparing all pairs takes 1 to {MAX_CELLS:,} cells, not {n:,}. Use a subset: --fit-cells.")
    is_stored = metric == "precomputed"
    n_rounds = math.ceil(n * n / (STORED_STRIP_ENTRIES if is_stored else STRIP_ENTRIES) / engine.slots)
    n_strips = min(n_rounds * engine.slots, math.ceil(n / 256))
    if is_stored:
        blocks = checked_matrix(matrix, -(-n // n_strips), engine)
        columns = [panel_columns(range(span.start, span.stop), 1) for span in blocks.spans]
        sources: list[Step | Task] = [Step(MatrixRows, *each) for each in zip(blocks.steps, blocks.offsets)]
        exact, points_bytes, entry_seconds = _rows_of(blocks, engine), 0, 2e-9
    else:
        bounds = np.linspace(0, n, n_strips + 1).astype(int).tolist()
        columns = [panel_columns(range(*ends), blocks.n_features) for ends in pairwise(bounds)]
        _require_room(blocks.n_rows * (0 if blocks.is_sparse else 12 * blocks.n_features) + _sums_bytes(n, k), engine)
        made = task(make_points, blocks.whole(), metric)
        [points], [(points_bytes, entry_seconds)] = engine.advance([made], [task(_measure, made, len(columns[0][0]))])
        sources, exact = [points] * n_strips, _exact_of(points, n, engine)

    # A cluster spills to disk well before its limit, and each of its workers holds the cells.
    room = engine.worker_memory * (0.9 if engine.client is None else 0.5) - _sums_bytes(n, k)
    room -= (BASELINE_BYTES + 2 * points_bytes) * (1 if engine.client is None else engine.slots / 2)
    is_cheap = min(room, 4 * n * n) > MODEST_BYTES and entry_seconds * n_passes < SECONDS_PER_FRESH_ENTRY
    share = 0.0 if n_passes <= 1 or is_cheap else float(np.clip(room / (4 * n * n), 0, 1))
    if announce:
        per_entry = entry_seconds * (share + (1 - share) * n_passes) + SECONDS_PER_KEPT_ENTRY * (n_passes + 2 * share)
        announce(n * n * per_entry / engine.slots, share)

    # Each strip keeps its share, so that all take equally long. A precomputed one is kept whole or not at all.
    wanted = [own if at < int(share * len(columns)) else [] for at, own in enumerate(columns)]
    wanted = wanted if is_stored else [own[: int(share * len(own))] for own in columns]
    saving = np.inf if is_stored else entry_seconds * (n_passes - 1)
    tasks = [task(_panels_of, source, own, n, saving) for source, own in zip(sources, wanted) if own]
    kept = iter(engine.persist(tasks, "Dissimilarities"))
    strips = [
        Step(Strip, own, None if some and is_stored else source, next(kept) if some else [])
        for own, source, some in zip(columns, sources, wanted)
    ]
    return Tiling(n, strips, exact, engine)


def _sums_bytes(n: int, k: int) -> int:
    """Two generations of running sums, and the client's distances to the medoids."""
    return 8 * n * (3 * k + 40)


def _require_room(n_bytes: int, engine: Engine) -> None:
    if n_bytes > engine.worker_memory:
        raise InputError(
            f"These cells need about {n_bytes / 1e9:.1f}GB, and {engine.worker_memory / 1e9:.1f}GB are allowed. "
            "Raise --memory, or use fewer cells (--fit-cells) or genes (--hvg)."
        )


def _measure(points: Points, width: int) -> tuple[int, float]:
    """The cells' bytes, and the seconds that one entry of a tile takes."""
    cells = np.arange(len(points.sizes))
    # The estimate matters only for many cells, which can afford a tile of full width.
    rows, panel = cells[-128:], points.panel(cells[: width if len(cells) > 4_000 else 128])
    tile = np.empty((len(rows), len(panel.cells)), np.float32)
    return points.nbytes, min(timeit.repeat(lambda: points.fill(rows, panel, tile), number=1, repeat=3)) / tile.size


def _panels_of(source: TileSource, columns: list[range], n: int, saving: float) -> list[np.ndarray]:
    """The first panels, for as long as memory takes less time to get than the `saving` for each entry."""
    # Many rows at a time let a matrix product reach its peak, and a sparse one reuse its slab.
    panels, rows, step = [], np.arange(n), 4 * TILE_ROWS
    for some in columns:
        tiles = np.empty((n, len(some)), np.float32)
        if not _is_quick_to_touch(tiles.reshape(-1), saving):
            break
        panel = source.panel(np.arange(some.start, some.stop))
        for start in range(0, n, step):
            source.fill(rows[start : start + step], panel, tiles[start : start + step])
        panels.append(tiles)
    return panels


def _is_quick_to_touch(fresh: np.ndarray, seconds_per_entry: float) -> bool:
    """A virtual machine that must ask its host for each page takes forty times as long as a laptop."""
    start, step = time.perf_counter(), 2**21
    for done in range(step, len(fresh), step):
        fresh[done - step : done : 1024] = 0
        if time.perf_counter() - start > seconds_per_entry * (done + 2 * step):
            return False
    return True


def _exact_of(points: Task, n: int, engine: Engine) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    def exact(cells: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        others = range(n) if among is None else among
        size = max(-(-len(others) // engine.slots), 4096 // len(cells))
        parts = [
            task(_exact_rows, points, others[start : start + size], cells) for start in range(0, len(others), size)
        ]
        return np.concatenate(engine.compute(parts)).T

    return exact


def _exact_rows(points: Points, rows: range | np.ndarray, cells: np.ndarray) -> np.ndarray:
    return points.exact(np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows, cells)


def _rows_of(blocks: Blocks, engine: Engine) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    def exact(cells: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        rows = dense(blocks.take(cells, engine)).astype(float)
        return rows if among is None else rows[:, among]

    return exact
