"""From the samples' columns to each patient's time and event."""

import re

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.vocabulary import as_words
from pilot_dask.labels import as_text, is_categorical
from pilot_dask.pipeline.study.reading import as_numbers

HAPPENED = ("1", "true", "yes", "dead", "died", "deceased", "event")
CENSORED = ("0", "false", "no", "alive", "living", "censored")
# cBioPortal explains its codes, as in 1:DECEASED.
EXPLAINED = re.compile(r"([01])\s*:.*")
TIME_UNITS = {
    "hours": r"hours?|hrs?",
    "days": r"days?",
    "weeks": r"weeks?|wks?",
    "months": r"months?|mos?",
    "years": r"years?|yrs?",
}


def outcomes_of(time: pd.Series, event: pd.Series, patients: pd.Series | None) -> pd.DataFrame:
    """`time`, and `event` as 1 or 0, with a row for each patient. Either is NaN where it is missing."""
    outcomes = pd.DataFrame({"time": _times(time), "event": _events(event)})
    if not outcomes.dropna()["event"].any():
        raise InputError(f"--event-key {event.name!r} holds no event, so there is nothing to test.")
    if patients is not None:
        is_torn = outcomes.groupby(patients.array, observed=True).nunique().max(axis=1) > 1
        if is_torn.any():
            raise InputError(
                f"The samples of patient {listing(is_torn.index[is_torn], 3)} differ in their time or event. "
                "Survival takes one for each patient."
            )
    return by_patient(outcomes, patients)


def by_patient(table: pd.DataFrame, patients: pd.Series | None) -> pd.DataFrame:
    """The mean of each number, and the commonest of each level."""
    if patients is None:
        return table
    grouped = table.groupby(patients.array, observed=True)
    columns = {}
    for name, column in table.items():
        if is_categorical(column):
            commonest = grouped[name].agg(lambda levels: next(iter(levels.mode()), np.nan))
            columns[name] = commonest.astype(object).astype(column.dtype)
        else:
            columns[name] = grouped[name].mean()
    return pd.DataFrame(columns, grouped.size().index)


def time_unit(name: str) -> str:
    """The unit that a column such as `os_months` or `Time (days)` names. Empty if it names none."""
    words = as_words(re.sub(r"[()\[\]]", " ", name)).split("_")
    named = [unit for unit, pattern in TIME_UNITS.items() if any(re.fullmatch(pattern, word) for word in words)]
    return named[0] if len(named) == 1 else ""


def _times(column: pd.Series) -> pd.Series:
    times = as_numbers(column).astype(float)
    wrong = column[column.notna() & ~(times >= 0)].unique()
    if len(wrong):
        raise InputError(
            f"--time-key {column.name!r} must hold numbers that are not negative, not {listing(wrong, 3)}."
        )
    return times


def _events(column: pd.Series) -> pd.Series:
    spelt = column.astype(object).map(lambda value: EXPLAINED.sub(r"\1", as_text(value).casefold()), na_action="ignore")
    unknown = sorted(set(spelt.dropna()) - {*HAPPENED, *CENSORED})
    if unknown:
        raise InputError(
            f"--event-key {column.name!r} holds {listing(unknown)}. Code an event as 1 and censoring as 0."
        )
    return spelt.isin(HAPPENED).astype(float).where(spelt.notna())
