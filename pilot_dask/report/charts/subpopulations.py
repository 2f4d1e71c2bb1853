"""Regions, inside and across states, whose cells become more or less common."""

from collections.abc import Sequence

from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report.chart import Chart
from pilot_dask.report.charts.effects import changes_chart
from pilot_dask.report.charts.heatmaps import wide
from pilot_dask.report.charts.panels import as_names, shares_chart, strongest
from pilot_dask.report.charts.states import markers_chart
from pilot_dask.report.reading import samples_of, table_of, tested_column
from pilot_dask.schema import tables


def subpopulations(results: Results, term: str | None = None) -> Chart:
    rows = table_of(results, tables.SUBPOPULATIONS, term=term)
    caption = (
        "The change in each subpopulation's share of the cells. "
        "Each was outlined where the change is largest, so a new cohort will show less."
    )
    return changes_chart(results, rows, rows["subpopulation"], "log2 fold change", caption)


def subpopulation_shares(results: Results, names: Sequence[str] | None = None, by: str | None = None) -> Chart:
    shares = wide(table_of(results, tables.SUBPOPULATION_SHARES), "sample", "subpopulation", "share")
    names = strongest(results, tables.SUBPOPULATIONS, "subpopulation") if names is None else as_names(names)
    shares = shares[[require_known(name, shares.columns, "subpopulation") for name in names]]
    tested = tested_column(results, tables.SUBPOPULATIONS)
    return shares_chart(results, shares.reindex(samples_of(results).index), "subpopulations", by or tested)


def subpopulation_markers(results: Results) -> Chart:
    return markers_chart(
        table_of(results, tables.SUBPOPULATION_MARKERS), "subpopulation", "the rest of its state", None
    )
