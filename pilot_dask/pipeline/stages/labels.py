"""What is to be predicted of each sample, and the checks that it can be."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.analysis.prediction.targets import Classes, Number, Survival, Target
from pilot_dask.analysis.prediction.validation import Labelled
from pilot_dask.errors import InputError, listing
from pilot_dask.labels import as_labels, is_categorical
from pilot_dask.options import PredictionOptions
from pilot_dask.pipeline.stages.outcomes import outcomes_of
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.study.reading import Role, decide

FEWEST_PATIENTS = 8
FEWEST_EVENTS = 5
# A model learns from no fewer patients than this.
FEWEST_TO_LEARN = 4


@dataclass(frozen=True)
class Labels:
    """Each sample's `observed` class, number or time, missing where it has none; and with a time, its `event`."""

    name: str
    observed: pd.Series
    event: pd.Series | None = None

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.observed.cat.categories) if is_categorical(self.observed) else ()

    @property
    def is_known(self) -> np.ndarray:
        is_known = self.observed.notna() if self.event is None else self.observed.notna() & self.event.notna()
        return is_known.to_numpy()

    def labelled(self, rows: np.ndarray, patients: pd.Series | None, sites: pd.Series | None = None) -> Labelled:
        """Of the samples in `rows`, which all have a label."""
        patient_codes = np.arange(len(rows)) if patients is None else _numbered(patients, rows)
        site_codes = np.zeros(len(rows), int) if sites is None else _numbered(sites, rows)
        return Labelled(self._target(rows), patient_codes, site_codes)

    def _target(self, rows: np.ndarray) -> Target:
        if self.event is not None:
            return Survival(self.observed.to_numpy(float)[rows], self.event.to_numpy()[rows] > 0)
        if self.levels:
            return Classes(self.observed.array.codes[rows].astype(int), len(self.levels))
        return Number(self.observed.to_numpy(float)[rows])


def read_labels(roster: Roster, options: PredictionOptions) -> Labels:
    if options.target is None:
        return survival_labels(roster, str(options.time_key), str(options.event_key))
    column = roster.column(options.target)
    if column.name in roster.study.adjusted_for:
        raise InputError(f"--adjust or --remove names the target {column.name!r}. Leave it out.")
    if column.name not in (*roster.study.numeric, *roster.study.categorical):
        column = decide(column, Role.CONDITION, roster.patients)
    return Labels(str(column.name), column)


def survival_labels(roster: Roster, time_key: str, event_key: str) -> Labels:
    time = roster.column(time_key)
    event = roster.column(event_key)
    # The first call refuses a patient whose samples disagree.
    outcomes_of(time, event, roster.patients)
    outcomes = outcomes_of(time, event, None)
    return Labels("survival", outcomes["time"], outcomes["event"])


def require_learnable(labels: Labels, roster: Roster, sites: pd.Series | None) -> None:
    patients = roster.ids.to_series() if roster.patients is None else roster.patients
    patients = patients[labels.is_known]
    observed = labels.observed[labels.is_known]
    if patients.nunique() < FEWEST_PATIENTS:
        raise InputError(
            f"Only {patients.nunique()} patients have a known {labels.name!r}. To learn from some and test on the "
            f"others takes {FEWEST_PATIENTS} or more; `pilot-dask run` can still compare them."
        )
    if labels.event is not None:
        n_events = patients[labels.event[labels.is_known] > 0].nunique()
        if n_events < FEWEST_EVENTS:
            raise InputError(
                f"Only {n_events} patients had the event. To predict survival takes {FEWEST_EVENTS} or more."
            )
    elif observed.nunique() < 2:
        raise InputError(f"--target {labels.name!r} is the same in every sample, so there is nothing to predict.")
    if labels.levels:
        sizes = patients.groupby(observed, observed=False).nunique()
        lonely = sizes.index[sizes < 2]
        if len(lonely):
            raise InputError(
                f"The class {listing(lonely)} of {labels.name!r} has only one patient, who cannot be both learnt from "
                f"and tested. Merge it with another class, or leave it out with --exclude '{labels.name}={lonely[0]}'."
            )
    if sites is not None:
        _require_separate_sites(sites[labels.is_known], patients, observed)


def _require_separate_sites(sites: pd.Series, patients: pd.Series, observed: pd.Series) -> None:
    what = f"--hold-out {sites.name!r}"
    if sites.isna().any():
        raise InputError(f"{what} is missing for the samples {listing(sites.index[sites.isna()])}.")
    n_sites = sites.groupby(patients, observed=True).nunique()
    if (n_sites > 1).any():
        raise InputError(
            f"{what} differs between the samples of {listing(n_sites.index[n_sites > 1], 3)}, so a patient would be "
            "both learnt from and tested."
        )
    sizes = patients.groupby(sites, observed=True).nunique()
    if sizes.sum() - sizes.max() < FEWEST_TO_LEARN:
        raise InputError(f"Without {sizes.idxmax()!r}, {what} leaves under {FEWEST_TO_LEARN} patients to learn from.")
    if observed.groupby(sites, observed=True).nunique().max() < 2:
        raise InputError(f"Within each level of {what}, all samples have one label, so the two cannot be told apart.")
    if is_categorical(observed):
        n_sites = sites.groupby(observed, observed=True).nunique()
        if (n_sites < 2).any():
            raise InputError(
                f"The class {listing(n_sites.index[n_sites < 2])} occurs in only one level of {what}, so it could "
                "not be learnt while that is held out."
            )


def _numbered(column: pd.Series, rows: np.ndarray) -> np.ndarray:
    return as_labels(column.iloc[rows]).codes.astype(int)
