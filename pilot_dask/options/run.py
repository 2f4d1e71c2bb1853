"""The options of the main job."""

from dataclasses import dataclass

from pilot_dask.errors import InputError, listing
from pilot_dask.options.base import Options, option

METHOD_NAMES = (
    "pilot",
    "pilot-gm-vae",
    "pilot-gm",
    "bures",
    "qot",
    "gloscope",
    "phemd",
    "pseudobulk",
    "proportions",
    "proportions-phate",
    "clr",
)
METRICS = ("l1", "l2", "pearson", "cosine", "centered-cosine")
MAX_SAMPLES = 20_000
MAX_STATES = 1_000
DEFAULT_FIT_CELLS = 50_000


@dataclass(frozen=True, kw_only=True)
class AtlasOptions(Options):
    """The atlas"""

    sample_key: str | None = option(None, "COL", "The cell column that names the sample.")
    cell_type_key: str | None = option(None, "COL", "The cell column of annotated states.")
    embedding: str | None = option(
        None,
        "NAME",
        "An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow "
        "X, else a PCA computed here.",
    )
    layer: str | None = option(
        None, "NAME", "Where the counts are: a layer, X or raw. Default: the first that holds counts."
    )
    modality: str | None = option(None, "NAME", "The modality to read from a MuData file.")
    subset: tuple[str, ...] = option((), "COL=A,B", "Keep only these levels. Repeatable.", repeatable=True)
    exclude: tuple[str, ...] = option((), "COL=A,B", "Leave out these levels. Repeatable.", repeatable=True)
    min_cells: int = option(0, "N", "Drop samples with fewer cells. By default they are only flagged.", least=0)
    split_by: str | None = option(None, "COL", "Split each sample by this cell column; its parts share a subject.")
    chunk_size: int | None = option(None, "ROWS", "Cells in a task. Changes no result.", least=1)


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Options):
    """The study"""

    samples: str | None = option(
        None, "SHEET", "Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first."
    )
    condition_key: str | None = option(None, "COL", "What to compare.")
    control: str | None = option(None, "LEVEL", "The condition's level where the trajectory starts.")
    condition_order: tuple[str, ...] = option(
        (), "A,B,C", "The condition's levels by severity; the first is the control."
    )
    subject_key: str | None = option(None, "COL", "The patient, when one gives several samples.")
    adjust: tuple[str, ...] = option((), "A,B", "Covariates that the tests adjust for.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.control is not None or self.condition_order) and not self.condition_key:
            raise InputError("--control and --condition-order need --condition-key, the column that holds them.")
        if len(set(self.condition_order)) < len(self.condition_order):
            raise InputError(f"--condition-order repeats a level: {listing(self.condition_order)}.")
        if self.condition_order and self.control is not None and str(self.control) != self.condition_order[0]:
            raise InputError(
                f"--control is {self.control!r}, but --condition-order starts with "
                f"{self.condition_order[0]!r}. The first level is the control: give only one of the two."
            )
        if self.condition_key in self.adjust:
            raise InputError(f"--adjust names the condition {self.condition_key!r}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    """Chance"""

    seed: int = option(0, "N", "Seeds everything that is random.", least=0, most=2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class MethodOptions(Options):
    """The distance between samples"""

    method: str = option("pilot", "NAME", "How samples are compared.", choices=METHOD_NAMES)


@dataclass(frozen=True, kw_only=True)
class DistanceOptions(Options):
    """The distance between samples"""

    prior: float = option(0.1, "C", "Weight of the prior that smooths the proportions.", least=0)
    cost: str = option(
        "cosine",
        "METRIC",
        "Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.",
    )
    transport: str = option(
        "exact", "KIND", "The transport problem of `pilot`.", choices=("exact", "sinkhorn", "unbalanced")
    )
    regularization: float = option(
        0.1, "R", "Entropy weight of the other two, as a share of the largest cost.", least=0.01
    )
    relaxation: float = option(
        1.0, "R", "Price of making or destroying mass in unbalanced, as a share of the largest cost.", least=0.001
    )
    shrinkage: float | None = option(
        None,
        "CELLS",
        "Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of "
        "features. 0 gives the paper's estimate.",
        least=0,
    )
    estimator: str = option("gmm", "KIND", "The density estimate of `gloscope`.", choices=("gmm", "knn"))


@dataclass(frozen=True, kw_only=True)
class PamOptions(Options):
    """PAM"""

    metric: str = option("l2", "NAME", "The dissimilarity between cells.", choices=METRICS)
    init: str = option("build", "NAME", "How the first medoids are chosen.", choices=("build", "lab"))
    normalize: str | None = option(
        None, "KIND", "Cluster the genes, normalised so.", choices=("none", "rawn", "log1n", "log1p")
    )
    hvg: int | None = option(None, "N", "Cluster the N most variable genes.", least=1)
    fit_cells: int | None = option(
        None,
        "N",
        "Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in "
        "`run`, all in `pam`.",
        least=1,
    )


@dataclass(frozen=True, kw_only=True)
class GmvaeOptions(Options):
    """The GM-VAE"""

    epochs: int = option(50, "N", "The most passes over the training cells.", least=1)
    batch_size: int = option(512, "N", "Cells in a training step; the paper has 32.", least=1)
    patience: int = option(
        3, "N", "Stop after N epochs without a better validation loss. 0 never stops early.", least=0
    )
    learning_rate: float = option(1e-3, "RATE", "Adam's step size.", least=1e-8)
    warm_start: bool = option(True, "", "Start the classifier from k-means; the paper starts at random.")
    device: str = option("auto", "KIND", "Where it trains.", choices=("auto", "cpu", "cuda"))


@dataclass(frozen=True, kw_only=True)
class StateOptions(Options):
    """States"""

    k: int | None = option(
        None, "K", "Find K states, by PAM or by the method's own mixture model.", least=1, most=MAX_STATES
    )


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options):
    """Subgroups, trajectory and tests"""

    root: str | None = option(None, "SAMPLE", "Start the trajectory at the end nearest this sample.")
    n_subgroups: int | None = option(None, "N", "Default: the number with the best silhouette.", least=1)
    remove: str | None = option(None, "COL", "Remove this technical covariate from the distances first.")
    permutations: int = option(999, "N", "The most permutations for a p-value.", least=19)


@dataclass(frozen=True, kw_only=True)
class BootstrapOptions(Options):
    """Uncertainty"""

    bootstrap: int | None = option(
        None, "N", "Resamples for the pseudotime intervals. Default: 100 for `pilot` where that is cheap.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(GmvaeOptions, PamOptions, StateOptions, DistanceOptions, SeedOptions, StudyOptions):
    """What `evaluate` shares with a run: all that leads to the distances, but the method."""


@dataclass(frozen=True, kw_only=True)
class Settings(BootstrapOptions, AnalysisOptions, ComparisonOptions, MethodOptions):
    """Everything about a run but its atlas and where it runs."""
