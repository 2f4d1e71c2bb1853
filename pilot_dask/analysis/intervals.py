"""How sure each sample's pseudotime and subgroup are, given that the cells and the patients could have been others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.curve import Curve, CurveFitter
from pilot_dask.analysis.distances import correlation
from pilot_dask.analysis.subgroups import nearest_subgroups
from pilot_dask.analysis.trajectory import Trajectory

LIMITS = (0.05, 0.95)
# More resamples of the cells than this take the refitted curves in turn.
MAX_REFITS = {"line": 200, "tree": 20}


@dataclass(frozen=True)
class Uncertainty:
    """Each sample's 90% interval of pseudotime, and the share of resamples that stay in its subgroup."""

    low: np.ndarray
    high: np.ndarray
    stability: np.ndarray


@dataclass(frozen=True)
class AlignedCurve:
    """A refitted curve, whose depths `slope` and `intercept` put on the scale of the cohort's pseudotime."""

    curve: Curve
    slope: float
    intercept: float

    def times(self, distances: np.ndarray) -> np.ndarray:
        return (self.slope * self.curve.depths(distances) + self.intercept).clip(0, 1)


def aligned_refits(cloud: Cloud, found: Trajectory, is_start: np.ndarray, n_resamples: int) -> list[AlignedCurve]:
    """Curves of resampled patients, each giving the cohort the direction, mean and spread of its own pseudotime."""
    anchors = found.curve.anchors
    time = found.pseudotime.to_numpy()[anchors]
    fitter = CurveFitter(cloud.among(anchors), is_start[anchors])
    n_refits = min(n_resamples, MAX_REFITS[found.shape])
    aligned = []
    for curve in fitter.refits(found.shape, cloud.patients_of(anchors), n_refits):
        depths = curve.depths(fitter.distances)
        slope = np.copysign(time.std() / (depths.std() or 1), correlation(time, depths))
        aligned.append(AlignedCurve(curve, slope, time.mean() - slope * depths.mean()))
    return aligned


def uncertainty(
    found: Trajectory, subgroups: np.ndarray, refits: list[AlignedCurve], resamples: Iterable[np.ndarray]
) -> Uncertainty:
    """Each of the `resamples` has the distances from all samples, with their cells drawn again, to the anchors."""
    anchors = found.curve.anchors
    times = []
    stays = []
    for at, distances in enumerate(resamples):
        times.append(refits[at % len(refits)].times(distances))
        # A resample is always near its own sample, which therefore has no vote.
        distances[anchors, np.arange(len(anchors))] = np.inf
        stays.append(nearest_subgroups(distances, subgroups[anchors]) == subgroups)
    low, high = np.quantile(times, LIMITS, axis=0, method="weibull")
    time = found.pseudotime.to_numpy()
    return Uncertainty(np.minimum(low, time), np.maximum(high, time), np.mean(stays, axis=0))
