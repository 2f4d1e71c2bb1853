"""`pilot-dask survival`: what predicts the time to an event, here or in an outside cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.predictors import TOP_QUARTILE, Assessment, Predictor, assess_predictor, survival_table
from pilot_dask.cells.moments import grouped_means
from pilot_dask.cells.normalize import normalized
from pilot_dask.engine import ClientLike, Engine
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.io.tables.gene_sets import gene_key, keys_for
from pilot_dask.labels import is_categorical
from pilot_dask.options import SurvivalOptions, with_keywords
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.memory import need_to_add_to
from pilot_dask.pipeline.stages.outcomes import by_patient, outcomes_of, time_unit
from pilot_dask.pipeline.stages.revisit import revisit
from pilot_dask.pipeline.study import Roster, load_sheet, make_roster, revised_roster
from pilot_dask.pipeline.study.roles import columns_called
from pilot_dask.schema import tables

MAX_CURVES = 12
MAX_NOTES = 10


@with_keywords
def survival(
    results: ResultsLike, *, atlas: AtlasLike | None = None, client: ClientLike = None, options: SurvivalOptions
) -> Results:
    """Kaplan-Meier curves, log-rank tests and Cox likelihood ratios, with patients as the units.

    The predictors are pseudotime, subgroup, the condition, the samples' mean features, and any `gene` or `state`.

    Parameters
    ----------
    results
        Those of `run`. A folder is updated; a `Results` is left as it is.
    atlas
        For `gene`: the atlas, if it has moved or was in memory.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type")
    >>> table = survival(results, time_key="time", event_key="event").tables["survival"]
    >>> "pseudotime" in set(table["predictor"])
    True
    """
    if not (options.time_key and options.event_key):
        raise InputError("Survival needs --time-key and --event-key.")
    engine = engine_within_memory(client, need_to_add_to(results))
    return amend(results, "survival", lambda opened: _analyse(opened, atlas, options, engine), engine.threads)


def _analyse(results: Results, atlas: AtlasLike | None, options: SurvivalOptions, engine: Engine) -> Addition:
    keys = str(options.time_key), str(options.event_key)
    roster = revised_roster(results, options, keys) if options.cohort is None else _outside_cohort(options, keys)
    notes = list(roster.notes)
    time, event = map(roster.column, keys)
    outcomes = outcomes_of(time, event, roster.patients)
    covariates = by_patient(roster.covariates[list(roster.study.adjusted_for)], roster.patients)
    lacking = outcomes.index[outcomes.isna().any(axis=1) | covariates.isna().any(axis=1)]
    if len(lacking):
        notes.append(f"Survival leaves out {listing(lacking)}, which miss a time, an event or a covariate.")

    if options.cohort is None:
        predictors = [
            *_learnt(results, roster),
            *_condition(roster, time, event, notes),
            *_states(results, options.state),
            *_genes(results, atlas, options.gene, engine),
        ]
    else:
        genes = roster.covariates.drop(columns=[time.name, event.name, *covariates.columns])
        predictors = _cohort_genes(results, genes.select_dtypes("number"), options.gene, notes)

    assessed = {}
    with engine.progress("Survival", len(predictors)) as progress:
        for predictor in predictors:
            try:
                of_patients = _of_patients(predictor, roster.patients)
                assessed[predictor.name] = assess_predictor(of_patients, outcomes, covariates, options.seed)
            except UntestableError as error:
                if len(notes) < MAX_NOTES or not assessed:
                    notes.append(str(error))
            progress.advance()
    if not assessed:
        raise InputError(" ".join(notes[-MAX_NOTES:]))
    return Addition(_part(assessed, time_unit(str(time.name))), roster.study, options.values(), tuple(notes))


def _outside_cohort(options: SurvivalOptions, keys: Sequence[str]) -> Roster:
    notes: list[str] = []
    sheet = load_sheet(replace(options, samples=options.cohort, cohort=None), None, notes, named=keys)
    assert sheet is not None
    # The other columns are genes, whose counts are numbers however few their values.
    named = (*keys, options.subject_key, *(options.adjust or ()), *options.numeric, *options.categorical)
    with_roles = list(columns_called(tuple(filter(None, named)), sheet))
    roster = make_roster(sheet[with_roles], options, notes)
    return replace(roster, covariates=roster.covariates.join(sheet.drop(columns=with_roles)))


def _learnt(results: Results, roster: Roster) -> Iterator[Predictor]:
    """What the run made of the cells."""
    results.require_samples(schema.PSEUDOTIME)
    obs = roster.covariates
    yield Predictor(schema.PSEUDOTIME, schema.PSEUDOTIME, obs[schema.PSEUDOTIME], TOP_QUARTILE, is_slope=True)
    if obs[schema.SUBGROUP].nunique() > 1 and schema.SUBGROUP not in roster.study.adjusted_for:
        yield Predictor(schema.SUBGROUP, schema.SUBGROUP, obs[schema.SUBGROUP])
    if tables.FEATURE_MEANS in results.tables:
        means = results.tables[tables.FEATURE_MEANS].iloc[:, 1:].set_axis(obs.index)
        yield Predictor("mean features", "features", means)


def _condition(roster: Roster, time: pd.Series, event: pd.Series, notes: list[str]) -> Iterator[Predictor]:
    condition = roster.condition
    if condition is None or condition.name in (time.name, event.name):
        return
    name = str(condition.name)
    has_levels = is_categorical(condition)
    if has_levels and _have_one_value_each(event, condition) and _have_one_value_each(condition, event):
        notes.append(f"Survival is not tested against {name!r}, which only says who had the event.")
    elif has_levels and roster.patients is not None and not _have_one_value_each(condition, roster.patients):
        notes.append(f"Survival is not tested against {name!r}, since some patients have several of its levels.")
    else:
        yield Predictor(name, "condition", condition, is_slope=not has_levels)


def _have_one_value_each(values: pd.Series, groups: pd.Series) -> bool:
    return bool((values.groupby(groups.array, observed=True).nunique() <= 1).all())


def _states(results: Results, names: Sequence[str]) -> Iterator[Predictor]:
    for name in names:
        shares = results.require_samples().to_df()
        yield Predictor(f"state {name}", "state", shares[require_known(name, shares.columns, "state")])


def _genes(results: Results, atlas: AtlasLike | None, names: Sequence[str], engine: Engine) -> Iterator[Predictor]:
    if not names:
        return
    cells = revisit(results, atlas, engine)
    wanted = [gene_key(name) for name in names]
    keys = list(keys_for(cells.atlas.source.features(cells.expression.matrix), wanted))
    columns = np.array([keys.index(require_known(key, keys, "gene")) for key in wanted])
    # A mean of logarithms would rise with the sequencing depth. A mean of shares does not.
    blocks = normalized(cells.blocks, "rawn" if cells.expression.is_counts else "none", columns)
    ids = results.require_samples().obs_names
    means, _ = grouped_means(blocks, cells.samples, len(ids), engine)
    for name, column in zip(names, means.T):
        yield Predictor(f"gene {name}", "gene", pd.Series(column, ids))


def _cohort_genes(results: Results, genes: pd.DataFrame, names: Sequence[str], notes: list[str]) -> list[Predictor]:
    """The named genes; else those with a trend in the results; else all."""
    columns = {gene_key(name): name for name in genes}
    if not columns:
        raise InputError("The outside cohort has no numeric columns of genes. It needs one row for each patient.")
    wanted = [require_known(gene_key(name), columns, "gene in the cohort") for name in names]
    if not wanted and tables.GENE_TRENDS in results.tables:
        trending = results.tables[tables.GENE_TRENDS].query(schema.SIGNIFICANT)[["feature", "symbol"]]
        wanted = [key for key in dict.fromkeys(map(gene_key, trending.to_numpy().ravel())) if key in columns]
        if wanted:
            notes.append(f"In the outside cohort, the {len(wanted):,} genes with a trend were tested.")
    return [Predictor(f"gene {columns[key]}", "gene", genes[columns[key]]) for key in wanted or columns]


def _of_patients(predictor: Predictor, patients: pd.Series | None) -> Predictor:
    values = by_patient(pd.DataFrame(predictor.values), patients)
    return replace(predictor, values=values.iloc[:, 0] if predictor.values.ndim == 1 else values)


def _part(assessed: dict[str, Assessment], unit: str) -> Part:
    table = survival_table([row for assessment in assessed.values() for row in assessment.rows])
    found = {tables.SURVIVAL: table}
    curves = [assessed[name].curves for name in table["predictor"].unique()[:MAX_CURVES]]
    if any(curve is not None for curve in curves):
        found[tables.KAPLAN_MEIER] = pd.concat(curves, ignore_index=True).assign(time_unit=unit or np.nan)
    return Part(tables=found)
