"""The view of where the cells lie: which states are side by side, and how common each niche is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.cells.surroundings import Surroundings, usual_ratios
from pilot_dask.samples.multiview.between import PSEUDOCOUNT, SMALL
from pilot_dask.samples.multiview.scaling import Measure
from pilot_dask.views import NO_STATE, View

# A pair with this many contacts keeps half of its deviation from the cohort.
PRIOR_CONTACTS = 20


@dataclass(frozen=True)
class Spatial:
    """What the view learns of a cohort.

    Attributes
    ----------
    usual
        Each pair's ratio of observed to expected contacts. A sample with few is shrunk to this, and not to chance,
        or a state that merely became rarer would seem to have changed its neighbours.
    small_size
        The number of cells of a small sample, as in `BetweenStates`.
    scales
        These give the contacts and the niches equal voices.
    """

    usual: np.ndarray
    small_size: np.ndarray
    scales: np.ndarray

    @classmethod
    def learn(cls, surroundings: Surroundings) -> Self:
        usual = usual_ratios(surroundings.observed, surroundings.expected)
        sizes = surroundings.niches.sum(axis=1)
        small_size = np.asarray(np.quantile(sizes[sizes > 0], SMALL, method="higher"))
        blocks = cls(usual, small_size, np.ones(2))._blocks(surroundings)
        spreads = np.array([np.sqrt(block[sizes > 0].var(axis=0).sum()) for block in blocks])
        return cls(usual, small_size, 1 / np.where(spreads > 0, spreads, np.inf))

    def measure(self, surroundings: Surroundings) -> Measure:
        values = np.hstack([block * scale for block, scale in zip(self._blocks(surroundings), self.scales)])
        has_cells = surroundings.niches.any(axis=1, keepdims=True)
        return Measure(View.SPATIAL, values, has_cells.astype(float), np.full(values.shape[1], NO_STATE))

    def _blocks(self, surroundings: Surroundings) -> tuple[np.ndarray, np.ndarray]:
        usual = self.usual * surroundings.expected
        contacts = np.log((surroundings.observed + PRIOR_CONTACTS) / (usual + PRIOR_CONTACTS))
        shares = surroundings.niches / np.maximum(surroundings.niches.sum(axis=1, keepdims=True), 1)
        logs = np.log(shares + PSEUDOCOUNT / self.small_size)
        return contacts, logs - logs.mean(axis=1, keepdims=True)
