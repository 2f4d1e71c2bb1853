"""`pilot-dask survival`: what predicts the time to an event, here or in an outside cohort."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import UntestableError, benjamini_hochberg
from pilot_dask.analysis.hypotheses import adjustment_of
from pilot_dask.analysis.predictors import Predictor, assess_predictor
from pilot_dask.cells.moments import grouped_means
from pilot_dask.cells.normalize import normalized
from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.io.tables.gene_sets import gene_key, keys_for
from pilot_dask.labels import as_labels, as_text, is_categorical
from pilot_dask.options import SurvivalOptions, with_keywords
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.revisit import revisit
from pilot_dask.pipeline.study import load_sheet, make_roster, revised_roster

EVENTS = dict.fromkeys(("1", "true", "yes", "dead", "deceased", "event"), 1.0)
EVENTS |= dict.fromkeys(("0", "false", "no", "alive", "living", "censored"), 0.0)
MAX_CURVES = 12
COLUMNS = ["predictor", "test", "statistic", "p", "p_adj", "df", "hazard_ratio", "n", "n_events", "kind"]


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
    return amend(results, "survival", lambda opened: _analyse(opened, atlas, options, engine_for(client)))


def _analyse(results: Results, atlas: AtlasLike | None, options: SurvivalOptions, engine: Engine) -> Addition:
    outcome_keys = options.time_key, options.event_key
    if options.cohort is None:
        roster = revised_roster(results, options, outcome_keys)
        notes = list(roster.notes)
        predictors = list(_own_predictors(results, roster.covariates, atlas, options, engine))
    else:
        notes = []
        sheet = load_sheet(replace(options, samples=options.cohort), None, notes, named=outcome_keys)
        roster = make_roster(sheet, options, notes)
        notes = list(roster.notes)
        predictors = _cohort_genes(results, roster.covariates, options, notes)
    table = roster.covariates
    study = adjustment_of(table, roster.study)

    patient = table.index if study.subjects is None else study.subjects.array
    patients = _by_patient(study.adjust, patient)
    outcomes = _outcomes(table, patient, options)
    lacking = outcomes.index[outcomes.isna().any(axis=1) | patients.isna().any(axis=1)]
    if len(lacking):
        notes.append(f"Survival leaves out {listing(lacking)}, which miss a time, an event or a covariate.")
    rows, curves = [], {}
    with engine.progress("Survival", len(predictors)) as progress:
        for predictor in predictors:
            try:
                values = _by_patient(pd.DataFrame(predictor.values), patient)
                tests, curves[predictor.name] = assess_predictor(predictor, values, outcomes, patients, options.seed)
                rows += tests
            except UntestableError as error:
                notes += [str(error)] * (len(notes) < 10)
            progress.advance()
    if not rows:
        raise InputError(" ".join(notes))
    found = pd.DataFrame(rows, columns=COLUMNS)
    found["p_adj"] = found.groupby(["kind", "test"])["p"].transform(benjamini_hochberg)
    found = found.iloc[np.lexsort([found.groupby("predictor")["p"].transform("min") * (found["kind"] == "gene")])]
    drawn = [curves[name] for name in found["predictor"].unique()[:MAX_CURVES] if curves[name] is not None]
    tables = {"survival": found.reset_index(drop=True)}
    if drawn:
        tables["kaplan_meier"] = pd.concat(drawn, ignore_index=True)
    return Addition(Part(tables=tables), roster.study, options.values(), tuple(notes))


def _own_predictors(
    results: Results, obs: pd.DataFrame, atlas: AtlasLike | None, options: SurvivalOptions, engine: Engine
) -> Iterator[Predictor]:
    samples = results.require_samples(schema.PSEUDOTIME)
    for key in (options.time_key, options.event_key):
        require_known(str(key), obs.columns, "sample column")
    yield Predictor(schema.PSEUDOTIME, schema.PSEUDOTIME, obs[schema.PSEUDOTIME], 0.75)
    for name in filter(None, (schema.SUBGROUP, results.study.condition)):
        if name not in (options.event_key, *(options.adjust or ())):
            yield Predictor(name, name, obs[name])
    if "feature_means" in results.tables:
        yield Predictor("mean features", "features", results.tables["feature_means"].iloc[:, 1:].set_axis(obs.index))
    for state in options.state:
        yield Predictor(
            f"state {state}", "state", samples.to_df()[require_known(state, samples.var_names, "state")], 0.5
        )
    if options.gene:
        cells, wanted = revisit(results, atlas, engine), [gene_key(gene) for gene in options.gene]
        keys = list(keys_for(cells.atlas.source.features(cells.expression.matrix), wanted))
        columns = np.array([keys.index(require_known(key, keys, "gene")) for key in wanted])
        blocks = normalized(cells.blocks, "log1p" if cells.expression.is_counts else "none", columns)
        for gene, means in zip(options.gene, grouped_means(blocks, cells.samples, len(obs), engine)[0].T):
            yield Predictor(f"gene {gene}", "gene", pd.Series(means, obs.index), 0.5)


def _cohort_genes(results: Results, table: pd.DataFrame, options: SurvivalOptions, notes: list[str]) -> list[Predictor]:
    """The named genes; else those with a trend in the results; else all."""
    numeric = table.select_dtypes("number").columns.drop(
        [options.time_key, options.event_key, *(options.adjust or ())], errors="ignore"
    )
    columns = {gene_key(name): name for name in numeric}
    wanted = [require_known(gene_key(gene), columns, "gene in the cohort") for gene in options.gene]
    if not wanted and "gene_trends" in results.tables:
        trending = results.tables["gene_trends"].query(schema.SIGNIFICANT)[["feature", "symbol"]].to_numpy().ravel()
        wanted = [key for key in dict.fromkeys(map(gene_key, trending)) if key in columns]
        notes += [f"In the outside cohort, the {len(wanted):,} genes with a trend were tested."] * bool(wanted)
    if not columns:
        raise InputError("The outside cohort has no numeric columns of genes. It needs one row for each patient.")
    return [Predictor(f"gene {columns[key]}", "gene", table[columns[key]], 0.5) for key in wanted or columns]


def _by_patient(table: pd.DataFrame, patient: Any) -> pd.DataFrame:
    """The mean of each number, and the commonest of each level."""
    if isinstance(patient, pd.Index):
        return table
    grouped = table.groupby(patient, observed=True)
    columns = {
        name: as_labels(grouped[name].agg(lambda each: next(iter(each.mode()), None)))
        if is_categorical(column)
        else grouped[name].mean()
        for name, column in table.items()
    }
    return pd.DataFrame(columns, grouped.size().index)


def _outcomes(table: pd.DataFrame, patient: Any, options: SurvivalOptions) -> pd.DataFrame:
    time, event = (
        table[require_known(str(key), table.columns, "sample column")] for key in (options.time_key, options.event_key)
    )
    if is_categorical(time) or (time < 0).any():
        raise InputError(f"--time-key {time.name!r} must hold numbers that are not negative.")
    spelt = event.astype(object).map(lambda value: as_text(value).casefold(), na_action="ignore")
    if unknown := sorted(set(spelt.dropna()) - set(EVENTS)):
        raise InputError(f"--event-key {event.name!r} holds {listing(unknown)}. Code an event as 1 and censoring as 0.")
    outcomes = pd.DataFrame({"time": time.astype(float), "event": spelt.map(EVENTS).astype(float)})
    grouped = outcomes.groupby(np.asarray(patient), sort=False)
    for name in grouped.nunique().max(axis=1).loc[lambda counts: counts > 1].index[:1]:
        raise InputError(
            f"The samples of patient {name!r} differ in their time or event. Survival takes one for each patient."
        )
    if not outcomes.dropna()["event"].any():
        raise InputError(f"--event-key {event.name!r} holds no event, so there is nothing to test.")
    return _by_patient(outcomes, patient)
