"""The memory and time that comparing all pairs of cells takes, and from those how many tiles to keep."""

from dataclasses import dataclass

import numpy as np

from pilot_dask.engine import Engine
from pilot_dask.engine.memory import BASELINE_BYTES

BYTES_PER_ENTRY = 4
SECONDS_PER_KEPT_ENTRY = 2.5e-10
# Past a modest amount, getting memory from the system costs about this much, and cheap tiles are not worth it.
MODEST_BYTES, SECONDS_PER_FRESH_ENTRY = 2**32, 1e-8
# How much of the memory may be filled. A cluster spills to disk well before its limit.
LOCAL_SHARE, CLUSTER_SHARE = 0.9, 0.5


def working_bytes(n_cells: int, n_dense_features: int, k: int) -> int:
    """What PAM holds besides the tiles that it may keep."""
    # The cells as they were read, in float32, and as prepared, in float64.
    cells = (4 + 8) * n_dense_features
    # Two generations of k running sums, the client's k distances to the medoids, and about 40 other numbers.
    sums = 8 * (3 * k + 40)
    return n_cells * (cells + sums)


@dataclass(frozen=True)
class Costs:
    """`cell_bytes` are those of all prepared cells, and `entry_seconds` the time to compute one dissimilarity."""

    n_cells: int
    k: int
    n_passes: float
    cell_bytes: int
    entry_seconds: float

    def share_to_keep(self, engine: Engine) -> float:
        """As much of the matrix as fits, unless computing it again is as quick."""
        if self.n_passes <= 1:
            return 0.0
        matrix_bytes = BYTES_PER_ENTRY * self.n_cells**2
        room = self._room(engine)
        is_large = min(room, matrix_bytes) > MODEST_BYTES
        if is_large and self.entry_seconds * self.n_passes < SECONDS_PER_FRESH_ENTRY:
            return 0.0
        return float(np.clip(room / matrix_bytes, 0, 1))

    def seconds(self, kept_share: float) -> float:
        """On one thread."""
        times_computed = kept_share + (1 - kept_share) * self.n_passes
        # Every pass reads each entry. A kept one must also be given memory, and be written to it.
        times_moved = self.n_passes + 2 * kept_share
        return self.n_cells**2 * (self.entry_seconds * times_computed + SECONDS_PER_KEPT_ENTRY * times_moved)

    def _room(self, engine: Engine) -> float:
        # Each process holds the cells, and held them twice while it prepared or received them.
        process_bytes = BASELINE_BYTES + 2 * self.cell_bytes
        sums_bytes = working_bytes(self.n_cells, 0, self.k)
        if engine.client is None:
            return LOCAL_SHARE * engine.worker_memory - process_bytes - sums_bytes
        return CLUSTER_SHARE * (engine.worker_memory - engine.slots * process_bytes) - sums_bytes
