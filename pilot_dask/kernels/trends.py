"""Huber trends along pseudotime, for all features at once."""

import numpy as np

from pilot_dask.kernels import inlined, vector_kernel
from pilot_dask.kernels.regression import (
    CONVERGED,
    HUBER_DELTA,
    MAX_STEPS,
    Fit,
    explained,
    fit,
    huber_fit,
    huber_loss,
    new_fit,
    robust_scale,
)

# Patients always differ a little, so no sample outweighs a typical one more than this many times.
MAX_WEIGHT = 10.0
# Clipped residuals vary at least this share of what the sampling of cells alone would give.
LEAST_NOISE = 0.3
# The test clips later than the curves do. Low counts are skewed, so that clipping shifts the shallow samples.
TEST_DELTA = 2.0
TINY = 1e-100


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

    Returns the F statistic of both terms together, as it is and without the patient who adds most to it; each
    model's loss as a share of the null model's; and each model's intercept and coefficients of t and t squared.
    No row may be constant.
    """
    n_features, n = means.shape
    full = models[2]
    n_tested = len(full) - len(null)
    statistic = np.zeros((n_features, 2))
    losses = np.ones((n_features, 3))
    curves = np.zeros((n_features, 3, 3))

    null_fit = new_fit(null, groups)
    fits = new_fit(models[0], groups), new_fit(models[1], groups), new_fit(full, groups)
    precision = np.empty(n)
    root = np.empty(n)
    scores = np.empty(n)
    for feature in range(n_features):
        y = means[feature]
        _weigh(null_fit, null, groups, y, variances[feature], residual_df + n_tested, precision)
        noise = 0.0
        for unit in range(n):
            root[unit] = np.sqrt(precision[unit])
            noise += precision[unit] * variances[feature, unit] / n

        # One test of both terms, on the null model's clipped residuals: no choice of model enters it.
        for _ in range(2):
            limit = TEST_DELTA * robust_scale(null_fit.basis[-1], root)
            huber_fit(null_fit, null, groups, y, root, limit)
        for unit in range(n):
            scores[unit] = min(max(null_fit.basis[-1, unit], -limit / root[unit]), limit / root[unit])
        unexplained = fit(fits[2], full, groups, scores, precision) / residual_df
        signal = explained(fits[2], n_tested) / n_tested
        variance = max(unexplained, LEAST_NOISE * noise, 1e-16 * signal, TINY)
        statistic[feature, 0] = signal / variance
        _silence_strongest(fits[2], groups, scores, precision)
        fit(fits[2], full, groups, scores, precision)
        statistic[feature, 1] = min(explained(fits[2], n_tested) / n_tested, signal) / variance
        if not with_curves:
            continue

        # One scale, the largest model's, serves all four losses, so that they can be compared.
        fit(fits[2], full, groups, y, precision)
        for _ in range(2):
            limit = HUBER_DELTA * robust_scale(fits[2].basis[-1], root) * np.sqrt(n / residual_df)
            huber_fit(fits[2], full, groups, y, root, limit)
        null_loss = max(huber_fit(null_fit, null, groups, y, root, limit), TINY)
        for model in range(3):
            losses[feature, model] = huber_fit(fits[model], models[model], groups, y, root, limit) / null_loss
            first_power = 2 if model == 1 else 1
            _store_curve(fits[model], models[model], len(null), y, first_power, curves[feature, model])
    return statistic, losses, curves


@inlined
def _weigh(
    work: Fit, null: np.ndarray, groups: np.ndarray, y: np.ndarray, sampling: np.ndarray, df: int, precision: np.ndarray
) -> None:
    """Set each unit's `precision`, from its sampling variance plus Paule and Mandel's variance between units."""
    n = len(y)
    typical_precision = 0.0
    for unit in range(n):
        typical_precision += 1 / (n * (sampling[unit] + TINY))
        precision[unit] = 1.0
    spread = fit(work, null, groups, y, precision) / df
    floor = max(1 / (MAX_WEIGHT * typical_precision), 1e-6 * spread, TINY)

    # Newton's method, until the weighted squares equal their degrees of freedom.
    between = floor
    for _ in range(5):
        for unit in range(n):
            precision[unit] = 1 / (between + sampling[unit])
        squares = fit(work, null, groups, y, precision)
        slope = TINY
        for unit in range(n):
            slope += (precision[unit] * work.basis[-1, unit]) ** 2
        between = max(between + squares * (squares / df - 1) / slope, floor)


@inlined
def _silence_strongest(work: Fit, groups: np.ndarray, scores: np.ndarray, precision: np.ndarray) -> None:
    """Set to 0 the scores of the patient who lies farthest along their fit: one unit, or one of several groups."""
    strongest = 0
    most = -np.inf
    for unit in range(len(scores)):
        added = precision[unit] * scores[unit] * (scores[unit] - work.basis[-1, unit])
        if added > most:
            most = added
            strongest = unit
    for unit in range(len(scores)):
        if unit == strongest or (len(work.group_means) > 1 and groups[unit] == groups[strongest]):
            scores[unit] = 0.0


@inlined
def _store_curve(
    work: Fit, columns: np.ndarray, n_nuisance: int, y: np.ndarray, first_power: int, curve: np.ndarray
) -> None:
    """The fitted powers of t, and the intercept that they have at the mean of the nuisance and of the patients."""
    n = len(y)
    for unit in range(n):
        curve[0] += (y[unit] - work.basis[-1, unit]) / n
    for at in range(n_nuisance, len(columns)):
        curve[first_power + at - n_nuisance] = work.coefficients[at]
        for unit in range(n):
            curve[0] -= work.coefficients[at] * columns[at, unit] / n


@vector_kernel
def fit_cells(
    values: np.ndarray, chances: np.ndarray, owners: np.ndarray, sizes: np.ndarray, columns: np.ndarray, limit: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Huber's fit to the single cells of one gene. Returns the loss, the coefficients and each sample's fitted value.

    The non-zero `values` count for their `chances` of a cell each, and their samples are `owners`. Zeros make up the
    rest of each sample's size.
    """
    n = len(sizes)
    groups = np.zeros(n, np.int64)
    work = new_fit(columns, groups)
    fitted = np.zeros(n)
    weights = np.empty(n)
    means = np.empty(n)
    zeros = sizes.copy()
    for at in range(len(values)):
        zeros[owners[at]] -= chances[at]

    loss = np.inf
    for step in range(MAX_STEPS):
        # The first step is least squares.
        reach = limit if step else 1 / TINY
        before = loss
        loss = 0.0
        for sample in range(n):
            weights[sample] = zeros[sample] * reach / max(abs(fitted[sample]), reach)
            means[sample] = 0.0
            loss += zeros[sample] * huber_loss(fitted[sample], reach)
        for at in range(len(values)):
            residual = values[at] - fitted[owners[at]]
            weight = chances[at] * reach / max(abs(residual), reach)
            weights[owners[at]] += weight
            means[owners[at]] += weight * values[at]
            loss += chances[at] * huber_loss(residual, reach)
        if step > 1 and before - loss <= CONVERGED**2 * loss:
            break
        for sample in range(n):
            means[sample] /= weights[sample]
        fit(work, columns, groups, means, weights)
        for sample in range(n):
            fitted[sample] = means[sample] - work.basis[-1, sample]
    return loss, work.coefficients, fitted
