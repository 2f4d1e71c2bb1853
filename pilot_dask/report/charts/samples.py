"""The samples: their map, their distances and their order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Band, Chart, Grid, Labels, Legend, Line, Mark, Panel, Points, Scale
from pilot_dask.report.charts.coloring import Coloring, color_samples
from pilot_dask.report.charts.placement import dot_size, place_samples
from pilot_dask.report.reading import NothingToPlotError, sample_data, samples_of

MAX_PIXELS = 400
# The heatmap names its samples while their names take no more lines than this.
MAX_NAMED_LINES, LETTERS_PER_LINE = 45, 36
MAX_STRETCHES, SAMPLES_PER_STRETCH = 10, 4
# Samples nearer than this share of the map, over the root of their number, lie on one spot.
SPOT = 0.03
MARGIN = 0.06
MAX_RINGS, MAX_LABELLED_PILES, SMALLEST_LABELLED_PILE = 8, 8, 3


def trajectory(results: Results, color: str | None = None) -> Chart:
    samples = sample_data(results)
    if schema.DIFFUSION_MAP not in samples.obsm:
        raise NothingToPlotError("These results have no trajectory.")
    model = results.model
    is_line = str(model.get("trajectory.shape", "tree")) == "line"
    caption = (
        f"Each dot is a sample, and similar samples lie close together. The {'line' if is_line else 'tree'} is the "
        "trajectory: pseudotime runs along it from 0 at the star to 1. Samples on one spot are drawn as rings."
    )
    marks: list[Mark] = []
    if "cohort.embedding" in model:
        cohort = model["cohort.embedding"]
        marks.append(Points(cohort[:, 0], cohort[:, 1], colors.FAINT, dot_size(len(cohort))))
        caption += " The cohort is grey."
    coloring = color_samples(results, color)
    marks += _sample_dots(np.asarray(samples.obsm[schema.DIFFUSION_MAP]), samples.obs, coloring)

    nodes, edges = model["trajectory.nodes"], model["trajectory.edges"]
    root_x, root_y = nodes[model["trajectory.root"]]
    marks.append(Line.of_segments(nodes[edges[:, 0]].T, nodes[edges[:, 1]].T, colors.INK, 1.1))
    marks.append(Points([root_x], [root_y], colors.INK, 12, "star"))
    marks.append(Labels([root_x], [root_y], ["start"], "above", 7))
    kind = "principal" if is_line else "diffusion"
    x = Axis.bare(f"{kind} coordinate 1")
    if is_line and root_x > nodes[:, 0].mean():
        # The sign of a coordinate means nothing, and a line reads best from the left.
        across = np.concatenate([mark.x for mark in marks if isinstance(mark, Points)] + [nodes[:, 0]])
        margin = MARGIN * np.ptp(across)
        x = replace(x, limits=(across.max() + margin, across.min() - margin))
    panel = Panel(marks, x, Axis.bare(f"{kind} coordinate 2"))
    return Chart(caption, [panel], coloring.legend, height=3.8)


def distances(results: Results, color: str | None = None) -> Chart:
    stored = sample_data(results).obsp
    if schema.DISTANCES not in stored:
        raise NothingToPlotError("These results have no distances between samples.")
    samples = samples_of(results)
    coloring = color_samples(results, color)
    order, ordered_by = _heatmap_order(samples, coloring)
    shown = order[np.linspace(0, len(order) - 1, min(len(order), MAX_PIXELS)).round().astype(int)]
    matrix = stored[schema.DISTANCES][np.ix_(shown, shown)]
    names, n = samples.index[shown], len(shown)

    # Neither the diagonal nor one outlier should leave all the rest in one colour.
    low, high = np.quantile(matrix[np.triu_indices(n, min(n - 1, 1))], [0.01, 0.98])
    scale = Scale("distance", colors.SEQUENTIAL, *((low, high) if low < high else (0, high or 1)))
    marks = [Grid(matrix, scale, row_names=names, column_names=names, lookup="sample")]
    caption = "The distance between each two samples; dark is similar."
    top = -0.5
    legend = Legend(scale=scale)
    if coloring.name and coloring.levels is not None:
        top -= 0.045 * n
        palette = coloring.shades.palette
        codes = Scale("", palette, 0, len(palette) - 1)
        marks.append(Grid(coloring.shades.codes[shown][None], codes, (-0.5, n - 0.5, top, -0.5 - 0.01 * n)))
        caption += f" The strip shows {coloring.name}."
        legend = replace(coloring.legend, scale=scale)

    counted = f"{n:,} of {len(samples):,}" if n < len(samples) else f"{n:,}"
    x = Axis(f"{counted} samples{ordered_by}", (-0.5, n - 0.5), ticks=())
    if sum(1 + len(name) // LETTERS_PER_LINE for name in names) > MAX_NAMED_LINES:
        return Chart(caption, [Panel(marks, x, Axis(limits=(n - 0.5, top), ticks=()))], legend, height=4)
    y = replace(Axis.of_rows(names), limits=(n - 0.5, top))
    return Chart(caption, [Panel(marks, x, y)], legend, row_height=3.8 / n)


def pseudotime(results: Results, by: str | None = None) -> Chart:
    time = _pseudotime_of(results)
    placement = place_samples(results, _condition_or(results, by))
    panel = placement.panel(time, schema.PSEUDOTIME)
    if placement.levels is not None:
        medians = time.groupby(placement.levels).median()
        above = np.full(len(medians), 1.09)
        labels = Labels(medians.index, above, [f"{median:.2f}" for median in medians])
        y = Axis(schema.PSEUDOTIME, (-0.04, 1.15), ticks=(0, 0.5, 1))
        panel = replace(panel, marks=[*panel.marks, labels], y=y)
    return Chart(f"Each sample's place on the trajectory. {placement.caption}", [panel], placement.legend, height=2.6)


def condition_shares(results: Results, color: str | None = None) -> Chart:
    time = _pseudotime_of(results).to_numpy()
    coloring = color_samples(results, _condition_or(results, color))
    if coloring.levels is None:
        raise NothingToPlotError(f"{coloring.name!r} is a number, so it has no shares. Plot `pseudotime` by it.")
    n_stretches = int(np.clip(len(time) // SAMPLES_PER_STRETCH, 2, MAX_STRETCHES))
    stretches = np.array_split(coloring.shades.codes[np.argsort(time, kind="stable")], n_stretches)
    palette = coloring.shades.palette
    shares = np.array([np.bincount(codes, minlength=len(palette)) / len(codes) for codes in stretches])

    # Each stretch has a point at either end, which makes steps.
    x = np.arange(n_stretches + 1).repeat(2)[1:-1]
    heights = shares.repeat(2, axis=0).T
    tops = heights.cumsum(axis=0)
    bands = [Band(x, top - height, top, fill) for top, height, fill in zip(tops, heights, palette) if height.any()]
    ticks = range(0, n_stretches + 1, 1 if n_stretches < MAX_STRETCHES else 2)
    ends = [f"{np.quantile(time, tick / n_stretches):.2f}" for tick in ticks]
    panel = Panel(bands, Axis(schema.PSEUDOTIME, (0, n_stretches), ticks, ends), Axis("share of the samples", (0, 1)))
    caption = f"The share of each level of {coloring.name} along the trajectory, in stretches of equally many samples."
    return Chart(caption, [panel], coloring.legend, height=2.6)


def _pseudotime_of(results: Results) -> pd.Series:
    samples = samples_of(results)
    if schema.PSEUDOTIME not in samples or "cohort.embedding" in results.model:
        raise NothingToPlotError("These results have no pseudotime of their own.")
    return samples[schema.PSEUDOTIME]


def _condition_or(results: Results, name: str | None) -> str:
    name = name or results.study.condition
    if name is None:
        raise NothingToPlotError("These results have no condition. Name a column of the samples.")
    return name


def _heatmap_order(samples: pd.DataFrame, coloring: Coloring) -> tuple[np.ndarray, str]:
    if schema.PSEUDOTIME not in samples:
        return np.argsort(coloring.shades.codes, kind="stable"), f", by {coloring.name}" if coloring.name else ""
    time, subgroups = samples[schema.PSEUDOTIME], samples[schema.SUBGROUP]
    order = np.lexsort([time, time.groupby(subgroups, observed=True).transform("median")])
    return order, ", by subgroup and pseudotime" if subgroups.nunique() > 1 else ", by pseudotime"


def _sample_dots(places: np.ndarray, samples: pd.DataFrame, coloring: Coloring) -> Sequence[Mark]:
    """In a pile each dot is larger than the one drawn over it, so none is hidden and none is moved."""
    spot_size = SPOT / np.sqrt(len(places)) * np.maximum(np.ptp(places, axis=0), np.finfo(float).tiny)
    spots = np.round((places - places.min(axis=0)) / spot_size) @ [1, 1j]
    _, first, spot, pile_sizes = np.unique(spots, return_index=True, return_inverse=True, return_counts=True)
    n_above = pd.Series(spot).groupby(spot).cumcount(ascending=False).to_numpy()
    sizes = (dot_size(len(places)) + 1.5) * (1 + 0.45 * np.minimum(n_above, MAX_RINGS))

    details = coloring.details | {name: samples[name] for name in [schema.PSEUDOTIME] if name in samples}
    details["samples on this spot"] = np.where(pile_sizes[spot] > 1, pile_sizes[spot], np.nan)
    dots = Points(
        places[:, 0], places[:, 1], coloring.shades, sizes, names=samples.index, lookup="sample", details=details
    )
    piles = np.argsort(-pile_sizes, kind="stable")[:MAX_LABELLED_PILES]
    piles = piles[pile_sizes[piles] >= max(SMALLEST_LABELLED_PILE, len(places) / 100)]
    x, y = places[first[piles]].T
    gap = sizes.max() / 2 + 2
    return [dots, Labels(x, y, [f"{size} samples" for size in pile_sizes[piles]], "above", gap)]
