"""The samples' distances, made ready for many PERMANOVAs without a second large matrix."""

from dataclasses import dataclass

import numpy as np

from pilot_dask.analysis.design import Design
from pilot_dask.analysis.distances import gower
from pilot_dask.analysis.permanova import Permanova, permanova, permanova_of_factors

# Above so many samples, the leading principal coordinates stand for the distances.
MAX_FOR_GRAM, N_FACTORS = 3_000, 128
# Each round of subspace iteration is one pass over the distances, in blocks of so many numbers.
ROUNDS, BLOCK_SIZE = 3, 2**22


@dataclass(frozen=True)
class Geometry:
    """The samples' inner products; or their factors, with the squared length that each sample has `outside` them."""

    matrix: np.ndarray
    outside: np.ndarray | None = None

    def permanova(self, design: Design, permutations: int, seed: int, n_cells: np.ndarray | None = None) -> Permanova:
        if self.outside is None:
            return permanova(self.matrix, design, permutations, seed, n_cells)
        return permanova_of_factors(self.matrix, design, permutations, seed, n_cells, self.outside)


def geometry_of(distances: np.ndarray) -> Geometry:
    n_samples = len(distances)
    if n_samples <= MAX_FOR_GRAM:
        return Geometry(gower(distances))

    mapped = np.random.default_rng(0).normal(size=(n_samples, N_FACTORS))
    for _ in range(ROUNDS):
        basis = np.linalg.qr(mapped - mapped.mean(axis=0))[0]
        mapped = _gram_times(distances, basis)
    values, rotation = np.linalg.eigh(basis.T @ mapped)
    factors = basis @ rotation * np.sqrt(np.maximum(values, 0))

    mean_squares = np.einsum("ij,ij->i", distances, distances, dtype=float) / n_samples
    to_centroid = mean_squares - mean_squares.mean() / 2
    return Geometry(factors, to_centroid - (factors**2).sum(axis=1))


def geometry_of_counts(counts: np.ndarray) -> Geometry:
    """For samples x states that have no distances: their standardised shares.

    Unlike a logarithm, a share's mean does not depend on the number of cells.
    """
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    spreads = shares.std(axis=0)
    return Geometry(shares / np.where(spreads > 1e-12, spreads, np.inf), np.zeros(len(counts)))


def _gram_times(distances: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`gower(distances) @ columns`, a block of rows at a time."""
    centred = columns - columns.mean(axis=0)
    step = max(BLOCK_SIZE // len(distances), 1)
    product = np.vstack([distances[start : start + step] ** 2 @ centred for start in range(0, len(distances), step)])
    return -0.5 * (product - product.mean(axis=0))
