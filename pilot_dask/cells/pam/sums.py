"""The running sums from which FASTPAM1 (Schubert and Rousseeuw 2021) reads every candidate's score.

The sums stay with their strips. They come from float32 tiles, so they only make a shortlist: the candidates whose
score is so near the best that rounding could hide the difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from pilot_dask.cells.pam.strips import FLOAT32_SUMS, TILE_ROWS, Strip, Tiles
from pilot_dask.cells.pam.tiling import Tiling
from pilot_dask.engine import Task, share, task
from pilot_dask.kernels.swaps import add_terms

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

    def among(self, cells: np.ndarray) -> "Assignment":
        return Assignment(self.slots[cells], self.first[cells], self.second[cells])


@dataclass(frozen=True)
class Question:
    """Which cell is best to add to the `medoids` (`n_slots` = 0), or to swap for one of them?"""

    medoids: tuple[int, ...]
    n_slots: int
    assignment: Assignment


@dataclass(frozen=True)
class Margin:
    """How far above the best score rounding may have put a better one: at least so much, and this share of it."""

    least: float
    share: float

    def keeps(self, scores: np.ndarray) -> np.ndarray:
        best = scores.min()
        return np.flatnonzero(scores <= best + max(self.least, self.share * best))


EVERY_CANDIDATE = Margin(np.inf, 0.0)


@dataclass(frozen=True)
class Shortlist:
    """Candidates, in rising order, and their scores."""

    candidates: np.ndarray
    scores: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence[Self], margin: Margin) -> Self:
        scores = np.concatenate([part.scores for part in parts])
        kept = margin.keeps(scores)
        return cls(np.concatenate([part.candidates for part in parts])[kept], scores[kept])


@dataclass(frozen=True)
class _Terms:
    """Each adds min(d, high) - min(d, low) to one of the `rows` of the sums, where d is its cell's distance to a
    candidate and `limits` has (high, low)."""

    cells: np.ndarray
    rows: np.ndarray
    limits: np.ndarray


@dataclass(frozen=True)
class _Revision:
    """How one question changes the sums: its `changes`, among those of the whole pass, are added to these `rows`."""

    is_fresh: bool
    n_slots: int
    rows: np.ndarray
    changes: slice
    margin: Margin


@dataclass(frozen=True)
class _Pass:
    """The terms of several revisions, tile by tile. Here a term's cell is a place in `cells`."""

    cells: np.ndarray
    terms: _Terms
    first_terms: np.ndarray
    revisions: Sequence[_Revision]
    dtype: type


# Each panel's running sums, as `kernels.swaps` describes them, and the strip's answer to each question of the pass.
_Answered: TypeAlias = tuple[list[np.ndarray], list[Shortlist]]


