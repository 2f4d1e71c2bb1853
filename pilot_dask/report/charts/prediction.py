"""How well held-out patients are predicted, and from what."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.p_values import wilson_interval
from pilot_dask.findings.prediction import METRICS
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Key, Legend, Line, Mark, Panel, Points, Rule, Shades
from pilot_dask.report.charts.coloring import keys_of
from pilot_dask.report.charts.differences import views_and_parts
from pilot_dask.report.charts.effects import ROW_HEIGHT, Effect, stems
from pilot_dask.report.charts.placement import dot_size, jitter
from pilot_dask.report.reading import NothingToPlotError, has_table, stored_table, table_of, time_label
from pilot_dask.schema import tables

PROBABILITY, SCORE = "probability_", "score_"
UNIT = (-0.02, 1.02)
DIAGONAL = Line([0, 1], [0, 1], colors.NEUTRAL, 0.8)
MAX_BINS, SAMPLES_PER_BIN = 8, 8
FEWEST_LABELLED = 6


def roc(results: Results) -> Chart:
    # The AUC is that of the scores. Calibration differs from fold to fold, so the probabilities rank a little worse.
    classes = _classes(results, SCORE)
    palette = colors.unordered(len(classes))
    marks: list[Mark] = [DIAGONAL]
    for (is_case, score), color in zip(classes.values(), palette):
        # Tied samples make one step together.
        steps = pd.DataFrame({"x": ~is_case, "y": is_case}).groupby(-score).sum().cumsum()
        x, y = (np.append(0, steps[name] / steps[name].iloc[-1]) for name in "xy")
        marks.append(Line(x, y, color, 1.6))
    x_axis, y_axis = Axis("false positive rate", UNIT), Axis("true positive rate", UNIT)
    caption = (
        "Held-out samples, each class against the rest. The diagonal is chance, and the top left corner is perfect."
    )
    panel = Panel(marks, x_axis, y_axis, _metrics(results), keeps_shape=True)
    return Chart(caption, [panel], Legend("", keys_of(list(classes), palette)), height=3)


def calibration(results: Results) -> Chart:
    classes = _classes(results, PROBABILITY)
    palette = colors.unordered(len(classes))
    marks: list[Mark] = [DIAGONAL]
    for (level, (is_case, probability)), color in zip(classes.items(), palette):
        n_bins = int(np.clip(len(is_case) // SAMPLES_PER_BIN, 2, MAX_BINS))
        bins = np.array_split(np.argsort(probability, kind="stable"), n_bins)
        sizes = np.array([len(members) for members in bins])
        x, y = (np.array([values[members].mean() for members in bins]) for values in (probability, is_case))
        low, high = wilson_interval(y, sizes)
        details = {"predicted": x, "observed": y, "samples": sizes}
        marks.append(Line.of_segments((x, low), (x, high), color, 1))
        marks.append(Points(x, y, color, 5.5, names=[level] * n_bins, details=details))
    panel = Panel(marks, Axis("predicted probability", UNIT), Axis("observed share", UNIT), keeps_shape=True)
    caption = (
        "Whether the probabilities can be taken at their word: of held-out samples with similar probabilities, the "
        "share that had the class, with a 95% interval that counts samples. On the diagonal they can."
    )
    return Chart(caption, [panel], Legend("", keys_of(list(classes), palette)), height=3)


def predictions(results: Results) -> Chart:
    table = table_of(results, tables.PREDICTIONS)
    if _levels_of(table):
        return _class_predictions(table)
    known = table.dropna(subset="observed")
    if known.empty:
        return _unlabelled_predictions(table)
    details = {"observed": known["observed"], "predicted": known["predicted"]}
    points = Points(known["observed"], known["predicted"], colors.DOWN, dot_size(len(known)))
    points = replace(points, names=known["sample"], lookup="sample", details=details)
    if "event" in known:
        shades = Shades((known["event"] == 1).to_numpy(int), [colors.NEUTRAL, colors.UP])
        panel = Panel(
            [replace(points, color=shades)], Axis(time_label(results)), Axis("predicted risk"), _metrics(results)
        )
        legend = Legend("", [Key("event", colors.UP), Key("censored", colors.NEUTRAL)])
        return Chart(
            "Each held-out sample's risk against its follow-up. Early events should lie high.", [panel], legend
        )
    ends = [known["observed"].min(), known["observed"].max()]
    panel = Panel(
        [Line(ends, ends, colors.NEUTRAL, 0.8), points], Axis("observed"), Axis("predicted"), _metrics(results)
    )
    return Chart("Each held-out sample's prediction against its true value. On the line they agree.", [panel])


def importance(results: Results) -> Chart:
    rows, names = views_and_parts(table_of(results, tables.IMPORTANCE), "importance")
    rows = rows.assign(name=rows["state"], y=np.arange(len(rows)))
    effect = Effect("importance", Axis("importance"), "state")
    marks = [
        Rule("x", 0),
        stems(rows["importance"]),
        *effect.marks(rows, colors.DOWN),
    ]
    caption = "What the prediction rests on: how much worse held-out patients are predicted without a view or a state."
    return Chart(caption, [Panel(marks, effect.axis, Axis.of_rows(names))], row_height=ROW_HEIGHT)


def _levels_of(predictions: pd.DataFrame) -> list[str]:
    """Empty unless a class was predicted."""
    return [name.removeprefix(PROBABILITY) for name in predictions if name.startswith(PROBABILITY)]


def _worth_showing(levels: list[str]) -> list[str]:
    """Of two classes, one says it all."""
    return levels[1:] if len(levels) == 2 else levels


def _classes(results: Results, prefix: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Which labelled samples have each class, and their score or probability of it."""
    table = table_of(results, tables.PREDICTIONS).dropna(subset="observed")
    classes = {}
    for level in _worth_showing(_levels_of(table)):
        is_case = (table["observed"].astype(str) == level).to_numpy()
        if is_case.any() and not is_case.all():
            classes[level] = is_case, table[prefix + level].to_numpy(float)
    if len(table) < FEWEST_LABELLED or not classes:
        raise NothingToPlotError(f"This figure needs the probabilities of {FEWEST_LABELLED} samples of known classes.")
    return classes


