"""Charts with one small panel for each of some states or genes, and the choice of those."""

from collections.abc import Sequence

import pandas as pd

from pilot_dask import schema
from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report.chart import Chart
from pilot_dask.report.charts.placement import place_samples
from pilot_dask.report.reading import (
    NothingToPlotError,
    has_table,
    state_title,
    stored_table,
    strongest_first,
    symbols_of,
)

N_PANELS, PANEL_HEIGHT = 6, 1.55
SHARE = "share of the cells (%)"


def shares_chart(results: Results, shares: pd.DataFrame, what: str, by: str | None = None) -> Chart:
    """One panel for each column of `shares`, whose rows are the samples."""
    if shares.empty:
        raise NothingToPlotError(f"There are no {what} to plot.")
    placement = place_samples(results, by)
    panels = [placement.panel(100 * column, SHARE, str(name)) for name, column in shares.items()]
    caption = f"Each sample's share of some {what}. {placement.caption}"
    return Chart(caption, panels, placement.legend, PANEL_HEIGHT)


def strongest(results: Results, table: str, column: str) -> list[str]:
    """The names that lead a table of tests, if there is one."""
    if not has_table(results, table):
        return []
    rows = stored_table(results, table)
    return list(rows[column].iloc[strongest_first(rows)].unique()[:N_PANELS])


def as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def chosen_rows(table: pd.DataFrame, column: str, names: Sequence[str] | None) -> pd.DataFrame:
    """The first row of each name, which may also be a symbol; without names, the table's first."""
    if names is None:
        return table.head(N_PANELS)
    known = pd.concat([table[name] for name in (column, "symbol") if name in table])
    wanted = [require_known(name, known.unique(), column) for name in as_names(names)]
    return table.loc[[known.index[known == name].min() for name in wanted]]


def gene_titles(rows: pd.DataFrame) -> list[str]:
    if (rows["state"] == schema.ALL_CELLS).all():
        return list(symbols_of(rows))
    return [f"{symbol} in {state_title(state)}" for symbol, state in zip(symbols_of(rows), rows["state"])]
