"""The options of the main job."""

from dataclasses import dataclass

from pilot_dask.options.base import Options, option
from pilot_dask.options.methods import DistanceOptions, MethodOptions, PamOptions, SeedOptions
from pilot_dask.options.study import ConditionOptions, StudyOptions


@dataclass(frozen=True, kw_only=True)
class TrajectoryOptions(Options):
    """Subgroups, trajectory and tests"""

    trajectory: str = option(
        "auto",
        "SHAPE",
        "The PILOT paper's tree, or a straight line; auto takes the tree where it is stable.",
        choices=("auto", "tree", "line"),
    )


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(TrajectoryOptions, SeedOptions):
    """Subgroups, trajectory and tests"""

    root: str | None = option(None, "SAMPLE", "Start the trajectory at the end nearest this sample.")
    n_subgroups: int | None = option(None, "N", "Default: as many as gaps part, which may be one.", least=1)
    remove: str | None = option(None, "COL", "Remove this technical covariate from the distances first.")
    permutations: int = option(999, "N", "The most permutations for a p-value.", least=19)


@dataclass(frozen=True, kw_only=True)
class BootstrapOptions(Options):
    """Uncertainty"""

    bootstrap: int | None = option(
        None, "N", "Resamples for the pseudotime intervals. Default: 100 where that is cheap.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class InterpretationOptions(AnalysisOptions, ConditionOptions):
    """All that follows from given distances: what `analyze` and `combine` take."""


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(TrajectoryOptions, DistanceOptions, ConditionOptions):
    """What `evaluate` shares with a run: all that leads to the distances, but the method."""


@dataclass(frozen=True, kw_only=True)
class Settings(BootstrapOptions, InterpretationOptions, ComparisonOptions, StudyOptions, MethodOptions):
    """Everything about a run but its atlas and where it runs."""


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(PamOptions, StudyOptions, SeedOptions):
    """What `pam` takes besides its atlas."""
