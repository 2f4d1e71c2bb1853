"""The variance of a random intercept, by restricted maximum likelihood, for many rows.

A row's data enter through a few sums: the cross-products of its columns within patients, and each patient's
weighted means and total weight. The columns are those of the design and, last, the row's values.
"""

import numpy as np

from pilot_dask.kernels import vector_kernel

# The search runs over log(1 + ratio x a typical patient's weight): on a grid, and then by golden section.
LARGEST_LOG, GRID_STEP = 18.0, 2.0
GOLDEN, GOLDEN_STEPS = 0.3819660112501051, 24


@vector_kernel
def variance_ratios(
    within: np.ndarray, means: np.ndarray, weights: np.ndarray, typical: np.ndarray, priors: np.ndarray, df: float
) -> np.ndarray:
    """For each row, the variance between patients over that within them.

    `within` is rows x columns x columns, `means` rows x columns x patients, and `weights` rows x patients. Each row
    of `priors` holds imagined data: degrees of freedom and a sum of squares within patients, and the same between
    patients of the `typical` weight. `df` is the number of units less the design's columns.
    """
    ratios = np.empty(len(within))
    gram, shrunk = np.empty(within.shape[1:]), np.empty(weights.shape[1])
    for row in range(len(within)):
        sums = (within[row], means[row], weights[row], typical[row], priors[row], df, gram, shrunk)
        best, least = 0.0, np.inf
        for step in range(int(LARGEST_LOG / GRID_STEP) + 1):
            deviance = _deviance(step * GRID_STEP, *sums)
            if deviance < least:
                best, least = step * GRID_STEP, deviance

        # Probe the longer side of the best point, and move that side's end inward.
        low, high = max(best - GRID_STEP, 0.0), best + GRID_STEP
        for _ in range(GOLDEN_STEPS):
            far = high if high - best > best - low else low
            probe = best + GOLDEN * (far - best)
            deviance = _deviance(probe, *sums)
            if deviance < least:
                best, probe, least = probe, best, deviance
            if probe > best:
                high = probe
            else:
                low = probe
        ratios[row] = np.expm1(best) / typical[row]
    return ratios


@vector_kernel
def _deviance(
    log_inflation: float,
    within: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    typical: float,
    prior: np.ndarray,
    df: float,
    gram: np.ndarray,
    shrunk: np.ndarray,
) -> float:
    """Minus twice the restricted log likelihood, at the best variance within patients and up to a constant."""
    within_df, within_squares, between_df, between_squares = prior[0], prior[1], prior[2], prior[3]
    ratio = np.expm1(log_inflation) / typical
    deviance = between_df * log_inflation

    # The more patients differ, the less their means weigh. One logarithm serves a whole run of patients.
    product = 1.0
    for patient in range(len(weights)):
        inflation = 1 + ratio * weights[patient]
        shrunk[patient] = weights[patient] / inflation
        product *= inflation
        if product > 1e200:
            deviance += np.log(product)
            product = 1.0
    deviance += np.log(product)

    size = len(gram)
    for a in range(size):
        for b in range(a + 1):
            total = within[a, b]
            for patient in range(len(weights)):
                total += shrunk[patient] * means[a, patient] * means[b, patient]
            gram[a, b] = total

    # Eliminating the design's columns gives its determinant, and leaves the residual sum of squares in the corner.
    for pivot in range(size - 1):
        deviance += np.log(gram[pivot, pivot])
        for a in range(pivot + 1, size):
            factor = gram[a, pivot] / gram[pivot, pivot]
            for b in range(pivot + 1, a + 1):
                gram[a, b] -= factor * gram[b, pivot]
    squares = gram[-1, -1] + within_squares + between_squares * np.exp(-log_inflation)
    return deviance + (df + within_df + between_df) * np.log(max(squares, 1e-300))
