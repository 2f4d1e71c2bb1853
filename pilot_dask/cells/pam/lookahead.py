"""Guessing the search's next steps from a sample of the cells, so that one pass over the matrix serves them all.

A guess only decides which questions are asked early. Each is then answered from all cells and all candidates, and the
search follows those answers alone. So a wrong guess costs another pass, and never changes the medoids.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from pilot_dask.cells.grouped import group_members
from pilot_dask.cells.pam.costs import MOST_TERMS_PER_CELL, Guessing
from pilot_dask.cells.pam.search import Search
from pilot_dask.cells.pam.sums import EVERY_CANDIDATE, Question, RunningSums, Shortlist
from pilot_dask.cells.pam.tiling import Tiling

PIVOTS_PER_MEDOID, PIVOTS_AT_ONCE = 4, 16

# A question's medoids and its number of slots.
_Key: TypeAlias = tuple[tuple[int, ...], int]


class Lookahead:
    """Shortlists for a search that builds `start`, and then makes swaps in its first k, for each of the `ks`."""

    def __init__(self, tiling: Tiling, start: list[int], ks: Sequence[int]) -> None:
        self.tiling = tiling
        self.start = start
        self.ks = ks
        self.sums = RunningSums(tiling)
        self.guessing = Guessing(tiling.n_cells, max(ks))
        self.answers: dict[_Key, Shortlist] = {}
        # The cells that have won a step, if only on a path not taken. They are likely to win again.
        self.winners = np.zeros(0, int)

    def shortlist(self, question: Question) -> Shortlist:
        key = question.medoids, question.n_slots
        if key not in self.answers:
            if self.answers:
                # Some answers were never called for, so a guess was wrong.
                self.guessing = self.guessing.doubled()
                self.answers = {}
            if not self.guessing.pays:
                return self.sums.shortlist(question)
            self._look_ahead(question)
        return self.answers.pop(key)

    def _look_ahead(self, question: Question) -> None:
        scout = _Scout(self.tiling, self.sums, self.guessing, self.winners)
        with suppress(_FarEnoughError):
            self._rehearse(Search(self.tiling, scout), question)
        shortlists = self.sums.answers(f"PAM, checking {len(scout.asked)} steps against all cells")
        self.answers = dict(zip(scout.asked, shortlists))
        self.winners = np.union1d(self.winners, [each.candidates[each.scores.argmin()] for each in shortlists])

    def _rehearse(self, search: Search, question: Question) -> None:
        """The rest of the search, from this question on."""
        medoids = list(question.medoids)
        if question.n_slots:
            search.swap(medoids)
        else:
            search.build(medoids, max(self.ks))
        start = self.start if question.n_slots else medoids
        for k in self.ks:
            if k > question.n_slots:
                search.swap(start[:k])


class _FarEnoughError(Exception):
    """As many questions wait as one pass should take."""


class _Scout:
    """Guesses each shortlist, and leaves its question with the `sums` of all cells."""

    def __init__(self, tiling: Tiling, sums: RunningSums, guessing: Guessing, winners: np.ndarray) -> None:
        self.tiling = tiling
        self.sums = sums
        self.winners = winners
        self.n_candidates = guessing.n_candidates
        self.regions = _regions(tiling, PIVOTS_PER_MEDOID * guessing.k, np.random.default_rng(guessing.effort))
        # At even steps through the regions, so that none has more than its share by luck.
        places = np.linspace(0, tiling.n_cells, guessing.n_sampled, endpoint=False).astype(int)
        self.sampled_sums = RunningSums(tiling, np.unique(np.concatenate(self.regions)[places]))
        self.asked: list[_Key] = []

    def shortlist(self, question: Question) -> Shortlist:
        if self.sums.n_waiting_terms > MOST_TERMS_PER_CELL * self.tiling.n_cells:
            raise _FarEnoughError
        self.sums.ask(question)
        self.asked.append((question.medoids, question.n_slots))
        # The sample ranks all candidates, and all cells rank its leaders.
        scores = self.sampled_sums.shortlist(question, EVERY_CANDIDATE).scores
        scores[list(question.medoids)] = np.inf
        return RunningSums(self.tiling.of_candidates(self._leaders(scores))).shortlist(question)

    def _leaders(self, scores: np.ndarray) -> np.ndarray:
        """Half are the best of all. Half are the best of each region, since the sample may misjudge a whole one."""
        half = math.ceil(self.n_candidates / 2)
        per_region = math.ceil(half / len(self.regions))
        local = [cells[_lowest(scores[cells], per_region)] for cells in self.regions]
        return np.unique(np.concatenate([_lowest(scores, half), *local, self.winners]))


def _regions(tiling: Tiling, n_pivots: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The cells around each of some random pivots, the nearest first."""
    pivots = rng.choice(tiling.n_cells, min(n_pivots, tiling.n_cells), replace=False)
    nearest = np.zeros(tiling.n_cells, int)
    least = np.full(tiling.n_cells, np.inf)
    for start in range(0, len(pivots), PIVOTS_AT_ONCE):
        distances = tiling.exact(pivots[start : start + PIVOTS_AT_ONCE], None)
        is_nearer = distances.min(axis=0) < least
        nearest[is_nearer] = start + distances.argmin(axis=0)[is_nearer]
        least = np.minimum(least, distances.min(axis=0))
    return [cells[np.argsort(least[cells])] for _, cells in group_members(nearest)]


def _lowest(scores: np.ndarray, number: int) -> np.ndarray:
    """The places of so many of the lowest scores. Among equals the first, as in the search."""
    last = min(number, len(scores)) - 1
    contenders = np.flatnonzero(scores <= np.partition(scores, last)[last])
    return contenders[np.argsort(scores[contenders], kind="stable")[:number]]
