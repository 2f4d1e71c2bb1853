"""Communities of samples: the consensus of many Leiden runs on their nearest-neighbour graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from pilot_dask.analysis.design import renumbered
from pilot_dask.analysis.distances import mean_to_groups, memberships, n_close_neighbours, nearest_neighbours

MAX_NEIGHBOURS = 15
N_STARTS = 12
# Keeps an outlier joined to its neighbours.
FAINTEST_EDGE = 1e-6
EDGE_DIGITS = 6


@dataclass(frozen=True)
class NeighbourGraph:
    """`weights` is symmetric. Edges fade with their length, and mutual neighbours are joined twice."""

    distances: np.ndarray
    weights: sparse.csr_array

    @classmethod
    def of(cls, distances: np.ndarray) -> Self:
        n = len(distances)
        k = min(max(2, n // 5), MAX_NEIGHBOURS, n - 1)
        neighbours = nearest_neighbours(distances, k)
        spans = np.take_along_axis(distances, neighbours, axis=1)
        widths = spans[:, min(n_close_neighbours(n), k - 1)]
        scales = widths[:, None] * widths[neighbours]
        exponents = np.divide(spans**2, scales, out=np.where(spans > 0, np.inf, 0.0), where=scales > 0)
        # Rounded, so that the last digits of the distances cannot send Leiden another way.
        strengths = np.maximum(np.exp(-exponents).round(EDGE_DIGITS), FAINTEST_EDGE)
        directed = sparse.csr_array((strengths.ravel(), (np.arange(n).repeat(k), neighbours.ravel())), (n, n))
        return cls(distances, directed + directed.T)

    def consensus(self, resolution: float = 1.0) -> np.ndarray:
        """Leiden once more, with each edge weighed by the share of the starts that kept its ends together.

        That is the consensus of Lancichinetti and Fortunato (2012). The starts have fixed seeds.
        """
        import igraph
        import leidenalg

        edges = sparse.triu(self.weights).tocoo()
        graph = igraph.Graph(len(self.distances), np.column_stack([edges.row, edges.col]).tolist())

        def leiden(weights: np.ndarray, seed: int) -> np.ndarray:
            partition = leidenalg.find_partition(
                graph,
                leidenalg.RBConfigurationVertexPartition,
                weights=weights.tolist(),
                resolution_parameter=resolution,
                seed=seed,
            )
            return np.array(partition.membership)

        starts = np.array([leiden(edges.data, seed) for seed in range(N_STARTS)])
        together = (starts[:, edges.row] == starts[:, edges.col]).mean(axis=0)
        return leiden(edges.data * together, N_STARTS)

    def closest_pairs(self, labels: np.ndarray) -> Iterator[tuple[int, int]]:
        """All pairs of communities: first the most tightly joined for their size, then the nearest."""
        members = memberships(labels)
        links = members.T @ (self.weights @ members)
        volumes = links.sum(axis=0)
        tightness = links / np.outer(volumes, volumes)
        remoteness = mean_to_groups(mean_to_groups(self.distances, labels).T, labels)
        first, second = np.triu_indices(len(volumes), 1)
        for at in np.lexsort([remoteness[first, second], -tightness[first, second]]):
            yield first[at], second[at]


def joined(labels: np.ndarray, first: int, second: int) -> np.ndarray:
    """With two groups made one, and numbered from 0 again."""
    return renumbered(np.where(labels == second, first, labels))
