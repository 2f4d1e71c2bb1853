"""What the states are, and how they were found."""

import numpy as np
import pandas as pd

from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Column, Labels, Legend, Line, Lookup, Mark, Panel, Points, Scale
from pilot_dask.report.charts.coloring import keys_of
from pilot_dask.report.charts.effects import ROW_HEIGHT
from pilot_dask.report.charts.heatmaps import MAX_HEATMAP_COLUMNS, heatmap, left_out, wide
from pilot_dask.report.reading import symbols_of, table_of
from pilot_dask.schema import tables

MAX_LABELLED_MEDOIDS = 40
LARGEST_SCORE = 3


def markers(results: Results) -> Chart:
    return markers_chart(table_of(results, tables.MARKERS), "state", "all other cells", "state")


def markers_chart(table: pd.DataFrame, marked: str, others: str, lookup: Lookup | None) -> Chart:
    """`marked` is the column that names the rows, and `others` says in words what they are compared with."""
    table = table.assign(name=symbols_of(table))
    # Every row's best marker first, then every row's second. What a row has says more than what it lacks.
    strength = table["score"].where(table["score"] > 0, -table["score"] / 2)
    places = strength.groupby(table[marked], sort=False, observed=True).rank(ascending=False, method="first")
    leading = table["name"].iloc[np.argsort(places.to_numpy(), kind="stable")].unique()[:MAX_HEATMAP_COLUMNS]
    values = wide(table, marked, "name", "score").reindex(columns=leading)
    # Each feature stands under the row in which it is highest, which makes a diagonal.
    values = values.iloc[:, np.argsort(values.fillna(-np.inf).to_numpy().argmax(axis=0), kind="stable")]
    limit = float(np.clip(table["score"].abs().max(), 1, LARGEST_SCORE))
    scale = Scale("difference, in standard deviations", colors.DIVERGING, -limit, limit)
    caption = f"What marks each {marked}: red is higher than in {others}, and blue lower."
    if values.isna().any(axis=None):
        caption += " A blank is not among its markers."
    panel = heatmap(values, scale, lookup, "", marked)
    return Chart(caption + left_out(values), [panel], Legend(scale=scale), row_height=ROW_HEIGHT)


def state_types(results: Results) -> Chart:
    shares = wide(table_of(results, tables.STATE_TYPES), "state", "cell_type", "share").fillna(0)
    # Each state's main cell type first, which makes a diagonal.
    shares = shares[list(dict.fromkeys([*shares.idxmax(axis=1), *shares.columns]))]
    scale = Scale("share of the state's cells", colors.BLUES, 0, 1)
    caption = "The annotated cell types that make up each computed state." + left_out(shares)
    panel = heatmap(shares, scale, "state", "cell type", "state")
    return Chart(caption, [panel], Legend(scale=scale), row_height=ROW_HEIGHT)


def silhouette_by_k(*results: Results) -> Chart:
    fits = [table_of(each, tables.PAM) for each in results]
    palette = colors.unordered(len(fits))
    marks: list[Mark] = []
    for table, color in zip(fits, palette):
        marks += _joined_dots(table["k"], table["mean_silhouette"], color, "k", "mean silhouette")
    x = Axis("number of states, k", ticks=np.unique(pd.concat(fits)["k"]).tolist())
    legend = Legend("metric", keys_of([table["metric"].iloc[0] for table in fits], palette))
    caption = "How well the cells fit their states at each k. 1 is perfect, and 0 is no better than another state."
    return Chart(caption, [Panel(marks, x, Axis("mean silhouette"))], legend, height=2.4)


def medoids(results: Results) -> Chart:
    table = table_of(results, tables.MEDOIDS)
    silhouettes = table["mean_silhouette"]
    scale = Scale("mean silhouette", colors.SEQUENTIAL, silhouettes.min(), silhouettes.max())
    sizes = np.sqrt(25 + 300 * table["n_cells"] / table["n_cells"].max()).to_numpy()
    details = {"cells": table["n_cells"], scale.label: silhouettes}
    shades = scale.shades(silhouettes, colors.NEUTRAL)
    points = Points(table["mds_1"], table["mds_2"], shades, sizes, "dot", 0.85, table["state"], "state", details)
    largest = table.nlargest(MAX_LABELLED_MEDOIDS, "n_cells")
    numbers = [state.partition(" ")[0] for state in largest["state"]]
    marks: list[Mark] = [points, Labels(largest["mds_1"], largest["mds_2"], numbers, "above", sizes.max() / 2)]
    caption = (
        "The most typical cell of each state, placed so that similar ones lie close. Larger states have larger dots."
    )
    return Chart(caption, [Panel(marks, Axis.bare("MDS 1"), Axis.bare("MDS 2"))], Legend(scale=scale), height=3.4)


def training_loss(results: Results) -> Chart:
    history = table_of(results, tables.TRAINING)
    palette = colors.unordered(2)
    marks: list[Mark] = []
    for column, color in zip(("train_loss", "validation_loss"), palette):
        marks += _joined_dots(history["epoch"], history[column], color, "epoch", column)
    caption = "The GM-VAE's loss while it learnt. If it rises on the validation cells, the model is learning noise."
    legend = Legend("", keys_of(["training", "validation"], palette))
    return Chart(caption, [Panel(marks, Axis("epoch"), Axis("loss per cell"))], legend, height=2.4)


def _joined_dots(x: Column, y: Column, color: str, x_name: str, y_name: str) -> list[Mark]:
    return [Line(x, y, color), Points(x, y, color, 4.5, names=[f"{x_name} {each}" for each in x], details={y_name: y})]
