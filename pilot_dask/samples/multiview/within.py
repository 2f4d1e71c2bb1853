"""The two views of what a sample's cells are like within each state: expression and density.

Both are means over a state's cells, so neither changes when the state merely becomes more common.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.cells.draw import Drawn, mean_proportions
from pilot_dask.cells.landmarks import Landmarks, inverse_root
from pilot_dask.samples.multiview.scaling import Measure, prior_cells, trust_in
from pilot_dask.samples.multiview.tallies import Tallies
from pilot_dask.views import View


@dataclass(frozen=True)
class WithinStates:
    """What the two views learn of a cohort.

    Attributes
    ----------
    whitening
        Takes the features to units of the cells' own spread within the states.
    prior_cells
        How many cells of a state a sample needs for half of their deviation to be trusted.
    state_weights
        The root of each state's mean proportion, so that every cell has the same say.
    landmark_states, landmark_weights
        Each landmark's state, and the state's weight over the root of the landmark's share in it. That is the
        chi-squared distance, in which every landmark has the same noise.
    """

    whitening: np.ndarray
    prior_cells: np.ndarray
    state_weights: np.ndarray
    landmark_states: np.ndarray
    landmark_weights: np.ndarray

    @classmethod
    def learn(cls, tallies: Tallies, landmarks: Landmarks, drawn: Drawn) -> Self:
        whitening = inverse_root(landmarks.covariance)
        totals = tallies.counts.sum(axis=0)
        deviations = _means(tallies) - tallies.sums.sum(axis=0) / totals[:, None]
        squares = np.square(deviations @ whitening).sum(axis=2)
        whitened = landmarks.frame(drawn.values) @ whitening
        cell_variance = np.array([own.var(axis=0).sum() for own in drawn.by_state(whitened)])
        prior = prior_cells(tallies.counts, squares, cell_variance, np.median(tallies.sizes))

        state_weights = np.sqrt(mean_proportions(tallies.counts))
        shares = np.maximum(tallies.soft_counts.sum(axis=0), 1) / totals[landmarks.states]
        return cls(whitening, prior, state_weights, landmarks.states, state_weights[landmarks.states] / np.sqrt(shares))

    def measures(self, tallies: Tallies) -> list[Measure]:
        trust = trust_in(tallies.counts, self.prior_cells)
        means = _means(tallies) @ self.whitening * self.state_weights[:, None]
        feature_states = np.repeat(np.arange(means.shape[1]), means.shape[2])
        shares = tallies.soft_counts / np.maximum(tallies.counts, 1)[:, self.landmark_states]
        return [
            Measure(View.EXPRESSION, means.reshape(len(means), -1), trust[:, feature_states], feature_states),
            Measure(View.DENSITY, shares * self.landmark_weights, trust[:, self.landmark_states], self.landmark_states),
        ]


def _means(tallies: Tallies) -> np.ndarray:
    return tallies.sums / np.maximum(tallies.counts, 1)[:, :, None]
