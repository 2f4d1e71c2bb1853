"""Every option, declared once: the command line and the Python functions both read these classes."""

import csv
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pilot_dask.errors import InputError, listing, require_known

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


def option(default: Any, metavar: str, about: str, **rules: Any) -> Any:
    """Declare an option. `rules`: `choices`, `least`, `most`, `repeatable`, `flags`."""
    return field(default=default, metadata={"metavar": metavar, "about": about, **rules})


def as_list(value: Any) -> tuple[str, ...]:
    """`A,B`, or a sequence, as names. A name that holds a comma goes in double quotes."""
    if value is None:
        return ()
    if isinstance(value, str):
        value = next(csv.reader([value], skipinitialspace=True), [])
    return tuple(str(item).strip() for item in (value if hasattr(value, "__iter__") else [value]))


def flag(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value against its declaration, and puts it in one canonical form."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value is not None and declared.metadata:
                object.__setattr__(self, declared.name, _canonical(value, declared))

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        for name in options:
            require_known(name, cls.names(), "option")
        return cls(**options)

    @classmethod
    def names(cls) -> list[str]:
        return [declared.name for declared in fields(cls)]

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the `options` that this class declares."""
        return {name: options[name] for name in cls.names() if name in options}

    def values(self, *groups: type["Options"]) -> dict[str, Any]:
        """The values of some groups of options, or of all."""
        return {name: getattr(self, name) for group in groups or [type(self)] for name in group.names()}


def _canonical(value: Any, declared: Any) -> Any:
    rules, name = declared.metadata, flag(declared.name)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if rules.get("repeatable"):
        if isinstance(value, Mapping):
            return tuple(_as_filter(column, levels) for column, levels in value.items())
        return tuple(map(os.fspath, [value] if isinstance(value, str) else value))
    if declared.type == tuple[str, ...]:
        return as_list(value)
    if "choices" in rules:
        return require_known(str(value).lower(), rules["choices"], name)
    if "least" in rules:
        whole = declared.type in (int, int | None)
        least, most = rules["least"], rules.get("most", math.inf)
        if isinstance(value, str) or not (least <= value <= most and value < math.inf) or (whole and value % 1):
            bounds = f"from {least:,} to {most:,}" if most < math.inf else f"of at least {least}"
            raise InputError(f"{name} must be a {'whole ' * whole}number {bounds}, not {value!r}.")
        return int(value) if whole else float(value)
    return value


def _as_filter(column: str, levels: Any) -> str:
    names = [levels] if isinstance(levels, str) else as_list(levels)
    return column + "=" + ",".join('"' + name.replace('"', '""') + '"' for name in names)


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    """Where it runs"""

    threads: int | None = option(None, "N", "Local threads. Default: the cores this process may use.", least=1)
    workers: int | None = option(None, "N", "Start a local cluster of N processes on loopback.", least=1)
    scheduler: str | None = option(None, "ADDRESS", "Use a running Dask cluster.")
    memory: str | None = option(
        None, "SIZE", "Peak memory of the whole local run, as 4GB. Default: what is available."
    )
    quiet: bool = option(False, "", "Show no progress.")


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
    split_by: str | None = option(
        None, "COL", "Split each sample by this cell column; its parts share a subject."
    )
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
class Settings(
    BootstrapOptions,
    AnalysisOptions,
    GmvaeOptions,
    PamOptions,
    StateOptions,
    MethodOptions,
    SeedOptions,
    StudyOptions,
):
    """Everything about a run but its atlas and where it runs."""


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(SeedOptions):
    """The simulated atlas"""

    cells: int = option(100_000, "N", "Cells in all.", least=1)
    samples: int = option(60, "N", "Samples.", least=1, most=MAX_SAMPLES)
    states: int = option(10, "N", "Cell types.", least=1, most=MAX_STATES)
    genes: int = option(500, "N", "Genes. 0 writes no X.", least=0)
    dimensions: int = option(50, "N", "Width of the embedding, X_pca.", least=1)
    depth: int = option(300, "N", "Mean molecules in a cell.", least=1)
    effect: float = option(1.0, "SIZE", "Strength of everything that the disease does. 0 is a null.", least=0)
    batch_effect: float = option(0.3, "SIZE", "Strength of the batch effect.", least=0)
    samples_per_subject: int = option(1, "N", "Repeated samples from each patient.", least=1)
    yield_ratio: float = option(1.0, "R", "Cells in a diseased sample over those in a healthy one.", least=0.01)
    shuffle: bool = option(False, "", "Put the cells in random order rather than by sample.")
