"""The report's sections, with their figures and tables. Whatever the results lack is left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pilot_dask.report import charts, menus
from pilot_dask.report.chart import Chart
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
            Plot(
                charts.scores.method_ranks,
                "Ranking",
                menus.of_values("Score", charts.scores.ranked_scores),
                is_series=True,
            ),
            Plot(charts.scores.method_scores, "Every score", menus.of_column("Dataset", tables.SCORES, "dataset")),
        ),
        (tables.SCORES, tables.RANKS),
        glossary=charts.scores.SCORES,
    ),
    Section(
        "Prediction",
        "How well the cells predict a patient whom the model has not seen.",
        (
            Plot(charts.prediction.roc, "ROC curve"),
            Plot(charts.prediction.predictions, "Each sample's prediction"),
            Plot(charts.prediction.calibration, "Calibration"),
            Plot(charts.prediction.importance, "What it rests on"),
        ),
        (tables.PREDICTION, tables.PREDICTIONS, tables.IMPORTANCE),
        ("prediction",),
    ),
    Section(
        "Samples",
        "How alike the samples are, in which order they fall, and whether they form subgroups.",
        (
            Plot(charts.samples.trajectory, "Map of the samples", menus.COLORS),
            Plot(charts.samples.distances, "Distances"),
            Plot(charts.samples.pseudotime, "Pseudotime by condition"),
            Plot(charts.samples.condition_shares, "Conditions along the trajectory"),
        ),
        (tables.SAMPLES, tables.NEAREST_SAMPLES),
        ("trajectory", "subgroups"),
        checks=("trajectory", "subgroups"),
    ),
    Section(
        "What differs",
        "What goes with the distances between samples, and in which view and state the condition shows.",
        (
            Plot(charts.differences.views, "Where the difference lies"),
            Plot(charts.differences.associations, "Covariates"),
        ),
        (tables.ASSOCIATIONS, tables.VIEWS, tables.CONFOUNDERS),
        ("condition", "confounding"),
        checks=("condition",),
    ),
    Section(
        "Abundance",
        "Which states are more or less common. A log2 fold change of 1 is twice as common, and -1 half as common.",
        (
            Plot(charts.abundance.abundance, "Changes in abundance", menus.ABUNDANCE),
            Plot(
                charts.abundance.cell_abundance,
                "Changes on the cells' map",
                menus.of_column("Contrast", tables.ABUNDANCE, "term"),
            ),
            Plot(charts.abundance.state_shares, "Shares in each sample"),
            Plot(
                charts.differences.transport_plan,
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
            Plot(charts.subpopulations.subpopulations, "Changes", menus.of_terms(tables.SUBPOPULATIONS)),
            Plot(charts.subpopulations.subpopulation_markers, "What marks them"),
            Plot(charts.subpopulations.subpopulation_shares, "Shares in each sample"),
        ),
        (tables.SUBPOPULATIONS, tables.SUBPOPULATION_MARKERS, tables.SUBPOPULATION_SHARES),
        ("subpopulations",),
    ),
    Section(
        "Space",
        "Which cells are neighbours in the images, and which neighbourhoods recur.",
        (
            Plot(charts.space.contacts, "Changes in contacts", menus.of_terms(tables.CONTACTS)),
            Plot(charts.space.neighbours, "Who lies beside whom", menus.GROUPS, is_series=True),
            Plot(charts.space.niches, "What niches are made of"),
            Plot(charts.space.niche_abundance, "Changes in niches", menus.of_terms(tables.NICHE_ABUNDANCE)),
            Plot(
                charts.space.typical_images,
                "Typical images",
                menus.of_values("Colour by", lambda _: ["state", "niche"]),
            ),
        ),
        (tables.CONTACTS, tables.CONTACT_VALUES, tables.NICHES, tables.NICHE_ABUNDANCE),
        ("spatial",),
    ),
    Section(
        "Expression",
        "Which genes or features differ within a state, with patients as the replicates. " + DESCRIPTIVE,
        (
            Plot(charts.genes.volcano, "Volcano plot", menus.VOLCANOES),
            Plot(charts.genes.gene_levels, "Values in each sample"),
        ),
        (tables.DIFFERENTIAL_EXPRESSION,),
        ("expression", "confounding"),
    ),
    Section(
        "Gene sets",
        "Sets that hold more of the changed genes than chance would give, among the genes that were tested.",
        (Plot(charts.genes.enrichment, "Enriched sets"),),
        (tables.ENRICHMENT,),
    ),
    Section(
        "Survival",
        "Whether the time to an event goes with pseudotime, a group or another predictor.",
        (
            Plot(
                charts.survival.kaplan_meier,
                "Survival curves",
                menus.of_column("By", tables.KAPLAN_MEIER, "predictor"),
                is_series=True,
            ),
            Plot(charts.survival.hazard_ratios, "Hazard ratios"),
        ),
        (tables.SURVIVAL, tables.KAPLAN_MEIER),
        ("survival",),
    ),
    Section(
        "Along the trajectory",
        "What changes with pseudotime, and between subgroups. " + DESCRIPTIVE,
        (
            Plot(charts.trends.state_trends, "States"),
            Plot(charts.trends.feature_trends, "Features"),
            Plot(charts.trends.gene_trends, "Genes"),
            Plot(charts.trends.modules, "Modules of genes", menus.of_column("State", tables.GENE_MODULES, "state")),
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
            Plot(charts.states.markers, "Markers"),
            Plot(charts.states.state_types, "Cell types in each state"),
            Plot(charts.states.silhouette_by_k, "Number of states"),
            Plot(charts.states.medoids, "Map of the states"),
            Plot(charts.states.training_loss, "Training"),
        ),
        (tables.MARKERS, tables.STATE_TYPES, tables.PAM, tables.MEDOIDS, tables.TRAINING),
    ),
)
