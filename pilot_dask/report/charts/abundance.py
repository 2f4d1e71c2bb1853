"""Which states are more or less common."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Key, Legend, Line, Mark, Panel, Points, Scale
from pilot_dask.report.charts.coloring import ALL_SAMPLES, groups_of
from pilot_dask.report.charts.effects import MAX_ROWS, ROW_HEIGHT, changes_chart, with_effects
from pilot_dask.report.charts.panels import (
    N_PANELS,
    SHARE,
    as_names,
    shares_chart,
    strongest,
)
from pilot_dask.report.reading import (
    cell_map_axes,
    is_significant,
    shares_of,
    state_titles,
    table_of,
    tested_column,
)
from pilot_dask.schema import tables


def abundance(results: Results, term: str | None = None, relative: bool = False) -> Chart:
    rows = table_of(results, tables.ABUNDANCE, term=term)
    caption = "The change in each state's share of the cells. A real rise of one state lowers the shares of the others."
    if relative:
        require_known("relative_log2_fc", rows.columns, "column")
        own = [name for name in rows if name.startswith("relative_") or name == "kind"]
        rows = rows[["state", "term", *own]].rename(columns=lambda name: name.removeprefix("relative_"))
        caption = (
            "The change in each state beyond that of the typical state, which takes out what all shares lose alike."
        )
    label = "relative log2 fold change" if relative else "log2 fold change"
    return changes_chart(results, rows, rows["state"], label, caption, "state")


def cell_abundance(results: Results, term: str | None = None) -> Chart:
    cells = table_of(results, tables.CELL_MAP)
    rows = with_effects(table_of(results, tables.ABUNDANCE, term=term))
    term = rows["term"].iloc[-1]
    rows = rows[rows["term"] == term]
    changed = rows[is_significant(rows)].set_index("state")["log2_fc"]
    change = changed.reindex(cells["state"]).to_numpy(float)
    limit = max(changed.abs().max(), 0.1) if len(changed) else 1.0
    scale = Scale("log2 fold change", colors.CHANGES, -limit, limit)

    # The cells of states that change are drawn last, on top.
    marks: list[Mark] = []
    for is_shown in (np.isnan(change), np.isfinite(change)):
        shown = cells[is_shown]
        shades = scale.shades(change[is_shown], colors.FAINT)
        details = {scale.label: change[is_shown]}
        marks.append(Points(shown["x"], shown["y"], shades, 2.2, names=shown["state"], lookup="state", details=details))
    x, y = cell_map_axes(results)
    legend = Legend("", [Key("not significant", colors.FAINT)], scale if len(changed) else None)
    caption = f"{len(cells):,} of the cells, each coloured by the change of its state where that is significant."
    return Chart(caption, [Panel(marks, Axis.bare(x), Axis.bare(y), term)], legend, height=3.6)


def state_shares(results: Results, states: Sequence[str] | None = None, by: str | None = None) -> Chart:
    shares = shares_of(results)
    if states is None:
        states = strongest(results, tables.ABUNDANCE, "state") or list(shares.mean().nlargest(N_PANELS).index)
    states = [require_known(state, shares.columns, "state") for state in as_names(states)]
    shares = shares[states].set_axis(state_titles(results, states), axis=1)
    return shares_chart(results, shares, "states", by or tested_column(results, tables.ABUNDANCE))


def group_composition(results: Results, group: str) -> Chart:
    """The background of `composition`, to which the page adds any sample of the group."""
    shares = 100 * shares_of(results)
    states = shares.mean().sort_values(ascending=False, kind="stable").index
    members = shares if group == ALL_SAMPLES else shares[groups_of(results) == group]
    lowest, low, median, high, highest = np.nanpercentile(members[states], [5, 25, 50, 75, 95], axis=0)
    rows = np.arange(len(states))
    marks: list[Mark] = [
        Line.of_segments((lowest, rows), (highest, rows), colors.NEUTRAL, 1),
        Line.of_segments((low, rows), (high, rows), colors.NEUTRAL, 5),
        Points(median, rows, colors.INK, 7, "tick"),
    ]
    caption = "The sample's shares against its group: the median, the middle half (thick) and nine in ten (thin)."
    legend = Legend("", [Key("this sample", colors.UP), Key(f"{group} (n = {len(members):,})", colors.NEUTRAL)])
    row_height = ROW_HEIGHT if len(states) <= MAX_ROWS else 0.8 * ROW_HEIGHT
    return Chart(caption, [Panel(marks, Axis(SHARE), Axis.of_rows(states, "state"))], legend, row_height=row_height)


def composition(results: Results, sample: str) -> Chart:
    shares = shares_of(results)
    sample = require_known(sample, shares.index, "sample")
    chart = group_composition(results, groups_of(results)[sample])
    [panel] = chart.panels
    own = 100 * shares.loc[sample, list(panel.y.names or ())]
    marks: list[Mark] = [*panel.marks, Points(own, np.arange(len(own)), colors.UP)]
    return replace(chart, panels=[replace(panel, marks=marks, title=sample)])
