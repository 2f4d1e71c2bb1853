"""What goes with the distances, and where a difference lies."""

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Column, Labels, Legend, Lookup, Mark, Panel, Points
from pilot_dask.report.charts.effects import ROW_HEIGHT, SIGNIFICANCE_KEYS, Effect, stems
from pilot_dask.report.reading import NothingToPlotError, state_title, table_of
from pilot_dask.schema import tables

MAX_COVARIATES, MAX_PARTS, MAX_MOVES = 15, 12, 12
# Room to the right of the largest value, for its label
LABEL_ROOM, WORDS_ROOM = 1.3, 1.6


def associations(results: Results) -> Chart:
    table = table_of(results, tables.ASSOCIATIONS)
    rows = table[table["against"] == "distances"].dropna(subset="adjusted_r2").nlargest(MAX_COVARIATES, "adjusted_r2")
    rows = rows.assign(name=rows["covariate"], percent=100 * rows["adjusted_r2"].clip(lower=0))
    caption = "How much of the variation in the distances goes with each covariate, taken alone (PERMANOVA)."
    return _percents_chart(rows, rows["covariate"], "variation explained beyond chance (%)", caption, None)


def views(results: Results) -> Chart:
    table = table_of(results, tables.VIEWS).dropna(subset="share")
    table = table[(table["state"] == schema.ALL_CELLS) | (table["share"] > 0)]
    rows, names = views_and_parts(table, "share")
    caption = (
        "Where the difference by condition lies: each view's share of it, and then the largest parts of the views. "
        "Composition and transport are about how many cells a state has; expression and density, what they are like."
    )
    rows = rows.assign(name=rows["state"], percent=100 * rows["share"])
    return _percents_chart(rows, names, "share of the difference (%)", caption, "state")


def views_and_parts(table: pd.DataFrame, size: str) -> tuple[pd.DataFrame, list[str]]:
    """The rows of whole views and then those of the largest states' parts, each in order of `size`; and their names."""
    is_whole = table["state"] == schema.ALL_CELLS
    rows = pd.concat(
        [table[is_whole].sort_values(size, ascending=False, kind="stable"), table[~is_whole].nlargest(MAX_PARTS, size)]
    )
    return rows, [_part_name(view, state) for view, state in zip(rows["view"], rows["state"])]


def _part_name(view: str, state: str) -> str:
    if state == schema.ALL_CELLS:
        return f"{view}, as a whole"
    return state_title(state) if view == schema.ALL_CELLS else f"{view} of {state_title(state)}"


def transport_plan(plan: Results | pd.DataFrame, contrast: str | None = None) -> Chart:
    flows = plan if isinstance(plan, pd.DataFrame) else table_of(plan, tables.TRANSPORT_PLANS, contrast=contrast)
    contrast = flows["contrast"].iloc[0]
    flows = flows[flows["contrast"] == contrast]
    moves = flows[flows["source"] != flows["target"]].nlargest(MAX_MOVES, "cost")
    if moves.empty and isinstance(plan, Results):
        raise NothingToPlotError("Nothing moves between the states in this plan.")
    percent = 100 * moves["cost"].to_numpy() / (flows["cost"].sum() or 1)
    rows = np.arange(len(moves))
    label = "share of the transport cost (%)"
    names = [
        f"{state_title(source)} \N{RIGHTWARDS ARROW} {state_title(target)}"
        for source, target in zip(moves["source"], moves["target"])
    ]
    details = {"from": moves["source"], label: percent, "share of the cells": moves["mass"]}
    marks: list[Mark] = [
        stems(percent),
        Points(percent, rows, colors.DOWN, names=moves["target"], lookup="state", details=details),
        Labels(percent, rows, [f"{mass:.1%} of cells" for mass in moves["mass"]], "right"),
    ]
    x = _percent_axis(label, 0, WORDS_ROOM * (percent.max(initial=0) or 1))
    caption = (
        "The dearest moves in the cheapest way to turn one group's proportions into the other's, each with the share "
        "of all cells that it moves. They do not say that one cell type becomes another."
    )
    return Chart(caption, [Panel(marks, x, Axis.of_rows(names), contrast)], row_height=ROW_HEIGHT)


def _percent_axis(label: str, low: float, high: float) -> Axis:
    """The room for labels may reach past 100, and the ticks may not."""
    return Axis(label, (low, high), ticks=range(0, 101, 25) if high > 100 else None)


def _percents_chart(rows: pd.DataFrame, names: Column, label: str, caption: str, lookup: Lookup | None) -> Chart:
    if rows.empty:
        raise NothingToPlotError("Nothing in this table could be tested.")
    rows = rows[["name", "percent", "p", "p_adj"]].assign(y=np.arange(len(rows)))
    percents = rows["percent"]
    top = max(percents.max(), 1)
    x = _percent_axis(label, min(percents.min(), 0) - 0.02 * top, LABEL_ROOM * top)
    marks: list[Mark] = [
        stems(percents),
        *Effect("percent", x, lookup).by_significance(rows, colors.DOWN),
        Labels(percents, rows["y"], [f"{percent:.1f}%" for percent in percents], "right"),
    ]
    return Chart(caption, [Panel(marks, x, Axis.of_rows(names))], Legend("", SIGNIFICANCE_KEYS), row_height=ROW_HEIGHT)
