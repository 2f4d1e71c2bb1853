"""BUILD, LAB and FASTPAM1 (Schubert and Rousseeuw 2021) on running sums that stay with their strips.

The sums come from float32 tiles, so they only make a shortlist: the candidates whose score is so near the best that
rounding could hide the difference. Those are scored again in float64, which decides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pilot_dask.cells.pam.strips import Strip
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.engine import Task, share, task
from pilot_dask.kernels.swaps import nearest_two, revise

# Losses within this share of each other are tied: the lowest candidate wins, then the lowest slot.
TIE = 1e-11
# Rounding left in the sums by earlier, larger terms, as a share of the loss when they were last made afresh.
RESIDUE = 2e-7
# Once the loss has fallen to this share of that one, the sums are made afresh.
STALE_SHARE = 0.01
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
    """Putting a `candidate` in a `slot`: the loss after it, and the candidate's distances to all cells."""

    candidate: int
    slot: int
    loss: float
    distances: np.ndarray


@dataclass(frozen=True)
class Margin:
    """How far above the best score rounding may have put a better one: at least so much, and this share of it."""

    least: float
    share: float

    def above(self, best: float) -> float:
        return best + max(self.least, self.share * best)


# Each panel's columns, and their running sums as `kernels.swaps` describes them.
Sums: TypeAlias = list[tuple[range, np.ndarray]]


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
                # Every cell is a copy of a medoid already, so any others will do.
                medoids.extend(np.setdiff1d(np.arange(n), medoids)[: k - len(medoids)].tolist())
            after_step()

    def lab(self, k: int, seed: int) -> list[int]:
        """Linear approximative BUILD: each medoid is the best within a fresh sample of the cells."""
        n = self.tiling.n_cells
        rng = np.random.default_rng(seed)
        sample_size = 2 * (10 + int(np.ceil(np.sqrt(n))))  # twice the paper's
        is_free = np.ones(n, bool)
        nearest = np.full(n, np.inf)
        medoids = []
        for _ in range(k):
            size = min(sample_size, is_free.sum())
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
            medoids[move.slot] = move.candidate
            distances[move.slot] = move.distances
            after_step(move.loss)

    def _distances(self, medoids: list[int]) -> np.ndarray:
        return np.ascontiguousarray(self.tiling.exact(np.array(medoids), None))

    def _start_afresh(self, loss: float) -> None:
        n = self.tiling.n_cells
        self.sums: list[Task | None] = [None] * len(self.tiling.strips)
        # The assignment that the sums stand for. With limits of zero, every term is zero.
        self.summed = Assignment(np.zeros(n, np.int64), np.zeros(n), np.zeros(n))
        self.n_slots = 0
        self.loss_at_start = loss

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
                losses = _losses(distances, assignment, n_slots)
                slot = _first_lowest(losses)
                if best is None or losses[slot] < best.loss * (1 - TIE):
                    best = Move(candidate, slot, losses[slot], distances)
        return best

    def _shortlist(self, now: Assignment, medoids: list[int], n_slots: int) -> tuple[np.ndarray, np.ndarray]:
        loss = now.first.sum()
        # Swaps revise every cell at first, so new sums cost them nothing.
        if n_slots != self.n_slots or loss < STALE_SHARE * self.loss_at_start < np.inf:
            self._start_afresh(loss)
        # Before the first medoid there is no loss to measure rounding by.
        if self.loss_at_start == np.inf:
            self.loss_at_start = loss
        precision = self.tiling.precision
        margin = Margin(precision * loss + RESIDUE * self.loss_at_start if medoids else 0.0, precision)

        revision = share(_revision(self.summed, now, n_slots))
        sums = [task(_revised, strip, old, revision) for strip, old in zip(self.tiling.strips, self.sums)]
        questions = [task(_near_best, each, np.array(medoids, int), margin) for each in sums]
        kept, answers = self.tiling.engine.advance(sums, questions)
        self.sums = list(kept)
        self.summed = now
        self.n_slots = n_slots

        candidates, scores = (np.concatenate(parts) for parts in zip(*answers))
        is_near = scores <= margin.above(scores.min(initial=loss))
        return candidates[is_near], scores[is_near]


def _losses(distances: np.ndarray, assignment: Assignment, n_slots: int) -> np.ndarray:
    """The loss with a candidate at these distances in each slot; without slots, the one loss after adding it."""
    nearest = np.minimum(distances, assignment.first)
    if not n_slots:
        return np.array([nearest.sum()])
    # The cells of the medoid that leaves go to the candidate, or to their second-nearest medoid.
    rises = np.minimum(distances, assignment.second) - nearest
    return nearest.sum() + np.bincount(assignment.slots, rises, n_slots)


def _first_lowest(losses: np.ndarray) -> int:
    return int(np.argmax(losses <= losses.min() + TIE * abs(losses.min())))


def _revision(old: Assignment, new: Assignment, n_slots: int) -> Revision:
    cells = np.flatnonzero((old.first != new.first) | (old.second != new.second) | (old.slots != new.slots))
    if n_slots:
        # Cells of one cluster in a row keep its sums in the fastest cache.
        cells = cells[np.argsort(new.slots[cells].astype(np.uint16), kind="stable")]
    slots = np.column_stack([old.slots[cells], new.slots[cells]])
    limits = np.column_stack([each[cells] for each in (old.first, new.first, old.second, new.second)])
    return Revision(cells, slots, limits, n_slots)


def _revised(strip: Strip, old: Sums | None, revision: Revision) -> Sums:
    panels = []
    for at, (columns, tiles) in enumerate(strip.panels(revision.cells)):
        sums = np.zeros((1 + revision.n_slots, len(columns))) if old is None else old[at][1].copy()
        for tile, lines, which in tiles:
            revise(tile, lines, revision.slots[which], revision.limits[which], sums)
        panels.append((columns, sums))
    return panels


def _near_best(panels: Sums, medoids: np.ndarray, margin: Margin) -> tuple[np.ndarray, np.ndarray]:
    """A strip's own shortlist: the candidates, and their scores."""
    cells = np.arange(panels[0][0].start, panels[-1][0].stop)
    scores = np.concatenate([_scores(sums) for _, sums in panels])
    scores[np.isin(cells, medoids)] = np.inf
    is_near = np.isfinite(scores) & (scores <= margin.above(scores.min()))
    return cells[is_near], scores[is_near]


def _scores(sums: np.ndarray) -> np.ndarray:
    """The loss after adding each candidate or, if there are slots, after its best swap."""
    after_adding, rises = sums[0], sums[1:]
    return after_adding + rises.min(axis=0) if len(rises) else after_adding
