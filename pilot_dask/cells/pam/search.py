"""BUILD, LAB and FASTPAM1 (Schubert and Rousseeuw 2021) on running sums that stay with their strips."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pilot_dask.cells.pam.strips import Strip
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.engine import Task, share, task
from pilot_dask.kernels.swaps import nearest_two, revise

# Losses within this share of each other are tied: the lowest candidate wins, then the lowest slot.
TIE = 1e-11
# Scores from float32 tiles are trusted to this share of the loss; all that near the best are rescored in float64.
TRUST = 1e-5
# Rounding left in the sums by earlier, larger terms, as a share of the loss when they were last made afresh.
RESIDUE = 2e-7
RESCORED_AT_ONCE = 64


@dataclass(frozen=True)
class Assignment:
    """Each cell's nearest medoid slot, and its distances to that medoid and to the next."""

    slots: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class Revision:
    """The cells whose terms change, in the form that `revise` takes."""

    cells: np.ndarray
    slots: np.ndarray
    limits: np.ndarray
    n_slots: int


@dataclass(frozen=True)
class Move:
    candidate: int
    slot: int
    loss: float
    distances: np.ndarray


class Search:
    """Finds the best next move from any set of medoids, revising only what changed since the last question."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self._start_afresh(np.inf)

    def build(self, medoids: list[int], k: int, after_step: Callable[[], None]) -> None:
        """Extend `medoids` to `k`, each time by the cell that lowers the loss most."""
        n = self.tiling.n_cells
        nearest = self._distances(medoids).min(axis=0) if medoids else np.full(n, np.inf)
        slots = np.zeros(n, np.int64)
        while len(medoids) < k:
            if nearest.any():
                move = self._best(Assignment(slots, nearest, nearest), medoids, 0)
                assert move is not None
                medoids.append(move.candidate)
                nearest = np.minimum(nearest, move.distances)
            else:
                medoids.extend(np.setdiff1d(np.arange(n), medoids)[: k - len(medoids)].tolist())
            after_step()

    def lab(self, k: int, seed: int) -> list[int]:
        """Linear approximative BUILD: each medoid is the best within a fresh sample of the cells."""
        n, rng, medoids = self.tiling.n_cells, np.random.default_rng(seed), []
        is_free, nearest = np.ones(n, bool), np.full(n, np.inf)
        for _ in range(k):
            size = min(20 + 2 * int(np.ceil(np.sqrt(n))), is_free.sum())
            sample = np.sort(rng.choice(np.flatnonzero(is_free), size, replace=False))
            losses = np.minimum(self.tiling.exact(sample, sample), nearest[sample]).sum(axis=1)
            medoids.append(int(sample[_first_lowest(losses)]))
            is_free[medoids[-1]] = False
            nearest = np.minimum(nearest, self._distances(medoids[-1:])[0])
        return medoids

    def swap(self, medoids: list[int], after_step: Callable[[float], None]) -> np.ndarray:
        """Make the one best swap in `medoids` until none helps. Returns their distances to all cells."""
        distances = self._distances(medoids)
        while True:
            assignment = Assignment(*nearest_two(distances))
            loss = assignment.first.sum()
            move = self._best(assignment, medoids, len(medoids)) if loss > 0 else None
            if move is None or move.loss >= loss * (1 - TIE):
                return distances
            medoids[move.slot], distances[move.slot] = move.candidate, move.distances
            after_step(move.loss)

    def _distances(self, medoids: list[int]) -> np.ndarray:
        return np.ascontiguousarray(self.tiling.exact(np.array(medoids), None))

    def _start_afresh(self, loss: float) -> None:
        n = self.tiling.n_cells
        self.sums: list[Task | None] = [None] * len(self.tiling.strips)
        self.summed, self.n_slots, self.loss_at_start = Assignment(np.zeros(n, np.int64), *np.zeros((2, n))), 0, loss

    def _best(self, assignment: Assignment, medoids: list[int], n_slots: int) -> Move | None:
        """The best cell to add (`n_slots` = 0), or to swap for a medoid."""
        candidates, scores = self._shortlist(assignment, medoids, n_slots)
        if len(candidates) > RESCORED_AT_ONCE:
            # Only copies of one cell share a score to the last bit in such numbers; the first stands for all.
            candidates = candidates[np.sort(np.unique(scores, return_index=True)[1])]
        best = None
        for start in range(0, len(candidates), RESCORED_AT_ONCE):
            some = candidates[start : start + RESCORED_AT_ONCE]
            for candidate, distances in zip(some.tolist(), self.tiling.exact(some, None)):
                nearest = np.minimum(distances, assignment.first)
                losses = np.full(max(n_slots, 1), nearest.sum())
                if n_slots:
                    losses += np.bincount(assignment.slots, np.minimum(distances, assignment.second) - nearest, n_slots)
                slot = _first_lowest(losses)
                if best is None or losses[slot] < best.loss * (1 - TIE):
                    best = Move(candidate, slot, losses[slot], distances)
        return best

    def _shortlist(self, now: Assignment, medoids: list[int], n_slots: int) -> tuple[np.ndarray, np.ndarray]:
        loss = now.first.sum()
        # Swaps revise every cell at first, so new sums cost them nothing.
        if n_slots != self.n_slots or loss < self.loss_at_start / 100 < np.inf:
            self._start_afresh(loss)
        if self.loss_at_start == np.inf:
            self.loss_at_start = loss
        margin = TRUST * loss + RESIDUE * self.loss_at_start if medoids else 0.0
        revision, question = share(_revision(self.summed, now, n_slots)), share((np.array(medoids, int), margin))
        sums = [task(_revised, strip, old, revision) for strip, old in zip(self.tiling.strips, self.sums)]
        kept, lists = self.tiling.engine.advance(sums, [task(_near_best, each, question) for each in sums])
        self.sums, self.summed, self.n_slots = list(kept), now, n_slots
        candidates, scores = (np.concatenate(parts) for parts in zip(*lists))
        is_near = scores <= _reach(min(scores.min(initial=np.inf), loss), margin)
        return candidates[is_near], scores[is_near]


def _first_lowest(losses: np.ndarray) -> int:
    return int(np.argmax(losses <= losses.min() + TIE * abs(losses.min())))


def _reach(best: float, margin: float) -> float:
    return best + max(margin, TRUST * best)


def _revision(old: Assignment, new: Assignment, n_slots: int) -> Revision:
    cells = np.flatnonzero((old.first != new.first) | (old.second != new.second) | (old.slots != new.slots))
    if n_slots:
        # Cells of one cluster in a row keep its sums in the fastest cache.
        cells = cells[np.argsort(new.slots[cells].astype(np.uint16), kind="stable")]
    slots = np.column_stack([old.slots[cells], new.slots[cells]])
    limits = np.column_stack([each[cells] for each in (old.first, new.first, old.second, new.second)])
    return Revision(cells, slots, limits, n_slots)


def _revised(
    strip: Strip, old: list[tuple[range, np.ndarray]] | None, revision: Revision
) -> list[tuple[range, np.ndarray]]:
    """Each panel's columns and sums."""
    panels = []
    for at, (columns, tiles) in enumerate(strip.panels(revision.cells)):
        sums = np.zeros((1 + revision.n_slots, len(columns))) if old is None else old[at][1].copy()
        for tile, lines, which in tiles:
            revise(tile, lines, revision.slots[which], revision.limits[which], sums)
        panels.append((columns, sums))
    return panels


def _near_best(
    panels: list[tuple[range, np.ndarray]], question: tuple[np.ndarray, float]
) -> tuple[np.ndarray, np.ndarray]:
    (medoids, margin), start = question, panels[0][0].start
    scores = np.concatenate([sums[0] + (sums[1:].min(axis=0) if len(sums) > 1 else 0) for _, sums in panels])
    scores[medoids[(medoids >= start) & (medoids < start + len(scores))] - start] = np.inf
    near = np.flatnonzero((scores <= _reach(scores.min(), margin)) & np.isfinite(scores))
    return near + start, scores[near]
