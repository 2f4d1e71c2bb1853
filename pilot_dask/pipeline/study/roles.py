"""Which column has which role: the one rule by which a command's options amend the study before it."""

from dataclasses import replace

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.formula import formula_columns, read_formula
from pilot_dask.analysis.hypotheses import tested_term
from pilot_dask.errors import InputError, require_known
from pilot_dask.io import vocabulary
from pilot_dask.labels import as_text
from pilot_dask.options import StudyOptions
from pilot_dask.pipeline.study.reading import Role
from pilot_dask.study import Study


def amended(earlier: Study, options: StudyOptions, covariates: pd.DataFrame) -> Study:
    """Each role that the options give replaces the earlier one, with whatever hung on it. The rest is inherited."""
    study = earlier
    condition = _column_called(options.condition_key, covariates)
    if condition not in (None, earlier.condition):
        study = _with_condition(study, condition)
    if options.design is not None:
        study = replace(study, design=options.design, term=None, contrast=())
    if options.term is not None or options.contrast:
        study = replace(study, term=options.term, contrast=options.contrast)
    if options.control is not None or options.condition_order:
        study = _with_reference(study, options, covariates)
    if options.subject_key is not None:
        study = replace(study, subject=_column_called(options.subject_key, covariates))
    elif study.subject is None and options.design is not None:
        study = replace(study, subject=_patient_in(options.design, covariates))
    if options.adjust is not None:
        study = replace(study, adjust=columns_called(options.adjust, covariates))

    numeric = columns_called(options.numeric, covariates)
    categorical = columns_called(options.categorical, covariates)
    # A reading that was only guessed is decided again, since the column's role may have changed.
    inherited_levels = [name for name in earlier.categorical if name not in (*numeric, *earlier.guessed)]
    inherited_numbers = [name for name in earlier.numeric if name not in (*categorical, *earlier.guessed)]
    return replace(study, numeric=(*numeric, *inherited_numbers), categorical=(*categorical, *inherited_levels))


def roles_of(study: Study, covariates: pd.DataFrame) -> dict[str, Role]:
    """The columns that the tests read as a number or as levels. Of a column's roles, the last here counts."""
    roles = dict.fromkeys(study.adjusted_for, Role.ADJUSTED)
    if study.design is not None:
        formula = read_formula(study.design, covariates)
        roles |= dict.fromkeys(formula.covariates, Role.TERM)
        roles |= dict.fromkeys(tested_term(formula, study), Role.TESTED)
    if study.condition is not None:
        roles[study.condition] = Role.CONDITION
    return roles


def always_levels(study: Study, covariates: pd.DataFrame) -> list[str]:
    """The columns whose role makes levels of them, whatever they hold."""
    names = [study.subject, *study.contrast[:1]]
    if study.control is not None:
        names.append(study.condition)
    if study.design is not None:
        named = formula_columns(study.design)
        names += [*named.as_levels, named.random]
    return list(columns_called(tuple(name for name in names if name is not None), covariates))


def columns_called(names: tuple[str, ...], covariates: pd.DataFrame) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(_column_called(name, covariates)) for name in names))


def _column_called(name: str | None, covariates: pd.DataFrame) -> str | None:
    """The column that the user means. One of theirs that has a name of ours is stored under another."""
    if name is None or name in covariates:
        return name
    stored = name + schema.INPUT_SUFFIX
    if schema.is_ours(name) and stored in covariates:
        return stored
    alike = [column for column in covariates if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else require_known(name, covariates.columns, "sample column")


def _patient_in(design: str, covariates: pd.DataFrame) -> str | None:
    """`(1|donor)` says who the patients are, for the tests without a formula too. `(1|batch)` does not."""
    random = formula_columns(design).random
    return _column_called(random, covariates) if random and vocabulary.fits(random, vocabulary.SUBJECT) else None


def _with_condition(study: Study, condition: str | None) -> Study:
    adjust = tuple(name for name in study.adjust if name != condition)
    return replace(study.without_formula(), condition=condition, control=None, order=(), adjust=adjust)


def _with_reference(study: Study, options: StudyOptions, covariates: pd.DataFrame) -> Study:
    if options.design is not None and options.condition_key is None:
        # The levels that come with a design are those of its tested term.
        term = tested_term(read_formula(options.design, covariates), study)
        if len(term) == 1:
            study = replace(study, condition=term[0], adjust=tuple(name for name in study.adjust if name != term[0]))
    if study.condition is None:
        raise InputError("--control and --condition-order need --condition-key, the column that holds them.")
    order = tuple(map(as_text, options.condition_order))
    return replace(study, control=order[0] if order else as_text(options.control), order=order)
