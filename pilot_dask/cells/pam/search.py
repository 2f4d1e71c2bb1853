"""BUILD, LAB and the swaps of PAM. Each step scores a shortlist of candidates in float64, and that decides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pilot_dask.cells.pam.sums import Assignment, Question, Shortlist
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.kernels.swaps import nearest_two

# Losses within this share of each other are tied: the lowest candidate wins, then the lowest slot.
TIE = 1e-11
RESCORED_AT_ONCE = 64


class Shortlister(Protocol):
    def shortlist(self, question: Question) -> Shortlist: ...


@dataclass(frozen=True)
class Move:
    """Putting a `candidate` in a `slot`: the loss after it, and the candidate's distances to all cells."""

    candidate: int
    slot: int
    loss: float
    distances: np.ndarray


class Search:
    """Finds the best next move from any set of medoids."""

    def __init__(self, tiling: Tiling, shortlister: Shortlister) -> None:
        self.tiling = tiling
        self.shortlister = shortlister

    def build(self, medoids: list[int], k: int, after_step: Callable[[], None] = lambda: None) -> None:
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

    def swap(self, medoids: list[int], after_step: Callable[[float], None] = lambda loss: None) -> np.ndarray:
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

    def _best(self, assignment: Assignment, medoids: list[int], n_slots: int) -> Move | None:
        """The best cell to add (`n_slots` = 0), or to swap for a medoid."""
        shortlist = self.shortlister.shortlist(Question(tuple(medoids), n_slots, assignment))
        is_free = ~np.isin(shortlist.candidates, medoids)
        candidates, scores = shortlist.candidates[is_free], shortlist.scores[is_free]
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


def labels_of(distances: np.ndarray, medoids: list[int]) -> np.ndarray:
    """From medoids x cells. A medoid with a copy among the medoids still has its own cluster."""
    labels = nearest_two(distances)[0]
    labels[medoids] = np.arange(len(medoids))
    return labels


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
