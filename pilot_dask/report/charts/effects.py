"""Rows of points with their intervals: the form of every table of effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Column, Key, Legend, Line, Lookup, Mark, Panel, Points, Rule
from pilot_dask.report.charts.coloring import color_samples
from pilot_dask.report.reading import NothingToPlotError, is_significant, p_values, state_titles

MAX_ROWS, MAX_TERMS = 30, 6
ROW_HEIGHT, TERM_HEIGHT = 0.19, 0.09
SIGNIFICANT = f"adjusted p < {schema.ALPHA}"
CHANGE_KEYS = (Key("higher", colors.UP), Key("lower", colors.DOWN), Key("not significant", colors.NEUTRAL, "ring"))
SIGNIFICANCE_KEYS = (Key(SIGNIFICANT, colors.DOWN), Key("not significant", colors.NEUTRAL, "ring"))


def with_effects(table: pd.DataFrame, effect: str = "log2_fc") -> pd.DataFrame:
    rows = table[np.isfinite(table[effect].to_numpy(float))]
    if rows.empty:
        raise NothingToPlotError("A joint test has no fold changes to plot.")
    return rows


def changes_chart(
    results: Results, table: pd.DataFrame, names: Column, label: str, caption: str, lookup: Lookup | None = None
) -> Chart:
    """The `log2_fc` of the strongest `names`, with one colour for each `term` if there are several."""
    rows = with_effects(table.assign(name=names))
    all_terms = rows["term"].unique()
    terms = all_terms[:MAX_TERMS]
    rows = rows[rows["term"].isin(terms)]
    strongest = rows["name"].iloc[np.argsort(p_values(rows).to_numpy(), kind="stable")].unique()
    rows = rows[rows["name"].isin(strongest[:MAX_ROWS])]
    order = rows.groupby("name", sort=False, observed=True)["log2_fc"].mean().sort_values(ascending=False).index
    rows = rows.assign(y=order.get_indexer(rows["name"]).astype(float))

    marks: list[Mark] = [Rule("x", 0)]
    if len(terms) == 1:
        marks += change_marks(rows, "log2_fc", label, lookup)
        legend = Legend(SIGNIFICANT, CHANGE_KEYS)
    else:
        palette = _term_colors(results, terms)
        marks += [Rule("y", row + 0.5, colors.FAINT) for row in range(len(order) - 1)]
        offsets = 0.75 * ((np.arange(len(terms)) + 0.5) / len(terms) - 0.5)
        for term, color, offset in zip(terms, palette, offsets):
            own = rows[rows["term"] == term]
            marks += significance_marks(own.assign(y=own["y"] + offset), "log2_fc", label, color, color, lookup)
        legend = Legend("", [*map(Key, terms, palette), Key("not significant", colors.INK, "ring")])

    caption += " Lines are 95% intervals." if "low" in rows else ""
    caption += f" Filled dots have an {SIGNIFICANT}."
    if len(strongest) > MAX_ROWS:
        caption += f" The {MAX_ROWS} strongest of {len(strongest):,} are shown."
    if len(all_terms) > MAX_TERMS:
        caption += f" The first {MAX_TERMS} of {len(all_terms)} contrasts are shown."
    titles = state_titles(results, order) if lookup == "state" else order
    panel = Panel(marks, Axis(label), Axis.of_rows(titles), terms[0] if len(terms) == 1 else "")
    return Chart(caption, [panel], legend, row_height=ROW_HEIGHT + TERM_HEIGHT * (len(terms) - 1))


def change_marks(rows: pd.DataFrame, effect: str, label: str, lookup: Lookup | None, null: float = 0) -> list[Mark]:
    """Coloured by their side of `null` where significant. `rows` has the columns `name` and `y`."""
    is_up = rows[effect] > null
    higher = significance_marks(rows[is_up], effect, label, colors.UP, colors.NEUTRAL, lookup)
    return higher + significance_marks(rows[~is_up], effect, label, colors.DOWN, colors.NEUTRAL, lookup)


def significance_marks(
    rows: pd.DataFrame, effect: str, label: str, color: str, otherwise: str, lookup: Lookup | None
) -> list[Mark]:
    """Dots in `color` where significant, and rings in the other colour elsewhere."""
    is_hit = is_significant(rows)
    marks = interval_marks(rows[is_hit], effect, label, color, lookup)
    for mark in interval_marks(rows[~is_hit], effect, label, otherwise, lookup):
        marks.append(replace(mark, symbol="ring") if isinstance(mark, Points) else mark)
    return marks


def interval_marks(rows: pd.DataFrame, effect: str, label: str, color: str, lookup: Lookup | None) -> list[Mark]:
    if rows.empty:
        return []
    shown = {"term": "term", effect: label, "low": "95% interval from", "high": "to", "p": "p", "p_adj": "adjusted p"}
    details = {words: rows[column] for column, words in shown.items() if column in rows}
    points = Points(rows[effect], rows["y"], color, 5.5, names=rows["name"], lookup=lookup, details=details)
    if "low" not in rows:
        return [points]
    return [Line.of_segments((rows["low"], rows["y"]), (rows["high"], rows["y"]), color, 1.2), points]


def stems(values: Column) -> Line:
    """From zero to the value of each row, to lead the eye from its name."""
    rows = np.arange(len(values))
    return Line.of_segments((0, rows), (values, rows), colors.FAINT, 1.2)


def _term_colors(results: Results, terms: Sequence[str]) -> list[str]:
    """A level against its reference has that level's colour, as in the other figures."""
    condition = results.study.condition
    levels: dict[str, str] = {}
    if results.samples is not None and condition in results.samples.obs:
        coloring = color_samples(results, condition)
        levels = dict(zip(coloring.levels or (), coloring.shades.palette))
    spare = (
        color for color in colors.unordered(len(terms) + len(levels), colors.TOL[1:]) if color not in levels.values()
    )
    palette: list[str] = []
    for term in terms:
        level = term.removeprefix(f"{condition}: ").partition(" vs ")[0]
        palette.append(levels[level] if level in levels and levels[level] not in palette else next(spare))
    return palette
