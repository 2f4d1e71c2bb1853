"""The linear design of a test in which samples, or the patients who gave them, are the replicates.

A test is made on *units*. A unit is one sample, or the mean of several that are not independent.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from pilot_dask.errors import InputError

RANK_TOLERANCE = 1e-8
# A share of variation below this is rounding.
NEGLIGIBLE = 1e-9
# From so many nuisance columns on, their levels are worth absorbing into the groups.
MANY_LEVELS = 8


class UntestableError(InputError):
    """The design is confounded or has no replicates."""


@dataclass(frozen=True)
class Design:
    """The units of a test, and what is known of each.

    Attributes
    ----------
    members
        Units x samples: which samples make up each unit.
    groups
        Each unit's group, which has an intercept of its own. There is one group, or one for each patient.
    nuisance, tested
        Units x columns. Together they have full rank, given the intercepts.
    is_partly_confounded
        Whether some tested columns were dropped, because the others explain them.
    random
        Each unit's patient, if patients have a random intercept. Such units cannot be permuted.
    """

    members: sparse.csr_matrix
    groups: np.ndarray
    nuisance: np.ndarray
    tested: np.ndarray
    is_partly_confounded: bool = False
    random: np.ndarray | None = None

    @property
    def n_units(self) -> int:
        return len(self.groups)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def n_tested(self) -> int:
        return self.tested.shape[1]

    @property
    def n_samples(self) -> int:
        return self.members.nnz

    @property
    def patients(self) -> np.ndarray:
        """Each unit's patient, numbered from 0."""
        if self.random is not None:
            return self.random
        return self.groups if self.n_groups > 1 else np.arange(self.n_units)

    @property
    def n_patients(self) -> int:
        return int(self.patients.max()) + 1

    @property
    def residual_df(self) -> int:
        return self.n_units - self.n_groups - self.nuisance.shape[1] - self.n_tested

    @property
    def total_df(self) -> int:
        """The degrees of freedom that the intercepts and the nuisance leave."""
        return self.residual_df + self.n_tested

    @property
    def is_member(self) -> np.ndarray:
        """Which samples take part."""
        return np.isin(np.arange(self.members.shape[1]), self.members.indices)

    @property
    def columns(self) -> np.ndarray:
        """The nuisance and then the tested columns, as rows."""
        return np.ascontiguousarray(np.hstack([self.nuisance, self.tested]).T)

    @property
    def sizes(self) -> np.ndarray:
        """The number of samples in each unit, as a column."""
        return np.diff(self.members.indptr)[:, None]

    @property
    def smallest_p(self) -> float:
        """The least p-value that permutations of the units can give, however clear the effect: 0.25 for three pairs."""
        if self.random is not None:
            return self._as_permuted().smallest_p
        values, kinds = np.unique(self.tested, axis=0, return_inverse=True)
        alike = np.unique(np.column_stack([self.groups, kinds.ravel()]), axis=0, return_counts=True)[1]
        log_arrangements = _log_factorials(np.bincount(self.groups)) - _log_factorials(alike)

        # Some other arrangements always give the same statistic as the observed one.
        if len(values) == self.n_tested + 1:
            # Levels that are as frequent as each other in every group can swap their names.
            frequencies = np.zeros((len(values), self.n_groups))
            np.add.at(frequencies, (kinds.ravel(), self.groups), 1)
            log_ties = _log_factorials(np.unique(frequencies, axis=0, return_counts=True)[1])
        else:
            log_ties = np.log(2) if _is_symmetric(self.tested, self.groups) else 0.0
        return float(min(np.exp(log_ties - log_arrangements), 1))

    def _as_permuted(self) -> "Design":
        """A patient whose units differ has them permuted among themselves. All others are permuted as wholes."""
        spread = np.abs(demeaned(self.tested, self.patients)).max(axis=1)
        is_varying = (np.bincount(self.patients, spread) > NEGLIGIBLE * np.ptp(self.tested))[self.patients]
        is_first = np.isin(np.arange(self.n_units), np.unique(self.patients, return_index=True)[1])
        kept = is_varying | is_first
        groups = renumbered(np.where(is_varying, self.patients, -1)[kept])
        return Design(self.members[kept], groups, self.nuisance[kept], self.tested[kept])

    @cached_property
    def absorbed(self) -> "Design":
        """The same model, with the levels of a nuisance term as the groups if they are many.

        A fit takes time in the square of its columns, but none for its groups, as in `~ patient + condition`.
        """
        if self.n_groups > 1 or self.nuisance.shape[1] < MANY_LEVELS:
            return self
        # Indicators that do not overlap are levels of one term, or may as well be. The rarest leave room for most.
        groups = np.zeros(self.n_units, np.int64)
        taken = []
        for at in np.argsort(np.count_nonzero(self.nuisance, axis=0), kind="stable"):
            column = self.nuisance[:, at]
            if np.isin(column, (0, 1)).all() and not groups[column == 1].any():
                taken.append(at)
                groups[column == 1] = len(taken)
        return replace(self, groups=groups, nuisance=np.delete(self.nuisance, taken, axis=1))

    def null(self) -> "Design":
        return replace(self, tested=self.tested[:, :0])

    def among(self, is_kept: np.ndarray) -> "Design":
        """The same model for fitting some of the units, less the columns that they cannot tell apart."""
        return _for_fitting(self.members[is_kept], renumbered(self.groups[is_kept]), self.columns.T[is_kept])

    def within_patients(self) -> "Design":
        """The model for fitting what varies within the patients."""
        return _for_fitting(self.members, self.patients, self.columns.T)

    def without_random(self) -> "Design":
        """The model whose residuals hold no random intercept: each patient then has a fixed one."""
        return self if self.random is None else self.within_patients()

    def between_patients(self) -> "Design":
        """The model for fitting the patients' means. Its "samples" are the units of this design."""
        members = membership(self.patients, np.arange(self.n_units), self.n_units)
        one_group = np.zeros(self.n_patients, np.int64)
        return _for_fitting(members, one_group, group_means(self.columns.T, self.patients))

    def total(self, values: np.ndarray) -> np.ndarray:
        """From samples x anything to units x anything."""
        return self.members @ values

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / self.sizes

    def mean_variance(self, variances: np.ndarray) -> np.ndarray:
        """The variance of `mean`, from those of the samples."""
        return self.total(variances) / self.sizes**2

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """What the intercepts and the nuisance leave of units x anything."""
        values = demeaned(values, self.groups)
        if self.nuisance.size:
            basis = np.linalg.qr(demeaned(self.nuisance, self.groups))[0]
            values -= basis @ (basis.T @ values)
        return values

    def tested_basis(self) -> np.ndarray:
        """Orthonormal columns that span the tested ones, free of the nuisance."""
        return np.linalg.qr(self.residuals(self.tested))[0]

    def permuted_tested(self, orders: np.ndarray) -> np.ndarray:
        """Orders x units x columns: the standardised tested columns in each order, then freed of the nuisance."""
        side_by_side = standardised(self.tested)[orders.T].reshape(self.n_units, -1)
        return self.residuals(side_by_side).reshape(self.n_units, len(orders), -1).transpose(1, 0, 2)


