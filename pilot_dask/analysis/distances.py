"""What several analyses need of a matrix of distances between samples."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg

from pilot_dask.io.tables.matrices import read_square

DistancesLike: TypeAlias = pd.DataFrame | np.ndarray
# An outlier's isolation is this many robust standard deviations above the median's log, and this many times the median.
OUTLIER_DEVIATIONS = 3.5
OUTLIER_RATIO = 2.5
# In multiview's hundreds of coordinates no two samples are close, so even a stranger is not that much further away.
MULTIVIEW_OUTLIER_RATIO = 1.5
MAD_TO_SD = 1.4826
MAX_CLOSE_NEIGHBOURS = 5
ROWS_AT_ONCE = 256


def labelled(distances: DistancesLike) -> tuple[np.ndarray, pd.Index]:
    """The checked matrix, and its ids as the caller gave them."""
    if isinstance(distances, pd.DataFrame):
        return read_square(distances, "the distance matrix").to_numpy(), distances.index
    matrix = read_square(np.asarray(distances), "the distance matrix")
    return matrix.to_numpy(), pd.RangeIndex(len(matrix))


def strips(n_rows: int) -> Iterator[slice]:
    """Runs of rows, for work on the distances whose temporary arrays must stay small."""
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, n_rows, ROWS_AT_ONCE))


def nearest_neighbours(distances: np.ndarray, k: int, skip_diagonal: bool = True) -> np.ndarray:
    """Each row's `k` nearest columns, nearest first; ties go to the lower index."""
    found = np.empty((len(distances), k), np.intp)
    last = k if skip_diagonal else k - 1
    for at, row in enumerate(distances):
        near = np.flatnonzero(row <= np.partition(row, last)[last])
        if skip_diagonal:
            near = near[near != at]
        found[at] = near[np.argsort(row[near], kind="stable")[:k]]
    return found


def n_close_neighbours(n_samples: int) -> int:
    """How many samples count as one's close neighbours: a few, and at most a fifth of a small cohort."""
    return int(np.clip(n_samples // 5, 1, MAX_CLOSE_NEIGHBOURS))


def mean_to_groups(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    members = memberships(labels)
    return distances @ (members / np.maximum(members.sum(axis=0), 1))


def memberships(labels: np.ndarray) -> np.ndarray:
    """Samples x groups, with a 1 for each sample's own."""
    return np.equal.outer(labels, np.arange(labels.max() + 1)).astype(float)


def isolation(distances: np.ndarray) -> np.ndarray:
    """Each row's mean distance to its few nearest cohort samples."""
    k = n_close_neighbours(distances.shape[1])
    return np.partition(distances, k - 1, axis=1)[:, :k].mean(axis=1)


def outlier_limit(cohort_isolation: np.ndarray, is_multiview: bool) -> float:
    """The isolation past which a sample lies outside the cohort: a robust limit on the log scale."""
    logs = np.log(cohort_isolation[cohort_isolation > 0])
    if not len(logs):
        return 0.0
    centre = np.median(logs)
    spread = MAD_TO_SD * np.median(np.abs(logs - centre))
    ratio = MULTIVIEW_OUTLIER_RATIO if is_multiview else OUTLIER_RATIO
    return float(np.exp(centre + max(OUTLIER_DEVIATIONS * spread, np.log(ratio))))


def gower(distances: np.ndarray) -> np.ndarray:
    """The inner products, about their centroid, of points at these distances."""
    inner = distances**2
    inner -= inner.mean(axis=0)
    inner -= inner.mean(axis=1, keepdims=True)
    inner *= -0.5
    return inner


def principal_coordinates(distances: np.ndarray, n_axes: int) -> np.ndarray:
    """Classical multidimensional scaling. Axes that the points do not have are zero."""
    n = len(distances)
    values, vectors = linalg.eigh(gower(distances), subset_by_index=[max(n - n_axes, 0), n - 1])
    points = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]
    return with_columns(points * tail_signs(points), n_axes)


def tail_signs(points: np.ndarray) -> np.ndarray:
    """An eigenvector has no sign of its own. These turn the long tail of each column upwards."""
    skew = ((points - points.mean(axis=0)) ** 3).sum(axis=0)
    return np.where(skew < 0, -1, 1)


def with_columns(points: np.ndarray, n_columns: int) -> np.ndarray:
    """Filled up with columns of zeros."""
    return np.pad(points, [(0, 0), (0, n_columns - points.shape[1])])


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0; equal values share their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - 1) / 2


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, and 0 where either is constant."""
    first = first - first.mean()
    second = second - second.mean()
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / scale) if scale > 0 else 0.0


def order_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation of two orderings, whichever way each runs."""
    return abs(correlation(ranks(first), ranks(second)))
