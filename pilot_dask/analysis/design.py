"""The linear design of a test in which samples, or the patients who gave them, are the replicates.

A test is made on *units*. A unit is one sample, or the mean of several that are not independent:

| What is tested varies | A unit is | The patient enters as |
| --- | --- | --- |
| Between patients only | A patient | Nothing more |
| Within patients only | A patient's samples under one condition | An intercept of their own |
| Both ways | The same | A random intercept |
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from pilot_dask.errors import InputError, listing
from pilot_dask.labels import is_categorical

RANK_TOLERANCE = 1e-8
# A share of variation below this is rounding.
NEGLIGIBLE = 1e-9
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
        groups = _renumbered(np.where(is_varying, self.patients, -1)[kept])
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
        return _for_fitting(self.members[is_kept], _renumbered(self.groups[is_kept]), self.columns.T[is_kept])

    def within_patients(self) -> "Design":
        """The model for fitting what varies within the patients."""
        return _for_fitting(self.members, self.patients, self.columns.T)

    def between_patients(self) -> "Design":
        """The model for fitting the patients' means. Its "samples" are the units of this design."""
        members = _membership(self.patients, np.arange(self.n_units), self.n_units)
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


@dataclass(frozen=True)
class Adjustment:
    """What every test of a study respects.

    Attributes
    ----------
    adjust
        The covariates to adjust for.
    subjects
        Who gave each sample, as a categorical.
    other_terms
        The names of a formula's other terms, for messages.
    is_random
        Whether a formula asked for the subjects' random intercept. Each sample is then a unit, as it says.
    """

    adjust: pd.DataFrame
    subjects: pd.Series | None = None
    other_terms: tuple[str, ...] = ()
    is_random: bool = False

    def design(
        self, tested: pd.DataFrame, name: str, usable: np.ndarray | None = None, held: pd.DataFrame | None = None
    ) -> Design:
        """The test of the `tested` columns beside the `held` ones, on the `usable` samples that miss no value.

        Its units are independent within their groups, so they can be permuted. A predictor that varies mostly within
        patients is tested against an intercept for each, and any other on the patients' means. Both hold their level
        whatever the patients' variance.
        """
        samples = self._samples(tested, name, usable, held)
        rank = _independent(samples.tested, np.zeros(len(samples.rows), int)).sum()
        tried = []
        for design in samples.exchangeable_designs():
            if design.n_tested == rank and design.residual_df >= 1:
                return design
            tried.append(design)

        fullest = max(tried, key=lambda design: design.n_tested)
        self._require_testable(fullest, name)
        return replace(fullest, is_partly_confounded=True)

    def mixed_design(
        self, tested: pd.DataFrame, name: str, usable: np.ndarray | None = None, held: pd.DataFrame | None = None
    ) -> Design | None:
        """The same test with a random intercept for the patient; None where `design` loses nothing, or it must do."""
        if self.subjects is None:
            return None
        samples = self._samples(tested, name, usable, held)
        units = np.arange(len(samples.rows)) if self.is_random else samples.distinct_units()
        design = samples.design(units)
        patients = _group_of_units(samples.patients, units)
        if not self.is_random and not _varies_both_ways(design, patients):
            return None

        design = replace(design, random=patients)
        # Each of the two variances needs replicates of its own.
        if not design.n_tested or min(design.within_patients().residual_df, design.between_patients().residual_df) < 1:
            return None
        rank = _independent(samples.tested, np.zeros(len(samples.rows), int)).sum()
        return replace(design, is_partly_confounded=bool(design.n_tested < rank))

    def _samples(
        self, tested: pd.DataFrame, name: str, usable: np.ndarray | None, held: pd.DataFrame | None
    ) -> "_Samples":
        frames = [encode(column) for key, column in self.adjust.items() if key != name]
        if held is not None:
            frames.insert(0, held)
        values = tested.to_numpy(float)
        nuisance = np.hstack([values[:, :0], *(frame.to_numpy(float) for frame in frames)])
        subjects = np.arange(len(values)) if self.subjects is None else self.subjects.array.codes

        is_complete = np.isfinite(values).all(axis=1) & np.isfinite(nuisance).all(axis=1) & (subjects >= 0)
        rows = np.flatnonzero(is_complete if usable is None else is_complete & usable)
        if len(rows) < 2 or not np.ptp(values[rows], axis=0).any():
            raise UntestableError(f"Cannot test {name!r}: it does not vary among the {len(rows)} usable samples.")
        return _Samples(rows, len(values), _renumbered(subjects[rows]), nuisance[rows], values[rows])

    def _require_testable(self, design: Design, name: str) -> None:
        others = [*self.other_terms, *self.adjust.columns.drop(name, errors="ignore")]
        if self.subjects is not None and self.subjects.name not in others:
            others.append(self.subjects.name)
        if not design.n_tested:
            raise UntestableError(
                f"Cannot test {name!r}: it is confounded with {listing(others) or 'its other levels'}, "
                "so their effects cannot be told apart."
            )
        if design.residual_df < 1:
            given = f" beside {listing(others)}" if others else ""
            raise UntestableError(
                f"Cannot test {name!r}{given}: {design.n_units} independent samples leave no replicates."
            )


