"""Would another cohort, or other cells of the same samples, give the same trajectory?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pilot_dask import schema
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.curve import CurveFitter, Shape
from pilot_dask.analysis.distances import correlation, order_agreement
from pilot_dask.analysis.halves import MAX_CHECKED, MOSTLY_SIGNAL, Agreement, Halves, agreement
from pilot_dask.analysis.trajectory import Trajectory
from pilot_dask.verdicts import TrajectoryCheck

FEWEST_PATIENTS = 3
FEWEST_SAMPLES = 5
# How many patients are left out in turn. A tree is dearer to fit.
N_LEFT_OUT = {"line": 10, "tree": 2}
# The mean Spearman correlation that resampled cohorts must keep, and the least that losing one patient may leave.
REPRODUCIBLE = 0.85
WITHOUT_ONE = 0.7


def check_trajectory(
    cloud: Cloud, found: Trajectory, is_start: np.ndarray, splits: Sequence[Halves]
) -> TrajectoryCheck:
    """Without `splits`, sampling noise cannot be excluded: it has a longest axis too, which survives resampling."""
    n_patients = cloud.n_patients
    if n_patients < FEWEST_PATIENTS or len(cloud) < FEWEST_SAMPLES:
        return TrajectoryCheck(failure="few", n_patients=n_patients)
    rows = cloud.representatives(MAX_CHECKED, is_start)
    patients = cloud.patients_of(rows)
    time = found.pseudotime.to_numpy()[rows]
    fitter = CurveFitter(cloud.among(rows), is_start[rows])

    resampled = list(fitter.agreements(found.shape, time, patients))
    without_one, pivotal = _without_one_patient(fitter, found.shape, time, patients)
    check = TrajectoryCheck(
        failure=None,
        n_patients=n_patients,
        resampled=float(np.mean(resampled)),
        resampled_low=float(np.quantile(resampled, 0.025)),
        resampled_high=float(np.quantile(resampled, 0.975)),
        without_one=without_one,
        pivotal_sample=str(cloud.ids[rows[pivotal]]),
    )

    if splits:
        times = [_times_of(halves, found.shape, is_start[halves.rows]) for halves in splits]
        beyond_yield = _mean_agreement(times, None if cloud.n_cells is None else cloud.n_cells[splits[0].rows])
        check = replace(check, halves=beyond_yield.correlation)
        if not _is_signal(beyond_yield):
            return replace(check, failure="yield" if _is_signal(_mean_agreement(times, None)) else "noise")
    if np.mean(resampled) < REPRODUCIBLE:
        return replace(check, failure="unstable")
    if without_one < WITHOUT_ONE:
        return replace(check, failure="one patient")
    return check if splits else replace(check, failure="no cells")


def _without_one_patient(
    fitter: CurveFitter, shape: Shape, time: np.ndarray, patients: np.ndarray
) -> tuple[float, int]:
    """The least that the others keep of their order without one patient, and a sample of that patient.

    Only those who lie furthest out along the trajectory can turn it, so only they are tried.
    """
    leverage = np.bincount(patients, (time - np.median(time)) ** 2)
    outcomes = []
    for patient in np.argsort(-leverage, kind="stable")[: N_LEFT_OUT[shape]]:
        kept = np.flatnonzero(patients != patient)
        again = fitter.fit(shape, kept).depths(fitter.distances[kept])
        outcomes.append((order_agreement(time[kept], again), int(np.argmax(patients == patient))))
    return min(outcomes)


def _times_of(halves: Halves, shape: Shape, is_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each half gets a curve of its own: the whole cohort's has seen the noise of both, so they would agree on it."""
    first, second = (CurveFitter(half, is_start).fit(shape).depths(half) for half in (halves.first, halves.second))
    return first, (second if correlation(first, second) >= 0 else -second)


def _mean_agreement(times: Sequence[tuple[np.ndarray, np.ndarray]], n_cells: np.ndarray | None) -> Agreement:
    each = [agreement(first, second, n_cells) for first, second in times]
    return Agreement(float(np.mean([found.correlation for found in each])), each[0].df)


def _is_signal(found: Agreement) -> bool:
    return found.correlation >= MOSTLY_SIGNAL and found.p < schema.ALPHA
