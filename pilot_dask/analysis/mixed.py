"""Linear models with a random intercept for the patient, fitted to many rows at once.

A unit's variance is that between patients, plus that within them over its weight. Both are estimated by restricted
maximum likelihood. Their uncertainty widens the errors and sets the degrees of freedom, after Kenward and Roger
(1997), which keeps the level with few patients.
"""

from dataclasses import dataclass, fields

import numpy as np

from pilot_dask.analysis.design import Design, group_means
from pilot_dask.kernels.mixed import variance_ratios

# The numbers in one block of rows x columns x units, which then stays in the processor's cache.
BLOCK_SIZE = 2**18


@dataclass(frozen=True)
class Prior:
    """What other rows say of each row's `variance`. It weighs as much as `df` degrees of freedom of the row's own."""

    variance: np.ndarray
    df: float


@dataclass(frozen=True)
class MixedFit:
    """For each row: the tested `coefficients`, their `covariance` with its `df`, and the two variances."""

    coefficients: np.ndarray
    covariance: np.ndarray
    df: np.ndarray
    within_variance: np.ndarray
    between_variance: np.ndarray


@dataclass(frozen=True)
class _Sums:
    """All that the likelihood needs of a block of rows; see `kernels.mixed`."""

    within: np.ndarray
    means: np.ndarray
    weights: np.ndarray

    def gram(self, within_factor: float, patient_factors: np.ndarray) -> np.ndarray:
        """The cross-products of the columns, with each patient's weight times their factor."""
        between = (self.means * (self.weights * patient_factors)[:, None]) @ self.means.mT
        return within_factor * self.within + between


def typical_weights(weights: np.ndarray, design: Design) -> np.ndarray:
    """For each row, the weight of a typical patient's mean: one over its variance, were patients all alike."""
    n_units = np.bincount(design.patients)[:, None]
    return 1 / (group_means(1 / weights.T, design.patients) / n_units).mean(axis=0)


