"""The samples as the trajectory and the subgroups see them: points known by their distances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pilot_dask.analysis.distances import DistancesLike, isolation, labelled, strips

# Mean distances that agree to this many digits tie, so that rounding does not order them.
TIE_DIGITS = 10


@dataclass(frozen=True)
class Cloud:
    """The distances between samples, and what is known of the samples without any label.

    Attributes
    ----------
    lengths
        Where `distances` are chords between unit vectors, the vectors' lengths before that normalisation. Chords
        bend one long cloud into two clumps, so its shape is judged by the straight distances.
    subjects
        Each sample's patient as a number, when some give several samples.
    n_cells
        The number of cells behind each sample.
    """

    distances: np.ndarray
    ids: pd.Index
    lengths: np.ndarray | None = None
    subjects: np.ndarray | None = None
    n_cells: np.ndarray | None = None

    @classmethod
    def of(cls, distances: DistancesLike) -> Self:
        return cls(*labelled(distances))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_patients(self) -> int:
        return len(self) if self.subjects is None else len(np.unique(self.subjects))

    @cached_property
    def order(self) -> np.ndarray:
        """The samples from the most central to the most remote.

        Whatever draws samples or breaks ties works in this order, so names and row order change no result.
        """
        remoteness = self.distances.mean(axis=1)
        remoteness = np.round(remoteness / (remoteness.max() or 1), TIE_DIGITS)
        return np.lexsort([np.array(self.ids.astype(str), str), remoteness])

    def representatives(self, limit: int, is_needed: np.ndarray | None = None) -> np.ndarray:
        """All samples in `order`, or `limit` of them at even steps through it; with one that `is_needed`, if any is."""
        steps = np.linspace(0, len(self) - 1, min(limit, len(self)))
        rows = self.order[steps.round().astype(int)]
        if is_needed is None or is_needed[rows].any():
            return rows
        return np.append(rows, self.order[is_needed[self.order]][:1])

    def patients_of(self, rows: np.ndarray) -> np.ndarray:
        """The patients of these samples, numbered as they first appear among them."""
        return np.arange(len(rows)) if self.subjects is None else pd.factorize(self.subjects[rows])[0]

    def isolation(self) -> np.ndarray:
        """Each sample's mean straight distance to its few nearest. Chords are bounded, so by them none lies far out."""
        everyone = np.arange(len(self))
        found = np.empty(len(self))
        for strip in strips(len(self)):
            rows = everyone[strip]
            distances = self.between(rows, everyone)
            distances[np.arange(len(rows)), rows] = np.inf
            found[strip] = isolation(distances)
        return found

    def among(self, rows: np.ndarray) -> np.ndarray:
        return self.between(rows, rows)

    def between(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The straight distances from some samples to others."""
        chords = self.distances[np.ix_(rows, columns)]
        return chords if self.lengths is None else straightened(chords, self.lengths[rows], self.lengths[columns])


def straightened(chords: np.ndarray, row_lengths: np.ndarray, column_lengths: np.ndarray) -> np.ndarray:
    """The distances between vectors of these lengths whose directions are `chords` apart, by the law of cosines."""
    squared = chords**2
    squared *= row_lengths[:, None]
    squared *= column_lengths
    squared += (row_lengths[:, None] - column_lengths) ** 2
    return np.sqrt(squared, out=squared)
