"""Thinning counts, as if fewer reads had been sequenced."""

import math

import numpy as np

from pilot_dask.kernels import inlined, kernel
from pilot_dask.kernels.chance import as_uniform, scrambled

# From this count on, the number kept is drawn from the normal distribution and not read by read.
MANY_READS = 32


@kernel
def thinned_values(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The values of a CSR matrix when each read of a row is kept at that row's rate.

    The chances follow from the row's own values, so they are the same wherever the row lies.
    """
    thinned = values.astype(np.float64)
    for row in range(len(rates)):
        rate = rates[row]
        if rate >= 1:
            continue
        seed = 0.0
        for at in range(starts[row], starts[row + 1]):
            seed += values[at] * math.sqrt(columns[at] + 1)
        bits = np.float64(seed).view(np.uint64)
        for at in range(starts[row], starts[row + 1]):
            thinned[at] = _kept(thinned[at], rate, scrambled(bits + np.uint64(columns[at])))
    return thinned


@inlined
def _kept(count: float, rate: float, bits: np.uint64) -> float:
    if count >= MANY_READS:
        radius = math.sqrt(-2 * math.log(1 - as_uniform(bits)))
        normal = radius * math.cos(2 * math.pi * as_uniform(scrambled(bits)))
        return max(count * rate + normal * math.sqrt(count * rate * (1 - rate)), 0.0)
    kept = 0.0
    while count > 0:
        # A fraction of a read is kept or lost whole.
        if as_uniform(bits) < rate:
            kept += min(count, 1.0)
        count -= 1
        bits = scrambled(bits)
    return kept
