"""Guessing a step's best candidate: a sample of the cells ranks all candidates, and all cells rank its leaders."""

import math

import numpy as np

from pilot_dask.cells.grouped import group_members
from pilot_dask.cells.pam.costs import Guessing
from pilot_dask.cells.pam.sums import EVERY_CANDIDATE, Question, RunningSums, Shortlist
from pilot_dask.cells.pam.tiling import Tiling

PIVOTS_PER_MEDOID, PIVOTS_AT_ONCE = 4, 16
# The shares of the leaders that are the best in the sample, and the best once its known errors are taken out.
PLAIN, CORRECTED = 1 / 8, 1 / 8
# The others have not been tried yet: the best of all such, and the best of each region.
UNTRIED, REGIONAL = 1 / 2, 1 / 4
# A guess need not allow for the worst that rounding can do, only for what it usually does.
USUAL_ROUNDING = 2e-7


class Guesser:
    """The `favourites` are among the leaders in every step."""

    def __init__(self, tiling: Tiling, guessing: Guessing, favourites: np.ndarray) -> None:
        self.tiling = tiling
        self.n_leaders = guessing.n_candidates
        self.favourites = favourites
        self.regions = _regions(tiling, PIVOTS_PER_MEDOID * guessing.k, np.random.default_rng(guessing.effort))
        # At even steps through the regions, so that none has more than its share by luck.
        places = np.linspace(0, tiling.n_cells, guessing.n_sampled, endpoint=False).astype(int)
        self.sample = np.unique(np.concatenate(self.regions)[places])
        self.sampled_sums = RunningSums(tiling, self.sample)
        # By how much the sample misjudged each candidate when that was last tried.
        self.errors = np.full(tiling.n_cells, np.nan)

    def shortlist(self, question: Question) -> Shortlist:
        if question.n_slots != self.sampled_sums.n_slots:
            self.errors[:] = np.nan
        # Changes of the loss are compared, since the sample's own loss is off by the same for all candidates.
        nearest = question.assignment.first if question.medoids else np.zeros(self.tiling.n_cells)
        in_sample = self.sampled_sums.shortlist(question, EVERY_CANDIDATE).scores - nearest[self.sample].sum()
        estimates = in_sample * self.tiling.n_cells / len(self.sample)
        estimates[list(question.medoids)] = np.inf

        leaders = self._leaders(estimates)
        scores = RunningSums(self.tiling.of_candidates(leaders)).shortlist(question, EVERY_CANDIDATE).scores
        self.errors[leaders] = scores - nearest.sum() - estimates[leaders]
        is_best = scores <= scores.min() + USUAL_ROUNDING * abs(scores.min())
        return Shortlist(leaders[is_best], scores[is_best])

    def _leaders(self, estimates: np.ndarray) -> np.ndarray:
        """Late swaps gain less than the sample errs, so each step also tries candidates that no earlier one did."""
        is_untried = np.isnan(self.errors)
        corrected = np.where(is_untried, np.inf, estimates + self.errors)
        untried = np.where(is_untried, estimates, np.inf)
        per_region = REGIONAL * self.n_leaders / len(self.regions)
        leaders = [
            _lowest(estimates, PLAIN * self.n_leaders),
            _lowest(corrected, CORRECTED * self.n_leaders),
            _lowest(untried, UNTRIED * self.n_leaders),
            *(cells[_lowest(untried[cells], per_region)] for cells in self.regions),
            self.favourites[np.isfinite(estimates[self.favourites])],
        ]
        return np.unique(np.concatenate(leaders))


def _regions(tiling: Tiling, n_pivots: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The cells around each of some random pivots, the nearest first."""
    pivots = rng.choice(tiling.n_cells, min(n_pivots, tiling.n_cells), replace=False)
    nearest = np.zeros(tiling.n_cells, int)
    least = np.full(tiling.n_cells, np.inf)
    for start in range(0, len(pivots), PIVOTS_AT_ONCE):
        distances = tiling.exact(pivots[start : start + PIVOTS_AT_ONCE], None)
        is_nearer = distances.min(axis=0) < least
        nearest[is_nearer] = start + distances.argmin(axis=0)[is_nearer]
        least = np.minimum(least, distances.min(axis=0))
    return [cells[np.argsort(least[cells], kind="stable")] for _, cells in group_members(nearest)]


def _lowest(scores: np.ndarray, number: float) -> np.ndarray:
    """The places of up to so many of the lowest finite scores. Among equals the first, as in the search."""
    count = min(math.ceil(number), len(scores))
    contenders = np.flatnonzero(np.isfinite(scores) & (scores <= np.partition(scores, count - 1)[count - 1]))
    return contenders[np.argsort(scores[contenders], kind="stable")[:count]]
