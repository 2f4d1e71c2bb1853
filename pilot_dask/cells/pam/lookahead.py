"""Guessing the search's next steps from a sample of the cells, so that one pass over the matrix serves them all.

A guess only decides which questions are asked early. Each is then answered from all cells and all candidates, and the
search follows those answers alone. So a wrong guess costs another pass, and never changes the medoids.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from pilot_dask.cells.pam.costs import MOST_TERMS_PER_CELL, Guessing
from pilot_dask.cells.pam.guesses import Guesser
from pilot_dask.cells.pam.search import Search, labels_of
from pilot_dask.cells.pam.silhouette import ask_silhouettes
from pilot_dask.cells.pam.sums import Question, RunningSums, Shortlist
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.engine.progress import Progress

# A question's medoids and its number of slots.
_Key: TypeAlias = tuple[tuple[int, ...], int]


class Lookahead:
    """Shortlists for a search that builds `start`, and then makes swaps in its first k, for each of the `ks`.

    The same pass can give the `silhouettes` of the medoids at which the swaps are guessed to end.
    """

    def __init__(self, tiling: Tiling, start: list[int], ks: Sequence[int], wants_silhouettes: bool) -> None:
        self.tiling = tiling
        self.start = start
        self.ks = ks
        self.wants_silhouettes = wants_silhouettes
        self.sums = RunningSums(tiling)
        self.guessing = Guessing(tiling.n_cells, max(ks))
        self.answers: dict[_Key, Shortlist] = {}
        self.silhouettes: dict[tuple[int, ...], np.ndarray] = {}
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
        guesser = Guesser(self.tiling, self.guessing, self.winners)
        ends: dict[tuple[int, ...], np.ndarray] = {}
        with self.tiling.engine.progress("PAM, guessing ahead", None) as progress, suppress(_FarEnoughError):
            scout = _Scout(guesser, self.sums, progress)
            search = Search(self.tiling, scout)
            for medoids in self._starts(search, question):
                distances = search.swap(medoids)
                if self.wants_silhouettes:
                    ends[tuple(medoids)] = labels_of(distances, medoids)
        for labels in ends.values():
            ask_silhouettes(self.sums, labels)

        answers = self.sums.answers(f"PAM, checking {len(scout.asked)} steps against all cells")
        self.answers = dict(zip(scout.asked, answers))
        self.silhouettes |= zip(ends, answers[len(scout.asked) :])
        winners = [each.candidates[each.scores.argmin()] for each in self.answers.values()]
        self.winners = np.union1d(self.winners, winners)

    def _starts(self, search: Search, question: Question) -> list[list[int]]:
        """The medoids from which swaps remain to be made, for each k."""
        medoids = list(question.medoids)
        if question.n_slots:
            return [medoids, *(self.start[:k] for k in self.ks if k > question.n_slots)]
        search.build(medoids, max(self.ks))
        return [medoids[:k] for k in self.ks]


class _FarEnoughError(Exception):
    """As many questions wait as one pass should take."""


@dataclass
class _Scout:
    """Guesses each shortlist, and leaves its question with the `sums` of all cells."""

    guesser: Guesser
    sums: RunningSums
    progress: Progress
    asked: list[_Key] = field(default_factory=list)

    def shortlist(self, question: Question) -> Shortlist:
        if self.sums.n_waiting_terms > MOST_TERMS_PER_CELL * self.sums.tiling.n_cells:
            raise _FarEnoughError
        self.sums.ask(question)
        self.asked.append((question.medoids, question.n_slots))
        self.progress.advance()
        return self.guesser.shortlist(question)
