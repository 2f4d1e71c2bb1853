"""Telling differences between samples from the luck of which cells were caught.

Each sample's cells are split in two at random. What is real shows in both halves, and sampling noise does not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pilot_dask.analysis.distances import correlation

# The controls of a larger cohort use this many of its samples.
MAX_CHECKED = 400
# Halves that correlate by a third make a whole that is half signal, by the Spearman-Brown formula.
MOSTLY_SIGNAL = 1 / 3
# The curve that stands for the effect of cell numbers gains a term with every so many samples, up to a cubic.
SAMPLES_PER_TERM = 12
MAX_TERMS = 3
# Numbers of cells that differ by less than this factor are taken for equal.
UNEQUAL_YIELD = 1.5


@dataclass(frozen=True)
class Halves:
    """The straight distances between the samples `rows`, once from each half of their cells."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class Agreement:
    """The correlation of a quantity between the halves, and its degrees of freedom."""

    correlation: float
    df: int

    @property
    def p(self) -> float:
        """Two-sided, as each half's axis has a direction of its own."""
        if self.df < 1:
            return 1.0
        return float(special.betainc(self.df / 2, 0.5, max(1 - self.correlation**2, 0)))


def agreement(first: np.ndarray, second: np.ndarray, n_cells: np.ndarray | None) -> Agreement:
    """How well two measurements of the samples agree, beyond what the numbers of cells explain.

    A sample with few cells lacks the rare states in both its halves, which is no biology. It also scatters more, so
    it weighs less.
    """
    n = len(first)
    if n_cells is None or n_cells.max() < UNEQUAL_YIELD * n_cells.min():
        return Agreement(correlation(first, second), n - 2)
    n_terms = min(1 + n // SAMPLES_PER_TERM, MAX_TERMS)
    precision = np.sqrt(np.minimum(n_cells, np.median(n_cells)))[:, None]
    log_cells = np.log(n_cells)
    basis = precision * np.vander(log_cells - log_cells.mean(), n_terms + 1)
    values = precision * np.column_stack([first, second])
    coefficients, _, rank, _ = np.linalg.lstsq(basis, values, rcond=None)
    residuals = values - basis @ coefficients
    return Agreement(correlation(*residuals.T), n - int(rank) - 1)
