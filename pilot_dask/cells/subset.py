"""Choosing the cells that states are learnt on."""

import numpy as np

from pilot_dask.cells.grouped import group_sizes


def stratified_subset(samples: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A mask of `size` cells, or of all if they are fewer: equally many from each sample, as far as it has them."""
    if len(samples) <= size:
        return np.ones(len(samples), bool)
    rng = np.random.default_rng(seed)
    # The samples take turns, each giving one of its cells at random. A fraction orders them within the last turn.
    in_turn = _shuffled_by_sample(samples, rng)
    turns = rng.random(len(samples))
    for own in np.split(turns, group_sizes(samples, int(samples.max()) + 1).cumsum()[:-1]):
        own += np.arange(len(own))
    chosen = np.zeros(len(samples), bool)
    chosen[in_turn[np.argpartition(turns, size)[:size]]] = True
    return chosen


def _shuffled_by_sample(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, one sample after another, and each sample's in a random order."""
    shuffled = np.arange(len(samples), dtype=np.min_scalar_type(len(samples)))
    rng.shuffle(shuffled)
    return shuffled[np.argsort(samples[shuffled], kind="stable")]
