"""Chance that follows from a cell's own values, so that it is the same in any order, block and worker."""

import math

import numpy as np

from pilot_dask.kernels import inlined, kernel

# A key rests on this many leading bits of a sum, so that rounding in an embedding leaves it as it is.
KEY_BITS = 12
GOLDEN_RATIO = (1 + 5**0.5) / 2


@kernel
def row_keys(block: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 for each row, which looks random but follows from the row's values alone."""
    weights = np.empty(block.shape[1])
    for feature in range(len(weights)):
        weights[feature] = (feature + 1) * GOLDEN_RATIO % 1
    keys = np.empty(len(block))
    for row in range(len(block)):
        plain, rooted = 0.0, 0.0
        for feature in range(block.shape[1]):
            plain += weights[feature] * block[row, feature]
            rooted += (1 - weights[feature]) * math.sqrt(abs(block[row, feature]))
        keys[row] = as_uniform(scrambled(scrambled(_leading_bits(plain)) + _leading_bits(rooted)))
    return keys


@inlined
def scrambled(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def as_uniform(bits: np.uint64) -> float:
    return (bits >> np.uint64(11)) / 2.0**53


@inlined
def _leading_bits(value: float) -> np.uint64:
    return np.float64(value).view(np.uint64) >> np.uint64(52 - KEY_BITS)
