"""Weighted and robust linear fits of many features to one small design.

`columns` holds the design's columns as rows, without intercepts: each of the `groups` of units has its own,
absorbed by centring, so that a thousand patients cost no more than one.
"""

from typing import NamedTuple

import numpy as np

from pilot_dask.kernels import vector_kernel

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
    for a in range(-1, p + 1):
        source = weights if a < 0 else columns[a] if a < p else y
        totals = group_weights if a < 0 else group_means
        if len(totals) == 1:
            total = 0.0
            for unit in range(n):
                total += weights[unit] * (1.0 if a < 0 else source[unit])
            totals[0] = total
        else:
            for group in range(len(totals)):
                totals[group] = 0.0
            for unit in range(n):
                totals[groups[unit]] += weights[unit] * (1.0 if a < 0 else source[unit])
        if a < 0:
            continue
        if len(totals) == 1:
            mean = totals[0] / group_weights[0]
            for unit in range(n):
                basis[a, unit] = source[unit] - mean
        else:
            for unit in range(n):
                basis[a, unit] = source[unit] - totals[groups[unit]] / group_weights[groups[unit]]
        for b in range(a + 1):
            inner = 0.0
            for unit in range(n):
                inner += weights[unit] * basis[a, unit] * basis[b, unit]
            if b == a:
                squares[a] = inner
            else:
                loading = loadings[b, a] = inner / squares[b]
                for unit in range(n):
                    basis[a, unit] -= loading * basis[b, unit]
    for a in range(p - 1, -1, -1):
        coefficients[a] = loadings[a, p]
        for b in range(a + 1, p):
            coefficients[a] -= loadings[a, b] * coefficients[b]
    return squares[p]


@vector_kernel
def explained(work: Fit, n_last: int) -> float:
    """The sum of squares that the last columns add to those before them."""
    p, total = len(work.coefficients), 0.0
    for a in range(p - n_last, p):
        total += work.loadings[a, p] ** 2 * work.squares[a]
    return total


@vector_kernel
def least_squares(
    values: np.ndarray, weights: np.ndarray, columns: np.ndarray, groups: np.ndarray, n_tested: int
) -> tuple[np.ndarray, np.ndarray]:
    """Per row: the last coefficient, the tested and residual sums of squares, log det X'WX; the residuals."""
    work = new_fit(columns, groups)
    summary, residuals = np.zeros((4, len(values))), np.empty(values.shape)
    for row in range(len(values)):
        summary[2, row] = fit(work, columns, groups, values[row], weights[row])
        summary[1, row] = explained(work, n_tested)
        for a in range(len(columns)):
            summary[0, row] = work.coefficients[a]
            summary[3, row] += np.log(work.squares[a])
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
    n, residuals = len(y), work.basis[-1]
    weights, loss = np.empty(n), np.inf
    for unit in range(n):
        weights[unit] = root_precision[unit] ** 2
    for _ in range(MAX_STEPS):
        fit(work, columns, groups, y, weights)
        before, loss = loss, 0.0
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
    sizes, total = np.empty(n), 0.0
    for unit in range(n):
        sizes[unit] = abs(residuals[unit]) * root_precision[unit]
        total += sizes[unit]
    # Hoare's selection: NumPy's median takes numba seconds to compile.
    low, high, middle = 0, n - 1, n // 2
    while low < high:
        pivot, left, right = sizes[middle], low, high
        while left <= right:
            while sizes[left] < pivot:
                left += 1
            while pivot < sizes[right]:
                right -= 1
            if left <= right:
                sizes[left], sizes[right] = sizes[right], sizes[left]
                left, right = left + 1, right - 1
        low, high = (left if right < middle else low), (right if middle < left else high)
    return max(MAD_TO_SD * sizes[middle], 0.1 * MEAN_TO_SD * total / n, 1e-150)
