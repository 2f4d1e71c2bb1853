"""Subgroups of samples: Leiden on a nearest-neighbour graph of their distances."""

import random

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.distances import DistancesLike, in_id_order, labelled, mean_to_groups, nearest_neighbours
from pilot_dask.engine import ClientLike
from pilot_dask.errors import InputError
from pilot_dask.kernels.silhouette import silhouettes

NEIGHBOURS = 15
RESOLUTIONS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 1.5)


def subgroups(
    distances: DistancesLike, *, n_subgroups: int | None = None, seed: int = 0, client: ClientLike = None
) -> pd.Series:
    """Group the samples, at the resolution with the best silhouette or into `n_subgroups`.

    Subgroups are named "1", "2", ... from the largest. ``attrs["silhouette"]`` has their mean silhouette:
    under about 0.25 they are cuts through a continuum. The step is small, and runs in the calling process.

    Examples
    --------
    >>> x = np.array([0, 1, 2, 3, 50, 51, 52.0])
    >>> subgroups(np.abs(x[:, None] - x)).tolist()
    ['1', '1', '1', '1', '2', '2', '2']
    """
    return fit_subgroups(*labelled(distances), n_subgroups, seed)


def fit_subgroups(matrix: np.ndarray, ids: pd.Index, n_subgroups: int | None, seed: int) -> pd.Series:
    if n_subgroups is not None and not 1 <= n_subgroups <= len(ids):
        raise InputError(f"Cannot make {n_subgroups} subgroups of {len(ids)} samples.")
    order, matrix = in_id_order(matrix, ids.astype(str))
    labels = _partition(matrix, n_subgroups, seed) if len(ids) > 1 else np.zeros(1, int)

    _, first, labels, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    labels = np.argsort(np.lexsort([first, -sizes]))[labels]
    names = pd.Index([str(at + 1) for at in range(len(sizes))], dtype=object)
    found = pd.Series(pd.Categorical.from_codes(labels[np.argsort(order)], names), ids, name=schema.SUBGROUP)
    found.attrs["silhouette"] = mean_silhouette(matrix, labels)
    return found


def mean_silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    return float(silhouettes(mean_to_groups(distances, labels) * sizes, labels, sizes).mean())


def _partition(distances: np.ndarray, wanted: int | None, seed: int) -> np.ndarray:
    import igraph

    n = len(distances)
    neighbours = nearest_neighbours(distances, min(max(2, n // 5), NEIGHBOURS, n - 1))
    graph = igraph.Graph(
        n, np.column_stack([np.repeat(np.arange(n), neighbours.shape[1]), neighbours.ravel()]).tolist()
    )
    # Mutual neighbours are joined twice as strongly.
    graph.es["weight"] = 1.0
    graph.simplify(combine_edges="sum")

    def leiden(resolution: float) -> np.ndarray:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            return np.array(graph.community_leiden("modularity", "weight", resolution, n_iterations=3).membership)
        finally:
            igraph.set_random_number_generator(random)

    partitions = [leiden(resolution) for resolution in RESOLUTIONS]
    resolution = RESOLUTIONS[-1]
    while wanted and partitions[-1].max() + 1 < wanted:
        resolution *= 2
        partitions.append(leiden(resolution))
    if wanted:
        counts = [labels.max() + 1 for labels in partitions]
        fewest = min(count for count in counts if count >= wanted)
        partitions = [
            _merged(distances, labels, wanted) for labels, count in zip(partitions, counts) if count == fewest
        ]
    split = [labels for labels in partitions if labels.max() > 0] or partitions
    return max(split, key=lambda labels: round(mean_silhouette(distances, labels), 9))


def _merged(distances: np.ndarray, labels: np.ndarray, wanted: int) -> np.ndarray:
    """No resolution may give the wanted number, so the nearest groups of a finer partition are joined."""
    while labels.max() + 1 > wanted:
        between = mean_to_groups(mean_to_groups(distances, labels).T, labels)
        np.fill_diagonal(between, np.inf)
        kept, gone = sorted(np.unravel_index(between.argmin(), between.shape))
        labels = np.where(labels == gone, kept, labels - (labels > gone))
    return labels


def nearest_subgroups(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row of distances to the cohort: the vote of its nearest samples, the nearer the louder."""
    k = int(np.clip(len(labels) // 5, 1, 5))
    nearest = np.argpartition(distances, k - 1, axis=1)[:, :k]
    votes = 1 / np.maximum(np.take_along_axis(distances, nearest, axis=1), 1e-150)
    return (np.eye(labels.max() + 1)[labels[nearest]] * votes[..., None]).sum(axis=1).argmax(axis=1)
