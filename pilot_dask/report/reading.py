"""What the report asks of results."""

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.results import Results
from pilot_dask.study import Study


class NothingToPlotError(InputError):
    """The results lack what a figure shows."""


def study_of(results: Results) -> Study:
    return results.study


def cell_map_axes(results: Results) -> tuple[str, str]:
    x, y = results.facts.cell_map_axes or ("", "")
    return x, y


def time_label(results: Results) -> str:
    """The name of the column of follow-up times, which is where users keep its unit."""
    added = results.manifest.get("additions", {}).get("survival", {})
    return added.get("parameters", results.parameters).get("time_key") or "time"


def effect_label(results: Results) -> str:
    """What `log2_fc` is in the tests of expression."""
    notes = results.manifest.get("additions", {}).get("genes", {}).get("notes", [])
    is_difference = any("plain difference" in note for note in notes)
    return "difference of means" if is_difference else "log2 fold change"


def notes_of(results: Results) -> list[str]:
    return results.notes


def samples_of(results: Results) -> pd.DataFrame:
    if results.samples is None:
        raise NothingToPlotError("These results have no samples to plot.")
    return results.samples.obs


def has_table(results: Results, name: str) -> bool:
    return len(results.tables.get(name, ())) > 0


def table_of(results: Results, name: str, **equal: object) -> pd.DataFrame:
    """A table, narrowed to the rows with these values."""
    if not has_table(results, name):
        raise NothingToPlotError(f"These results have no table {name!r} to plot.")
    table = results.tables[name]
    for column, value in equal.items():
        if value is not None:
            table = table[table[column] == require_known(str(value), table[column].unique(), column)]
    return table


def shares_of(results: Results) -> pd.DataFrame:
    """Each sample's share of cells in each state, as counted."""
    samples = results.samples
    if samples is None or samples.n_vars < 2 or schema.COUNTS not in samples.layers:
        raise NothingToPlotError("These results have no states to compare.")
    counts = np.asarray(samples.layers[schema.COUNTS], float)
    totals = counts.sum(axis=1, keepdims=True)
    return pd.DataFrame(counts / np.where(totals > 0, totals, np.nan), samples.obs_names, samples.var_names)


def p_values(table: pd.DataFrame) -> pd.Series:
    """For ranking: where a test is circular, its descriptive value."""
    return table["p"].fillna(table["p_descriptive"]) if "p_descriptive" in table else table["p"]


def is_significant(table: pd.DataFrame) -> np.ndarray:
    return (table["p_adj"] < schema.ALPHA).to_numpy()


def symbols_of(table: pd.DataFrame) -> pd.Series:
    return table["symbol"] if "symbol" in table else table["feature"]


def state_title(state: str) -> str:
    """A bare number says nothing as a title."""
    if state == schema.ALL_CELLS:
        return "all cells"
    return f"state {state}" if state[:1].isdigit() else state
