"""Colouring and grouping the samples by one of their columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Key, Legend, Scale, Shades
from pilot_dask.report.reading import samples_of

ALL_SAMPLES = "all samples"
MAX_KEYS = 20
# A column with so few whole numbers, such as sex as 1 and 2, or a stage, gets a key for each.
MAX_CODES = 6


@dataclass(frozen=True)
class Coloring:
    """`levels` is None for a number. `values` are what the page shows for each sample."""

    name: str
    values: pd.Series
    levels: Sequence[str] | None
    shades: Shades
    legend: Legend

    @property
    def details(self) -> dict[str, pd.Series]:
        return {self.name: self.values} if self.name else {}

    @property
    def by_level(self) -> dict[str, str]:
        """Each level's colour."""
        return dict(zip(self.levels or (), self.shades.palette))


def main_grouping(results: Results) -> str | None:
    """What samples are coloured by unless another column is named."""
    samples = samples_of(results)
    candidates = [results.study.condition]
    if schema.SUBGROUP in samples and samples[schema.SUBGROUP].nunique() > 1:
        candidates.append(schema.SUBGROUP)
    return next((name for name in candidates if name in samples), None)


def color_samples(results: Results, name: str | None = None) -> Coloring:
    samples = samples_of(results)
    name = name or main_grouping(results)
    if name is None:
        alike = Shades(np.zeros(len(samples), int), colors.unordered(1))
        return Coloring("", pd.Series(ALL_SAMPLES, samples.index), [ALL_SAMPLES], alike, Legend())
    column = samples[require_known(name, samples.columns, "sample column")]
    if column.dtype.kind not in "fiu":
        levels = column.astype("category").array
        return _by_levels(column, levels.codes, levels.categories, level_colors(results, name, len(levels.categories)))
    numbers = np.sort(column.dropna().unique())
    if len(numbers) <= MAX_CODES and not (numbers % 1).any():
        codes = pd.Index(numbers).get_indexer(column)
        palette = colors.ordered(len(numbers)) if len(numbers) > 2 else colors.unordered(len(numbers))
        return _by_levels(column, codes, [int(number) for number in numbers], palette)
    scale = Scale(name, colors.SEQUENTIAL, float(numbers[0]), float(numbers[-1]))
    return Coloring(name, column, None, scale.shades(column, colors.NEUTRAL), Legend("", _missing_key(column), scale))


def groups_of(results: Results) -> pd.Series:
    """The group that each sample is compared with: its condition, else its subgroup, else all samples."""
    coloring = color_samples(results)
    if not coloring.name or coloring.levels is None:
        return pd.Series(ALL_SAMPLES, coloring.values.index)
    names = np.array([*(f"{coloring.name} {level}" for level in coloring.levels), ALL_SAMPLES], object)
    return pd.Series(names[coloring.shades.codes], coloring.values.index)


def group_names(results: Results) -> list[str]:
    """In the order of the levels."""
    order = np.argsort(color_samples(results).shades.codes, kind="stable")
    return list(groups_of(results).iloc[order].unique())


def level_colors(results: Results, name: str, n_levels: int) -> list[str]:
    study = results.study
    if name == study.condition and study.order and n_levels > 2:
        return colors.ordered(n_levels)
    return colors.unordered(n_levels, colors.TOL if name == schema.SUBGROUP else colors.OKABE_ITO)


def keys_of(labels: Sequence[object], palette: Sequence[str]) -> list[Key]:
    keys = [Key(str(label), color) for label, color in zip(labels, palette)]
    if len(keys) > MAX_KEYS:
        return [*keys[: MAX_KEYS - 1], Key(f"and {len(keys) - MAX_KEYS + 1:,} more", colors.NEUTRAL, "ring")]
    return keys


def _by_levels(column: pd.Series, codes: np.ndarray, levels: Sequence[object], palette: list[str]) -> Coloring:
    name = str(column.name)
    codes = np.where(codes < 0, len(levels), codes)
    sizes = np.bincount(codes, minlength=len(levels))
    labels = [f"{level} (n = {size:,})" for level, size in zip(levels, sizes)]
    legend = Legend(name, keys_of(labels, palette) + _missing_key(column))
    return Coloring(name, column, [str(level) for level in levels], Shades(codes, [*palette, colors.NEUTRAL]), legend)


def _missing_key(column: pd.Series) -> list[Key]:
    n_missing = column.isna().sum()
    return [Key(f"missing (n = {n_missing:,})", colors.NEUTRAL)] if n_missing else []
