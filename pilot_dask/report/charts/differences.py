"""What goes with the distances, and where a difference lies."""

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Labels, Legend, Lookup, Panel, Points
from pilot_dask.report.charts.effects import ROW_HEIGHT, SIGNIFICANCE_KEYS, Effect, stems
from pilot_dask.report.reading import NothingToPlotError, state_title, table_of

MAX_COVARIATES, MAX_PARTS, MAX_MOVES = 15, 12, 12
# Room to the right of the largest value, for its label
LABEL_ROOM, WORDS_ROOM = 1.3, 1.6


def associations(results: Results) -> Chart:
    rows = table_of(results, "associations")
    rows = rows[rows["against"] == "distances"].dropna(subset="r2").nlargest(MAX_COVARIATES, "r2")
    caption = (
        "The share of the variation between samples that goes with each covariate (PERMANOVA). "
        "A covariate with many levels explains some by chance, so read it with its p-value."
    )
    return _explained(rows.assign(name=rows["covariate"]), rows["covariate"], caption, None)


def views(results: Results) -> Chart:
    table = table_of(results, "views").dropna(subset="r2")
    is_whole = table["state"] == schema.ALL_CELLS
    rows = pd.concat([table[is_whole].sort_values("r2", ascending=False), table[~is_whole].nlargest(MAX_PARTS, "r2")])
    names = [
        f"{view}, as a whole" if state == schema.ALL_CELLS else f"{view} of {state_title(state)}"
        for view, state in zip(rows["view"], rows["state"])
    ]
    caption = (
        "Where the difference lies: how much of each view's variation goes with the condition, "
        "for the whole views and then for the states in which it is largest."
    )
    return _explained(rows.assign(name=rows["state"]), names, caption, "state")


def transport_plan(plan: Results | pd.DataFrame, contrast: str | None = None) -> Chart:
    flows = plan if isinstance(plan, pd.DataFrame) else table_of(plan, "transport_plans", contrast=contrast)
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
    marks = [
        stems(percent),
        Points(percent, rows, colors.DOWN, names=moves["target"], lookup="state", details=details),
        Labels(percent, rows, [f"{mass:.1%} of cells" for mass in moves["mass"]], "right"),
    ]
    x = Axis(label, (0, WORDS_ROOM * (percent.max(initial=0) or 1)))
    caption = (
        "The dearest moves in the cheapest way to turn one group's proportions into the other's, each with the share "
        "of all cells that it moves. They do not say that one cell type becomes another."
    )
    return Chart(caption, [Panel(marks, x, Axis.of_rows(names), contrast)], row_height=ROW_HEIGHT)


def _explained(rows: pd.DataFrame, names: list[str] | pd.Series, caption: str, lookup: Lookup | None) -> Chart:
    if rows.empty:
        raise NothingToPlotError("Nothing could be tested against the distances.")
    rows = rows.assign(percent=100 * rows["r2"], y=np.arange(len(rows)))
    rows = rows[["name", "percent", "y", "p", "p_adj"]]
    percents = rows["percent"]
    top = max(percents.max(), 1)
    x = Axis("variation explained (%)", (min(percents.min(), 0) - 0.02 * top, LABEL_ROOM * top))
    marks = [
        stems(percents),
        *Effect("percent", x, lookup).by_significance(rows, colors.DOWN),
        Labels(percents, rows["y"], [f"{percent:.1f}%" for percent in percents], "right"),
    ]
    return Chart(caption, [Panel(marks, x, Axis.of_rows(names))], Legend("", SIGNIFICANCE_KEYS), row_height=ROW_HEIGHT)