def _class_predictions(table: pd.DataFrame) -> Chart:
    levels = _levels_of(table)
    observed = pd.Index(levels).get_indexer(table["observed"].astype(str))
    groups = [*levels, "no label"] if (observed < 0).any() else levels
    codes = np.where(observed < 0, len(levels), observed)
    x = codes + jitter(np.arange(len(table)))
    shades = Shades(codes, [*colors.unordered(len(levels)), colors.NEUTRAL])
    panels = []
    for level in _worth_showing(levels):
        probability = table[PROBABILITY + level]
        details = {
            "observed": table["observed"],
            "predicted": table["predicted"],
            f"probability of {level}": probability,
        }
        points = Points(x, probability, shades, dot_size(len(table)), "dot", 0.8, table["sample"], "sample", details)
        panels.append(
            Panel([points], Axis.of_columns(groups, "observed"), Axis("probability", UNIT), f"of being {level}")
        )
    caption = "Each sample's probability, from a model that had not seen its patient."
    return Chart(caption, panels, height=2.6 if len(panels) == 1 else 1.7)


def _unlabelled_predictions(table: pd.DataFrame) -> Chart:
    rows = table.sort_values("predicted", kind="stable")
    points = Points(np.arange(len(rows)), rows["predicted"], colors.DOWN, dot_size(len(rows)))
    points = replace(points, names=rows["sample"], lookup="sample", details={"predicted": rows["predicted"]})
    return Chart(
        "The prediction for each sample.", [Panel([points], Axis.bare("samples, in order"), Axis("predicted"))]
    )


def _metrics(results: Results) -> str:
    if not has_table(results, tables.PREDICTION):
        return ""
    row = stored_table(results, tables.PREDICTION).iloc[0]
    metric = METRICS[row["metric"]]
    return f"{metric} {row['value']:.2f} ({row['low']:.2f} to {row['high']:.2f}), p = {row['p']:.2g}"
