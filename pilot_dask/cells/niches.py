"""Niches: kinds of neighbourhood, as k-means clusters of the roots of each cell's shares of neighbours."""

import numpy as np
import pandas as pd

from pilot_dask.cells.neighbours import NOBODY, neighbour_shares

N_NICHES = 12
N_DRAWN = 20_000
ROWS_AT_ONCE = 2**16
# An odd number with well mixed bits, by which two words of neighbours become one key.
MIXER = np.uint64(0x9E3779B97F4A7C15)


def learn_niches(neighbours: np.ndarray, samples: np.ndarray, n_states: int) -> np.ndarray:
    """Niches x states: the centres, the commonest first. Every sample counts alike, and the cells' order not at all."""
    from sklearn.cluster import KMeans

    is_placed = neighbours[:, 0] != NOBODY
    kinds, examples = _distinct(neighbours[is_placed])
    samples = samples[is_placed]
    weights = np.bincount(kinds, 1 / np.bincount(samples)[samples])
    # Evenly spaced steps through the summed weights draw each kind about as often as it occurs.
    steps = (np.arange(N_DRAWN) + 0.5) * weights.sum() / N_DRAWN
    drawn, copies = np.unique(np.searchsorted(weights.cumsum(), steps), return_counts=True)
    roots = np.sqrt(neighbour_shares(examples[drawn], n_states))
    means = KMeans(min(N_NICHES, len(drawn)), n_init=2, random_state=0).fit(roots, sample_weight=copies)
    sizes = np.bincount(means.labels_, copies, len(means.cluster_centers_))
    return means.cluster_centers_[np.argsort(-sizes, kind="stable")]


def assign_niches(neighbours: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's niche, or `NOBODY`; and niches x states, the sums of their cells' shares of neighbours."""
    kinds, examples = _distinct(neighbours)
    n_cells = np.bincount(kinds)
    niches = np.empty(len(examples), np.int8)
    sums = np.zeros(centres.shape)
    for start in range(0, len(examples), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        shares = neighbour_shares(examples[rows], centres.shape[1])
        niches[rows] = ((centres**2).sum(axis=1) - 2 * np.sqrt(shares) @ centres.T).argmin(axis=1)
        sums += (np.eye(len(centres))[niches[rows]] * n_cells[rows, None]).T @ shares
    niches[examples[:, 0] == NOBODY] = NOBODY
    return niches[kinds], sums


def _distinct(neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's kind of neighbourhood, and an example of each kind, in an order that follows from their content."""
    words = np.ascontiguousarray(neighbours).view(np.uint64)
    keys = (pd.util.hash_array(words[:, 0]) * MIXER) ^ pd.util.hash_array(words[:, 1])
    kinds, distinct = pd.factorize(keys, sort=True)
    example_rows = np.empty(len(distinct), np.intp)
    example_rows[kinds] = np.arange(len(kinds))
    return kinds, neighbours[example_rows]
