"""The samples with their columns read, and the study over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import adjustment_of, plan_tests
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.results import Results
from pilot_dask.labels import as_levels, is_categorical
from pilot_dask.options import ConditionOptions, CovariateOptions, SheetOptions, StudyOptions
from pilot_dask.pipeline.study.placeholders import NONE, placeholders_in, unknown_levels, without
from pilot_dask.pipeline.study.reading import MAX_LEVELS, Role, as_numbers, decide
from pilot_dask.pipeline.study.roles import always_levels, amended, columns_called, roles_of
from pilot_dask.pipeline.study.sheet import load_sheet, with_sheet
from pilot_dask.study import Study


@dataclass(frozen=True)
class Roster:
    """Each of the `covariates` is a categorical, with the reference first, or plain numbers. No test guesses."""

    covariates: pd.DataFrame
    study: Study
    notes: tuple[str, ...] = ()

    @property
    def ids(self) -> pd.Index:
        return self.covariates.index

    @property
    def condition(self) -> pd.Series | None:
        return None if self.study.condition is None else self.covariates[self.study.condition]

    @property
    def patients(self) -> pd.Series | None:
        return None if self.study.subject is None else self.covariates[self.study.subject]

    @property
    def removed(self) -> pd.Series | None:
        return None if self.study.removed is None else self.covariates[self.study.removed]

    @property
    def adjustment(self) -> Adjustment:
        return adjustment_of(self.covariates, self.study)

    @property
    def controls(self) -> list[str]:
        if self.condition is None or self.study.control is None:
            return []
        return list(self.ids[self.condition == self.study.control])

    def column(self, name: str) -> pd.Series:
        """The column that the user means by this name."""
        return self.covariates[columns_called((name,), self.covariates)[0]]


def make_roster(
    covariates: pd.DataFrame,
    options: CovariateOptions,
    notes: Sequence[str] = (),
    earlier: Study | None = None,
    remove: str | None = None,
) -> Roster:
    """Give the columns their roles, and decide how each is read. Every command's study is made here."""
    earlier = earlier or Study()
    covariates = _as_before_guessing(covariates, earlier.guessed)
    study = amended(earlier, StudyOptions.taken_from(options), covariates)
    if remove is not None:
        study = replace(study, removed=columns_called((remove,), covariates)[0])

    notes = list(notes)
    roles = roles_of(study, covariates)
    covariates = _without_placeholders(covariates, study, roles, notes)
    covariates, study = _read(covariates, study, roles, notes)
    if study.condition is not None:
        covariates[study.condition] = _with_control_first(covariates[study.condition], study)
    for name in roles:
        lacking = covariates.index[covariates[name].isna()]
        if len(lacking):
            notes.append(f"{name!r} is missing for {listing(lacking)}; tests that need it leave those samples out.")
    # Survival tests no condition, and may well adjust for it.
    if isinstance(options, ConditionOptions):
        _check_testable(covariates, study, notes)
    return Roster(covariates, study, tuple(notes))


def revised_roster(results: Results, options: CovariateOptions, named: Sequence[str | None] = ()) -> Roster:
    """For a command that follows: the results' samples and study, as far as its options and sheet leave them.

    `named` are further columns that it needs. What the results say already is not noted again.
    """
    obs = results.require_samples().obs
    notes: list[str] = []
    key = results.parameters.get("sample_key")
    sheet = load_sheet(options, SheetOptions.taken_from(options).sample_key or key, notes, results.study, named)
    ids = obs.index
    if sheet is not None and results.parameters.get("split_by") and not ids.isin(sheet.index).any():
        # The sheet names the samples as they were before the split.
        ids = pd.Index(obs[schema.covariate_names([str(key)])[str(key)]], dtype=object)
    covariates = with_sheet(obs, None if sheet is None else with_stored_names(sheet), notes, ids)
    roster = make_roster(covariates, options, notes, results.study)
    return replace(roster, notes=tuple(note for note in roster.notes if note not in results.record.notes))


def with_stored_names(covariates: pd.DataFrame) -> pd.DataFrame:
    """The user's columns under the names that they have in `samples.obs`."""
    return covariates.rename(columns=schema.covariate_names(covariates.columns))


def _as_before_guessing(covariates: pd.DataFrame, guessed: Sequence[str]) -> pd.DataFrame:
    restored = covariates.copy()
    for name in covariates.columns.intersection(guessed):
        numbers = as_numbers(covariates[name])
        # A sheet may have put words in the column's place since.
        if numbers.count() == covariates[name].count():
            restored[name] = numbers
    return restored


def _without_placeholders(
    covariates: pd.DataFrame, study: Study, roles: dict[str, Role], notes: list[str]
) -> pd.DataFrame:
    covariates = covariates.copy()
    for name, column in covariates.items():
        if name == study.subject:
            covariates[name] = _patients(column)
        elif name != schema.NEAREST:
            placeholders = placeholders_in(column, _levels_meant(name, study), has_role=name in roles)
            if placeholders:
                covariates[name] = without(column, placeholders)
                notes.append(f"In {name!r}, {listing(placeholders)} is taken as missing.")
    return covariates


def _levels_meant(name: str, study: Study) -> list[str]:
    """The levels of a column that the user has vouched for, by naming them or by calling the column categorical."""
    meant = [NONE] if name in study.categorical else []
    if name == study.condition and study.control is not None:
        meant += [study.control, *study.order]
    if study.contrast and name == study.contrast[0]:
        meant += study.contrast[1:]
    return meant


