"""What several analyses need of a matrix of distances between samples."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from natsort import index_natsorted
from scipy import linalg

from pilot_dask.io.tables.matrices import read_square

DistancesLike: TypeAlias = pd.DataFrame | np.ndarray
OUTLIER_FACTOR = 3.5


def labelled(distances: DistancesLike) -> tuple[np.ndarray, pd.Index]:
    """The checked matrix, and its ids as the caller gave them."""
    matrix = read_square(
        distances if isinstance(distances, pd.DataFrame) else np.asarray(distances), "the distance matrix"
    )
    return matrix.to_numpy(), distances.index if isinstance(distances, pd.DataFrame) else pd.RangeIndex(len(matrix))


def in_id_order(matrix: np.ndarray, ids: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The order of the ids and the matrix in that order, so that the order of the rows changes no result."""
    order = np.array(index_natsorted(list(ids)))
    return order, matrix if (np.diff(order) == 1).all() else matrix[np.ix_(order, order)]


def nearest_neighbours(distances: np.ndarray, k: int, skip_diagonal: bool = True) -> np.ndarray:
    """Each row's `k` nearest columns, nearest first; ties go to the lower index."""
    found = np.empty((len(distances), k), np.intp)
    for at, row in enumerate(distances):
        near = np.flatnonzero(row <= np.partition(row, k + skip_diagonal - 1)[k + skip_diagonal - 1])
        near = near[near != at] if skip_diagonal else near
        found[at] = near[np.argsort(row[near], kind="stable")[:k]]
    return found


def mean_to_groups(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    members = np.eye(labels.max() + 1)[labels]
    return distances @ (members / np.maximum(members.sum(axis=0), 1))


def isolation(distances: np.ndarray, skip_diagonal: bool = True) -> np.ndarray:
    """Each row's mean distance to its few nearest cohort samples."""
    k = int(np.clip(distances.shape[1] // 5, 1, 5))
    return np.take_along_axis(distances, nearest_neighbours(distances, k, skip_diagonal), axis=1).mean(axis=1)


def outlier_limit(cohort_isolation: np.ndarray) -> float:
    """The isolation past which a sample lies outside the cohort: a robust limit on the log scale."""
    logs = np.log(cohort_isolation[cohort_isolation > 0])
    if not len(logs):
        return 0.0
    spread = 1.4826 * np.median(np.abs(logs - np.median(logs)))
    return float(np.exp(np.median(logs) + max(OUTLIER_FACTOR * spread, np.log(2.5))))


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
    points *= np.where((points**3).sum(axis=0) < 0, -1, 1)
    return np.pad(points, [(0, 0), (0, n_axes - points.shape[1])])
