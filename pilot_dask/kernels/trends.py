"""Huber trends along pseudotime, for all features at once."""

import numpy as np

from pilot_dask.kernels import vector_kernel
from pilot_dask.kernels.regression import (
    CONVERGED,
    HUBER_DELTA,
    MAX_STEPS,
    explained,
    fit,
    huber_fit,
    huber_loss,
    new_fit,
    robust_scale,
)

# Patients always differ a little, so no sample outweighs a typical one more than this many times.
MAX_WEIGHT = 10.0


@vector_kernel
def fit_trends(
    means: np.ndarray,
    variances: np.ndarray,
    groups: np.ndarray,
    null: np.ndarray,
    models: tuple[np.ndarray, np.ndarray, np.ndarray],
    residual_df: int,
    with_curves: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each row of `means`, whose entries have these sampling `variances`, to the `null` columns and to three
    models that end in t, in t squared, and in both.

    Returns the F statistic of both terms together, each model's loss as a share of the null model's, and each
    model's intercept and coefficients of t and t squared. No row may be constant.
    """
    n_features, n = means.shape
    full, n_tested = models[2], len(models[2]) - len(null)
    statistic, losses, curves = np.zeros(n_features), np.ones((n_features, 3)), np.zeros((n_features, 3, 3))
    null_fit = new_fit(null, groups)
    fits = new_fit(models[0], groups), new_fit(models[1], groups), new_fit(full, groups)
    precision, root, scores = np.empty(n), np.empty(n), np.empty(n)
    for feature in range(n_features):
        y, sampling = means[feature], variances[feature]

        # Paule and Mandel's variance between samples, to which each sample's own sampling variance is added.
        typical = 0.0
        for unit in range(n):
            typical += 1 / (n * (sampling[unit] + 1e-100))
            precision[unit] = 1.0
        spread = fit(null_fit, null, groups, y, precision) / (residual_df + n_tested)
        floor = between = max(1 / (MAX_WEIGHT * typical), 1e-6 * spread, 1e-100)
        for _ in range(5):
            for unit in range(n):
                precision[unit] = 1 / (between + sampling[unit])
                root[unit] = np.sqrt(precision[unit])
            squares, slope = fit(null_fit, null, groups, y, precision), 1e-300
            for unit in range(n):
                slope += (precision[unit] * null_fit.basis[-1, unit]) ** 2
            between = max(between + squares * (squares / (residual_df + n_tested) - 1) / slope, floor)

        # One test of both terms, on the null model's clipped residuals: no choice of model enters it.
        for _ in range(2):
            limit = HUBER_DELTA * robust_scale(null_fit.basis[-1], root)
            huber_fit(null_fit, null, groups, y, root, limit)
        for unit in range(n):
            scores[unit] = min(max(null_fit.basis[-1, unit], -limit / root[unit]), limit / root[unit])
        unexplained = fit(fits[2], full, groups, scores, precision)
        signal = explained(fits[2], n_tested)
        statistic[feature] = signal / n_tested / (max(unexplained, 1e-16 * signal, 1e-20) / residual_df)
        if not with_curves:
            continue

        # One scale, the largest model's, serves all four losses, so that they can be compared.
        fit(fits[2], full, groups, y, precision)
        for _ in range(2):
            limit = HUBER_DELTA * robust_scale(fits[2].basis[-1], root) * np.sqrt(n / residual_df)
            huber_fit(fits[2], full, groups, y, root, limit)
        null_loss = huber_fit(null_fit, null, groups, y, root, limit)
        for model in range(3):
            work, columns = fits[model], models[model]
            losses[feature, model] = huber_fit(work, columns, groups, y, root, limit) / max(null_loss, 1e-300)
            level = 0.0
            for unit in range(n):
                level += (y[unit] - work.basis[-1, unit]) / n
            for term in range(len(columns) - len(null)):
                at = len(null) + term
                curves[feature, model, 1 + term + (model == 1)] = work.coefficients[at]
                for unit in range(n):
                    level -= work.coefficients[at] * columns[at, unit] / n
            curves[feature, model, 0] = level
    return statistic, losses, curves


@vector_kernel
def fit_cells(
    values: np.ndarray, owners: np.ndarray, sizes: np.ndarray, columns: np.ndarray, limit: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Huber's fit to the single cells of one gene: its non-zero `values`, whose samples are `owners`, and the zeros
    that make up each sample's size. Returns the loss, the coefficients and each sample's fitted value."""
    n = len(sizes)
    groups, zeros = np.zeros(n, np.int64), np.empty(n)
    work, fitted, weights, means = new_fit(columns, groups), np.zeros(n), np.empty(n), np.empty(n)
    for sample in range(n):
        zeros[sample] = sizes[sample]
    for owner in owners:
        zeros[owner] -= 1
    loss = np.inf
    for step in range(MAX_STEPS):
        reach, before, loss = limit if step else 1e100, loss, 0.0
        for sample in range(n):
            weights[sample], means[sample] = zeros[sample] * reach / max(abs(fitted[sample]), reach), 0.0
            loss += zeros[sample] * huber_loss(fitted[sample], reach)
        for at in range(len(values)):
            residual = values[at] - fitted[owners[at]]
            weight = reach / max(abs(residual), reach)
            weights[owners[at]] += weight
            means[owners[at]] += weight * values[at]
            loss += huber_loss(residual, reach)
        if step > 1 and before - loss <= CONVERGED**2 * loss:
            break
        for sample in range(n):
            means[sample] /= weights[sample]
        fit(work, columns, groups, means, weights)
        for sample in range(n):
            fitted[sample] = means[sample] - work.basis[-1, sample]
    return loss, work.coefficients, fitted
