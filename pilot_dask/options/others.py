"""The options of the other commands."""

from dataclasses import dataclass

from pilot_dask.options.atlas import MAX_SAMPLES, MAX_STATES, SCALES
from pilot_dask.options.base import Options, option
from pilot_dask.options.methods import SeedOptions
from pilot_dask.options.study import TABLE, CovariateOptions, StudyOptions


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
    gene_effect: float | None = option(None, "SIZE", "The same for the genes alone. Default: --effect.", least=0)
    batch_effect: float = option(0.3, "SIZE", "Strength of the batch effect.", least=0)
    samples_per_subject: int = option(1, "N", "Repeated samples from each patient.", least=1)
    yield_ratio: float = option(1.0, "R", "Cells in a diseased sample over those in a healthy one.", least=0.01)
    shuffle: bool = option(False, "", "Put the cells in random order rather than by sample.")


@dataclass(frozen=True, kw_only=True)
class SheetOptions(Options):
    """The study"""

    sample_key: str | None = option(None, "COL", "The sheet's column of ids. Default: the first.")


@dataclass(frozen=True, kw_only=True)
class AbundanceOptions(SheetOptions, StudyOptions):
    """Abundance"""

    test: str = option(
        "moderated", "NAME", "Only the default holds its level on real data.", choices=("moderated", "lrt", "qlf")
    )


@dataclass(frozen=True, kw_only=True)
class GeneOptions(StudyOptions):
    """Genes"""

    state: tuple[str, ...] = option((), "NAME", "Only this state. Repeatable. Default: all.", repeatable=True)
    gene_sets: tuple[str, ...] = option(
        (), "FILE.gmt", "Gene sets to test for enrichment. Repeatable.", repeatable=True
    )
    level: str = option("sample", "UNIT", "What the curves are fitted to.", choices=("sample", "cell"))
    layer: str | None = option(None, "NAME", "Where the counts are: a layer, X or raw. Default: as in the run.")
    scale: str | None = option(None, "KIND", "What that matrix holds. Default: as in the run.", choices=SCALES)


@dataclass(frozen=True, kw_only=True)
class SurvivalOptions(SeedOptions, CovariateOptions):
    """Survival"""

    time_key: str | None = option(None, "COL", "The time to the event, or to the last follow-up.")
    event_key: str | None = option(None, "COL", "1 where the event happened, 0 where the patient was censored.")
    gene: tuple[str, ...] = option((), "NAME", "Also split at this gene's median. Repeatable.", repeatable=True)
    state: tuple[str, ...] = option((), "NAME", "Also split at this state's median share. Repeatable.", repeatable=True)
    cohort: str | None = option(
        None,
        "TABLE",
        "Test the genes in this outside cohort instead: a row for each patient, with time, event and genes.",
        accepts=TABLE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cohort is not None:
            self.refuse(("state", "samples"), "with --cohort, only that table's genes and columns are read")


@dataclass(frozen=True, kw_only=True)
class SubpopulationOptions(StudyOptions):
    """Subpopulations"""

    landmarks: int | None = option(
        None, "N", "More landmarks outline finer regions. Default: one for 25 cells, up to 600.", least=30, most=2_000
    )
