"""What the controls of the trajectory and the subgroups found. Whatever rests on either asks these first."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Verdict(StrEnum):
    FOUND = "found"
    NOT_FOUND = "not found"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True, kw_only=True)
class TrajectoryCheck:
    """Whether the ordering of the samples is reproducible.

    Attributes
    ----------
    failure
        Why it is not: too `few` patients to try; it is sampling `noise`; it follows the `yield` of cells; it is
        `unstable` when patients are resampled; it rests on `one patient`; or there were `no cells` to split.
    resampled, resampled_low, resampled_high
        Spearman's correlation with the pseudotime of resampled cohorts: the mean, and the range of 95% of them.
    halves
        The correlation between the pseudotimes from two halves of each sample's cells.
    without_one, pivotal_sample
        The lowest Spearman correlation that leaving out one patient gave, and a sample of that patient.
    """

    failure: Literal["few", "noise", "yield", "unstable", "one patient", "no cells"] | None
    n_patients: int
    resampled: float | None = None
    resampled_low: float | None = None
    resampled_high: float | None = None
    halves: float | None = None
    without_one: float | None = None
    pivotal_sample: str | None = None

    @property
    def verdict(self) -> Verdict:
        if self.failure is None:
            return Verdict.FOUND
        return Verdict.CANNOT_TELL if self.failure in ("few", "yield", "no cells") else Verdict.NOT_FOUND


@dataclass(frozen=True, kw_only=True)
class SubgroupCheck:
    """Whether the samples fall into groups, more than a continuum does.

    Attributes
    ----------
    failure
        Why they do not: too `few` samples to try; they are a `continuum`; they group only by `patient`; the groups
        are sampling `noise`; they differ in their `yield` of cells; or a gap does not part all that were `asked` for.
    p
        The share of continuous clouds of the cohort's shape with as deep a gap.
    """

    failure: Literal["few", "continuum", "patient", "noise", "yield", "asked"] | None
    n_patients: int
    p: float | None = None

    @property
    def verdict(self) -> Verdict:
        if self.failure is None:
            return Verdict.FOUND
        return Verdict.CANNOT_TELL if self.failure in ("few", "yield") else Verdict.NOT_FOUND
