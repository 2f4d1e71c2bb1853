"""The arithmetic of Witten's Poisson distance. Its logarithms are left to NumPy, which vectorises them."""

import numpy as np

from pilot_dask.kernels import vector_kernel


@vector_kernel
def poisson_terms(x: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With N a sample's expected counts if a pair shares its rates, and d = (x + 1) / (N + 1): for each pair, the
    sum of N - N d over both samples; and N + 1 for `x` and for the other."""
    sums = np.empty(len(others))
    expected = np.empty((2, len(others), len(x)))
    for at in range(len(others)):
        own = both = total = 0.0
        for gene in range(len(x)):
            own += x[gene]
            both += x[gene] + others[at, gene]
        # Each sample is expected to have its share of the pair's total in every gene.
        share = own / max(both, 1)
        for gene in range(len(x)):
            pooled = x[gene] + others[at, gene]
            first, second = share * pooled, (1 - share) * pooled
            # Both samples' terms over one denominator, since the division is the cost.
            total += (first - x[gene]) * (first - second) / ((first + 1) * (second + 1))
            expected[0, at, gene], expected[1, at, gene] = first + 1, second + 1
        sums[at] = total
    return sums, expected