def mixed_fit(
    values: np.ndarray,
    design: Design,
    weights: np.ndarray | None = None,
    priors: tuple[Prior, Prior] | None = None,
) -> MixedFit:
    """`values` and `weights` are rows x units. No row may be constant.

    The `priors` are of the variance within patients, and of that of a patient's mean times `typical_weights`.
    """
    weights = np.ones(values.shape) if weights is None else weights
    # A prior counts as imagined data: degrees of freedom and a sum of squares, within patients and then between them.
    imagined = np.zeros((len(values), 4))
    if priors is not None:
        within, between = priors
        imagined[:, 0] = within.df
        imagined[:, 1] = within.df * within.variance
        imagined[:, 2] = between.df
        imagined[:, 3] = between.df * between.variance

    # An orthonormal basis keeps the cross-products well conditioned, whatever the covariates' units.
    basis, triangle = np.linalg.qr(np.column_stack([np.ones(design.n_units), design.columns.T]))
    to_tested = np.linalg.inv(triangle)[-design.n_tested :]
    step = max(BLOCK_SIZE // basis.size, 1)
    blocks = [slice(start, start + step) for start in range(0, max(len(values), 1), step)]
    fits = [_fit_block(values[rows], weights[rows], imagined[rows], design, basis, to_tested) for rows in blocks]
    return MixedFit(*(np.concatenate([getattr(fit, field.name) for fit in fits]) for field in fields(MixedFit)))


def _fit_block(
    values: np.ndarray,
    weights: np.ndarray,
    imagined: np.ndarray,
    design: Design,
    basis: np.ndarray,
    to_tested: np.ndarray,
) -> MixedFit:
    # Fitting what least squares leaves loses no digits to a large mean or effect.
    start = values @ basis
    sums = _sums(values - start @ basis.T, weights, basis, design.patients)
    typical = typical_weights(weights, design)
    ratios = variance_ratios(sums.within, sums.means, sums.weights, typical, imagined, float(design.residual_df))

    # Generalised least squares at these ratios, in units of the variance within patients.
    gram = sums.gram(1, 1 / (1 + ratios[:, None] * sums.weights))
    covariance = np.linalg.inv(gram[:, :-1, :-1])
    correction = (covariance @ gram[:, :-1, -1:])[:, :, 0]
    residual_squares = gram[:, -1, -1] - (correction * gram[:, :-1, -1]).sum(axis=1)

    within_df, within_squares, between_df, between_squares = imagined.T
    squares = np.maximum(residual_squares, 0) + within_squares + between_squares / (1 + ratios * typical)
    variance = squares / (design.residual_df + within_df + between_df)

    of_design = _Sums(sums.within[:, :-1, :-1], sums.means[:, :-1], sums.weights)
    within_df = within_df + design.n_units - design.n_patients
    widened, df = _kenward_roger(of_design, ratios, covariance, to_tested, typical, within_df, between_df)
    coefficients = (start + correction) @ to_tested.T
    return MixedFit(coefficients, variance[:, None, None] * widened, df, variance, variance * ratios)


def _sums(values: np.ndarray, weights: np.ndarray, basis: np.ndarray, patients: np.ndarray) -> _Sums:
    order = np.argsort(patients, kind="stable")
    patients = patients[order]
    weights = weights[:, order]
    starts = np.flatnonzero(np.diff(patients, prepend=-1))

    columns = np.empty((len(values), basis.shape[1] + 1, len(order)))
    columns[:, :-1] = basis[order].T
    columns[:, -1] = values[:, order]
    totals = np.add.reduceat(weights, starts, axis=1)
    means = np.add.reduceat(columns * weights[:, None], starts, axis=2) / totals[:, None]
    columns -= means[:, :, patients]
    within = (columns * weights[:, None]) @ columns.mT
    return _Sums(within, np.ascontiguousarray(means), np.ascontiguousarray(totals))


def _kenward_roger(
    sums: _Sums,
    ratios: np.ndarray,
    covariance: np.ndarray,
    to_tested: np.ndarray,
    typical: np.ndarray,
    within_df: np.ndarray,
    imagined_df: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The tested coefficients' covariance, widened for the error in the variances, and its degrees of freedom.

    The data fall into independent parts: the deviations within patients, each patient's mean, and the prior's
    imagined patients. Their matrices P and Q are then sums over these parts.
    """
    inflation = 1 + ratios[:, None] * sums.weights
    typical_inflation = 1 + ratios * typical
    # How the log variance of each part follows the two variances. The second is scaled to be 1 for a typical patient.
    of_within = (1.0, 0.0)
    of_means = (1 / inflation, sums.weights / inflation * (typical_inflation / typical)[:, None])
    of_imagined = (1 / typical_inflation, 1.0)
    pairs = [(i, j) for i in range(2) for j in range(2)]

    p = [sums.gram(of_within[i], of_means[i] / inflation) for i in range(2)]
    information = np.empty((len(ratios), 2, 2))
    excess = {}
    for i, j in pairs:
        q = sums.gram(of_within[i] * of_within[j], of_means[i] * of_means[j] / inflation)
        excess[i, j] = q - p[i] @ covariance @ p[j]
        of_parts = (
            within_df * of_within[i] * of_within[j]
            + (of_means[i] * of_means[j]).sum(axis=1)
            + imagined_df * of_imagined[i] * of_imagined[j]
        )
        information[:, i, j] = (of_parts - _trace(covariance, q + excess[i, j])) / 2
    uncertainty = np.linalg.inv(information)

    reach = to_tested @ covariance
    plain = reach @ to_tested.T
    widening = sum(uncertainty[:, i, j, None, None] * excess[i, j] for i, j in pairs)
    # The variance of the log of a chi-squared variable is about 2 / df.
    slopes = [np.linalg.solve(plain, reach @ p[i] @ reach.mT) for i in range(2)]
    log_variance = sum(uncertainty[:, i, j] * _trace(slopes[i], slopes[j]) for i, j in pairs) / len(to_tested)
    return plain + 2 * reach @ widening @ reach.mT, np.maximum(2 / log_variance, 1)


def _trace(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each product in two stacks of matrices."""
    return np.einsum("rab,rba->r", left, right)
