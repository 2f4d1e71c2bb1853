"""`pilot-dask abundance`: differential abundance by a formula."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.abundance import Hypothesis, abundance_table, level_contrast, whole_term
from pilot_dask.analysis.design import Adjustment
from pilot_dask.analysis.formula import parse_formula, term_columns
from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.engine.blocks import in_memory
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results, open_results
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_covariate, as_labels, as_text, in_order_of, is_categorical
from pilot_dask.options import AbundanceOptions, Settings
from pilot_dask.pipeline.stages.comparison import counted_samples
from pilot_dask.pipeline.stages.revisit import with_sheet
from pilot_dask.pipeline.workspace import Output, location_of, log, open_workspace


def differential_abundance(
    counts: Any, samples: TableLike, design: str, *, client: ClientLike = None, **options: Any
) -> pd.DataFrame:
    """Test each state's abundance, with samples as the replicates.

    Parameters
    ----------
    counts
        Cells by sample (rows) and state (columns): a table with ids, or an array in the order of `samples`.
    samples
        Their covariates, matched by id.
    design
        A formula over those, as ``"~ donor + condition"``. It is never evaluated as code.
    **options
        `term` (default: the last) or `contrast` as ``(term, level, baseline)``; `test`, one of ``moderated``
        (the default, which holds its level), ``lrt`` and ``qlf``; `control`, `adjust`, `subject_key`.

    Returns
    -------
    DataFrame
        `state`, `term`, `log2_fc`, `statistic`, `p` and `p_adj`. A joint test has no fold change.

    Examples
    --------
    >>> differential_abundance(counts, samples, "~ batch + disease", term="disease")  # doctest: +SKIP
    """
    chosen = AbundanceOptions.parse(options | {"design": design, "samples": samples})
    if not isinstance(counts, pd.DataFrame | str | os.PathLike):
        values, ids = in_memory(counts, engine_for(client)), read_sheet(samples, chosen.sample_key).index
        if values.ndim != 2 or len(values) != len(ids):
            raise InputError(f"The counts have shape {values.shape}, but the sheet has {len(ids):,} samples.")
        counts = pd.DataFrame(values, ids)
    table, notes = read_counts(counts), list[str]()
    found = _test(table, _sheet_for(table, chosen, notes), chosen, notes)
    for note in notes:
        log.warning(note)
    return found


def abundance(
    source: str, *, output: Output, overwrite: bool = False, client: ClientLike = None, **options: Any
) -> Results:
    """`pilot-dask abundance`, on a results folder or a count table."""
    chosen, notes = AbundanceOptions.parse(options), list[str]()
    earlier = open_results(source) if Path(source).is_dir() else None
    if earlier is None:
        if chosen.samples is None:
            raise InputError("A count table needs --samples, the sheet with the design's columns.")
        counts = read_counts(source)
        covariates = _sheet_for(counts, chosen, notes)
        stored = covariates.rename(columns=schema.covariate_name)
    else:
        samples = earlier.require_samples(schema.N_CELLS)
        counts, covariates = samples.to_df(schema.COUNTS), with_sheet(earlier, chosen, notes)
        stored = covariates
        chosen = replace(chosen, subject_key=chosen.subject_key or earlier.facts.get("subject"))
    table = _test(
        counts, covariates, chosen, notes, learnt=() if earlier is None else (schema.SUBGROUP, schema.PSEUDOTIME)
    )

    subject = {"location": location_of(source), "fingerprint": digest(counts), "term": table["term"].iloc[0]}
    with open_workspace(output, "abundance", subject, chosen.values(), overwrite) as workspace:
        workspace.note(*notes)
        workspace.facts.update(subject=chosen.subject_key, adjust=list(chosen.adjust or ()))
        tables = {"abundance": table}
        if earlier and "cell_map" in earlier.tables:
            tables["cell_map"] = earlier.tables["cell_map"]
            workspace.facts["cell_map_axes"] = earlier.facts["cell_map_axes"]
        return workspace.publish(
            Results({}, counted_samples(stored, counts, Settings.prior), tables=tables), [table, covariates]
        )


def _sheet_for(counts: pd.DataFrame, options: AbundanceOptions, notes: list[str]) -> pd.DataFrame:
    assert options.samples is not None
    given: Any = options.samples
    sheet = read_sheet(given, options.sample_key, [options.subject_key, *options.contrast[:1]])
    models = given if isinstance(given, pd.DataFrame) else {}
    joined = join_sheet(sheet, counts.index, notes)
    return joined.assign(
        **{name: in_order_of(as_covariate(column), models.get(name)) for name, column in joined.items()}
    )


def _test(
    counts: pd.DataFrame,
    covariates: pd.DataFrame,
    options: AbundanceOptions,
    notes: list[str],
    learnt: tuple[str, ...] = (),
) -> pd.DataFrame:
    """The `learnt` columns came from the counts themselves."""
    if options.design is None:
        raise InputError("--design is missing. Give a formula such as '~ condition' or '~ donor + condition'.")
    terms, columns = parse_formula(options.design, covariates)
    by_name = {":".join(term): term for term in terms}
    wanted = options.contrast[0] if options.contrast else options.term or list(by_name)[-1]
    spelt = wanted if wanted in by_name else wanted.removeprefix("C(").removesuffix(")")
    term = by_name[require_known(spelt, by_name, "term")]
    others = {name: each for name, each in by_name.items() if each != term}
    for name in (name for name, each in others.items() if set(term) < set(each)):
        raise InputError(
            f"{wanted!r} is part of the interaction {name!r}, so it has no one effect. Test that, or drop it."
        )

    hypothesis = _hypothesis(term, columns, options)
    held = pd.concat([hypothesis.held, *(term_columns(each, columns) for each in others.values())], axis=1)
    for name in (*(options.adjust or ()), *filter(None, [options.subject_key])):
        require_known(name, covariates.columns, "sample column")
    subject = options.subject_key
    subjects = pd.Series(as_labels(covariates[subject]), name=subject) if subject else None
    lacking = columns.index[pd.concat([columns, covariates[list(options.adjust or ())]], axis=1).isna().any(axis=1)]
    if len(lacking):
        notes.append(f"The abundance test leaves out {listing(lacking)}, which miss a value of the design.")
    for name, column in columns.items():
        if not is_categorical(column) and not (column % 1).any() and 2 < column.nunique() <= len(column) / 2:
            notes.append(f"{name!r} is fitted as a slope. If its numbers are labels, write C({name}) in the design.")
    study = Adjustment(covariates[list(options.adjust or ())], subjects, tuple(others))
    return abundance_table(
        counts,
        replace(hypothesis, held=held, is_circular=any(name.startswith(learnt) for name in term)),
        study,
        options.test,
        notes,
    )


def _hypothesis(term: tuple[str, ...], columns: pd.DataFrame, options: AbundanceOptions) -> Hypothesis:
    if len(term) > 1:
        return Hypothesis(":".join(term), ":".join(term), term_columns(term, columns), columns[[]])
    column = columns[term[0]]
    if (options.contrast or options.control is not None) and not is_categorical(column):
        column = pd.Series(as_labels(column), column.index, name=term[0])
    if options.contrast:
        return level_contrast(column, *options.contrast[1:])
    if options.control is not None:
        control = require_known(as_text(options.control), column.cat.categories, f"{column.name} level")
        column = column.cat.reorder_categories([control, *column.cat.categories.drop(control)])
    return whole_term(column)