def shuffles_within(groups: np.ndarray, n_shuffles: int, rng: np.random.Generator) -> np.ndarray:
    """Random orders of the units, as rows, that leave each unit in its group."""
    by_group = np.argsort(groups, kind="stable")
    # A random fraction added to the group's number sorts each group's units among themselves.
    keys = groups[by_group] + rng.random((n_shuffles, len(groups)))
    shuffled = by_group[keys.argsort(axis=1)]
    return shuffled[:, by_group.argsort()]


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """From rows x anything to groups x anything."""
    averaging = sparse.csr_matrix((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    return averaging @ values


def demeaned(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    if not groups.any():
        return values - values.mean(axis=0)
    return values - group_means(values, groups)[groups]


def standardised(columns: np.ndarray) -> np.ndarray:
    """No column may be constant."""
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def _is_symmetric(columns: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a single column can be turned upside down by a permutation within the groups."""
    if columns.shape[1] != 1:
        return False
    centred = demeaned(columns, groups)[:, 0]
    rising = centred[np.lexsort([centred, groups])]
    falling = centred[np.lexsort([-centred, groups])]
    return bool(np.abs(rising + falling).max() <= RANK_TOLERANCE * np.abs(centred).max())


def _log_factorials(counts: np.ndarray) -> float:
    return float(special.gammaln(counts + 1).sum())


def renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1].astype(np.int64)


def membership(units: np.ndarray, rows: np.ndarray, n_samples: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows)), (units, rows)), (units.max() + 1, n_samples))


def _for_fitting(members: sparse.csr_matrix, groups: np.ndarray, columns: np.ndarray) -> Design:
    """A design that tests nothing."""
    return Design(members, groups, columns[:, independent_columns(columns, groups)], columns[:, :0])


def independent_columns(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which columns say something that the intercepts and the columns before them do not (Gram-Schmidt)."""
    shifted = columns - columns[0]
    # A column whose values differ only by the rounding of their means is constant.
    scales = np.maximum(np.linalg.norm(shifted, axis=0), 1e-5 * np.linalg.norm(columns, axis=0))
    remainder = demeaned(shifted, groups)
    is_new = np.zeros(columns.shape[1], bool)
    for at, scale in enumerate(scales):
        length = np.linalg.norm(remainder[:, at])
        is_new[at] = length > RANK_TOLERANCE * scale
        if is_new[at]:
            direction = remainder[:, at] / length
            remainder[:, at:] -= np.outer(direction, direction @ remainder[:, at:])
    return is_new
