"""Subgroups of samples: communities of their neighbour graph that a real gap parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis import gaps
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.communities import NeighbourGraph, joined
from pilot_dask.analysis.distances import (
    DistancesLike,
    memberships,
    n_close_neighbours,
    nearest_neighbours,
    principal_coordinates,
    strips,
)
from pilot_dask.analysis.halves import MAX_CHECKED, MOSTLY_SIGNAL, Halves, agreement
from pilot_dask.engine import ClientLike
from pilot_dask.errors import InputError
from pilot_dask.kernels.silhouette import silhouettes
from pilot_dask.verdicts import SubgroupCheck

# A larger cohort's communities are found among this many of its samples, and the others join their neighbours.
MAX_CLUSTERED = 1500
# Two groups differ in yield if the typical samples of one have this many times the cells of those of the other.
YIELD_RATIO = 1.5
TYPICAL = (0.25, 0.75)
# The samples group by patient if this share of them have a sample of their own patient as their nearest.
OWN_PATIENT_SHARE = 0.75
# Stands in for a distance of 0, whose vote would be infinite.
TINY = 1e-150


def subgroups(
    distances: DistancesLike, *, n_subgroups: int | None = None, seed: int = 0, client: ClientLike = None
) -> pd.Series:
    """Group the samples where gaps part them. Samples that form one continuous cloud all get the subgroup "1".

    Parameters
    ----------
    distances
        A square matrix, indexed by sample id.
    n_subgroups
        Cut the samples into this many groups, whether or not gaps part them.
    seed
        Draws the continuous clouds that the gaps are compared with.
    client
        Accepted like everywhere; this step is small and runs in the calling process.

    Returns
    -------
    pandas.Series
        "1", "2", ... from the largest. Its ``attrs`` have the `verdict` (``found``, ``not found`` or
        ``cannot tell``), the `p` of the deepest gap, and the mean `silhouette`.

    Examples
    --------
    >>> x = np.array([0, 1, 2, 3, 50, 51, 52.0])
    >>> subgroups(np.abs(x[:, None] - x)).tolist()
    ['1', '1', '1', '1', '2', '2', '2']
    >>> x = np.arange(30.0)
    >>> subgroups(np.abs(x[:, None] - x)).attrs["verdict"]
    'not found'
    """
    cloud = Cloud.of(distances)
    codes, check = fit_subgroups(cloud, n_subgroups, [], seed)
    found = as_subgroups(codes, cloud.ids)
    found.attrs = {"verdict": str(check.verdict), "p": check.p, "silhouette": mean_silhouette(cloud.distances, codes)}
    return found


def as_subgroups(codes: np.ndarray, ids: pd.Index) -> pd.Series:
    names = pd.Index([str(code + 1) for code in range(codes.max() + 1)], dtype=object)
    return pd.Series(pd.Categorical.from_codes(codes, names), ids, name=schema.SUBGROUP)


def fit_subgroups(
    cloud: Cloud, n_subgroups: int | None, splits: Sequence[Halves], seed: int
) -> tuple[np.ndarray, SubgroupCheck]:
    """Each sample's subgroup, from 0 for the largest. Groups that fail their control stay only if asked for."""
    check, labels = _parted_by_gaps(cloud, n_subgroups, seed)
    if check.failure is None:
        check = _against_artefacts(check, cloud, labels, splits)
    if check.failure is not None and n_subgroups is None:
        labels = np.zeros(len(cloud), int)
    return _by_size(cloud, labels), check


def cut_into(cloud: Cloud, n_groups: int) -> np.ndarray:
    """Each sample's group among exactly `n_groups`, whether or not gaps part them."""
    if not 1 <= n_groups <= len(cloud):
        raise InputError(f"Cannot make {n_groups} subgroups of {len(cloud)} samples.")
    if n_groups == 1:
        return np.zeros(len(cloud), int)
    if n_groups == len(cloud):
        return np.argsort(cloud.order)
    rows = cloud.representatives(max(MAX_CLUSTERED, n_groups))
    graph = NeighbourGraph.of(cloud.among(rows))
    resolution = 1.0
    labels = graph.consensus(resolution)
    while labels.max() + 1 < n_groups:
        resolution *= 2
        labels = graph.consensus(resolution)
    while labels.max() + 1 > n_groups:
        labels = joined(labels, *next(graph.closest_pairs(labels)))
    return _for_all(cloud, rows, labels)


def _parted_by_gaps(cloud: Cloud, n_subgroups: int | None, seed: int) -> tuple[SubgroupCheck, np.ndarray]:
    labels = cut_into(cloud, 1 if n_subgroups is None else n_subgroups)
    check = SubgroupCheck(failure=None, n_patients=cloud.n_patients)
    if len(cloud) < 2 * gaps.FEWEST_PATIENTS or check.n_patients < gaps.FEWEST_PATIENTS:
        return replace(check, failure="few"), labels

    checked = cloud.representatives(MAX_CHECKED)
    test = gaps.compare_with_one_cloud(_scatter(cloud, checked), np.random.default_rng(seed))
    check = replace(check, p=test.p)
    without_gaps = replace(check, failure="patient" if _groups_by_patient(cloud, checked) else "continuum")
    if test.p > gaps.LEVEL:
        return without_gaps, labels

    rows = cloud.representatives(MAX_CLUSTERED)
    scatter = _scatter(cloud, rows)
    if n_subgroups is not None:
        labels[rows] = _bounded_by_gaps(labels[rows], scatter)
        members = [np.flatnonzero(labels[rows] == group) for group in range(n_subgroups)]
        are_parted = n_subgroups > 1 and all(scatter.are_parted(*pair, test) for pair in combinations(members, 2))
        return (check if are_parted else replace(check, failure="asked")), labels
    graph = NeighbourGraph.of(cloud.among(rows))
    parted = _bounded_by_gaps(_joined_unless_parted(graph, scatter, test), scatter)
    return (check, _for_all(cloud, rows, parted)) if parted.any() else (without_gaps, labels)


