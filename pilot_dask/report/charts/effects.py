"""Rows of points with their intervals: the form of every table of effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Column, Key, Legend, Line, Lookup, Mark, Panel, Points, Rule, Symbol
from pilot_dask.report.charts.coloring import color_samples
from pilot_dask.report.reading import (
    NothingToPlotError,
    is_significant,
    samples_of,
    state_titles,
    strongest_first,
)

MAX_ROWS, MAX_TERMS, MAX_POINTS = 30, 6, 90
ROW_HEIGHT, TERM_HEIGHT = 0.19, 0.09
PER_KIND = {"slope": " per unit", "trend": " per level"}
INTERVALS = "Lines are 95% intervals; one that reaches the edge goes on."
SIGNIFICANT = f"adjusted p < {schema.ALPHA}"
INTERVAL_AND_TEST = {"low": "95% interval from", "high": "to", "p": "p", "p_adj": "adjusted p"}
CHANGE_KEYS = (Key("higher", colors.UP), Key("lower", colors.DOWN), Key("not significant", colors.NEUTRAL, "ring"))
ONLY_DESCRIBED = Legend("", [Key("described, not tested", colors.NEUTRAL, "ring")])
SIGNIFICANCE_KEYS = (Key(SIGNIFICANT, colors.DOWN), Key("not significant", colors.NEUTRAL, "ring"))


@dataclass(frozen=True)
class Effect:
    """A column that is drawn along an axis. The rows given to its methods have a `name` and a `y`."""

    column: str
    axis: Axis
    lookup: Lookup | None = None

    def by_side(self, rows: pd.DataFrame, null: float = 0) -> list[Mark]:
        """Coloured by their side of `null` where significant."""
        is_up = rows[self.column] > null
        return self.by_significance(rows[is_up], colors.UP) + self.by_significance(rows[~is_up], colors.DOWN)

    def by_significance(self, rows: pd.DataFrame, color: str, otherwise: str = colors.NEUTRAL) -> list[Mark]:
        """Dots in `color` where significant, and rings in the other colour elsewhere."""
        is_hit = is_significant(rows)
        return self.marks(rows[is_hit], color) + self.marks(rows[~is_hit], otherwise, "ring")

    def marks(self, rows: pd.DataFrame, color: str, symbol: Symbol = "dot") -> list[Mark]:
        if rows.empty:
            return []
        shown = {"term": "term", self.column: self.axis.label, **INTERVAL_AND_TEST}
        details = {words: rows[column] for column, words in shown.items() if column in rows}
        x, y = self._within_axis(rows[self.column]), rows["y"]
        points = Points(x, y, color, 5.5, symbol, names=rows["name"], lookup=self.lookup, details=details)
        if "low" not in rows:
            return [points]
        low, high = self._within_axis(rows["low"]), self._within_axis(rows["high"])
        return [Line.of_segments((low, y), (high, y), color, 1.2), points]

    def _within_axis(self, values: pd.Series) -> np.ndarray:
        """An interval can be endless."""
        return values.to_numpy(float).clip(*self.axis.limits or (-np.inf, np.inf))


def with_effects(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[np.isfinite(table["log2_fc"].to_numpy(float))]
    if rows.empty:
        raise NothingToPlotError("A joint test has no fold changes to plot.")
    return rows


def changes_chart(
    results: Results,
    table: pd.DataFrame,
    names: Column,
    label: str,
    caption: str,
    lookup: Lookup | None = None,
    most: int = MAX_ROWS,
) -> Chart:
    """The `log2_fc` of the strongest `names`, with one colour for each `term` if there are several."""
    rows = with_effects(table.assign(name=names))
    if "low" in rows:
        # Such as a state that neither group has. Nothing is known of it.
        rows = with_effects(rows[~(np.isinf(rows["low"]) & np.isinf(rows["high"]))])
    all_terms = rows["term"].unique()
    terms = all_terms[:MAX_TERMS]
    rows = rows[rows["term"].isin(terms)]
    most = min(most, MAX_POINTS // len(terms))
    strongest = rows["name"].iloc[strongest_first(rows)].unique()
    rows = rows[rows["name"].isin(strongest[:most])]
    mean_changes = rows.groupby("name", sort=False, observed=True)["log2_fc"].mean()
    order = mean_changes.sort_values(ascending=False, kind="stable").index
    rows = rows.assign(y=order.get_indexer(rows["name"]).astype(float))

    kinds = set(rows.get("kind", ()))
    if len(kinds) == 1:
        label += PER_KIND.get(kinds.pop(), "")
    effect = Effect("log2_fc", _axis_for(rows, label), lookup)
    marks: list[Mark] = [Rule("x", 0)]
    if len(terms) == 1:
        marks += effect.by_side(rows)
        legend = Legend(SIGNIFICANT, CHANGE_KEYS) if rows["p_adj"].notna().any() else ONLY_DESCRIBED
    else:
        palette = _term_colors(results, terms)
        marks += [Rule("y", row + 0.5, colors.FAINT) for row in range(len(order) - 1)]
        offsets = 0.75 * ((np.arange(len(terms)) + 0.5) / len(terms) - 0.5)
        for term, color, offset in zip(terms, palette, offsets):
            own = rows[rows["term"] == term]
            marks += effect.by_significance(own.assign(y=own["y"] + offset), color, color)
        legend = Legend("", [*map(Key, terms, palette), Key("not significant", colors.INK, "ring")])

    if "low" in rows:
        caption += f" {INTERVALS}"
    caption += f" Filled dots have an {SIGNIFICANT}."
    if len(strongest) > most:
        caption += f" The {most} strongest of {len(strongest):,} are shown."
    if len(all_terms) > MAX_TERMS:
        caption += f" The first {MAX_TERMS} of {len(all_terms)} contrasts are shown."
    titles = state_titles(results, order) if lookup == "state" else order
    panel = Panel(marks, effect.axis, Axis.of_rows(titles), terms[0] if len(terms) == 1 else "")
    return Chart(caption, [panel], legend, row_height=ROW_HEIGHT + TERM_HEIGHT * (len(terms) - 1))


def _axis_for(rows: pd.DataFrame, label: str) -> Axis:
    """Wide enough for the intervals, unless one would squeeze all the effects into a corner."""
    lowest, highest = min(rows["log2_fc"].min(), 0), max(rows["log2_fc"].max(), 0)
    span = (highest - lowest) or 1
    if "low" in rows:
        reach = max(span / 2, 2 * (rows["high"] - rows["low"]).replace(np.inf, np.nan).median())
        lowest = max(np.fmin(lowest, rows["low"].min()), lowest - reach)
        highest = min(np.fmax(highest, rows["high"].max()), highest + reach)
    margin = 0.05 * ((highest - lowest) or 1)
    return Axis(label, (lowest - margin, highest + margin))


def stems(values: Column) -> Line:
    """From zero to the value of each row, to lead the eye from its name."""
    rows = np.arange(len(values))
    return Line.of_segments((0, rows), (values, rows), colors.FAINT, 1.2)


def _term_colors(results: Results, terms: Sequence[str]) -> list[str]:
    """A level against its reference has that level's colour, as in the other figures."""
    condition = results.study.condition
    levels = color_samples(results, condition).by_level if condition in samples_of(results) else {}
    spare = (
        color for color in colors.unordered(len(terms) + len(levels), colors.TOL[1:]) if color not in levels.values()
    )
    palette: list[str] = []
    for term in terms:
        level = term.removeprefix(f"{condition}: ").partition(" vs ")[0]
        palette.append(levels[level] if level in levels and levels[level] not in palette else next(spare))
    return palette
