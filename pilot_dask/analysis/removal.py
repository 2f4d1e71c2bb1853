"""Taking a technical covariate out of the distances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from pilot_dask.analysis.adjustment import encode
from pilot_dask.analysis.design import RANK_TOLERANCE
from pilot_dask.errors import InputError, listing

# Past this share of the condition's variation, too little of it would be left.
MAX_CONFOUNDING = 0.7


@dataclass(frozen=True)
class Removal:
    """Regression of the samples' principal coordinates on a covariate, done on the distances themselves.

    The condition takes no part, so nothing of its labels leaks into the distances. `basis` is the covariate's
    orthonormal basis Q; with S the squared distances, `spread` is SQ.
    """

    basis: np.ndarray
    spread: np.ndarray

    def apply(self, distances: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Each row has distances to the cohort, from a sample with the covariate of the cohort's sample `like`."""
        squared = distances**2
        # d'^2 = d^2 + (u_i - u_j).(q_i - q_j), where q is a row of Q and u one of SQ - Q (Q'SQ) / 2.
        curvature = self.basis.T @ self.spread / 2
        row_q, column_q = self.basis[like], self.basis
        row_u = squared @ self.basis - row_q @ curvature
        column_u = self.spread - column_q @ curvature
        squared += (row_u * row_q).sum(axis=1)[:, None]
        squared += (column_u * column_q).sum(axis=1)
        squared -= np.hstack([row_u, row_q]) @ np.hstack([column_q, column_u]).T
        return np.sqrt(np.maximum(squared, 0, out=squared), out=squared)


def plan_removal(distances: np.ndarray, covariate: pd.Series | pd.DataFrame) -> Removal:
    basis = _basis(covariate)
    return Removal(basis, distances**2 @ basis)


def without_covariate(distances: np.ndarray, covariate: pd.Series | pd.DataFrame) -> np.ndarray:
    cleaned = plan_removal(distances, covariate).apply(distances, np.arange(len(distances)))
    # Mirrored, since rounding leaves the two triangles unequal.
    upper = np.triu(cleaned, 1)
    return np.add(upper, upper.T, out=cleaned)


def residuals_of(coordinates: np.ndarray, covariate: pd.Series) -> np.ndarray:
    """The same removal, for samples whose coordinates are known."""
    basis = _basis(covariate)
    return coordinates - basis @ (basis.T @ coordinates)


def check_removal(covariate: pd.Series, condition: pd.Series | None) -> None:
    name = covariate.name
    if covariate.isna().any():
        raise InputError(f"--remove {name!r} is missing for the samples {listing(covariate.index[covariate.isna()])}.")
    rank = _basis(covariate).shape[1]
    if not 0 < rank <= len(covariate) - 3:
        raise InputError(
            f"--remove {name!r} has {covariate.nunique()} values among {len(covariate)} samples, "
            "so it cannot be removed."
        )
    if condition is not None:
        known = condition.notna()
        overlap = linalg.svdvals(_basis(covariate[known]).T @ _basis(condition[known])).max(initial=0) ** 2
        if overlap > MAX_CONFOUNDING:
            raise InputError(
                f"--remove {name!r} is confounded with the condition {condition.name!r} "
                f"(it explains {overlap:.0%} of a "
                "difference between its levels), so removing it would remove the condition too."
            )


def _basis(covariates: pd.Series | pd.DataFrame) -> np.ndarray:
    """Orthonormal columns that span the centred covariates. A missing value counts as the mean."""
    encoded = pd.concat([encode(column) for _, column in pd.DataFrame(covariates).items()], axis=1)
    standardised = ((encoded - encoded.mean()) / encoded.std()).fillna(0).to_numpy()
    return linalg.orth(standardised, RANK_TOLERANCE) if standardised.size else standardised