def _scatter(cloud: Cloud, rows: np.ndarray) -> gaps.Scatter:
    points = principal_coordinates(cloud.among(rows), min(gaps.N_AXES, len(rows) - 1))
    return gaps.Scatter(points, cloud.patients_of(rows))


def _joined_unless_parted(graph: NeighbourGraph, scatter: gaps.Scatter, test: gaps.GapTest) -> np.ndarray:
    """Join the consensus communities, the closest first, until a gap parts every two."""
    labels = graph.consensus()
    while True:
        for first, second in graph.closest_pairs(labels):
            if not scatter.are_parted(np.flatnonzero(labels == first), np.flatnonzero(labels == second), test):
                labels = joined(labels, first, second)
                break
        else:
            return labels


def _bounded_by_gaps(labels: np.ndarray, scatter: gaps.Scatter) -> np.ndarray:
    """A community can straddle a gap, as when a patient's treated and untreated samples are neighbours."""
    labels = labels.copy()
    for first, second in combinations(np.unique(labels), 2):
        lower, upper = scatter.sides_of_gap(np.flatnonzero(labels == first), np.flatnonzero(labels == second))
        labels[lower] = first
        labels[upper] = second
    return labels


def _groups_by_patient(cloud: Cloud, rows: np.ndarray) -> bool:
    patients = cloud.patients_of(rows)
    nearest = nearest_neighbours(cloud.among(rows), 1)[:, 0]
    return bool(np.mean(patients[nearest] == patients) >= OWN_PATIENT_SHARE)


def _against_artefacts(
    check: SubgroupCheck, cloud: Cloud, labels: np.ndarray, splits: Sequence[Halves]
) -> SubgroupCheck:
    """Few cells make gaps of their own: between samples with none of a rare state and with one, say."""
    if cloud.n_cells is None:
        return check
    if _differ_in_yield(cloud.n_cells, labels):
        return replace(check, failure="yield")
    if not splits:
        return check
    shows_in_halves = np.mean([_agreement_of(halves, labels, cloud.n_cells) for halves in splits]) >= MOSTLY_SIGNAL
    # The groups were found in the sum of the halves, so even noise would show in both a little.
    is_structured = any(_share_an_axis(halves, labels.max() + 1, cloud.n_cells) for halves in splits)
    return check if shows_in_halves and is_structured else replace(check, failure="noise")


def _differ_in_yield(n_cells: np.ndarray, labels: np.ndarray) -> bool:
    """Whether of every two groups, one has clearly more cells."""
    typical = sorted(np.quantile(n_cells[labels == group], TYPICAL).tolist() for group in np.unique(labels))
    return all(YIELD_RATIO * smaller[1] <= larger[0] for smaller, larger in pairwise(typical))


def _agreement_of(halves: Halves, labels: np.ndarray, n_cells: np.ndarray) -> float:
    """Between the halves, of each sample's position on the line from the other subgroups to the largest."""
    is_largest = labels[halves.rows] == np.bincount(labels).argmax()
    towards_largest = np.where(is_largest, -1 / max(is_largest.sum(), 1), 1 / max((~is_largest).sum(), 1))
    first = halves.first**2 @ towards_largest
    second = halves.second**2 @ towards_largest
    return agreement(first, second, n_cells[halves.rows]).correlation


def _share_an_axis(halves: Halves, n_axes: int, n_cells: np.ndarray) -> bool:
    """Whether the longest axis of one half is among the `n_axes` longest of the other, which noise does not do."""
    longest = principal_coordinates(halves.first, 1)[:, 0]
    others = principal_coordinates(halves.second, n_axes).T
    return any(agreement(longest, other, n_cells[halves.rows]).p * n_axes < schema.ALPHA for other in others)


def _for_all(cloud: Cloud, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The labels of the samples `rows`, and for each other sample the vote of its nearest among them."""
    everyone = np.empty(len(cloud), int)
    everyone[rows] = labels
    others = np.setdiff1d(np.arange(len(cloud)), rows)
    for strip in strips(len(others)):
        everyone[others[strip]] = nearest_subgroups(cloud.between(others[strip], rows), labels)
    return everyone


def _by_size(cloud: Cloud, labels: np.ndarray) -> np.ndarray:
    """Numbered from the largest; of equally large ones, that with the most central sample comes first."""
    _, first_seen, sizes = np.unique(labels[cloud.order], return_index=True, return_counts=True)
    return np.argsort(np.lexsort([first_seen, -sizes]))[labels]


def mean_silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    return float(silhouettes(distances @ memberships(labels), labels, np.bincount(labels)).mean())


def nearest_subgroups(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row of distances to the cohort: the vote of its nearest samples, the nearer the louder."""
    k = n_close_neighbours(len(labels))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    votes = 1 / np.maximum(np.take_along_axis(distances, nearest, axis=1), TINY)
    return (memberships(labels)[nearest] * votes[..., None]).sum(axis=1).argmax(axis=1)
