"""The roles of the covariates: the condition, the patient, and what to adjust for."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import Adjustment, UntestableError, encode
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.labels import as_labels, as_text, is_categorical
from pilot_dask.options import StudyOptions
from pilot_dask.pipeline.stages.cohort import Cohort

MAX_NUMERIC_LEVELS = 10


def assign_roles(
    covariates: pd.DataFrame, options: StudyOptions, notes: list[str], split_from: str | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The covariates as they stand in `samples.obs`, and the facts that say which has which role."""
    subject, condition = options.subject_key or split_from, options.condition_key
    for name in filter(None, (condition, subject, *(options.adjust or ()))):
        require_known(name, covariates.columns, "sample column")
    covariates = covariates.copy()
    if subject:
        covariates[subject] = as_labels(covariates[subject])
        lacking = covariates.index[covariates[subject].isna()]
        if len(lacking):
            raise InputError(f"--subject-key {subject!r} is missing for the samples {listing(lacking)}.")
    control = None
    if condition:
        covariates[condition], control = _condition(covariates[condition], options)
    for name in filter(None, (condition, *(options.adjust or ()))):
        lacking = covariates.index[covariates[name].isna()]
        if len(lacking):
            notes.append(f"{name!r} is missing for {listing(lacking)}; tests that need it leave those samples out.")

    roles = {
        "condition": condition and schema.covariate_name(condition),
        "control": control,
        "is_ordered": bool(options.condition_order),
        "subject": subject and schema.covariate_name(subject),
        "adjust": [schema.covariate_name(name) for name in (options.adjust or ())],
    }
    covariates = covariates.rename(columns=schema.covariate_name)
    if condition:
        _check_condition(covariates, roles, notes)
    return covariates, roles


def roles_in(
    atlas: Atlas, cohort: Cohort, options: StudyOptions, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The parts of a split sample share their subject."""
    return assign_roles(cohort.covariates, options, notes, atlas.options.split_by and atlas.options.sample_key)


def study_of(covariates: pd.DataFrame, roles: Mapping[str, Any]) -> Adjustment:
    return Adjustment(covariates[roles["adjust"]], covariates[roles["subject"]] if roles["subject"] else None)


def _condition(values: pd.Series, options: StudyOptions) -> tuple[pd.Categorical, str | None]:
    """The condition with its control first, and that control."""
    name, order = values.name, list(options.condition_order)
    labels = as_labels(values)
    levels = list(labels.categories)
    if not is_categorical(values) and len(levels) > MAX_NUMERIC_LEVELS and not order:
        raise InputError(
            f"--condition-key {name!r} is a measurement with {len(levels):,} values, not a set of levels. Leave it "
            f"out, since every covariate is tested anyway; `pilot-dask abundance --design '~ {name}'` takes it too."
        )
    if len(levels) < 2:
        raise InputError(f"--condition-key {name!r} needs two levels or more, and has {listing(levels) or 'none'}.")
    first = order or ([] if options.control is None else [as_text(options.control)])
    for level in first:
        require_known(level, levels, f"{name} level")
    rest = [level for level in levels if level not in first]
    if order and rest:
        raise InputError(f"--condition-order lacks {listing(rest)}. Add that, or use --exclude '{name}={rest[0]}'.")
    twins = [level for level in levels if [each.casefold() for each in levels].count(level.casefold()) > 1]
    if twins and not order:
        raise InputError(
            f"The levels {listing(twins)} of {name!r} differ only in letter case. Spell them alike or, if they "
            "are distinct, list all levels in --condition-order."
        )
    return labels.reorder_categories(pd.Index(first + rest, dtype=object)), first[0] if first else None


def _check_condition(covariates: pd.DataFrame, roles: Mapping[str, Any], notes: list[str]) -> None:
    name = roles["condition"]
    try:
        design = study_of(covariates, roles).design(encode(covariates[name]), name)
        is_complete = covariates[[name, *roles["adjust"]]].notna().all(axis=1)
        unused = covariates.index[is_complete & (design.members.getnnz(axis=0) == 0)]
        if len(unused):
            reason = "compares within patients" if design.n_groups > 1 else "takes one level from each patient"
            notes.append(f"The overall test of {name!r} {reason}, so it leaves out {listing(unused)}.")
    except UntestableError as error:
        if roles["adjust"]:
            raise
        notes.append(str(error))
