"""Ridge regression of many labellings at once, each with the penalty that best predicts its left-out patients.

Targets and scores are samples x labellings x outputs. A score is a prediction less the mean of the targets that it was
learnt from. That mean leans away from whoever was left out, and would push a null AUC under 0.5.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

PENALTIES = np.geomspace(1 / 27, 27, 7)
FAINTEST = 1e-10


@dataclass(frozen=True)
class RidgeFit:
    """`weights` are features x labellings x outputs. `left_out` has each sample's score had its patient been absent."""

    centre: np.ndarray
    weights: np.ndarray
    left_out: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        return np.tensordot(features - self.centre, self.weights, 1)


@dataclass(frozen=True)
class Ridge:
    """All that fits to one set of samples share, whatever their labels.

    Their centred features are `basis * lengths @ axes.T`. With H the hat matrix of a penalty, a patient's residuals
    had they been left out are (I - H)^-1, cut to their samples, times their ordinary ones: those are the `inflations`.
    `same_patient` is 1 for each pair of samples from one patient.
    """

    centre: np.ndarray
    basis: np.ndarray
    lengths: np.ndarray
    axes: np.ndarray
    same_patient: sparse.csr_matrix
    inflations: list[sparse.csr_matrix]

    def fit(self, targets: np.ndarray) -> RidgeFit:
        centred = targets - targets.mean(axis=0)
        projected = np.tensordot(self.basis.T, centred, 1)

        n_patients = (1 / self.same_patient.getnnz(axis=1)).sum()
        least_error = np.full(targets.shape[1], np.inf)
        penalties = np.zeros(targets.shape[1])
        residuals = np.empty(targets.shape)
        for penalty, inflation in zip(PENALTIES, self.inflations):
            fitted = np.tensordot(self.basis * _shrinkage(self.lengths, penalty), projected, 1)
            left_out = _times(inflation, centred - fitted)
            error = _implausibility(left_out, penalty, n_patients)
            is_better = error < least_error
            least_error[is_better] = error[is_better]
            penalties[is_better] = penalty
            residuals[:, is_better] = left_out[:, is_better]

        n_others = len(targets) - self.same_patient.getnnz(axis=1)
        mean_of_others = -_times(self.same_patient, centred) / n_others[:, None, None]
        gains = self.lengths[:, None] / (self.lengths[:, None] ** 2 + penalties)
        weights = np.tensordot(self.axes, gains[:, :, None] * projected, 1)
        return RidgeFit(self.centre, weights, centred - residuals - mean_of_others)


def prepare_ridge(features: np.ndarray, patients: np.ndarray) -> Ridge:
    centre = features.mean(axis=0)
    centred = features - centre
    variances, axes = np.linalg.eigh(centred.T @ centred)
    is_real = variances > FAINTEST * variances.max(initial=0)
    axes = axes[:, is_real]
    lengths = np.sqrt(variances[is_real])
    basis = centred @ axes / lengths

    groups = samples_by_patient(patients)
    inflations = []
    for penalty in PENALTIES:
        blocks = []
        for samples in groups:
            own = basis[samples]
            hat = (own * _shrinkage(lengths, penalty)) @ own.mT + 1 / len(features)
            blocks.append(np.linalg.inv(np.eye(samples.shape[1]) - hat))
        inflations.append(_block_matrix(groups, blocks))
    same_patient = _block_matrix(groups, [np.ones((*samples.shape, samples.shape[1])) for samples in groups])
    return Ridge(centre, basis, lengths, axes, same_patient, inflations)


def samples_by_patient(patients: np.ndarray) -> list[np.ndarray]:
    """For each number of samples that a patient has: those patients x their samples."""
    in_order = np.argsort(patients, kind="stable")
    sizes = np.bincount(patients)[patients[in_order]]
    return [in_order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def _implausibility(left_out: np.ndarray, penalty: float, n_patients: float) -> np.ndarray:
    """Minus the log posterior of a penalty, whose logarithm has a standard normal prior.

    A few patients' errors are too noisy to choose by. They leave it near 1, where signal and noise weigh the same.
    """
    squares = np.einsum("slo,slo->l", left_out, left_out)
    return (n_patients * np.log(squares + 1e-300) + np.log(penalty) ** 2) / 2


def _shrinkage(lengths: np.ndarray, penalty: float) -> np.ndarray:
    return lengths**2 / (lengths**2 + penalty)


def _times(matrix: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    return (matrix @ values.reshape(len(values), -1)).reshape(values.shape)


def _block_matrix(groups: list[np.ndarray], blocks: list[np.ndarray]) -> sparse.csr_matrix:
    """Samples x samples, with a block for each patient."""
    rows = np.concatenate([np.repeat(samples, samples.shape[1], axis=1).ravel() for samples in groups])
    columns = np.concatenate([np.tile(samples, samples.shape[1]).ravel() for samples in groups])
    return sparse.csr_matrix((np.concatenate([block.ravel() for block in blocks]), (rows, columns)))
