"""The memory and time that comparing all pairs of cells takes, and from those the quickest way to do it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pilot_dask.engine import Engine
from pilot_dask.engine.memory import BASELINE_BYTES

BYTES_PER_ENTRY = 4
SECONDS_PER_KEPT_ENTRY = 2.5e-10
# Past a modest amount, getting memory from the system costs about this much, and cheap tiles are not worth it.
MODEST_BYTES, SECONDS_PER_FRESH_ENTRY = 2**32, 1e-8
# How much of the memory may be filled. A cluster spills to disk well before its limit.
LOCAL_SHARE, CLUSTER_SHARE = 0.9, 0.5
# The time to add one term to one candidate's sum.
SECONDS_PER_TERM = 6e-11
# A term takes this much while those of a pass are sorted.
BYTES_PER_TERM = 48
# A pass that looks ahead takes up to so many terms for each cell. They then cost more than the dissimilarities do.
MOST_TERMS_PER_CELL = 20
# With fewer cells, what a guess costs beside its dissimilarities outweighs what it saves.
FEWEST_CELLS_TO_GUESS = 15_000
# In units of the root of cells x k: the cells that a guess samples, and the candidates that it scores on all cells.
SAMPLED, SCORED = 2.0, 0.25
# A wrong guess costs a whole pass, so both are at least these shares of the cells.
LEAST_SAMPLED, LEAST_SCORED = 1 / 40, 1 / 400
# BUILD and the swaps of one k take about so many steps for each pass that they would make, and each medoid.
STEPS_PER_PASS_AND_MEDOID = 1 / 4


def working_bytes(n_cells: int, n_dense_features: int, k: int) -> int:
    """What PAM holds besides the tiles that it may keep."""
    # The cells as they were read, in float32, and as prepared, in float64.
    cells = (4 + 8) * n_dense_features
    # Two generations of k running sums, the client's k distances to the medoids, and about 40 other numbers.
    sums = 8 * (3 * k + 40)
    return n_cells * (cells + sums)


@dataclass(frozen=True)
class Guessing:
    """How much work goes into guessing the next steps."""

    n_cells: int
    k: int
    effort: int = 1

    @property
    def n_sampled(self) -> int:
        return self._number(SAMPLED, LEAST_SAMPLED)

    @property
    def n_candidates(self) -> int:
        return self._number(SCORED, LEAST_SCORED)

    @property
    def share(self) -> float:
        """Of the work of a search that makes no guesses."""
        return (self.n_sampled + self.n_candidates * STEPS_PER_PASS_AND_MEDOID * self.k) / self.n_cells

    @property
    def pays(self) -> bool:
        return self.n_cells >= FEWEST_CELLS_TO_GUESS and self.share < 1 / 2

    def doubled(self) -> "Guessing":
        return replace(self, effort=2 * self.effort)

    def _number(self, roots: float, least_share: float) -> int:
        return math.ceil(self.effort * max(roots * math.sqrt(self.n_cells * self.k), least_share * self.n_cells))


@dataclass(frozen=True)
class Plan:
    """The share of the tiles that is kept, whether the search looks ahead, and the seconds on one thread."""

    kept_share: float
    looks_ahead: bool
    seconds: float


@dataclass(frozen=True)
class Costs:
    """`cell_bytes` are those of all prepared cells, and `entry_seconds` the time to compute one dissimilarity."""

    n_cells: int
    k: int
    n_passes: float
    cell_bytes: int
    entry_seconds: float

    def plan(self, engine: Engine, can_look_ahead: bool) -> Plan:
        share = self._share_to_keep(engine)
        step_by_step = Plan(share, False, self._seconds(share))
        guessing = Guessing(self.n_cells, self.k)
        has_room = self._room(engine) > BYTES_PER_TERM * MOST_TERMS_PER_CELL * self.n_cells
        # A modest matrix that is kept whole is as quick, and loses no time to wrong guesses.
        is_at_hand = share == 1 and self._matrix_bytes <= MODEST_BYTES
        if is_at_hand or not (can_look_ahead and guessing.pays and has_room):
            return step_by_step
        times_computed = 1 + guessing.share * self.n_passes
        entry_seconds = self.entry_seconds * times_computed + SECONDS_PER_TERM * self.n_passes
        return min(step_by_step, Plan(0.0, True, self.n_cells**2 * entry_seconds), key=lambda plan: plan.seconds)

    @property
    def _matrix_bytes(self) -> int:
        return BYTES_PER_ENTRY * self.n_cells**2

    def _share_to_keep(self, engine: Engine) -> float:
        """As much of the matrix as fits, unless computing it again is as quick."""
        if self.n_passes <= 1:
            return 0.0
        room = self._room(engine)
        is_large = min(room, self._matrix_bytes) > MODEST_BYTES
        if is_large and self.entry_seconds * self.n_passes < SECONDS_PER_FRESH_ENTRY:
            return 0.0
        return float(np.clip(room / self._matrix_bytes, 0, 1))

    def _seconds(self, kept_share: float) -> float:
        times_computed = kept_share + (1 - kept_share) * self.n_passes
        # Every pass reads each entry. A kept one must also be given memory, and be written to it.
        times_moved = self.n_passes + 2 * kept_share
        entry_seconds = self.entry_seconds * times_computed + SECONDS_PER_KEPT_ENTRY * times_moved
        if kept_share * self._matrix_bytes > MODEST_BYTES:
            entry_seconds += SECONDS_PER_FRESH_ENTRY * kept_share
        return self.n_cells**2 * entry_seconds

    def _room(self, engine: Engine) -> float:
        # Each process holds the cells, and held them twice while it prepared or received them.
        process_bytes = BASELINE_BYTES + 2 * self.cell_bytes
        sums_bytes = working_bytes(self.n_cells, 0, self.k)
        if engine.client is None:
            return LOCAL_SHARE * engine.worker_memory - process_bytes - sums_bytes
        return CLUSTER_SHARE * (engine.worker_memory - engine.slots * process_bytes) - sums_bytes
