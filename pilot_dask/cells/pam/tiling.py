"""Cutting the matrix of dissimilarities into strips, and keeping as much of it in memory as pays.

The matrix is too large to hold, so it is cut three times. A *strip* is a run of columns, and one task. A *panel* is
about a thousand of a strip's columns, and is either kept in memory or computed again in every pass. A *tile* is some
rows of a panel, small enough for the processor's cache.
"""

import math
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from pilot_dask.cells.pam.costs import Costs, Plan, working_bytes
from pilot_dask.cells.pam.points import Points, make_points
from pilot_dask.cells.pam.precomputed import MatrixRows, checked_matrix
from pilot_dask.cells.pam.strips import FLOAT32_SUMS, TILE_ROWS, Strip, TileSource, as_array, panel_columns
from pilot_dask.engine import Blocks, Engine, Step, Task, as_blocks, dense, task
from pilot_dask.engine.memory import require_memory
from pilot_dask.errors import InputError, require_known
from pilot_dask.kernels.slabs import SLAB_COLUMNS
from pilot_dask.options import METRICS

MAX_CELLS = 2_000_000
# A precomputed strip is read whole; any other only has to end soon enough to be checkpointed or moved.
STORED_STRIP_ENTRIES, STRIP_ENTRIES = 2**28, 2**32
NARROWEST_STRIP = 256
SECONDS_PER_STORED_ENTRY = 2e-9
# Fewer exact dissimilarities than this are not worth a task.
FEWEST_EXACT_ENTRIES = 4096
# The side of the tile that is timed. Only with many cells does the time matter enough for a panel's full width.
TIMED_SIDE, MANY_CELLS = 128, 4_000
# Fresh memory is touched once in each 4 kB page, and the clock is read every 8 MB.
ENTRIES_PER_PAGE, ENTRIES_PER_CHECK = 1024, 2**21

# Is told the seconds that the work will take, and the share of the tiles that is kept.
Announce: TypeAlias = Callable[[float, float], None]


@dataclass(frozen=True)
class Tiling:
    """The client's handle on the matrix. `exact(cells, among)` gives float64 rows, to all cells or `among` some.

    The strips' own entries are right to `precision`, as a share. `strips_of` some columns is given where the search
    should look ahead, for which it needs those.
    """

    n_cells: int
    precision: float
    strips: list[Step]
    exact: Callable[[np.ndarray, np.ndarray | None], np.ndarray]
    engine: Engine
    strips_of: Callable[[np.ndarray], list[Step]] | None = None

    def of_candidates(self, candidates: np.ndarray) -> "Tiling":
        assert self.strips_of is not None
        return replace(self, strips=self.strips_of(candidates))


@dataclass(frozen=True)
class _Trial:
    """What the client must know of the prepared cells, which stay on the workers."""

    cell_bytes: int
    entry_seconds: float
    panel_width: int
    precision: float


def open_tiling(
    matrix: Any, metric: str, engine: Engine, k: int, n_passes: float, announce: Announce | None = None
) -> Tiling:
    """Prepare for `n_passes` over the matrix with `k` sums a cell. `announce` is called before the work starts."""
    require_known(metric, [*METRICS, "precomputed"], "metric")
    blocks = as_blocks(matrix)
    if not 0 < blocks.n_rows <= MAX_CELLS:
        raise InputError(
            f"Comparing all pairs takes 1 to {MAX_CELLS:,} cells, not {blocks.n_rows:,}. Use a subset: --fit-cells."
        )

    def planned(cell_bytes: int, entry_seconds: float, can_look_ahead: bool) -> Plan:
        plan = Costs(blocks.n_rows, k, n_passes, cell_bytes, entry_seconds).plan(engine, can_look_ahead)
        if announce:
            announce(plan.seconds / engine.slots, plan.kept_share)
        return plan

    if metric == "precomputed":
        n_strips = _count_strips(blocks.n_rows, STORED_STRIP_ENTRIES, engine)
        stored = checked_matrix(matrix, math.ceil(blocks.n_rows / n_strips), engine)
        plan = planned(0, SECONDS_PER_STORED_ENTRY, can_look_ahead=False)
        strips = _stored_strips(stored, plan.kept_share, engine)
        # A stored matrix need be symmetric only to that precision, and its strips are read across its exact rows.
        return Tiling(blocks.n_rows, FLOAT32_SUMS, strips, partial(_stored_rows, stored, engine), engine)

    needed = working_bytes(blocks.n_rows, 0 if blocks.is_sparse else blocks.n_features, k)
    work = f"Comparing all pairs of {blocks.n_rows:,} cells"
    require_memory(needed, engine.worker_memory, work, "use fewer cells (--fit-cells) or genes (--hvg)")
    made = task(make_points, blocks.whole(), metric)
    [points], [trial] = engine.advance([made], [task(_try_tile, made)])
    panels = _panels_by_strip(blocks.n_rows, trial.panel_width, engine)
    plan = planned(trial.cell_bytes, trial.entry_seconds, can_look_ahead=True)
    strips = _computed_strips(points, panels, plan.kept_share, trial.entry_seconds * (n_passes - 1), engine)
    exact = partial(_computed_rows, points, blocks.n_rows, engine)
    strips_of = partial(_strips_of, points, trial.panel_width, engine) if plan.looks_ahead else None
    return Tiling(blocks.n_rows, trial.precision, strips, exact, engine, strips_of)


