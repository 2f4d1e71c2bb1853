"""What the report asks of results."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import tables

Answer = TypeVar("Answer")


class NothingToPlotError(InputError):
    """The results lack what a figure shows."""


def _read_once(read: Callable[..., Answer]) -> Callable[..., Answer]:
    """Results hand out a new copy at each reading. The report changes none, so one lasts as long as the results."""
    answers: WeakKeyDictionary[Results, dict[tuple[str, ...], Answer]] = WeakKeyDictionary()

    @wraps(read)
    def remembered(results: Results, *names: str) -> Answer:
        known = answers.setdefault(results, {})
        if names not in known:
            known[names] = read(results, *names)
        return known[names]

    return remembered


@_read_once
def sample_data(results: Results) -> AnnData:
    samples = results.samples
    if samples is None:
        raise NothingToPlotError("These results have no samples to plot.")
    return samples


@_read_once
def stored_table(results: Results, name: str) -> pd.DataFrame:
    """Empty if the results lack it."""
    return results.tables.get(name, pd.DataFrame())


def subject_of(results: Results) -> str | None:
    """The column of the patients, whichever command was told of it."""
    studies = [results.study, *(addition.study for addition in results.record.additions.values())]
    return next((study.subject for study in studies if study.subject in samples_of(results)), None)


def tested_column(results: Results, table: str) -> str | None:
    """The column of the samples that a table's tests are about, if it is one column."""
    study = results.study_of(table)
    names = [*study.contrast[:1], study.term, study.condition]
    return next((name for name in names if name in samples_of(results)), None)


def cell_map_axes(results: Results) -> tuple[str, str]:
    x, y = results.facts.cell_map_axes or ("", "")
    return x, y


def time_label(results: Results) -> str:
    """With its unit where that is known, else the name of the column of follow-up times."""
    units = results.table(tables.KAPLAN_MEIER)["time_unit"].dropna()
    if len(units) and units.iloc[0]:
        return f"time ({units.iloc[0]})"
    added = results.record.additions.get("survival")
    return (results.parameters if added is None else added.parameters).get("time_key") or "time"


def effect_label(results: Results) -> str:
    """What `log2_fc` is in the tests of expression."""
    if results.facts.genes is not None:
        is_difference = results.facts.genes.scale == "as-is"
    else:
        # Results of format 1 say it only in a note.
        is_difference = any("plain difference" in note for note in results.notes)
    return "difference of means" if is_difference else "log2 fold change"


def samples_of(results: Results) -> pd.DataFrame:
    return sample_data(results).obs


def has_table(results: Results, name: str) -> bool:
    return len(stored_table(results, name)) > 0


def table_of(results: Results, name: str, **equal: object) -> pd.DataFrame:
    """A table, narrowed to the rows with these values."""
    if not has_table(results, name):
        raise NothingToPlotError(f"These results have no table {name!r} to plot.")
    table = stored_table(results, name)
    for column, value in equal.items():
        if value is not None:
            table = table[table[column] == require_known(str(value), table[column].unique(), column)]
    return table


def shares_of(results: Results) -> pd.DataFrame:
    """Each sample's share of cells in each state, as counted."""
    samples = sample_data(results)
    if samples.n_vars < 2 or schema.COUNTS not in samples.layers:
        raise NothingToPlotError("These results have no states to compare.")
    counts = np.asarray(samples.layers[schema.COUNTS], float)
    totals = counts.sum(axis=1, keepdims=True)
    return pd.DataFrame(counts / np.where(totals > 0, totals, np.nan), samples.obs_names, samples.var_names)


def p_values(table: pd.DataFrame) -> pd.Series:
    """For ranking: where a test is circular, its descriptive value."""
    return table["p"].fillna(table["p_descriptive"]) if "p_descriptive" in table else table["p"]


def strongest_first(table: pd.DataFrame) -> np.ndarray:
    """The positions of the rows, in the order of their p-values."""
    return np.argsort(p_values(table).to_numpy(), kind="stable")


def is_significant(table: pd.DataFrame) -> np.ndarray:
    return (table["p_adj"] < schema.ALPHA).to_numpy()


def symbols_of(table: pd.DataFrame) -> pd.Series:
    return table["symbol"] if "symbol" in table else table["feature"]


def state_titles(results: Results, states: Iterable[str]) -> list[str]:
    """With what marks a state that has only a number."""
    return [_marked_title(results, state) for state in states]


@_read_once
def _marked_title(results: Results, state: str) -> str:
    if state == schema.ALL_CELLS:
        return state_title(state)
    markers = stored_table(results, tables.MARKERS)
    return state_label(markers if len(markers) else None, state)


def state_title(state: str) -> str:
    """A bare number says nothing as a title."""
    if state == schema.ALL_CELLS:
        return "all cells"
    return f"state {state}" if state[:1].isdigit() else state
