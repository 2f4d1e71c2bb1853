"""From what a study adjusts for, and who gave each sample, to the design of a test.

| What is tested varies | A unit is | The patient enters as |
| --- | --- | --- |
| Between patients only | A patient | Nothing more |
| Within patients only | A patient's samples under one condition | An intercept of their own |
| Both ways | The same | A random intercept |
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import (
    NEGLIGIBLE,
    Design,
    UntestableError,
    demeaned,
    group_means,
    independent_columns,
    membership,
    renumbered,
)
from pilot_dask.errors import listing
from pilot_dask.labels import is_categorical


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
        rank = samples.tested_rank()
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
        return replace(design, is_partly_confounded=design.n_tested < samples.tested_rank())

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
        return _Samples(rows, len(values), renumbered(subjects[rows]), nuisance[rows], values[rows])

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

    def tested_rank(self) -> int:
        """How many of the tested columns a design keeps if nothing is confounded with them."""
        one_group = np.zeros(len(self.rows), int)
        return int(independent_columns(self.tested, one_group).sum())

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
        members = membership(units, self.rows, self.n_all)
        groups = np.zeros(members.shape[0], np.int64) if groups is None else _group_of_units(groups, units)
        means = group_means(np.hstack([self.nuisance, self.tested]), units)
        is_new = independent_columns(means, groups)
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
        patients = renumbered(self.patients[is_kept])
        return _Samples(self.rows[is_kept], self.n_all, patients, self.nuisance[is_kept], self.tested[is_kept])


def encode(column: pd.Series) -> pd.DataFrame:
    """A number as itself, and a categorical as an indicator of each level but the first. NaN where missing."""
    if not is_categorical(column):
        return column.astype(float).to_frame()
    levels = column.cat.categories
    codes = column.array.codes[:, None]
    indicators = np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))
    return pd.DataFrame(indicators, column.index, levels[1:])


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


def _distinct_rows(*columns: np.ndarray) -> np.ndarray:
    """A code for each row, which equal rows share. Codes rise with the first column."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _group_of_units(groups: np.ndarray, units: np.ndarray) -> np.ndarray:
    """From a group for each sample to a group for each unit."""
    found = np.empty(units.max() + 1, np.int64)
    found[units] = groups
    return found
