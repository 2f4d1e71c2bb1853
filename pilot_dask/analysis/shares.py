"""From effects on the scale where abundance is tested to fold changes of a state's share, and back.

The test works on a state's expected logit among a fixed number of cells. That scale flattens for a rare state, whose
count is mostly 0, and stretches for a dominant one. Carrying the effect and both ends of its interval through one
rising curve gives a fold change without that bias, whose interval excludes 0 exactly when p is under 0.05.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pilot_dask.analysis.design import Design
from pilot_dask.kernels.thinning import expected_logits

GRID_POINTS = 161
# A share under so many cells in the whole cohort cannot be told from none. It keeps fold changes finite.
FEWEST_CELLS = 0.5
# The most that a logit is taken to vary among samples.
MAX_VARIANCE = 4.0
# Gauss-Hermite quadrature, for means over a standard normal.
NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
NODE_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True)
class FoldChangeCurves:
    """For each state, points of the rising curve from `effects` to `log2_fcs`. It passes through the origin."""

    effects: np.ndarray
    log2_fcs: np.ndarray

    def log2_fc(self, effects: np.ndarray) -> np.ndarray:
        return np.array([np.interp(*state) for state in zip(effects, self.effects, self.log2_fcs)])

    def effect(self, log2_fc: float) -> np.ndarray:
        return np.array([np.interp(log2_fc, *state) for state in zip(self.log2_fcs, self.effects)])


def fold_change_curves(counts: np.ndarray, logits: np.ndarray, drawn: int, design: Design) -> FoldChangeCurves:
    """`counts` is samples x states, and `logits` states x units, among `drawn` cells. The design tests one column.

    Any such effect is a multiple of the difference between two weighted means of the units: for two levels, their
    means. So the fold change is that multiple of the difference between the log shares that give these two means.
    """
    contrast = design.residuals(design.tested)[:, 0]
    contrast /= contrast @ contrast
    multiple = np.abs(contrast).sum() / 2
    upper = np.maximum(contrast, 0) / multiple
    lower = np.maximum(-contrast, 0) / multiple
    # As the effect varies, the side that is less sure moves more, and this mean of the two stays.
    upper_part = upper @ upper / (upper @ upper + lower @ lower)
    centres = logits @ ((1 - upper_part) * upper + upper_part * lower)

    variances = (_logit_variance(counts, upper, design) + _logit_variance(counts, lower, design)) / 2
    n_cells = design.total(counts).sum()
    expected, log2_shares = _expected_by_share(np.sqrt(variances), drawn, FEWEST_CELLS / n_cells)

    effects, log2_fcs = [], []
    for centre, of_state, log2_share in zip(centres, expected, log2_shares):
        centre = np.clip(centre, of_state[1], of_state[-2])
        # The differences at which either side passes a point of the grid. The curve is straight between them.
        gaps = np.concatenate([(of_state - centre) / upper_part, (centre - of_state) / (1 - upper_part), [0]])
        gaps.sort()
        at_upper = np.interp(centre + upper_part * gaps, of_state, log2_share)
        at_lower = np.interp(centre - (1 - upper_part) * gaps, of_state, log2_share)
        effects.append(gaps)
        log2_fcs.append(at_upper - at_lower)
    return FoldChangeCurves(multiple * np.array(effects), multiple * np.array(log2_fcs))


def _logit_variance(counts: np.ndarray, weights: np.ndarray, design: Design) -> np.ndarray:
    """How much each state's true logit varies among the weighted units' samples, were it normal."""
    by_sample = design.members.T @ (weights / design.sizes[:, 0])
    sizes = counts.sum(axis=1, keepdims=True)
    mean = by_sample @ (counts / np.maximum(sizes, 1))
    # The chance that two cells of a sample are both of the state is the squared share, without the sampling noise.
    mean_square = by_sample @ (counts * (counts - 1) / np.maximum(sizes * (sizes - 1), 1))
    ratio = np.divide(mean_square, mean**2, out=np.ones(len(mean)), where=mean > 0)
    of_log_share = np.log(np.maximum(ratio, 1))
    return np.minimum(of_log_share / np.maximum(1 - mean, 1e-9) ** 2, MAX_VARIANCE)


def _expected_by_share(spreads: np.ndarray, drawn: int, least_share: float) -> tuple[np.ndarray, np.ndarray]:
    """States x grid: the mean expected logit and the log2 mean share, where true logits spread normally."""
    bound = -special.logit(least_share)
    grid = np.linspace(-bound, bound, GRID_POINTS)
    # Drawing from a vast sample is drawing from its shares.
    vast = 1e6 * drawn / least_share
    at_grid = expected_logits(vast * special.expit(np.column_stack([grid, -grid])), drawn)[:, 0]

    logits = grid[:, None] + spreads[:, None, None] * NODES
    expected = np.interp(logits, grid, at_grid) @ NODE_WEIGHTS
    shares = special.expit(logits.clip(-bound, bound)) @ NODE_WEIGHTS
    return expected, np.log2(shares)
