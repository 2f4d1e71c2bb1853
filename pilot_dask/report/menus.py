"""The variants of a figure that the page offers, by the label that each has in its menu."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report.chart import Chart
from pilot_dask.report.charts import genes
from pilot_dask.report.charts.coloring import group_names, main_grouping
from pilot_dask.report.reading import NothingToPlotError, effect_label, samples_of, state_title, subject_of, table_of
from pilot_dask.schema import tables

Variants: TypeAlias = dict[str, Chart]
MAX_VARIANTS = 60
# Over all volcano plots of a page, and in any one
VOLCANO_POINTS, MOST_VOLCANO_POINTS = 90_000, 3_000
EVERY_CONTRAST = "all contrasts"


@dataclass(frozen=True)
class Menu:
    label: str
    variants: Callable[[Results, Callable[..., Chart]], Variants]


def sample_columns(results: Results) -> list[str]:
    """Those that samples can be coloured or sorted by, the most telling first."""
    samples = samples_of(results)
    first = [main_grouping(results), schema.SUBGROUP, schema.PSEUDOTIME, subject_of(results)]
    names = dict.fromkeys([*(name for name in first if name and name in samples), *samples.columns])
    return [name for name in names if samples[name].notna().any()][:MAX_VARIANTS]


def of_values(label: str, values: Callable[[Results], Iterable[str]]) -> Menu:
    """Each value is given to the figure's function as its second argument."""
    return Menu(label, lambda results, prepare: _each(results, prepare, values(results)))


def of_column(label: str, table: str, column: str) -> Menu:
    return of_values(label, lambda results: table_of(results, table)[column].unique())


def of_terms(table: str) -> Menu:
    def variants(results: Results, prepare: Callable[..., Chart]) -> Variants:
        each = _each(results, prepare, table_of(results, table)["term"].unique())
        return {EVERY_CONTRAST: prepare(results), **each} if len(each) > 1 else each

    return Menu("Contrast", variants)


def _abundance(results: Results, prepare: Callable[..., Chart]) -> Variants:
    variants = of_terms(tables.ABUNDANCE).variants(results, prepare)
    if "relative_log2_fc" in table_of(results, tables.ABUNDANCE):
        with suppress(NothingToPlotError):
            for label in list(variants):
                term = None if label == EVERY_CONTRAST else label
                variants[f"{label}, relative to the typical state"] = prepare(results, term, relative=True)
    return variants


def _volcanoes(results: Results, prepare: Callable[..., Chart]) -> Variants:
    table = genes.effects_of(results)
    rows = table.groupby(["state", "contrast"], observed=True).indices
    pairs = genes.comparisons(table)
    most = min(VOLCANO_POINTS // len(pairs), MOST_VOLCANO_POINTS)
    label = effect_label(results)
    return {
        f"{state_title(state)}; {contrast} ({n_hits:,} differ)": genes.volcano_of(
            table.iloc[rows[state, contrast]], label, most
        )
        for (state, contrast), n_hits in pairs.items()
    }


def _each(results: Results, prepare: Callable[..., Chart], values: Iterable[str]) -> Variants:
    variants = {}
    for value in list(values)[:MAX_VARIANTS]:
        with suppress(NothingToPlotError):
            variants[str(value)] = prepare(results, value)
    return variants


COLORS = of_values("Colour by", sample_columns)
GROUPS = of_values("Group", group_names)
ABUNDANCE = Menu("Contrast", _abundance)
VOLCANOES = Menu("State and contrast", _volcanoes)