def _patients(column: pd.Series) -> pd.Series:
    patients = as_levels(column)
    unknown = unknown_levels(patients.cat.categories)
    lacking = patients.index[patients.isna() | patients.isin(unknown)]
    if len(lacking):
        spelt = f" (it reads {listing(unknown)})" if unknown else ""
        raise InputError(
            f"--subject-key {column.name!r} is missing for the samples {listing(lacking)}{spelt}, so it is not known "
            "which of them are one patient's. Give their patients in --samples, or leave them out with --exclude."
        )
    return patients


def _read(
    covariates: pd.DataFrame, study: Study, roles: dict[str, Role], notes: list[str]
) -> tuple[pd.DataFrame, Study]:
    """The columns as levels or numbers, and the study with those readings."""
    levelled = always_levels(study, covariates)
    patients = None if study.subject is None else covariates[study.subject]
    read = covariates.copy()
    guessed = []
    for name, column in covariates.items():
        if name in levelled or name in study.categorical:
            read[name] = as_levels(column)
        elif name in study.numeric:
            read[name] = _stated_numbers(column, notes)
        elif name not in schema.SAMPLE_COLUMNS:
            read[name] = decide(column, roles.get(name, Role.NONE), patients)
            # Text that stays text was no guess.
            has_changed = is_categorical(read[name]) != is_categorical(column)
            if has_changed or (name in roles and not is_categorical(column)):
                guessed.append(name)
            has_stray_words = is_categorical(read[name]) and _is_partly_numbers(column)
            if has_changed or has_stray_words or name in roles:
                notes += _what_was_decided(column, read[name])

    settled = dict.fromkeys([*roles, *levelled, *study.numeric, *study.categorical])
    numeric = tuple(name for name in settled if not is_categorical(read[name]))
    categorical = tuple(name for name in settled if is_categorical(read[name]))
    return read, replace(study, numeric=numeric, categorical=categorical, guessed=tuple(guessed))


def _is_partly_numbers(column: pd.Series) -> bool:
    numbers = as_numbers(column)
    return numbers.nunique() > MAX_LEVELS and numbers.count() < column.count()


def _stated_numbers(column: pd.Series, notes: list[str]) -> pd.Series:
    numbers = as_numbers(column)
    texts = column[numbers.isna()].dropna().unique()
    if numbers.isna().all():
        raise InputError(f"--numeric names {column.name!r}, which holds no number, only {listing(texts, 3)}.")
    if len(texts):
        notes.append(f"In {column.name!r}, {listing(texts)} is no number, and is taken as missing.")
    return numbers


def _what_was_decided(stored: pd.Series, read: pd.Series) -> list[str]:
    """Nothing for a few words, nor for two values, which give one test either way."""
    name = stored.name
    n_values = read.nunique()
    if n_values <= 2:
        return []
    if not is_categorical(read):
        return [f"{name!r} is read as a number. If its values are labels, add --categorical {name}."]
    if as_numbers(stored).notna().any():
        return [f"{name!r} is read as {n_values:,} levels. If it is a measurement, add --numeric {name}."]
    if n_values > MAX_LEVELS:
        return [f"{name!r} holds text, as {stored.dropna().iloc[0]!r}, and is read as {n_values:,} levels."]
    return []


def _with_control_first(condition: pd.Series, study: Study) -> pd.Series:
    name = condition.name
    if condition.nunique() < 2:
        found = listing(condition.dropna().unique()) or "none"
        raise InputError(f"--condition-key {name!r} needs two levels or more, and has {found}.")
    if not is_categorical(condition):
        return condition

    levels = list(condition.cat.categories)
    first = list(study.order) or ([] if study.control is None else [study.control])
    for level in first:
        require_known(level, levels, f"{name} level")
    rest = [level for level in levels if level not in first]
    if study.order and rest:
        raise InputError(f"--condition-order lacks {listing(rest)}. Add that, or use --exclude '{name}={rest[0]}'.")
    is_twin = condition.cat.categories.str.casefold().duplicated(keep=False)
    if is_twin.any() and not study.order:
        raise InputError(
            f"The levels {listing(condition.cat.categories[is_twin])} of {name!r} differ only in letter case. "
            "Spell them alike or, if they are distinct, list all levels in --condition-order."
        )
    return condition.cat.reorder_categories(pd.Index(first + rest, dtype=object))


def _check_testable(covariates: pd.DataFrame, study: Study, notes: list[str]) -> None:
    """A test that the user's own adjustment or design rules out is refused now, before any cell is read."""
    if study.design is None and study.condition in study.adjust:
        raise InputError(f"--adjust names the condition {study.condition!r}. Leave it out.")
    if study.design is None and study.condition is None and (study.term or study.contrast):
        raise InputError("--term and --contrast choose from a design. Add --design, or --condition-key.")
    hypotheses = plan_tests(covariates, study)
    if not hypotheses:
        return
    overall = hypotheses[0]
    try:
        design = overall.exchangeable_design() if study.design is None else overall.design()
    except UntestableError as error:
        if study.adjust or study.design is not None:
            raise
        notes.append(str(error))
        return
    is_complete = pd.concat([overall.tested, overall.held, overall.adjustment.adjust], axis=1).notna().all(axis=1)
    unused = covariates.index[is_complete & (design.members.getnnz(axis=0) == 0)]
    if len(unused) and study.design is None:
        how = "compares within patients" if design.n_groups > 1 else "takes one level from each patient"
        notes.append(f"The test of {overall.name!r} against the distances {how}, so it leaves out {listing(unused)}.")
