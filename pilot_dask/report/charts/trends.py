"""What changes along pseudotime."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.curves import TIMES, curves_of, is_covered, scaled_curves_of
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Grid, Legend, Line, Panel, Scale
from pilot_dask.report.charts.panels import (
    PANEL_HEIGHT,
    chosen_rows,
    gene_titles,
)
from pilot_dask.report.charts.placement import TIME_AXIS, place_along_trajectory
from pilot_dask.report.expression import SampleValues, feature_values, gene_values
from pilot_dask.report.reading import sample_data, state_title, state_titles, symbols_of, table_of
from pilot_dask.schema import tables

MAX_MODULE_ROWS = 400
LARGEST_Z = 2.5


def state_trends(results: Results, states: Sequence[str] | None = None) -> Chart:
    rows = chosen_rows(table_of(results, tables.STATE_TRENDS), "state", states)
    proportions = sample_data(results).to_df()
    values = [proportions[state].to_numpy() for state in rows["state"]]
    return _trends_chart(results, rows, state_titles(results, rows["state"]), values, "proportion")


def feature_trends(results: Results, features: Sequence[str] | None = None, state: str | None = None) -> Chart:
    rows = chosen_rows(table_of(results, tables.FEATURE_TRENDS, state=state or schema.ALL_CELLS), "feature", features)
    return _means_chart(results, rows, feature_values(results))


def gene_trends(results: Results, genes: Sequence[str] | None = None, state: str | None = None) -> Chart:
    rows = chosen_rows(table_of(results, tables.GENE_TRENDS, state=state), "feature", genes)
    return _means_chart(results, rows, gene_values(results))


def modules(results: Results, state: str | None = None) -> Chart:
    state = state or table_of(results, tables.GENE_MODULES)["state"].mode().iloc[0]
    members = table_of(results, tables.GENE_MODULES, state=state)
    rows = members.merge(table_of(results, tables.GENE_TRENDS, state=state), on="feature", suffixes=("", "_trend"))
    sizes = rows.groupby(["module", "shape"], sort=False, observed=True).size()
    n_genes = len(rows)
    shown = rows.iloc[np.linspace(0, n_genes - 1, min(n_genes, MAX_MODULE_ROWS)).round().astype(int)]

    scale = Scale("fitted expression, z-score", colors.DIVERGING, -LARGEST_Z, LARGEST_Z)
    grid = Grid(scaled_curves_of(shown), scale, (0, 1, 0, n_genes), symbols_of(shown), lookup="gene")
    ends = sizes.cumsum().to_numpy()
    borders = Line.of_segments((0, ends[:-1]), (1, ends[:-1]), colors.INK, 0.8)
    names = [f"{module}: {shape} (n = {size:,})" for (module, shape), size in sizes.items()]
    y = Axis("module", (n_genes, 0), (ends - sizes.to_numpy() / 2).tolist(), names)
    panel = Panel([grid, borders], replace(TIME_AXIS, limits=(0, 1)), y, state_title(state))
    caption = "Each row is the fitted curve of one gene along the trajectory. Genes with similar curves form a module."
    return Chart(caption, [panel], Legend(scale=scale), height=3.8)


def _means_chart(results: Results, rows: pd.DataFrame, means: SampleValues) -> Chart:
    values = [means.of(state, feature) for state, feature in zip(rows["state"], rows["feature"])]
    return _trends_chart(results, rows, gene_titles(rows), values, means.label)


def _trends_chart(
    results: Results, rows: pd.DataFrame, titles: Sequence[str], values: Sequence[np.ndarray], label: str
) -> Chart:
    placement = place_along_trajectory(results)
    time = placement.points.x
    panels = []
    for title, own, curve, r2, p_adj in zip(titles, values, curves_of(rows), rows["r2"], rows["p_adj"]):
        tested = "" if np.isnan(p_adj) else f", adj. p = {p_adj:.1g}"
        panel = placement.panel(own, label, f"{title}\nR\N{SUPERSCRIPT TWO} = {r2:.2f}{tested}")
        seen = time[np.isfinite(own)] if np.isfinite(own).any() else time
        is_spanned = (seen.min() - TIMES[1] < TIMES) & (seen.max() + TIMES[1] > TIMES)
        lines = [
            Line(TIMES, np.where(is_spanned, curve, np.nan), colors.FAINT),
            Line(TIMES, np.where(is_covered(seen), curve, np.nan), colors.INK),
        ]
        panels.append(replace(panel, marks=[*panel.marks, *lines]))
    caption = (
        "Each dot is a sample. The curve is the fitted trend, pale where no sample supports it, "
        "and R\N{SUPERSCRIPT TWO} is the share of the variation that it explains."
    )
    return Chart(caption, panels, placement.legend, PANEL_HEIGHT)
