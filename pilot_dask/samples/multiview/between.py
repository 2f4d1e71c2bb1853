"""The two views of how a sample's cells are divided between the states: composition and transport."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from pilot_dask.cells.draw import mean_proportions
from pilot_dask.engine import Engine
from pilot_dask.kernels.chance import row_keys
from pilot_dask.samples.multiview.scaling import Measure, prior_cells, trust_in
from pilot_dask.samples.multiview.tallies import Tallies
from pilot_dask.samples.pilot import is_uniform, prior_of, smoothed
from pilot_dask.samples.transport import emd
from pilot_dask.views import NO_STATE, View

# In cells of a small sample.
PSEUDOCOUNT = 1.0
# A small sample has this quantile of the samples' sizes. One failed sample never is the measure of a cohort.
SMALL = 0.1
# Transport is solved to so many of the cohort's samples, which keeps its cost linear in the samples.
N_ANCHORS = 64
# The later axes each describe one anchor, and would set the anchors apart from the other samples.
N_AXES = 16
# An eigenvalue under this share of the largest cost is rounding.
ROUNDING = 1e-10


@dataclass(frozen=True)
class BetweenStates:
    """What the two views learn of a cohort.

    Attributes
    ----------
    small_size
        The number of cells of a small sample. Shares that it cannot resolve are not told apart in any sample, or the
        rare states would sort the samples by their size.
    prior_cells
        How many cells a sample needs for half of its deviation to be trusted.
    prior, cost
        PILOT's pseudocounts and its cost between states.
    anchors, axes
        Some samples' proportions, and the map from the distances to those to principal coordinates.
    """

    small_size: np.ndarray
    prior_cells: np.ndarray
    prior: np.ndarray
    cost: np.ndarray
    anchors: np.ndarray
    axes: np.ndarray

    @classmethod
    def learn(cls, tallies: Tallies, prior_weight: float, cost: np.ndarray, engine: Engine) -> Self:
        small_size = np.quantile(tallies.sizes, SMALL, method="higher")
        prior = prior_of(tallies.counts, prior_weight)
        order = np.argsort(row_keys(np.ascontiguousarray(tallies.counts)), kind="stable")
        anchors = smoothed(tallies.counts[order[:N_ANCHORS]], prior)
        axes = _principal_axes(_transport_distances(anchors, anchors, cost, engine), cost.max())
        return cls(np.asarray(small_size), _prior_cells(tallies, small_size), prior, cost, anchors, axes)

    def measures(self, tallies: Tallies, engine: Engine) -> list[Measure]:
        trust = trust_in(tallies.sizes, self.prior_cells)
        distances = _transport_distances(smoothed(tallies.counts, self.prior), self.anchors, self.cost, engine)
        return [
            Measure(View.COMPOSITION, self._log_ratios(tallies), trust, np.arange(len(self.cost))),
            Measure(View.TRANSPORT, distances @ self.axes, trust, np.full(self.axes.shape[1], NO_STATE)),
        ]

    def _log_ratios(self, tallies: Tallies) -> np.ndarray:
        sizes = np.maximum(tallies.sizes, 1)
        shares = tallies.counts / sizes
        padded = shares + PSEUDOCOUNT / self.small_size
        # The log of a noisy share is too low on average, by half its relative variance.
        logs = np.log(padded) + shares / sizes / padded**2 / 2
        return logs - logs.mean(axis=1, keepdims=True)


def _prior_cells(tallies: Tallies, small_size: float) -> np.ndarray:
    """To first order, a log-ratio is the mean over the cells of an indicator of the state over its padded share."""
    units = mean_proportions(tallies.counts) + PSEUDOCOUNT / small_size
    overall = tallies.counts.sum(axis=0) / tallies.counts.sum()
    squares = (((tallies.counts / tallies.sizes - overall) / units) ** 2).sum(axis=1, keepdims=True)
    cell_variance = (overall * (1 - overall) / units**2).sum(keepdims=True)
    return prior_cells(tallies.sizes, squares, cell_variance, np.median(tallies.sizes))


def _transport_distances(proportions: np.ndarray, anchors: np.ndarray, cost: np.ndarray, engine: Engine) -> np.ndarray:
    if is_uniform(cost):
        return cdist(proportions, anchors, "cityblock") / 2
    return emd(proportions, anchors, cost, engine)


def _principal_axes(distances: np.ndarray, top_cost: float) -> np.ndarray:
    """Classical scaling of the roots of the anchors' distances, as a map that places any sample (Gower 1968).

    The coordinates come out as if the largest cost were 1.
    """
    centred = distances - distances.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(-centred / 2)
    leading = np.flatnonzero(variances > ROUNDING * top_cost)[::-1][:N_AXES]
    return -vectors[:, leading] / np.sqrt(variances[leading] * top_cost) / 2
