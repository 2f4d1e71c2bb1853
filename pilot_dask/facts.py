"""What the stages found out besides their tables. The findings, the report and later commands read it."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self

from pilot_dask.verdicts import SubgroupCheck, TrajectoryCheck

StateOrigin = Literal["annotation", "none", "pam", "gmvae"]
RootRule = Literal["sample", "controls", "crowd"]


@dataclass(frozen=True)
class StateFacts:
    """Computed states also say in which space and on how many cells they were fitted."""

    origin: StateOrigin
    space: str | None = None
    n_fitted: int | None = None
    annotation_ari: float | None = None

    @property
    def are_computed(self) -> bool:
        return self.origin in ("pam", "gmvae")


@dataclass(frozen=True)
class DistanceFacts:
    """`options` names the parameters that shaped the distance. `only_counts` says that it saw no cell's values.

    `views` are those that it can see. `cost` is the cost between states, where that is not the one asked for.
    """

    method: str
    description: str
    citation: str
    options: tuple[str, ...]
    only_counts: bool
    embedding: str | None = None
    views: tuple[str, ...] = ()
    is_standardised: bool = False
    cost: str | None = None


@dataclass(frozen=True)
class ConditionFacts:
    """The test of the condition in all views together.

    Attributes
    ----------
    obstacle
        Why no test could be made. The other fields then mean nothing.
    smallest_p
        The least p-value that the design can give.
    adjusted_r2, low, high
        The share of the variation that the condition explains beyond chance, and its 95% interval.
    influential, kept_without
        A sample of the patient on whom the effect rests most, and the share of it that is left without that patient.
    is_thinned
        Whether samples were thinned first, because their numbers of cells went with the condition.
    """

    obstacle: str | None = None
    p: float = 1.0
    smallest_p: float = 0.0
    adjusted_r2: float = 0.0
    low: float | None = None
    high: float | None = None
    n_patients: int | None = None
    n_cells: int | None = None
    is_paired: bool = False
    influential: str | None = None
    kept_without: float | None = None
    is_thinned: bool = False


@dataclass(frozen=True)
class SubgroupFacts:
    """Results of format 1 have no `check`."""

    silhouette: float
    check: SubgroupCheck | None = None


@dataclass(frozen=True)
class TrajectoryFacts:
    """Results of format 1 have a tree, and no `check`."""

    n_leaves: int
    root_rule: RootRule
    shape: Literal["line", "tree"] = "tree"
    check: TrajectoryCheck | None = None


@dataclass(frozen=True)
class ExpressionFacts:
    """How a matrix of genes or features was tested.

    `is_wide` says that it is a transcriptome. `ordering` is what its trends were tested against, if anything, and
    `agreement` is that ordering's Spearman correlation with the pseudotime.
    """

    scale: str
    is_wide: bool
    ordering: Literal["pseudotime", "composition", "other genes"] | None = None
    agreement: float = 0.0


@dataclass(frozen=True)
class PredictionFacts:
    """`is_predictive` is what the cohort's cross-validation found. The fields after `n_repeats` are those of the test
    in these results: that cross-validation or, after `project`, the new samples'."""

    target: str
    levels: tuple[str, ...]
    is_predictive: bool
    n_folds: int
    n_repeats: int
    n_patients: int
    smallest_p: float
    beats_chance: bool


@dataclass(frozen=True)
class SubpopulationFacts:
    n_landmarks: int
    terms: tuple[str, ...]
    n_patients: int
    smallest_p: float


@dataclass(frozen=True)
class SpatialFacts:
    """The images and the cells that have neighbours."""

    n_images: int
    n_cells: int


@dataclass(frozen=True)
class Facts:
    """Each field belongs to one stage, and is None in results that did not pass through it."""

    n_cells: int | None = None
    states: StateFacts | None = None
    distance: DistanceFacts | None = None
    condition: ConditionFacts | None = None
    subgroups: SubgroupFacts | None = None
    trajectory: TrajectoryFacts | None = None
    features: ExpressionFacts | None = None
    genes: ExpressionFacts | None = None
    n_resamples: int | None = None
    cell_map_axes: tuple[str, ...] | None = None
    prediction: PredictionFacts | None = None
    subpopulations: SubpopulationFacts | None = None
    spatial: SpatialFacts | None = None

    @property
    def has_computed_states(self) -> bool:
        return self.states is not None and self.states.are_computed

    def updated(self, newer: "Facts") -> Self:
        values = {each.name: getattr(newer, each.name) for each in fields(newer)}
        return replace(self, **{name: value for name, value in values.items() if value is not None})
