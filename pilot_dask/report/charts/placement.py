"""One value of each sample, drawn against the condition or another column.

The page's look-ups fill the same `Placement` with the values of any state or gene, in `web/placement.js`.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Column, Legend, Line, Mark, Panel, Points
from pilot_dask.report.charts.coloring import color_samples
from pilot_dask.report.reading import samples_of, subject_of

# In units of the distance between two levels
SPREAD, MEDIAN_REACH = 0.44, 0.33
NO_SAMPLE = -1
TIME_AXIS = Axis(schema.PSEUDOTIME, (-0.04, 1.04), ticks=(0, 0.5, 1))


@dataclass(frozen=True)
class Placement:
    """Where the samples stand along x.

    Attributes
    ----------
    points
        All but their y.
    levels
        Each sample's level, from 0, or NaN. None along a number.
    paths
        The samples that lines join, patient by patient, with `NO_SAMPLE` between two patients.
    """

    points: Points
    axis: Axis
    legend: Legend
    levels: np.ndarray | None
    paths: np.ndarray
    caption: str

    def panel(self, values: Column, label: str, title: str = "") -> Panel:
        y = np.asarray(values, float)
        marks: list[Mark] = []
        if len(self.paths):
            # NO_SAMPLE picks the NaN at the end, which lifts the pen.
            path_x, path_y = (np.append(each, np.nan)[self.paths] for each in (self.points.x, y))
            marks.append(Line(path_x, path_y, colors.NEUTRAL, 0.6))
        marks.append(replace(self.points, y=y, details={**self.points.details, label: y}))
        if self.levels is not None:
            medians = pd.Series(y).groupby(self.levels).median()
            at, height = medians.index.to_numpy(), medians.to_numpy()
            marks.append(Line.of_segments((at - MEDIAN_REACH, height), (at + MEDIAN_REACH, height), colors.INK, 1.6))
        return Panel(marks, self.axis, Axis(label), title)


def place_samples(results: Results, by: str | None = None) -> Placement:
    """Against the column `by`, and coloured by the condition."""
    samples = samples_of(results)
    coloring = color_samples(results)
    along = color_samples(results, by) if by else coloring
    subject = subject_of(results)
    has_patients = subject in samples and subject != along.name
    patients = pd.factorize(samples[subject])[0] if has_patients else np.arange(len(samples))

    caption = "Each dot is a sample."
    if along.levels is None:
        levels = None
        x = position = along.values.to_numpy(float)
        axis = Axis(along.name)
    else:
        levels = position = np.where(along.shades.codes < len(along.levels), along.shades.codes, np.nan)
        # A patient keeps one offset in every level, so paired lines stay parallel.
        x = levels + jitter(patients)
        axis = Axis.of_columns(along.levels, along.name)
        caption += " Bars are medians."
    paths = _paths(patients, position)
    if len(paths):
        caption += " Lines join the samples of one patient."

    details = along.details | coloring.details
    if has_patients:
        details[str(subject)] = samples[subject]
    size = dot_size(len(samples))
    points = Points(x, None, coloring.shades, size, opacity=0.8, names=samples.index, lookup="sample", details=details)
    # Where the colours repeat the axis, they need no legend.
    legend = Legend() if along.name == coloring.name else coloring.legend
    return Placement(points, axis, legend, levels, paths, caption)


def place_along_trajectory(results: Results) -> Placement:
    """Without lines between a patient's samples, which would be taken for trends."""
    placement = place_samples(results, schema.PSEUDOTIME)
    points = replace(placement.points, x=samples_of(results)[schema.PSEUDOTIME].to_numpy())
    return Placement(points, TIME_AXIS, placement.legend, None, np.empty(0, int), "Each dot is a sample.")


def jitter(numbers: np.ndarray) -> np.ndarray:
    """An offset along x for each whole number. Consecutive numbers get offsets that lie far apart."""
    return SPREAD * (numbers * colors.GOLDEN_TURN % 1 - 0.5)


def dot_size(n_dots: int) -> float:
    """Smaller in a crowd."""
    return float(np.clip(60 / np.sqrt(max(n_dots, 1)), 2.2, 5.5))


def _paths(patients: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Only patients seen at several positions get a line."""
    known = np.flatnonzero(np.isfinite(position) & (patients >= 0))
    order = known[np.lexsort([position[known], patients[known]])]
    moves = (np.diff(patients[order]) == 0) & (np.diff(position[order]) > 0)
    order = order[np.isin(patients[order], patients[order][1:][moves])]
    return np.insert(order, np.flatnonzero(np.diff(patients[order])) + 1, NO_SAMPLE)
