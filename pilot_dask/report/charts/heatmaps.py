"""A table of numbers as a heatmap with named rows and columns."""

import pandas as pd

from pilot_dask.report.chart import Axis, Grid, Lookup, Panel, Scale

MAX_HEATMAP_ROWS, MAX_HEATMAP_COLUMNS = 60, 30


def heatmap(values: pd.DataFrame, scale: Scale, lookup: Lookup | None, x: str, y: str, title: str = "") -> Panel:
    values = values.iloc[:MAX_HEATMAP_ROWS, :MAX_HEATMAP_COLUMNS]
    grid = Grid(values.to_numpy(float), scale, None, values.index, values.columns, lookup)
    return Panel([grid], Axis.of_columns(values.columns, x), Axis.of_rows(values.index, y), title)


def left_out(values: pd.DataFrame) -> str:
    """For the caption of a `heatmap`."""
    n_rows, n_columns = values.shape
    if n_rows <= MAX_HEATMAP_ROWS and n_columns <= MAX_HEATMAP_COLUMNS:
        return ""
    shown = f"{min(n_rows, MAX_HEATMAP_ROWS)} of {n_rows} rows and {min(n_columns, MAX_HEATMAP_COLUMNS)}"
    return f" The figure has {shown} of {n_columns} columns; the table has all."


def wide(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    """Rows and columns come in the table's order."""
    return table.pivot_table(values, rows, columns, sort=False, observed=True)