def _count_strips(n_cells: int, most_entries: int, engine: Engine) -> int:
    """Equally many for each slot, unless they would be too narrow."""
    per_slot = math.ceil(n_cells**2 / most_entries / engine.slots)
    return min(per_slot * engine.slots, math.ceil(n_cells / NARROWEST_STRIP))


def _panels_by_strip(n_cells: int, panel_width: int, engine: Engine) -> list[list[range]]:
    edges = np.linspace(0, n_cells, _count_strips(n_cells, STRIP_ENTRIES, engine) + 1).astype(int).tolist()
    return [panel_columns(range(start, stop), panel_width) for start, stop in pairwise(edges)]


def _computed_strips(
    points: Task, panels: list[list[range]], share: float, saving: float, engine: Engine
) -> list[Step]:
    """Every strip keeps the same share of its panels, so that all take equally long."""
    n_cells = panels[-1][-1].stop
    keeping = {}
    for strip, columns in enumerate(panels):
        if n_kept := int(share * len(columns)):
            keeping[strip] = task(_kept_panels, points, columns[:n_kept], n_cells, saving)
    kept = dict(zip(keeping, engine.persist(list(keeping.values()), "Dissimilarities")))
    return [Step(Strip, columns, points, kept.get(strip, [])) for strip, columns in enumerate(panels)]


def _strips_of(points: Task, panel_width: int, engine: Engine, candidates: np.ndarray) -> list[Step]:
    parts = np.array_split(candidates, min(engine.slots, math.ceil(len(candidates) / SLAB_COLUMNS)))
    return [Step(Strip, np.array_split(part, math.ceil(len(part) / panel_width)), points, []) for part in parts]


def _stored_strips(matrix: Blocks, share: float, engine: Engine) -> list[Step]:
    """A strip is a block of the stored matrix. That is read in one piece, so it is kept whole or not at all."""
    panels = [panel_columns(range(span.start, span.stop)) for span in matrix.spans]
    sources = [Step(MatrixRows, block, start) for block, start in zip(matrix.steps, matrix.offsets)]
    n_kept = int(share * len(panels))
    keeping = [task(_kept_panels, sources[at], panels[at], matrix.n_rows, np.inf) for at in range(n_kept)]
    kept = engine.persist(keeping, "Dissimilarities")
    kept_strips = [Step(Strip, columns, None, tiles) for columns, tiles in zip(panels, kept)]
    return kept_strips + [Step(Strip, panels[at], sources[at], []) for at in range(n_kept, len(panels))]


def _try_tile(points: Points) -> _Trial:
    cells = np.arange(len(points.sizes))
    rows = cells[-TIMED_SIDE:]
    panel = points.panel(cells[: points.panel_width if len(cells) > MANY_CELLS else TIMED_SIDE])
    tile = np.empty((len(rows), len(panel.cells)), np.float32)
    seconds = min(timeit.repeat(lambda: points.fill(rows, panel, tile), number=1, repeat=3))
    return _Trial(points.nbytes, seconds / tile.size, points.panel_width, points.precision)


def _kept_panels(source: TileSource, panels: list[range], n_cells: int, saving: float) -> list[np.ndarray]:
    """The first panels, for as long as getting the memory takes less than the seconds of `saving` for each entry."""
    rows = np.arange(n_cells)
    # Many rows at a time let a matrix product reach its peak, and a sparse one reuse its slab.
    step = 4 * TILE_ROWS
    kept = []
    for columns in panels:
        values = np.empty((n_cells, len(columns)), np.float32)
        if not _is_quick_to_touch(values.reshape(-1), saving):
            break
        panel = source.panel(as_array(columns))
        for start in range(0, n_cells, step):
            source.fill(rows[start : start + step], panel, values[start : start + step])
        kept.append(values)
    return kept


def _is_quick_to_touch(fresh: np.ndarray, seconds_per_entry: float) -> bool:
    """A virtual machine that must ask its host for each page takes forty times as long as a laptop."""
    start = time.perf_counter()
    for done in range(ENTRIES_PER_CHECK, len(fresh), ENTRIES_PER_CHECK):
        fresh[done - ENTRIES_PER_CHECK : done : ENTRIES_PER_PAGE] = 0
        # The allowance of two more checks forgives one slow moment at the start.
        if time.perf_counter() - start > seconds_per_entry * (done + 2 * ENTRIES_PER_CHECK):
            return False
    return True


def _computed_rows(
    points: Task, n_cells: int, engine: Engine, cells: np.ndarray, among: np.ndarray | None
) -> np.ndarray:
    others = range(n_cells) if among is None else among
    size = max(math.ceil(len(others) / engine.slots), FEWEST_EXACT_ENTRIES // len(cells))
    parts = [task(_exact_tile, points, others[start : start + size], cells) for start in range(0, len(others), size)]
    return np.concatenate(engine.compute(parts)).T


def _exact_tile(points: Points, rows: range | np.ndarray, columns: np.ndarray) -> np.ndarray:
    return points.exact(as_array(rows), columns)


def _stored_rows(matrix: Blocks, engine: Engine, cells: np.ndarray, among: np.ndarray | None) -> np.ndarray:
    rows = dense(matrix.take(cells, engine)).astype(float)
    return rows if among is None else rows[:, among]
