"""Weighted and robust linear fits of many features to one small design.

`columns` holds the design's columns as rows, without intercepts: each of the `groups` of units has its own,
absorbed by centring, so that a thousand patients cost no more than one.
"""

from typing import NamedTuple

import numpy as np

from pilot_dask.kernels import inlined, vector_kernel

HUBER_DELTA = 1.35
MAX_STEPS = 50
CONVERGED = 1e-4
MAD_TO_SD = 1.482602218505602
MEAN_TO_SD = 1.2533141373155


class Fit(NamedTuple):
    """What `fit` leaves behind; made once and used for every feature."""

    basis: np.ndarray  # the columns made orthogonal, and last the residuals
    loadings: np.ndarray
    squares: np.ndarray  # the weighted squared length of each row of `basis`
    coefficients: np.ndarray
    group_weights: np.ndarray
    group_means: np.ndarray


@vector_kernel
def new_fit(columns: np.ndarray, groups: np.ndarray) -> Fit:
    p, n = columns.shape
    n_groups = 1
    for unit in range(n):
        n_groups = max(n_groups, groups[unit] + 1)
    return Fit(
        np.empty((p + 1, n)),
        np.zeros((p + 1, p + 1)),
        np.empty(p + 1),
        np.zeros(p),
        np.empty(n_groups),
        np.empty(n_groups),
    )


@vector_kernel
def fit(work: Fit, columns: np.ndarray, groups: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Weighted least squares by Gram-Schmidt. Returns the residual sum of squares."""
    basis, loadings, squares, coefficients, group_weights, group_means = work
    p, n = columns.shape
    _sum_by_group(group_weights, groups, weights, weights, False)
    # The values are made orthogonal to the columns as if they were one more of them.
    for a in range(p + 1):
        source = columns[a] if a < p else y
        _sum_by_group(group_means, groups, weights, source, True)
        for group in range(len(group_means)):
            group_means[group] /= group_weights[group]
        if len(group_means) == 1:
            mean = group_means[0]
            for unit in range(n):
                basis[a, unit] = source[unit] - mean
        else:
            for unit in range(n):
                basis[a, unit] = source[unit] - group_means[groups[unit]]

        for b in range(a + 1):
            inner = 0.0
            for unit in range(n):
                inner += weights[unit] * basis[a, unit] * basis[b, unit]
            if b == a:
                squares[a] = inner
            else:
                loading = inner / squares[b]
                loadings[b, a] = loading
                for unit in range(n):
                    basis[a, unit] -= loading * basis[b, unit]

    # Back-substitution turns the values' loadings into coefficients of the columns as they were given.
    for a in range(p - 1, -1, -1):
        coefficients[a] = loadings[a, p]
        for b in range(a + 1, p):
            coefficients[a] -= loadings[a, b] * coefficients[b]
    return squares[p]


@inlined
def _sum_by_group(
    totals: np.ndarray, groups: np.ndarray, weights: np.ndarray, values: np.ndarray, with_values: bool
) -> None:
    """Of the weights, or of their products with the values. One group has a loop of its own, which vectorises."""
    if len(totals) == 1:
        total = 0.0
        for unit in range(len(groups)):
            total += weights[unit] * values[unit] if with_values else weights[unit]
        totals[0] = total
    else:
        for group in range(len(totals)):
            totals[group] = 0.0
        for unit in range(len(groups)):
            totals[groups[unit]] += weights[unit] * values[unit] if with_values else weights[unit]


@vector_kernel
def explained(work: Fit, n_last: int) -> float:
    """The sum of squares that the last columns add to those before them."""
    p = len(work.coefficients)
    total = 0.0
    for a in range(p - n_last, p):
        total += work.loadings[a, p] ** 2 * work.squares[a]
    return total


@vector_kernel
def least_squares(
    values: np.ndarray, weights: np.ndarray, columns: np.ndarray, groups: np.ndarray, n_tested: int
) -> tuple[np.ndarray, np.ndarray]:
    """A summary with a column for each row of `values`, and the residuals.

    The summary holds the last coefficient, the tested and the residual sum of squares, log det X'WX, and the last
    coefficient's precision at a variance of 1.
    """
    work = new_fit(columns, groups)
    summary = np.zeros((5, len(values)))
    residuals = np.empty(values.shape)
    for row in range(len(values)):
        summary[2, row] = fit(work, columns, groups, values[row], weights[row])
        summary[1, row] = explained(work, n_tested)
        for a in range(len(columns)):
            summary[0, row] = work.coefficients[a]
            summary[3, row] += np.log(work.squares[a])
            summary[4, row] = work.squares[a]
        for group_weight in work.group_weights:
            summary[3, row] += np.log(group_weight)
        for unit in range(len(groups)):
            residuals[row, unit] = work.basis[-1, unit]
    return summary, residuals


@vector_kernel
def huber_loss(residual: float, limit: float) -> float:
    clipped = min(abs(residual), limit)
    return clipped * (abs(residual) - clipped / 2)


@vector_kernel
def huber_fit(
    work: Fit, columns: np.ndarray, groups: np.ndarray, y: np.ndarray, root_precision: np.ndarray, limit: float
) -> float:
    """Minimise Huber's loss of the standardised residuals, by reweighting. Returns the loss."""
    n = len(y)
    residuals = work.basis[-1]
    weights = np.empty(n)
    loss = np.inf
    for unit in range(n):
        weights[unit] = root_precision[unit] ** 2
    for _ in range(MAX_STEPS):
        fit(work, columns, groups, y, weights)
        before = loss
        loss = 0.0
        for unit in range(n):
            size = abs(residuals[unit]) * root_precision[unit]
            loss += huber_loss(size, limit)
            weights[unit] = root_precision[unit] ** 2 * limit / max(size, limit)
        if before - loss <= CONVERGED**2 * loss:
            break
    return loss


@vector_kernel
def robust_scale(residuals: np.ndarray, root_precision: np.ndarray) -> float:
    """The median absolute residual as a standard deviation; the mean steps in where most residuals vanish."""
    n = len(residuals)
    sizes = np.empty(n)
    total = 0.0
    for unit in range(n):
        sizes[unit] = abs(residuals[unit]) * root_precision[unit]
        total += sizes[unit]
    # Hoare's selection: NumPy's median takes numba seconds to compile.
    middle = n // 2
    low, high = 0, n - 1
    while low < high:
        pivot = sizes[middle]
        left, right = low, high
        while left <= right:
            while sizes[left] < pivot:
                left += 1
            while pivot < sizes[right]:
                right -= 1
            if left <= right:
                sizes[left], sizes[right] = sizes[right], sizes[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right
    return max(MAD_TO_SD * sizes[middle], 0.1 * MEAN_TO_SD * total / n, 1e-150)
