"""Every figure of the report. Each takes results, computes nothing, and returns its Axes or Figure."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pilot_dask.io.results import Results
from pilot_dask.report import charts
from pilot_dask.report.paper.figure import draw_axes, draw_figure

__all__ = [
    "abundance",
    "associations",
    "calibration",
    "cell_abundance",
    "composition",
    "condition_shares",
    "contacts",
    "distances",
    "enrichment",
    "feature_trends",
    "gene_effects",
    "gene_levels",
    "gene_trends",
    "hazard_ratios",
    "importance",
    "kaplan_meier",
    "markers",
    "medoids",
    "method_ranks",
    "method_scores",
    "modules",
    "neighbours",
    "niche_abundance",
    "niches",
    "predictions",
    "pseudotime",
    "roc",
    "silhouette_by_k",
    "state_shares",
    "state_trends",
    "state_types",
    "subpopulation_markers",
    "subpopulation_shares",
    "subpopulations",
    "training_loss",
    "trajectory",
    "transport_plan",
    "typical_images",
    "views",
    "volcano",
]


def abundance(results: Results, term: str | None = None, *, relative: bool = False, ax: Axes | None = None) -> Axes:
    """Each state's change in abundance with its interval, for every contrast or one `term`; the 30 strongest."""
    return draw_axes(charts.abundance.abundance(results, term, relative), ax)


def associations(results: Results, *, ax: Axes | None = None) -> Axes:
    """How much of the variation between samples each covariate explains, by PERMANOVA."""
    return draw_axes(charts.differences.associations(results), ax)


def calibration(results: Results, *, ax: Axes | None = None) -> Axes:
    """The held-out probabilities of each class against how often it was the true one."""
    return draw_axes(charts.prediction.calibration(results), ax)


