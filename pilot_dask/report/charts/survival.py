"""Survival curves and hazard ratios."""

import numpy as np
import pandas as pd

from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Band, Chart, Labels, Legend, Line, Mark, Panel, Points, Rule
from pilot_dask.report.charts.coloring import color_samples, keys_of
from pilot_dask.report.charts.effects import CHANGE_KEYS, INTERVALS, MAX_ROWS, ROW_HEIGHT, SIGNIFICANT, Effect
from pilot_dask.report.reading import NothingToPlotError, has_table, samples_of, stored_table, table_of, time_label
from pilot_dask.schema import tables

# The numbers at risk stand under the curves, in the units of the survival axis.
FIRST_RISK_ROW, RISK_ROW = -0.2, 0.085
CURVE_HEIGHT = 2.5
SURVIVAL_TICKS = (0, 0.25, 0.5, 0.75, 1)
MOST_TIME_STEPS, LONGEST_ROW_NAME = 6, 22
WIDEST_RATIO = 100
TESTS = {"log-rank": "log-rank", "cox": "Cox"}


def kaplan_meier(results: Results, predictor: str | None = None) -> Chart:
    predictor = predictor or table_of(results, tables.KAPLAN_MEIER)["predictor"].iloc[0]
    curves = dict(
        list(table_of(results, tables.KAPLAN_MEIER, predictor=predictor).groupby("group", sort=False, observed=True))
    )
    palette = _group_colors(results, predictor, list(curves))
    end = max(curve["time"].max() for curve in curves.values()) or 1
    times = _round_times(end)
    risk_rows = FIRST_RISK_ROW - RISK_ROW * np.arange(len(curves))

    marks: list[Mark] = [
        Rule("y", 0),
        Labels([-0.08 * end], [FIRST_RISK_ROW + RISK_ROW], ["number at risk"], "right", 0),
    ]
    # A long name would not fit beside its row, where the dot of its colour is enough.
    row_names = list(curves) if max(map(len, curves)) <= LONGEST_ROW_NAME else [""] * len(curves)
    for (group, curve), color, row in zip(curves.items(), palette, risk_rows):
        marks += _curve_marks(curve, group, color)
        marks.append(Points([-0.065 * end], [row], color, 5))
        at_risk = np.append(curve["n_at_risk"], 0)[np.searchsorted(curve["time"], times)]
        marks.append(Labels(times, np.full(len(times), row), [f"{n:,}" for n in at_risk]))

    bottom = risk_rows[-1] - RISK_ROW
    names = [*(f"{tick:g}" for tick in SURVIVAL_TICKS), *row_names]
    y = Axis("share without the event", (bottom, 1.03), [*SURVIVAL_TICKS, *risk_rows], names)
    x = Axis(time_label(results), (-0.09 * end, 1.04 * end), times.tolist())
    labels = [f"{group} (n = {curve['n_at_risk'].iloc[0]})" for group, curve in curves.items()]
    caption = "Kaplan-Meier curves of the patients. Bands are 95% intervals, and ticks mark the end of a follow-up."
    panel = Panel(marks, x, y, _tests(results, predictor))
    return Chart(caption, [panel], Legend(predictor, keys_of(labels, palette)), CURVE_HEIGHT * (1 - bottom))


def hazard_ratios(results: Results) -> Chart:
    table = table_of(results, tables.SURVIVAL).dropna(subset="hazard_ratio")
    if table.empty:
        raise NothingToPlotError("These tests of survival have no hazard ratio.")
    rows = table.nsmallest(MAX_ROWS, "p")
    names = (
        rows["term"].where(rows["term"].fillna("") != "", rows["predictor"]) if "term" in rows else rows["predictor"]
    )
    rows = rows.assign(name=names, y=np.arange(len(rows)))
    # A group without events has an endless interval.
    ratios = [name for name in ("hazard_ratio", "low", "high") if name in rows]
    shown = rows[ratios].clip(1 / WIDEST_RATIO, WIDEST_RATIO)
    x = Axis("hazard ratio", (min(shown.min().min(), 1) / 1.5, max(shown.max().max(), 1) * 1.5), is_log=True)
    marks = [Rule("x", 1), *Effect("hazard_ratio", x).by_side(rows, null=1)]
    caption = "Cox models: above 1, the event comes sooner." + (f" {INTERVALS}" if "low" in rows else "")
    return Chart(
        caption, [Panel(marks, x, Axis.of_rows(names))], Legend(SIGNIFICANT, CHANGE_KEYS), row_height=ROW_HEIGHT
    )


def _curve_marks(curve: pd.DataFrame, group: str, color: str) -> list[Mark]:
    # Each value holds from its own time to the next, starting from 1 at time 0.
    x = np.append(0, curve["time"].to_numpy(float).repeat(2))
    alive, low, high = (np.append(1, curve[name]).repeat(2)[:-1] for name in ("survival", "low", "high"))
    censored = curve[curve["n_censored"] > 0]
    details = {"time": censored["time"], "without the event": censored["survival"], "at risk": censored["n_at_risk"]}
    ticks = Points(censored["time"], censored["survival"], color, 5, "tick", 1, [group] * len(censored), None, details)
    return [Band(x, low, high, color, 0.12), Line(x, alive, color, 1.5), ticks]


def _round_times(end: float) -> np.ndarray:
    magnitude = 10 ** np.floor(np.log10(end / MOST_TIME_STEPS))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if end / (factor * magnitude) <= MOST_TIME_STEPS)
    return step * np.arange(end // step + 1)


def _group_colors(results: Results, predictor: str, groups: list[str]) -> list[str]:
    """The levels of a column keep their colours."""
    if predictor in samples_of(results):
        own = color_samples(results, predictor).by_level
        if set(groups) <= set(own):
            return [own[group] for group in groups]
    return colors.unordered(len(groups))


def _tests(results: Results, predictor: str) -> str:
    if not has_table(results, tables.SURVIVAL):
        return ""
    table = stored_table(results, tables.SURVIVAL)
    tests = table[table["predictor"] == predictor]
    tests = tests[tests["test"].isin(TESTS)]
    return "; ".join(f"{TESTS[test]} p = {p:.2g}" for test, p in zip(tests["test"], tests["p"]))
