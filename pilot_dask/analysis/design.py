"""The linear design of a test in which samples, or the patients who gave them, are the replicates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.errors import InputError, listing
from pilot_dask.labels import is_categorical

RANK_TOLERANCE = 1e-8


class UntestableError(InputError):
    """The design is confounded or has no replicates."""


@dataclass(frozen=True)
class Design:
    """Independent units, and what is known of each.

    `members` (units x samples) says which samples make up a unit. Each of the `groups` has its own intercept:
    there is one group, or one for each patient. `nuisance` and `tested` together have full rank given those.
    """

    members: sparse.csr_matrix
    groups: np.ndarray
    nuisance: np.ndarray
    tested: np.ndarray
    is_partly_confounded: bool = False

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
    def residual_df(self) -> int:
        return self.n_units - self.n_groups - self.nuisance.shape[1] - self.n_tested

    @property
    def columns(self) -> np.ndarray:
        """The nuisance and then the tested columns, as rows."""
        return np.ascontiguousarray(np.hstack([self.nuisance, self.tested]).T)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.members.indptr)[:, None]

    def null(self) -> "Design":
        return replace(self, tested=self.tested[:, :0])

    def among(self, is_kept: np.ndarray) -> "Design":
        """The same model for fitting some of the units, less the columns that they cannot tell apart."""
        groups, columns = np.unique(self.groups[is_kept], return_inverse=True)[1], self.columns.T[is_kept]
        return Design(self.members[is_kept], groups, columns[:, _independent(columns, groups)], columns[:, :0])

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
        values = _demeaned(values, self.groups)
        if self.nuisance.size:
            basis = np.linalg.qr(_demeaned(self.nuisance, self.groups))[0]
            values -= basis @ (basis.T @ values)
        return values


@dataclass(frozen=True)
class Adjustment:
    """What every test of a study respects: the covariates to adjust for, and who gave each sample."""

    adjust: pd.DataFrame
    subjects: pd.Series | None = None
    other_terms: tuple[str, ...] = ()

    def design(
        self, tested: pd.DataFrame, name: str, usable: np.ndarray | None = None, held: pd.DataFrame | None = None
    ) -> Design:
        """The test of the `tested` columns beside the `held` ones, on the `usable` samples that miss no value.

        Where samples repeat, a predictor that varies mostly within patients is tested against a term for each
        patient, and any other on the patients' means. Both hold their level whatever the patients' variance.
        """
        covariates = self.adjust.drop(columns=name, errors="ignore")
        x = tested.to_numpy(float)
        z = np.hstack(
            [
                x[:, :0] if held is None else held.to_numpy(float),
                *(encode(column, few_are_levels=True) for _, column in covariates.items()),
            ]
        )
        subjects = np.arange(len(x)) if self.subjects is None else self.subjects.array.codes
        is_complete = np.isfinite(x).all(axis=1) & np.isfinite(z).all(axis=1) & (subjects >= 0)
        rows = np.flatnonzero(is_complete if usable is None else is_complete & usable)
        if len(rows) < 2 or not np.ptp(x[rows], axis=0).any():
            raise UntestableError(f"Cannot test {name!r}: it does not vary among the {len(rows)} usable samples.")

        rank = _independent(x[rows], np.zeros(len(rows), int)).sum()
        designs = (_design(x, z, *units) for units in _choices_of_units(x, z, subjects, rows))
        design = next(designs)
        if design.n_tested < rank:
            design = max([design, *designs], key=lambda each: each.n_tested)
            design = replace(design, is_partly_confounded=bool(design.n_tested < rank))
        others = [*self.other_terms, *covariates.columns, *([self.subjects.name] if self.subjects is not None else [])]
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
        return design


def encode(column: pd.Series, few_are_levels: bool = False) -> pd.DataFrame:
    """A number as itself, and a categorical as an indicator of each level but the first. NaN where missing.

    With `few_are_levels`, a handful of whole numbers count as levels: right for batches, harmless for doses.
    """
    if few_are_levels and not is_categorical(column) and not (column % 1).any():
        column = column.astype("category") if column.nunique() <= min(10, len(column) // 4) else column
    if not is_categorical(column):
        return column.astype(float).to_frame()
    levels, codes = column.cat.categories, column.array.codes[:, None]
    indicators = np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))
    return pd.DataFrame(indicators, column.index, levels[1:])


def shuffles_within(groups: np.ndarray, n_shuffles: int, rng: np.random.Generator) -> np.ndarray:
    """Random orders of the units, as rows, that leave each unit in its group."""
    by_group = np.argsort(groups, kind="stable")
    keys = groups[by_group] + rng.random((n_shuffles, len(groups)))
    return by_group[keys.argsort(axis=1)][:, by_group.argsort()]


def benjamini_hochberg(p: np.ndarray | pd.Series) -> np.ndarray:
    """Adjusted p-values. Missing ones stay missing and are not counted."""
    p = np.asarray(p, float)
    order = np.argsort(p)[: np.isfinite(p).sum()][::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(p[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def with_p_values(table: pd.DataFrame, p: np.ndarray, is_circular: bool = False) -> pd.DataFrame:
    """Add `p` and `p_adj`; or, for a test of what the ordering or grouping was learnt from, `p_descriptive`."""
    p = np.maximum(p, np.finfo(float).tiny)
    if is_circular:
        return table.assign(p=np.nan, p_adj=np.nan, p_descriptive=p)
    return table.assign(p=p, p_adj=benjamini_hochberg(p), p_descriptive=np.nan)


def _choices_of_units(
    x: np.ndarray, z: np.ndarray, subjects: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The samples used, the unit of each, and the group of each unit; the best choice first."""
    _, patient, counts = np.unique(subjects[rows], return_inverse=True, return_counts=True)
    within, overall = ((_demeaned(x[rows], by) ** 2).sum() for by in (patient, 0 * patient))
    unpaired = np.zeros(len(counts), np.int64)
    if within < 0.5 * overall * (1 - 1e-9):
        yield rows, patient, unpaired
    else:
        # Repeats under the same conditions are one unit, and a patient with one unit says nothing.
        distinct, units = np.unique(np.column_stack([patient, x[rows], z[rows]]), axis=0, return_inverse=True)
        owner, units = distinct[:, 0].astype(int), units.ravel()
        is_compared = np.bincount(owner)[owner] > 1
        groups = np.unique(owner[is_compared], return_inverse=True)[1]
        yield rows[is_compared[units]], (np.cumsum(is_compared) - 1)[units[is_compared[units]]], groups.astype(np.int64)

    # When some levels differ within patients and others between, each patient stands for one of theirs, in turn.
    distinct, units = np.unique(np.column_stack([patient, x[rows]]), axis=0, return_inverse=True)
    n_levels = np.bincount(distinct[:, 0].astype(int))
    is_chosen = np.isin(units.ravel(), n_levels.cumsum() - n_levels + (n_levels > 1).cumsum() % n_levels)
    yield rows[is_chosen], patient[is_chosen], unpaired


