"""The two views of what a sample's cells are like within each state: expression and density.

Both are means over a state's cells, so neither changes when the state merely becomes more common. Expression also has
the mean over all states, since a disease often moves them alike, and that shows in a sample too small for any one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.cells.draw import Drawn, mean_proportions
from pilot_dask.cells.landmarks import Landmarks, inverse_root
from pilot_dask.samples.multiview.scaling import Measure, prior_cells, trust_in
from pilot_dask.samples.multiview.tallies import Tallies
from pilot_dask.views import NO_STATE, View


@dataclass(frozen=True)
class WithinStates:
    """What the two views learn of a cohort.

    Attributes
    ----------
    whitening
        Takes the features to units of the cells' own spread within the states.
    state_means
        States x features: the typical sample's whitened means.
    prior_cells
        How many cells of a state a sample needs for half of their deviation to be trusted.
    state_weights
        A state's say, their square, grows with the root of its mean proportion: halfway between the same say for
        every cell, which would drown a rare state, and for every state.
    landmark_states, landmark_weights
        Each landmark's state, and the state's weight over the root of the landmark's share in it. That is the
        chi-squared distance, in which every landmark has the same noise.
    """

    whitening: np.ndarray
    state_means: np.ndarray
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

        trust = trust_in(tallies.counts, prior)[:, :, None]
        state_means = (trust * _means(tallies)).sum(axis=0) / trust.sum(axis=0) @ whitening
        says = np.sqrt(mean_proportions(tallies.counts))
        state_weights = np.sqrt(says / says.sum())
        shares = np.maximum(tallies.soft_counts.sum(axis=0), 1) / totals[landmarks.states]
        landmark_weights = state_weights[landmarks.states] / np.sqrt(shares)
        return cls(whitening, state_means, prior, state_weights, landmarks.states, landmark_weights)

    def measures(self, tallies: Tallies) -> list[Measure]:
        return [self._expression(tallies), self._density(tallies)]

    def _expression(self, tallies: Tallies) -> Measure:
        deviations = _means(tallies) @ self.whitening - self.state_means
        shared = np.einsum("lk,lkd->ld", tallies.counts, deviations) / np.maximum(tallies.sizes, 1)
        deviations *= self.state_weights[:, None]
        n_samples, n_states, n_features = deviations.shape
        values = np.hstack([deviations.reshape(n_samples, -1), shared])
        trust = trust_in(np.hstack([tallies.counts, tallies.sizes]), self.prior_cells)
        states = np.append(np.arange(n_states), NO_STATE)
        return Measure(View.EXPRESSION, values, trust.repeat(n_features, axis=1), states.repeat(n_features))

    def _density(self, tallies: Tallies) -> Measure:
        state_sizes = tallies.counts[:, self.landmark_states]
        values = tallies.soft_counts / np.maximum(state_sizes, 1) * self.landmark_weights
        return Measure(View.DENSITY, values, trust_in(state_sizes, self.prior_cells), self.landmark_states)


def _means(tallies: Tallies) -> np.ndarray:
    return tallies.sums / np.maximum(tallies.counts, 1)[:, :, None]
