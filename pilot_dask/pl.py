"""Every figure of the report. Each takes results, computes nothing, and returns its Axes or Figure."""

from pilot_dask.report.sample_plots import (
    associations,
    condition_shares,
    distances,
    kaplan_meier,
    method_ranks,
    trajectory,
)
from pilot_dask.report.state_plots import (
    abundance,
    cell_abundance,
    medoids,
    silhouette_by_k,
    state_types,
    training_loss,
    transport_plan,
    volcano,
)
from pilot_dask.report.trend_plots import enrichment, feature_trends, gene_trends, modules, state_trends

__all__ = [
    "abundance",
    "associations",
    "cell_abundance",
    "condition_shares",
    "distances",
    "enrichment",
    "feature_trends",
    "gene_trends",
    "kaplan_meier",
    "medoids",
    "method_ranks",
    "modules",
    "silhouette_by_k",
    "state_trends",
    "state_types",
    "training_loss",
    "trajectory",
    "transport_plan",
    "volcano",
]
