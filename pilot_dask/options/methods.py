"""The options of the methods and of the states that they count. Each method names the group that it takes."""

from dataclasses import dataclass

from pilot_dask.options.atlas import MAX_STATES
from pilot_dask.options.base import Options, option

METHOD_NAMES = (
    "multiview",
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
DEFAULT_FIT_CELLS = 50_000


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    """Chance"""

    seed: int = option(0, "N", "Seeds everything that is random.", least=0, most=2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class StateOptions(Options):
    """States"""

    k: int | None = option(
        None,
        "K",
        "Find K states, by PAM or the method's own mixture model. With no annotation, `multiview` finds 10.",
        least=1,
        most=MAX_STATES,
    )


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
        "`run` with -k, 10,000 without, and all in `pam`.",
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
class MethodOptions(Options):
    """The distance between samples"""

    method: str = option("multiview", "NAME", "How samples are compared.", choices=METHOD_NAMES)


@dataclass(frozen=True, kw_only=True)
class PriorOptions(Options):
    """The distance between samples"""

    prior: float = option(0.1, "C", "Weight of the prior that smooths the proportions.", least=0)


@dataclass(frozen=True, kw_only=True)
class CostOptions(PriorOptions):
    """The distance between samples"""

    cost: str = option(
        "cosine",
        "METRIC",
        "Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.",
    )


@dataclass(frozen=True, kw_only=True)
class TransportOptions(CostOptions):
    """The distance between samples"""

    transport: str = option(
        "exact", "KIND", "The transport problem of `pilot`.", choices=("exact", "sinkhorn", "unbalanced")
    )
    regularization: float = option(
        0.1, "R", "Entropy weight of the other two, as a share of the largest cost.", least=0.01
    )
    relaxation: float = option(
        1.0, "R", "Price of making or destroying mass in unbalanced, as a share of the largest cost.", least=0.001
    )

    def _idle(self) -> tuple[str, ...]:
        if self.transport == "exact":
            return ("regularization", "relaxation")
        return ("relaxation",) if self.transport == "sinkhorn" else ()


@dataclass(frozen=True, kw_only=True)
class MixtureOptions(StateOptions, SeedOptions):
    """The distance between samples"""

    shrinkage: float | None = option(
        None,
        "CELLS",
        "Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of "
        "features. 0 gives the paper's estimate.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class GloscopeOptions(MixtureOptions):
    """The distance between samples"""

    estimator: str = option("gmm", "KIND", "The density estimate of `gloscope`.", choices=("gmm", "knn"))

    def _idle(self) -> tuple[str, ...]:
        return ("k", "shrinkage") if self.estimator == "knn" else ()


@dataclass(frozen=True, kw_only=True)
class DistanceOptions(GmvaeOptions, PamOptions, GloscopeOptions, TransportOptions):
    """The options of every method and every source of states."""