@dataclass(frozen=True)
class _Samples:
    """The samples that can take part in a test: the `rows` among `n_all`, with their patients and their columns."""

    rows: np.ndarray
    n_all: int
    patients: np.ndarray
    nuisance: np.ndarray
    tested: np.ndarray

    def exchangeable_designs(self) -> Iterator[Design]:
        """The best choice first. The others step in where it is confounded."""
        has_repeats = self.patients.max() + 1 < len(self.rows)
        if not has_repeats:
            yield self.design(self.patients)
        elif _share_within(self.tested, self.patients) >= 0.5 - NEGLIGIBLE:
            yield from self._paired()
            yield self._one_level_each()
        else:
            yield self.design(self.patients)
            yield self._one_level_each()
            yield from self._paired()

    def distinct_units(self) -> np.ndarray:
        """Each sample's unit, where a patient's repeats under the same conditions count once."""
        return _distinct_rows(self.patients, self.tested, self.nuisance)

    def design(self, units: np.ndarray, groups: np.ndarray | None = None) -> Design:
        """`units` and `groups` have a code for each sample."""
        members = _membership(units, self.rows, self.n_all)
        groups = np.zeros(members.shape[0], np.int64) if groups is None else _group_of_units(groups, units)
        means = group_means(np.hstack([self.nuisance, self.tested]), units)
        is_new = _independent(means, groups)
        is_tested = np.arange(means.shape[1]) >= self.nuisance.shape[1]
        return Design(members, groups, means[:, is_new & ~is_tested], means[:, is_new & is_tested])

    def _paired(self) -> Iterator[Design]:
        """An intercept for each patient, if any has two units. A patient with one says nothing."""
        n_units = np.bincount(_group_of_units(self.patients, self.distinct_units()))
        is_compared = n_units[self.patients] > 1
        if is_compared.any():
            compared = self._among(is_compared)
            yield compared.design(compared.distinct_units(), compared.patients)

    def _one_level_each(self) -> Design:
        """Where some levels differ within patients and others between, each patient stands for one of theirs.

        Patients with several levels take turns, so that every level is chosen about as often.
        """
        units = _distinct_rows(self.patients, self.tested)
        n_levels = np.bincount(_group_of_units(self.patients, units))
        first_unit = n_levels.cumsum() - n_levels
        turn = (n_levels > 1).cumsum()
        chosen = self._among(np.isin(units, first_unit + turn % n_levels))
        return chosen.design(chosen.patients)

    def _among(self, is_kept: np.ndarray) -> "_Samples":
        patients = _renumbered(self.patients[is_kept])
        return _Samples(self.rows[is_kept], self.n_all, patients, self.nuisance[is_kept], self.tested[is_kept])


def encode(column: pd.Series) -> pd.DataFrame:
    """A number as itself, and a categorical as an indicator of each level but the first. NaN where missing."""
    if not is_categorical(column):
        return column.astype(float).to_frame()
    levels = column.cat.categories
    codes = column.array.codes[:, None]
    indicators = np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))
    return pd.DataFrame(indicators, column.index, levels[1:])


def shuffles_within(groups: np.ndarray, n_shuffles: int, rng: np.random.Generator) -> np.ndarray:
    """Random orders of the units, as rows, that leave each unit in its group."""
    by_group = np.argsort(groups, kind="stable")
    # A random fraction added to the group's number sorts each group's units among themselves.
    keys = groups[by_group] + rng.random((n_shuffles, len(groups)))
    shuffled = by_group[keys.argsort(axis=1)]
    return shuffled[:, by_group.argsort()]


def benjamini_hochberg(p: np.ndarray | pd.Series) -> np.ndarray:
    """Adjusted p-values. Missing ones stay missing and are not counted."""
    p = np.asarray(p, float)
    n_tests = np.isfinite(p).sum()
    largest_first = np.argsort(p)[:n_tests][::-1]
    ranks = np.arange(n_tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[largest_first] = np.minimum.accumulate(p[largest_first] * n_tests / ranks)
    return adjusted


def with_p_values(table: pd.DataFrame, p: np.ndarray, is_circular: bool = False) -> pd.DataFrame:
    """Add `p` and `p_adj`; or, for a test of what the ordering or grouping was learnt from, `p_descriptive`."""
    p = np.maximum(p, np.finfo(float).tiny)
    if is_circular:
        return table.assign(p=np.nan, p_adj=np.nan, p_descriptive=p)
    return table.assign(p=p, p_adj=benjamini_hochberg(p), p_descriptive=np.nan)


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """From rows x anything to groups x anything."""
    averaging = sparse.csr_matrix((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    return averaging @ values


def demeaned(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    if not groups.any():
        return values - values.mean(axis=0)
    return values - group_means(values, groups)[groups]


def _share_within(columns: np.ndarray, patients: np.ndarray) -> float:
    """How much of the columns' variation lies within patients."""
    overall = ((columns - columns.mean(axis=0)) ** 2).sum()
    return float((demeaned(columns, patients) ** 2).sum() / overall)


def _varies_both_ways(design: Design, patients: np.ndarray) -> bool:
    """Whether comparisons within patients and comparisons between them both say something of the tested columns."""
    if not design.n_tested:
        return False
    share = _share_within(design.tested, patients)
    # An interaction of time and group varies between patients too, but only as the group does.
    adjusted_share = _share_within(design.residuals(design.tested), patients)
    return share > NEGLIGIBLE and max(share, adjusted_share) < 1 - NEGLIGIBLE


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


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1].astype(np.int64)


def _distinct_rows(*columns: np.ndarray) -> np.ndarray:
    """A code for each row, which equal rows share. Codes rise with the first column."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _group_of_units(groups: np.ndarray, units: np.ndarray) -> np.ndarray:
    """From a group for each sample to a group for each unit."""
    found = np.empty(units.max() + 1, np.int64)
    found[units] = groups
    return found


def _membership(units: np.ndarray, rows: np.ndarray, n_samples: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows)), (units, rows)), (units.max() + 1, n_samples))


def _for_fitting(members: sparse.csr_matrix, groups: np.ndarray, columns: np.ndarray) -> Design:
    """A design that tests nothing."""
    return Design(members, groups, columns[:, _independent(columns, groups)], columns[:, :0])


def _independent(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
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