class RunningSums:
    """Revises only what changed since the last question. One pass over the tiles can answer many questions.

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
        self.waiting: list[_Revision] = []
        self.terms: list[_Terms] = []

    @property
    def n_waiting_terms(self) -> int:
        return sum(len(terms.cells) for terms in self.terms)

    def shortlist(self, question: Question, margin: Margin | None = None) -> Shortlist:
        self.ask(question, margin)
        return self.answers()[-1]

    def ask(self, question: Question, margin: Margin | None = None) -> None:
        """Without a `margin`, the answer is sure to hold the best candidate."""
        now = question.assignment if self.sample is None else question.assignment.among(self.sample)
        loss = now.first.sum()
        before = self.summed
        # Swaps revise every cell at first, so new sums cost them nothing.
        is_fresh = question.n_slots != self.n_slots or loss < STALE_SHARE * self.loss_at_start < np.inf
        if before is None or is_fresh:
            # With limits of zero, every term is zero.
            before = Assignment(now.slots, np.zeros(len(now.slots)), np.zeros(len(now.slots)))
            is_fresh = True
        # Before the first medoid there is no loss to measure rounding by.
        if is_fresh or self.loss_at_start == np.inf:
            self.loss_at_start = loss

        terms = _terms_between(before, now, question.n_slots)
        is_changed = np.bincount(terms.rows, minlength=1) > 0
        start = self.waiting[-1].changes.stop if self.waiting else 0
        changes = slice(start, start + is_changed.sum())
        margin = margin or self._margin(loss)
        self.waiting.append(_Revision(is_fresh, question.n_slots, np.flatnonzero(is_changed), changes, margin))
        changed_rows = (start - 1 + is_changed.cumsum()).astype(np.int32)
        self.terms.append(_Terms(terms.cells, changed_rows[terms.rows], terms.limits))
        self.summed = now
        self.n_slots = question.n_slots

    def answers(self, label: str | None = None) -> list[Shortlist]:
        """To the questions that wait, in their order."""
        revisions = self.waiting
        plan = share(self._plan())
        answered = [task(_revised, strip, old, plan) for strip, old in zip(self.tiling.strips, self.sums)]
        kept, by_strip = self.tiling.engine.advance(answered, [task(_shortlists, each) for each in answered], label)
        self.sums = list(kept)
        return [Shortlist.merged(parts, revision.margin) for revision, parts in zip(revisions, zip(*by_strip))]

    def _margin(self, loss: float) -> Margin:
        precision = self.tiling.precision
        residue = max(RESIDUE, RESIDUE_OF_PRECISION * precision) * self.loss_at_start
        return Margin(precision * loss + residue if loss < np.inf else 0.0, precision)

    def _plan(self) -> _Pass:
        """Takes over the questions that wait."""
        assert self.summed is not None
        terms = _joined(self.terms)
        revisions = self.waiting
        self.waiting, self.terms = [], []

        n_cells = len(self.summed.slots)
        cells = np.flatnonzero(np.bincount(terms.cells, minlength=n_cells))
        # Cells of one cluster have their terms in the same few rows.
        cells = cells[np.argsort(self.summed.slots[cells].astype(np.uint16), kind="stable")]
        place_of_cell = np.empty(n_cells, np.int32)
        place_of_cell[cells] = np.arange(len(cells))
        places = place_of_cell[terms.cells]
        tiles = (places // TILE_ROWS).astype(np.uint16)
        # NumPy sorts small integers by their digits, in linear time.
        order = np.lexsort([terms.rows.astype(np.min_scalar_type(revisions[-1].changes.stop)), tiles])
        first_terms = np.append(0, np.bincount(tiles).cumsum())
        return _Pass(
            cells if self.sample is None else self.sample[cells],
            _Terms(places[order], terms.rows[order], terms.limits[order]),
            first_terms,
            revisions,
            np.float32 if self.tiling.precision >= FLOAT32_SUMS else np.float64,
        )


def _terms_between(old: Assignment, new: Assignment, n_slots: int) -> _Terms:
    """Those that turn the sums of one assignment into the sums of another."""

    def terms(is_wanted: np.ndarray, rows: np.ndarray, high: np.ndarray, low: np.ndarray) -> _Terms:
        cells = np.flatnonzero(is_wanted)
        limits = np.empty((len(cells), 2), np.float32)
        limits[:, 0], limits[:, 1] = high[cells], low[cells]
        return _Terms(cells.astype(np.int32), rows[cells], limits)

    has_new_first = old.first != new.first
    after_adding = terms(has_new_first, np.zeros_like(new.slots), new.first, old.first)
    if not n_slots:
        return after_adding
    has_moved = has_new_first | (old.slots != new.slots)
    # The commonest case is that only the second-nearest medoid has changed.
    staying = terms(~has_moved & (old.second != new.second), 1 + new.slots, new.second, old.second)
    leaving = terms(has_moved & (old.first != old.second), 1 + old.slots, old.first, old.second)
    joining = terms(has_moved, 1 + new.slots, new.second, new.first)
    return _joined([after_adding, staying, leaving, joining])


def _joined(parts: Sequence[_Terms]) -> _Terms:
    return _Terms(
        np.concatenate([part.cells for part in parts]),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.limits for part in parts]),
    )


def _revised(strip: Strip, old: _Answered | None, plan: _Pass) -> _Answered:
    panels = []
    by_revision: list[list[Shortlist]] = [[] for _ in plan.revisions]
    for at, (columns, tiles) in enumerate(strip.panels(plan.cells)):
        changes = _changes(columns, tiles, plan)
        sums = np.zeros(0) if old is None else old[0][at].copy()
        for revision, shortlists in zip(plan.revisions, by_revision):
            if revision.is_fresh:
                sums = np.zeros((1 + revision.n_slots, len(columns)))
            sums[revision.rows] += changes[revision.changes]
            scores = _scores(sums)
            kept = revision.margin.keeps(scores)
            shortlists.append(Shortlist(columns[kept], scores[kept]))
        panels.append(sums)
    return panels, [Shortlist.merged(parts, revision.margin) for revision, parts in zip(plan.revisions, by_revision)]


def _changes(columns: np.ndarray, tiles: Tiles, plan: _Pass) -> np.ndarray:
    """What each revision adds to each of its rows."""
    changes = np.zeros((plan.revisions[-1].changes.stop, len(columns)))
    subtotal = np.zeros(len(columns), plan.dtype)
    terms = plan.terms
    for tile, lines, which in tiles:
        own = slice(plan.first_terms[which.start // TILE_ROWS], plan.first_terms[-(-which.stop // TILE_ROWS)])
        add_terms(tile, lines, which.start, terms.cells[own], terms.rows[own], terms.limits[own], subtotal, changes)
    return changes


def _scores(sums: np.ndarray) -> np.ndarray:
    """The loss after adding each candidate or, if there are slots, after its best swap."""
    after_adding, rises = sums[0], sums[1:]
    return after_adding + rises.min(axis=0) if len(rises) else after_adding


def _shortlists(answered: _Answered) -> list[Shortlist]:
    return answered[1]
