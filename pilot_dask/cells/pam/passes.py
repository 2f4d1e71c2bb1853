"""One pass over the matrix, which adds up the terms of many questions and reads each one's answer from the sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from pilot_dask.cells.pam.strips import FLOAT32_SUMS, TILE_ROWS, Strip, Tiles
from pilot_dask.engine.progress import tell_share_done
from pilot_dask.kernels.swaps import add_terms


@dataclass(frozen=True)
class Terms:
    """Each adds min(d, high) - min(d, low) to one of the `rows` of the sums, where d is its cell's distance to a
    candidate and `limits` has (high, low)."""

    cells: np.ndarray
    rows: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, is_wanted: np.ndarray, rows: np.ndarray, high: np.ndarray, low: np.ndarray) -> Self:
        """From four values for each cell."""
        cells = np.flatnonzero(is_wanted)
        limits = np.empty((len(cells), 2), np.float32)
        limits[:, 0] = high[cells]
        limits[:, 1] = low[cells]
        return cls(cells.astype(np.int32), rows[cells], limits)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.cells for part in parts]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.limits for part in parts]),
        )


class Reader(Protocol):
    """Makes an answer of the sums: one for each panel of `columns`, and then one of those."""

    def read(self, columns: np.ndarray, sums: np.ndarray) -> Any: ...

    def merged(self, parts: Sequence[Any]) -> Any: ...


@dataclass(frozen=True)
class Revision:
    """How one question changes the sums: its `changes`, among those of the whole pass, are added to these `rows`.

    If it `is_fresh`, the sums start from `n_rows` of zeros. If it `is_aside`, the next question does not see it.
    """

    n_rows: int
    rows: np.ndarray
    changes: slice
    reader: Reader
    is_fresh: bool
    is_aside: bool


@dataclass(frozen=True)
class Pass:
    """The terms of several revisions, tile by tile. Here a term's cell is a place in `cells`."""

    cells: np.ndarray
    terms: Terms
    first_terms: np.ndarray
    revisions: Sequence[Revision]
    dtype: type

    @classmethod
    def of(cls, terms: Terms, revisions: Sequence[Revision], cells: np.ndarray, precision: float) -> Self:
        """`cells` are those that have terms, in the order in which to visit them."""
        place_of_cell = np.empty(cells.max(initial=0) + 1, np.int32)
        place_of_cell[cells] = np.arange(len(cells))
        places = place_of_cell[terms.cells]
        # NumPy sorts narrow integers by their digits, in linear time.
        tiles = (places // TILE_ROWS).astype(np.uint16)
        order = np.lexsort([terms.rows.astype(np.min_scalar_type(revisions[-1].changes.stop)), tiles])
        in_order = Terms(places[order], terms.rows[order], terms.limits[order])
        first_terms = np.append(0, np.bincount(tiles).cumsum())
        return cls(cells, in_order, first_terms, revisions, np.float32 if precision >= FLOAT32_SUMS else np.float64)


# Each panel's running sums, as `kernels.swaps` describes them, and the strip's answer to each question of the pass.
Answered: TypeAlias = tuple[list[np.ndarray], list[Any]]


def revised(strip: Strip, old: Answered | None, plan: Pass) -> Answered:
    panels = []
    by_revision: list[list[Any]] = [[] for _ in plan.revisions]
    for at, (columns, tiles) in enumerate(strip.panels(plan.cells)):
        changes = _changes(len(columns), tiles, plan)
        running = np.zeros((0, len(columns))) if old is None else old[0][at]
        for revision, answers in zip(plan.revisions, by_revision):
            sums = np.zeros((revision.n_rows, len(columns))) if revision.is_fresh else running.copy()
            sums[revision.rows] += changes[revision.changes]
            answers.append(revision.reader.read(columns, sums))
            if not revision.is_aside:
                running = sums
        panels.append(running)
        tell_share_done(len(panels) / len(strip.columns))
    return panels, [revision.reader.merged(parts) for revision, parts in zip(plan.revisions, by_revision)]


def answers_of(answered: Answered) -> list[Any]:
    return answered[1]


def _changes(width: int, tiles: Tiles, plan: Pass) -> np.ndarray:
    """What each revision adds to each of its rows."""
    changes = np.zeros((plan.revisions[-1].changes.stop, width))
    subtotal: np.ndarray = np.zeros(width, plan.dtype)
    terms = plan.terms
    for tile, lines, which in tiles:
        own = slice(plan.first_terms[which.start // TILE_ROWS], plan.first_terms[-(-which.stop // TILE_ROWS)])
        add_terms(tile, lines, which.start, terms.cells[own], terms.rows[own], terms.limits[own], subtotal, changes)
    return changes