def _design(x: np.ndarray, z: np.ndarray, rows: np.ndarray, units: np.ndarray, groups: np.ndarray) -> Design:
    members = sparse.csr_matrix((np.ones(len(rows)), (units, rows)), (len(groups), len(x)))
    means = members @ np.nan_to_num(np.hstack([z, x])) / np.diff(members.indptr)[:, None]
    is_new, is_tested = _independent(means, groups), np.arange(means.shape[1]) >= z.shape[1]
    return Design(members, groups, means[:, is_new & ~is_tested], means[:, is_new & is_tested])


def _demeaned(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    if not groups.any():
        return values - values.mean(axis=0)
    averaging = sparse.csr_matrix((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    return values - (averaging @ values)[groups]


def _independent(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which columns say something that the intercepts and the columns before them do not."""
    scales = np.linalg.norm(columns - columns[0], axis=0)
    remainder, is_new = _demeaned(columns - columns[0], groups), np.zeros(columns.shape[1], bool)
    for at, scale in enumerate(scales):
        length = np.linalg.norm(remainder[:, at])
        is_new[at] = length > RANK_TOLERANCE * scale
        if is_new[at]:
            direction = remainder[:, at] / length
            remainder[:, at:] -= np.outer(direction, direction @ remainder[:, at:])
    return is_new
