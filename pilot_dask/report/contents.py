"""The report's sections, with their figures and tables. Whatever the results lack is left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pilot_dask.report import menus
from pilot_dask.report.chart import Chart
from pilot_dask.report.charts import (
    abundance,
    differences,
    genes,
    prediction,
    samples,
    scores,
    space,
    states,
    subpopulations,
    survival,
    trends,
)
from pilot_dask.report.menus import Menu
from pilot_dask.schema import tables


@dataclass(frozen=True)
class Plot:
    """The files have the figure's default, or with `is_series` the first variants of its menu, numbered."""

    prepare: Callable[..., Chart]
    title: str
    menu: Menu | None = None
    is_series: bool = False

    @property
    def name(self) -> str:
        return self.prepare.__name__


@dataclass(frozen=True)
class Section:
    """A failure in one of its `topics` is repeated at its top. `checks` names the topics whose numbers it lists."""

    title: str
    text: str
    plots: tuple[Plot, ...]
    table_names: tuple[str, ...]
    topics: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    glossary: Mapping[str, str] = field(default_factory=dict)


DESCRIPTIVE = (
    "A value under p_descriptive is no test: the order or grouping was learnt from the very values that it is "
    "compared with. Use it only to rank."
)

SECTIONS = (
    Section(
        "Scores",
        "How well each method's distances agree with the condition. Higher is better in every score.",
        (
            Plot(scores.method_ranks, "Ranking", menus.of_values("Score", scores.ranked_scores), is_series=True),
            Plot(scores.method_scores, "Every score", menus.of_column("Dataset", tables.SCORES, "dataset")),
        ),
        (tables.SCORES, tables.RANKS),
        glossary=scores.SCORES,
    ),
    Section(
        "Prediction",
        "How well the cells predict a patient whom the model has not seen.",
        (
            Plot(prediction.roc, "ROC curve"),
            Plot(prediction.predictions, "Each sample's prediction"),
            Plot(prediction.calibration, "Calibration"),
            Plot(prediction.importance, "What it rests on"),
        ),
        (tables.PREDICTION, tables.PREDICTIONS, tables.IMPORTANCE),
        ("prediction",),
    ),
    Section(
        "Samples",
        "How alike the samples are, in which order they fall, and whether they form subgroups.",
        (
            Plot(samples.trajectory, "Map of the samples", menus.COLORS),
            Plot(samples.distances, "Distances"),
            Plot(samples.pseudotime, "Pseudotime by condition"),
            Plot(samples.condition_shares, "Conditions along the trajectory"),
        ),
        (tables.SAMPLES, tables.NEAREST_SAMPLES),
        ("trajectory", "subgroups"),
        checks=("trajectory", "subgroups"),
    ),
    Section(
        "What differs",
        "What goes with the distances between samples, and in which view and state the condition shows.",
        (Plot(differences.views, "Where the difference lies"), Plot(differences.associations, "Covariates")),
        (tables.ASSOCIATIONS, tables.VIEWS, tables.CONFOUNDERS),
        ("condition", "confounding"),
        checks=("condition",),
    ),
    Section(
        "Abundance",
        "Which states are more or less common. A log2 fold change of 1 is twice as common, and -1 half as common.",
        (
            Plot(abundance.abundance, "Changes in abundance", menus.ABUNDANCE),
            Plot(
                abundance.cell_abundance,
                "Changes on the cells' map",
                menus.of_column("Contrast", tables.ABUNDANCE, "term"),
            ),
            Plot(abundance.state_shares, "Shares in each sample"),
            Plot(
                differences.transport_plan,
                "Where the shares go",
                menus.of_column("Contrast", tables.TRANSPORT_PLANS, "contrast"),
            ),
        ),
        (tables.ABUNDANCE, tables.PROPORTIONS, tables.TRANSPORT_PLANS),
        ("abundance", "confounding"),
    ),
    Section(
        "Subpopulations",
        "Regions, inside and across states, whose cells become more or less common.",
        (
            Plot(subpopulations.subpopulations, "Changes", menus.of_terms(tables.SUBPOPULATIONS)),
            Plot(subpopulations.subpopulation_markers, "What marks them"),
            Plot(subpopulations.subpopulation_shares, "Shares in each sample"),
        ),
        (tables.SUBPOPULATIONS, tables.SUBPOPULATION_MARKERS, tables.SUBPOPULATION_SHARES),
        ("subpopulations",),
    ),
    Section(
        "Space",
        "Which cells are neighbours in the images, and which neighbourhoods recur.",
        (
            Plot(space.contacts, "Changes in contacts", menus.of_terms(tables.CONTACTS)),
            Plot(space.neighbours, "Who lies beside whom", menus.GROUPS, is_series=True),
            Plot(space.niches, "What niches are made of"),
            Plot(space.niche_abundance, "Changes in niches", menus.of_terms(tables.NICHE_ABUNDANCE)),
            Plot(space.typical_images, "Typical images", menus.of_values("Colour by", lambda _: ["state", "niche"])),
        ),
        (tables.CONTACTS, tables.CONTACT_VALUES, tables.NICHES, tables.NICHE_ABUNDANCE),
        ("spatial",),
    ),
    Section(
        "Expression",
        "Which genes or features differ within a state, with patients as the replicates. " + DESCRIPTIVE,
        (Plot(genes.volcano, "Volcano plot", menus.VOLCANOES), Plot(genes.gene_levels, "Values in each sample")),
        (tables.DIFFERENTIAL_EXPRESSION,),
        ("expression", "confounding"),
    ),
    Section(
        "Gene sets",
        "Sets that hold more of the changed genes than chance would give, among the genes that were tested.",
        (Plot(genes.enrichment, "Enriched sets"),),
        (tables.ENRICHMENT,),
    ),
    Section(
        "Survival",
        "Whether the time to an event goes with pseudotime, a group or another predictor.",
        (
            Plot(
                survival.kaplan_meier,
                "Survival curves",
                menus.of_column("By", tables.KAPLAN_MEIER, "predictor"),
                is_series=True,
            ),
            Plot(survival.hazard_ratios, "Hazard ratios"),
        ),
        (tables.SURVIVAL, tables.KAPLAN_MEIER),
        ("survival",),
    ),
    Section(
        "Along the trajectory",
        "What changes with pseudotime, and between subgroups. " + DESCRIPTIVE,
        (
            Plot(trends.state_trends, "States"),
            Plot(trends.feature_trends, "Features"),
            Plot(trends.gene_trends, "Genes"),
            Plot(trends.modules, "Modules of genes", menus.of_column("State", tables.GENE_MODULES, "state")),
        ),
        (
            tables.STATE_TRENDS,
            tables.FEATURE_TRENDS,
            tables.GENE_TRENDS,
            tables.GENE_SPECIFICITY,
            tables.MODULES,
            tables.GENE_MODULES,
            tables.SUBGROUP_STATES,
            tables.SUBGROUP_FEATURES,
        ),
        ("trajectory", "trends"),
    ),
    Section(
        "States",
        "What each state is. Computed states are named by their main cell type when the atlas is annotated.",
        (
            Plot(states.markers, "Markers"),
            Plot(states.state_types, "Cell types in each state"),
            Plot(states.silhouette_by_k, "Number of states"),
            Plot(states.medoids, "Map of the states"),
            Plot(states.training_loss, "Training"),
        ),
        (tables.MARKERS, tables.STATE_TYPES, tables.PAM, tables.MEDOIDS, tables.TRAINING),
    ),
)
