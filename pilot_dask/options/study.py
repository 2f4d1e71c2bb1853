"""The options that say what is known of the samples, and what is tested."""

from dataclasses import dataclass

from pilot_dask.errors import InputError, listing
from pilot_dask.options.base import Options, option

TABLE = "TableLike | None"
LEVEL = "str | float | None"


@dataclass(frozen=True, kw_only=True)
class CovariateOptions(Options):
    """The study"""

    samples: str | None = option(
        None,
        "SHEET",
        "Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.",
        accepts=TABLE,
    )
    subject_key: str | None = option(None, "COL", "The patient, when one gives several samples.")
    adjust: tuple[str, ...] | None = option(
        None, "A,B", "Covariates that the tests adjust for. After a run they replace the run's; '' means none."
    )
    numeric: tuple[str, ...] = option((), "A,B", "Read these sample columns as numbers, if the stated guess is wrong.")
    categorical: tuple[str, ...] = option((), "A,B", "Read these sample columns as levels.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if both := [name for name in self.numeric if name in self.categorical]:
            raise InputError(f"Both --numeric and --categorical name {listing(both)}. Choose one.")


@dataclass(frozen=True, kw_only=True)
class ConditionOptions(CovariateOptions):
    """The study"""

    condition_key: str | None = option(None, "COL", "What to compare: levels, or a number such as age.")
    control: str | None = option(
        None, "LEVEL", "The level that the others are compared with, and where the trajectory starts.", accepts=LEVEL
    )
    condition_order: tuple[str, ...] = option(
        (), "A,B,C", "The condition's levels by severity; the first is the control. Adds a test for trend."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.condition_order)) < len(self.condition_order):
            raise InputError(f"--condition-order repeats a level: {listing(self.condition_order)}.")
        if self.condition_order and self.control is not None and str(self.control) != self.condition_order[0]:
            raise InputError(
                f"--control is {self.control!r}, but --condition-order starts with "
                f"{self.condition_order[0]!r}. The first level is the control: give only one of the two."
            )


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ConditionOptions):
    """The design"""

    design: str | None = option(
        None,
        "FORMULA",
        "What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.",
    )
    term: str | None = option(None, "NAME", "The design's term to test, all its levels jointly. Default: the last.")
    contrast: tuple[str, ...] = option((), "TERM,LEVEL,BASELINE", "Compare two levels instead.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.contrast and (len(self.contrast) != 3 or self.term not in (None, self.contrast[0])):
            raise InputError("--contrast takes TERM,LEVEL,BASELINE, and goes without --term.")
