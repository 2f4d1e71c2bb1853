"""What every view goes through: it is centred, shrunk where cells are few, and scaled to its weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.views import View

# Each view's total variance. Transport reads the same counts as composition, so it has half a voice.
WEIGHTS = {View.COMPOSITION: 1.0, View.TRANSPORT: 0.5, View.EXPRESSION: 1.0, View.DENSITY: 1.0, View.SPATIAL: 1.0}
# Every view's values are free of units, and of the order of 1. Differences this small are rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Measure:
    """One view of some samples.

    Attributes
    ----------
    values
        Samples x columns.
    trust
        From 0 to 1, for each value or each sample: how much of its deviation from the cohort is no accident of
        which cells were caught.
    state
        Each column's state, or `NO_STATE`.
    """

    view: View
    values: np.ndarray
    trust: np.ndarray
    state: np.ndarray


@dataclass(frozen=True)
class Scaling:
    """For each column of the views that vary in the cohort: its view, state, centre and factor."""

    view: np.ndarray
    state: np.ndarray
    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def learn(cls, measures: Sequence[Measure]) -> Self:
        views, states, centres, factors = [np.zeros(0, str)], [np.zeros(0, int)], [np.zeros(0)], [np.zeros(0)]
        for measure in measures:
            # About this centre the shrunk deviations sum to 0.
            centre = (measure.trust * measure.values).sum(axis=0) / measure.trust.sum(axis=0)
            length = np.linalg.norm(measure.trust * (measure.values - centre))
            if length > ROUNDING:
                views.append(np.full(len(centre), measure.view.value))
                states.append(measure.state)
                centres.append(centre)
                factors.append(np.full(len(centre), np.sqrt(WEIGHTS[measure.view] * len(measure.values)) / length))
        return cls(*map(np.concatenate, (views, states, centres, factors)))

    def coordinates(self, measures: Sequence[Measure]) -> np.ndarray:
        coordinates = np.empty((len(measures[0].values), len(self.view)))
        for measure in measures:
            is_own = self.view == measure.view.value
            if is_own.any():
                coordinates[:, is_own] = measure.trust * (measure.values - self.centre[is_own]) * self.factor[is_own]
        return coordinates


def trust_in(sizes: np.ndarray, prior_cells: np.ndarray) -> np.ndarray:
    """The share of a mean's deviation to keep, when the cohort counts as `prior_cells` more cells of each sample."""
    return sizes / (sizes + prior_cells)


def prior_cells(sizes: np.ndarray, squares: np.ndarray, cell_variance: np.ndarray, most: float) -> np.ndarray:
    """The variance of the cells within a sample over that between the samples, by the method of moments.

    `sizes` and `squares` are samples x populations: the number of cells, and the squared deviation of their mean from
    that of all samples' cells. `cell_variance` is that of one cell of each population, whatever its sample.
    """
    totals = np.maximum(sizes.sum(axis=0), 1)
    n_samples = np.maximum(np.count_nonzero(sizes, axis=0), 1)
    by_chance = ((n_samples - 1) * cell_variance).sum()
    # The expected excess over chance is this many times the variance between the samples.
    multiple = (totals - (sizes**2).sum(axis=0) / totals - (n_samples - 1)).sum()
    between = ((sizes * squares).sum() - by_chance) / max(multiple, 1)
    within = np.average(cell_variance, weights=totals) - between
    # Where the samples hardly differ, the ratio is ill determined, and has no bound of its own.
    ratio = within / between if between > 0 else most
    return np.asarray(np.clip(ratio, 1, max(most, 1)))
