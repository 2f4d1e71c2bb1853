"""The running sums from which FASTPAM1 (Schubert and Rousseeuw 2021) reads every candidate's score.

The sums stay with their strips. They come from float32 tiles, so they only make a shortlist: the candidates whose
score is so near the best that rounding could hide the difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pilot_dask.cells.pam.passes import Pass, Reader, Revision, Terms, answers_of, revised
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.engine import Task, share, task

# Rounding left in the sums by earlier, larger terms, as a share of the loss when they were last made afresh: at least
# so much, and this share of the tiles' own precision.
RESIDUE, RESIDUE_OF_PRECISION = 2e-7, 0.25
# Once the loss has fallen to this share of that one, the sums are made afresh.
STALE_SHARE = 0.01


@dataclass(frozen=True)
class Assignment:
    """Each cell's nearest medoid slot, and its distances to that medoid and to the next."""

    slots: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class Question:
    """Which cell is best to add to the `medoids` (`n_slots` = 0), or to swap for one of them?"""

    medoids: tuple[int, ...]
    n_slots: int
    assignment: Assignment


@dataclass(frozen=True)
class Shortlist:
    """Candidates, in rising order, and the loss after adding each or, if there are slots, after its best swap."""

    candidates: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Margin:
    """Reads the shortlist: the scores within `least` of the best, or within this `share` of it."""

    least: float
    share: float

    def read(self, columns: np.ndarray, sums: np.ndarray) -> Shortlist:
        after_adding, rises = sums[0], sums[1:]
        return self._near_best(columns, after_adding + rises.min(axis=0) if len(rises) else after_adding)

    def merged(self, parts: Sequence[Shortlist]) -> Shortlist:
        candidates = np.concatenate([part.candidates for part in parts])
        return self._near_best(candidates, np.concatenate([part.scores for part in parts]))

    def _near_best(self, candidates: np.ndarray, scores: np.ndarray) -> Shortlist:
        best = scores.min()
        is_near = scores <= best + max(self.least, self.share * best)
        return Shortlist(candidates[is_near], scores[is_near])


EVERY_CANDIDATE = Margin(np.inf, 0.0)


class RunningSums:
    """Revises only what changed since the last question. Questions wait until one pass answers them all.

    The sums are over all cells, or over a `sample` of them.
    """

    def __init__(self, tiling: Tiling, sample: np.ndarray | None = None) -> None:
        self.tiling = tiling
        self.sample = sample
        self.sums: list[Task | None] = [None] * len(tiling.strips)
        # What the sums stand for, once the questions that wait have been answered.
        self.summed: Assignment | None = None
        self.n_slots = 0
        self.loss_at_start = np.inf
        self.waiting: list[Revision] = []
        self.terms: list[Terms] = []
        self.clusters = np.zeros(0, int)

    @property
    def n_waiting_terms(self) -> int:
        return sum(len(terms.cells) for terms in self.terms)

    def shortlist(self, question: Question, margin: Margin | None = None) -> Shortlist:
        self.ask(question, margin)
        return self.answers()[-1]

    def ask(self, question: Question, margin: Margin | None = None) -> None:
        """Without a `margin`, the shortlist is sure to hold the best candidate."""
        now = question.assignment
        if self.sample is not None:
            now = Assignment(now.slots[self.sample], now.first[self.sample], now.second[self.sample])
        loss = now.first.sum()
        before = self.summed
        is_stale = loss < STALE_SHARE * self.loss_at_start < np.inf
        # Swaps revise every cell at first, so new sums cost them little.
        is_fresh = is_stale or question.n_slots != self.n_slots
        if before is None or is_fresh:
            # With limits of zero, every term is zero.
            before = Assignment(now.slots, np.zeros(len(now.slots)), np.zeros(len(now.slots)))
            is_fresh = True
        # Before the first medoid there is no loss to measure rounding by.
        if is_fresh or self.loss_at_start == np.inf:
            self.loss_at_start = loss

        terms = _terms_between(before, now, question.n_slots)
        self._queue(terms, 1 + question.n_slots, margin or self._margin(loss), is_fresh, is_aside=False)
        self.summed = now
        self.n_slots = question.n_slots
        self.clusters = question.assignment.slots

    def ask_by_cluster(self, labels: np.ndarray, is_member: np.ndarray, reader: Reader) -> None:
        """For sums whose row c has each cell's distances to the members of cluster c."""
        terms = Terms.of(is_member, labels, np.full(len(labels), np.inf), np.zeros(len(labels)))
        self._queue(terms, labels.max() + 1, reader, is_fresh=True, is_aside=True)
        self.clusters = labels

    def answers(self, label: str | None = None) -> list[Any]:
        """To the questions that wait, in their order."""
        readers = [revision.reader for revision in self.waiting]
        plan = share(self._plan())
        answered = [task(revised, strip, old, plan) for strip, old in zip(self.tiling.strips, self.sums)]
        kept, by_strip = self.tiling.engine.advance(answered, [task(answers_of, each) for each in answered], label)
        self.sums = list(kept)
        return [reader.merged(parts) for reader, parts in zip(readers, zip(*by_strip))]

    def _margin(self, loss: float) -> Margin:
        precision = self.tiling.precision
        residue = max(RESIDUE, RESIDUE_OF_PRECISION * precision) * self.loss_at_start
        return Margin(precision * loss + residue if loss < np.inf else 0.0, precision)

    def _queue(self, terms: Terms, n_rows: int, reader: Reader, is_fresh: bool, is_aside: bool) -> None:
        """Only the rows that change get a place among the changes of the pass."""
        is_changed = np.bincount(terms.rows, minlength=1) > 0
        start = self.waiting[-1].changes.stop if self.waiting else 0
        changes = slice(start, start + is_changed.sum())
        self.waiting.append(Revision(n_rows, np.flatnonzero(is_changed), changes, reader, is_fresh, is_aside))
        places = (start - 1 + is_changed.cumsum()).astype(np.int32)
        cells = terms.cells if self.sample is None else self.sample[terms.cells]
        self.terms.append(Terms(cells, places[terms.rows], terms.limits))

    def _plan(self) -> Pass:
        """Takes over the questions that wait."""
        terms, revisions = Terms.joined(self.terms), self.waiting
        self.terms, self.waiting = [], []
        cells = np.flatnonzero(np.bincount(terms.cells))
        # Cells of one cluster have their terms in the same few rows.
        cells = cells[np.argsort(self.clusters[cells].astype(np.uint16), kind="stable")]
        return Pass.of(terms, revisions, cells, self.tiling.precision)


def _terms_between(old: Assignment, new: Assignment, n_slots: int) -> Terms:
    """Those that turn the sums of one assignment into the sums of another."""
    has_new_first = old.first != new.first
    after_adding = Terms.of(has_new_first, np.zeros_like(new.slots), new.first, old.first)
    if not n_slots:
        return after_adding
    has_moved = has_new_first | (old.slots != new.slots)
    # The commonest case is that only the second-nearest medoid has changed.
    staying = Terms.of(~has_moved & (old.second != new.second), 1 + new.slots, new.second, old.second)
    leaving = Terms.of(has_moved & (old.first != old.second), 1 + old.slots, old.first, old.second)
    joining = Terms.of(has_moved, 1 + new.slots, new.second, new.first)
    return Terms.joined([after_adding, staying, leaving, joining])
