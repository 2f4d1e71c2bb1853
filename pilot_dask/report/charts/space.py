"""Where the cells lie: contacts, niches and images."""

import numpy as np
import pandas as pd

from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Legend, Panel, Points, Scale, Shades
from pilot_dask.report.charts.coloring import ALL_SAMPLES, group_names, groups_of, keys_of
from pilot_dask.report.charts.effects import ROW_HEIGHT, changes_chart
from pilot_dask.report.charts.heatmaps import heatmap, left_out, wide
from pilot_dask.report.reading import NothingToPlotError, sample_data, state_title, table_of
from pilot_dask.schema import tables

IMAGE_HEIGHT, MAX_PAIRS = 2.4, 20


def contacts(results: Results, term: str | None = None) -> Chart:
    rows = table_of(results, tables.CONTACTS, term=term)
    # The table lists each pair under both of its states.
    rows = rows[~rows["is_repeat"].astype(bool)]
    if not rows["is_overall"].all():
        # Beside its contrasts, the overall test is a joint one.
        rows = rows[~rows["is_overall"].astype(bool) | (rows["term"] == term)]
    names = [f"{state_title(a)} beside {state_title(b)}" for a, b in zip(rows["state"], rows["neighbour"])]
    caption = "The change in how often two states are neighbours, beyond what their abundance explains."
    return changes_chart(results, rows, names, "log2 fold change", caption, most=MAX_PAIRS)


def neighbours(results: Results, group: str | None = None) -> Chart:
    values = table_of(results, tables.CONTACT_VALUES)
    groups = groups_of(results)
    group = require_known(group or group_names(results)[0], group_names(results), "group")
    of_row = groups.reindex(values["sample"]).to_numpy()
    means = values["log2_ratio"].groupby([of_row, values["state"], values["neighbour"]], observed=True).mean()
    # Samples without a condition are compared with all samples, and not only with each other.
    own = values if group == ALL_SAMPLES else values[of_row == group]
    if own.empty:
        raise NothingToPlotError(f"No contact could be measured in {group}.")
    ratios = own.groupby(["state", "neighbour"], observed=True)["log2_ratio"].mean().unstack()
    states = [state for state in sample_data(results).var_names if state in ratios.index or state in ratios]
    ratios = ratios.reindex(index=states, columns=states)
    # A pair is stored once.
    ratios = ratios.fillna(ratios.T)

    # One scale for all groups, so that their figures can be compared.
    limit = float(means.abs().quantile(0.99)) or 1
    scale = Scale("log2 observed / expected", colors.DIVERGING, -limit, limit)
    panel = heatmap(ratios, scale, "state", "neighbour", "state", group)
    caption = (
        "Who lies beside whom, averaged over one group's samples. Red is more often than by chance, and blue less. "
        "A blank pair is too rare to tell."
    )
    return Chart(caption + left_out(ratios), [panel], Legend(scale=scale), row_height=ROW_HEIGHT)


def niches(results: Results) -> Chart:
    shares = wide(table_of(results, tables.NICHES), "niche", "state", "share").fillna(0)
    scale = Scale("share of the neighbours", colors.BLUES, 0, float(shares.max().max()))
    caption = "What each niche is made of. A niche is a kind of neighbourhood that recurs in the images."
    panel = heatmap(shares, scale, None, "state", "niche")
    return Chart(caption + left_out(shares), [panel], Legend(scale=scale), row_height=ROW_HEIGHT)


def niche_abundance(results: Results, term: str | None = None) -> Chart:
    rows = table_of(results, tables.NICHE_ABUNDANCE, term=term)
    names = rows["niche"]
    return changes_chart(results, rows, names, "log2 fold change", "The change in each niche's share of the cells.")


def typical_images(results: Results, color: str = "state") -> Chart:
    cells = table_of(results, tables.TYPICAL_IMAGES)
    color = require_known(color, ["state", "niche"], "colouring of an image")
    # The most common get the clearest colours.
    levels = cells[color].value_counts().index
    codes = levels.get_indexer(cells[color])
    shades = Shades(np.where(codes < 0, len(levels), codes), [*colors.unordered(len(levels)), colors.FAINT])
    panels = []
    for group, rows in cells.groupby("group", sort=False, observed=True).indices.items():
        panels.append(_image(cells.iloc[rows], shades[rows], str(group)))
    caption = f"The most typical image of each group. Each dot is a cell, coloured by its {color}."
    return Chart(caption, panels, Legend(color, keys_of(levels, shades.palette)), IMAGE_HEIGHT)


def _image(cells: pd.DataFrame, shades: Shades, group: str) -> Panel:
    size = float(np.clip(110 / np.sqrt(len(cells)), 1.2, 5))
    details = {"niche": cells["niche"]}
    points = Points(cells["x"], cells["y"], shades, size, names=cells["state"], lookup="state", details=details)
    return Panel([points], Axis.bare(), Axis.bare(), f"{group}\n{cells['image'].iloc[0]}", keeps_shape=True)