def cell_abundance(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A sample of the cells in their embedding, coloured by the change of their state where it is significant."""
    return draw_axes(charts.abundance.cell_abundance(results, term), ax)


def composition(results: Results, sample: str, *, ax: Axes | None = None) -> Axes:
    """One sample's share of each state, against the samples of its condition."""
    return draw_axes(charts.abundance.composition(results, sample), ax)


def condition_shares(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """Each level's share of the samples, in stretches of pseudotime that hold equally many."""
    return draw_axes(charts.samples.condition_shares(results, color), ax)


def contacts(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The change in how often two states are neighbours; the 20 strongest pairs."""
    return draw_axes(charts.space.contacts(results, term), ax)


def distances(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """The distances between samples as a heatmap, ordered by subgroup and pseudotime."""
    return draw_axes(charts.samples.distances(results, color), ax)


def enrichment(results: Results, state: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The gene sets most enriched in the modules and the differential genes, each set once."""
    return draw_axes(charts.genes.enrichment(results, state), ax)


def feature_trends(results: Results, features: Sequence[str] | None = None, state: str | None = None) -> Figure:
    """Mean features along pseudotime, by default over all cells, with their samples."""
    return draw_figure(charts.trends.feature_trends(results, features, state))


def gene_effects(results: Results, gene: str, contrast: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One gene's effect in every state, for every contrast or one."""
    return draw_axes(charts.genes.gene_effects(results, gene, contrast), ax)


def gene_levels(
    results: Results, genes: Sequence[str] | None = None, state: str | None = None, *, by: str | None = None
) -> Figure:
    """Each sample's value of some genes, by condition or `by` another column; by default those that differ most."""
    return draw_figure(charts.genes.gene_levels(results, genes, state, by))


def gene_trends(results: Results, genes: Sequence[str] | None = None, state: str | None = None) -> Figure:
    """Expression along pseudotime, with the samples; by default the strongest trends."""
    return draw_figure(charts.trends.gene_trends(results, genes, state))


def hazard_ratios(results: Results, *, ax: Axes | None = None) -> Axes:
    """The hazard ratios of the Cox models, with their intervals."""
    return draw_axes(charts.survival.hazard_ratios(results), ax)


def importance(results: Results, *, ax: Axes | None = None) -> Axes:
    """The views and states that a prediction rests on."""
    return draw_axes(charts.prediction.importance(results), ax)


def kaplan_meier(results: Results, predictor: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Survival curves with 95% bands, the numbers at risk and the p-values, by pseudotime or another `predictor`."""
    return draw_axes(charts.survival.kaplan_meier(results, predictor), ax)


def markers(results: Results, *, ax: Axes | None = None) -> Axes:
    """The features that mark each state."""
    return draw_axes(charts.states.markers(results), ax)


def medoids(results: Results, *, ax: Axes | None = None) -> Axes:
    """The medoids by multidimensional scaling, sized by their clusters and coloured by their silhouette."""
    return draw_axes(charts.states.medoids(results), ax)


def method_ranks(results: Results, score: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each method's mean rank: over the datasets with Nemenyi's critical difference, or in one over the scores."""
    return draw_axes(charts.scores.method_ranks(results, score), ax)


def method_scores(results: Results, dataset: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Every score of every method, in one dataset."""
    return draw_axes(charts.scores.method_scores(results, dataset), ax)


def modules(results: Results, state: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The scaled curves of one state's trending genes, by module; by default the state with the most."""
    return draw_axes(charts.trends.modules(results, state), ax)


def neighbours(results: Results, group: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Who lies beside whom in the images of one condition."""
    return draw_axes(charts.space.neighbours(results, group), ax)


def niche_abundance(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each niche's change in abundance, with its interval."""
    return draw_axes(charts.space.niche_abundance(results, term), ax)


def niches(results: Results, *, ax: Axes | None = None) -> Axes:
    """The states that make up each niche."""
    return draw_axes(charts.space.niches(results), ax)


def predictions(results: Results) -> Figure:
    """Each sample's prediction, against its observed class, number or follow-up."""
    return draw_figure(charts.prediction.predictions(results))


def pseudotime(results: Results, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Each sample's pseudotime, by condition or `by` another column."""
    return draw_axes(charts.samples.pseudotime(results, by), ax)


def roc(results: Results, *, ax: Axes | None = None) -> Axes:
    """The held-out ROC curve of each class."""
    return draw_axes(charts.prediction.roc(results), ax)


def silhouette_by_k(*results: Results, ax: Axes | None = None) -> Axes:
    """The mean silhouette of PAM at each k. Several results, as of different metrics, share the plot."""
    return draw_axes(charts.states.silhouette_by_k(*results), ax)


def state_shares(results: Results, states: Sequence[str] | None = None, *, by: str | None = None) -> Figure:
    """Each sample's share of some states, by condition or `by` another column, with a patient's samples joined."""
    return draw_figure(charts.abundance.state_shares(results, states, by))


def state_trends(results: Results, states: Sequence[str] | None = None) -> Figure:
    """The proportions of some states along pseudotime; by default of those that change most."""
    return draw_figure(charts.trends.state_trends(results, states))


def state_types(results: Results, *, ax: Axes | None = None) -> Axes:
    """The annotated cell types that make up each computed state."""
    return draw_axes(charts.states.state_types(results), ax)


def subpopulation_markers(results: Results, *, ax: Axes | None = None) -> Axes:
    """The features that mark each subpopulation against the rest of its state."""
    return draw_axes(charts.subpopulations.subpopulation_markers(results), ax)


def subpopulation_shares(results: Results, names: Sequence[str] | None = None, *, by: str | None = None) -> Figure:
    """Each sample's share of some subpopulations; by default of those that change most."""
    return draw_figure(charts.subpopulations.subpopulation_shares(results, names, by))


def subpopulations(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each subpopulation's change in abundance, with its interval."""
    return draw_axes(charts.subpopulations.subpopulations(results, term), ax)


def training_loss(results: Results, *, ax: Axes | None = None) -> Axes:
    """The GM-VAE's loss on the training and the validation cells."""
    return draw_axes(charts.states.training_loss(results), ax)


def trajectory(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """The map of the samples, with the trajectory. `color` names a column of `samples.obs`."""
    return draw_axes(charts.samples.trajectory(results, color), ax)


def transport_plan(plan: Results | pd.DataFrame, contrast: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Which states' mass moves where: the dearest moves of a stored plan, or of one from `transport_plan`."""
    return draw_axes(charts.differences.transport_plan(plan, contrast), ax)


def typical_images(results: Results, *, color: str = "state") -> Figure:
    """The most typical image of each condition, with its cells coloured by `state` or `niche`."""
    return draw_figure(charts.space.typical_images(results, color))


def views(results: Results, *, ax: Axes | None = None) -> Axes:
    """In which views and states the samples differ by condition."""
    return draw_axes(charts.differences.views(results), ax)


def volcano(results: Results, state: str | None = None, contrast: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Differential expression in one state and contrast; by default those with the most significant genes."""
    return draw_axes(charts.genes.volcano(results, state, contrast), ax)
