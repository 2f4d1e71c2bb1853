"""Choosing the cells that states are learnt on."""

import numpy as np


def stratified_subset(samples: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A mask of `size` cells, or of all if they are fewer: equally many from each sample, as far as it has them."""
    if len(samples) <= size:
        return np.ones(len(samples), bool)
    rng = np.random.default_rng(seed)
    # The samples take turns, each giving one of its cells at random. A fraction orders them within the last turn.
    shuffled = rng.permutation(len(samples))
    order = shuffled[np.argsort(samples[shuffled], kind="stable")]
    sizes = np.bincount(samples)
    turn = np.arange(len(samples)) - np.repeat(sizes.cumsum() - sizes, sizes)
    chosen = np.zeros(len(samples), bool)
    chosen[order[np.argpartition(turn + rng.random(len(samples)), size)[:size]]] = True
    return chosen
