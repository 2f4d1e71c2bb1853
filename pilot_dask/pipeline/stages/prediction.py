"""The stage that learns to predict the samples' labels, and applying what it learnt to new samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.adjustment import encode
from pilot_dask.analysis.prediction.features import kernel_map
from pilot_dask.analysis.prediction.folds import default_repeats, stratified_folds
from pilot_dask.analysis.prediction.model import Predictor, fit_predictor
from pilot_dask.analysis.prediction.sources import gain_over, importance
from pilot_dask.analysis.prediction.targets import Predictions
from pilot_dask.analysis.prediction.validation import Labelled, cross_validate, fold_learners, validate_fixed
from pilot_dask.engine import Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.facts import Facts, PredictionFacts
from pilot_dask.io.results import Results
from pilot_dask.labels import as_levels
from pilot_dask.options import PredictionOptions, Settings
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.labels import FEWEST_PATIENTS, Labels, read_labels, require_learnable, survival_labels
from pilot_dask.pipeline.stages.whole_run import WholeRun
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.study.reading import as_numbers
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import models, tables
from pilot_dask.views import Views


@dataclass(frozen=True)
class Task:
    """What is to be predicted of a cohort's samples, and how they are held out."""

    roster: Roster
    labels: Labels
    sites: pd.Series | None
    options: PredictionOptions

    def labelled(self, rows: np.ndarray) -> Labelled:
        return self.labels.labelled(rows, self.roster.patients, self.sites)

    def folds(self, labelled: Labelled, seed: int) -> np.ndarray:
        """Repeats x samples."""
        if self.sites is not None:
            return labelled.sites[None]
        rng = np.random.default_rng(seed)
        n_folds = min(self.options.folds, labelled.n_patients)
        n_repeats = self.options.repeats or default_repeats(labelled.n_patients)
        labels = labelled.target.values
        return np.array([stratified_folds(labels, labelled.patients, n_folds, rng) for _ in range(n_repeats)])


@dataclass(frozen=True)
class Learnt:
    tables: Mapping[str, pd.DataFrame]
    model: Mapping[str, np.ndarray]
    facts: PredictionFacts
    notes: tuple[str, ...]


def prediction_task(roster: Roster, options: PredictionOptions) -> Task:
    labels = read_labels(roster, options)
    sites = None if options.hold_out is None else as_levels(roster.column(options.hold_out))
    require_learnable(labels, roster, sites)
    return Task(roster, labels, sites, options)


def learn_to_predict(run: WholeRun, options: PredictionOptions, workspace: Workspace) -> Part:
    task = prediction_task(run.interpretation.roster, options)
    settings = run.comparison.request.settings
    roster = task.roster
    about_samples = [task.labels.observed, task.labels.event, task.sites, roster.patients]
    adjustment = roster.covariates[list(roster.study.adjust)]
    chance = [settings.permutations, settings.seed]
    depends = [run.interpretation.distances, about_samples, adjustment.reset_index(), options.values(), chance]
    learnt = workspace.stage("prediction", depends, Learnt, lambda: _learn(task, run, settings, workspace.engine)).value
    workspace.note(*learnt.notes)
    return Part(tables=learnt.tables, model=models.PREDICTOR.stored(learnt.model), facts=Facts(prediction=learnt.facts))


def predict_new(cohort: Results, distances: np.ndarray, new: Roster, is_outlier: np.ndarray) -> Part:
    """`distances` are new samples x the cohort's. If their labels are known, this is a test of the model too."""
    facts = cohort.facts.prediction
    if facts is None:
        return Part()
    predictions = Predictor.from_arrays(models.PREDICTOR.read(cohort.model)).predict(distances)
    labels = _labels_of_new(cohort, facts, new)
    found = {tables.PREDICTIONS: _table(labels, predictions).assign(**{schema.OUTLIER: is_outlier})}

    # A sample of the cohort itself would test nothing.
    is_unseen = ~new.ids.isin(cohort.require_samples().obs_names)
    subject = cohort.study.subject
    patients = as_levels(new.covariates[subject]) if subject in new.covariates else None
    if patients is not None:
        is_unseen &= patients.notna().to_numpy() & ~patients.isin(cohort.require_samples().obs[subject]).to_numpy()
    rows = np.flatnonzero(labels.is_known & is_unseen)
    facts = replace(facts, n_patients=0, beats_chance=False)
    if _can_be_scored(labels, rows):
        settings = Settings.taken_from(cohort.parameters)
        labelled = labels.labelled(rows, patients)
        validation = validate_fixed(predictions.take(rows), labelled, settings.permutations, settings.seed)
        found[tables.PREDICTION] = _named(validation.metrics, labels)
        facts = replace(
            facts,
            n_patients=labelled.n_patients,
            smallest_p=validation.smallest_p,
            beats_chance=validation.beats_chance,
        )
    return Part(tables=found, facts=Facts(prediction=facts))


def _learn(task: Task, run: WholeRun, settings: Settings, engine: Engine) -> Learnt:
    distances = run.interpretation.distances.value.matrix
    kernel = kernel_map(distances)
    all_features = kernel.features(distances[:, kernel.anchors])
    rows = np.flatnonzero(task.labels.is_known)
    features = all_features[rows]
    labelled = task.labelled(rows)
    folds = task.folds(labelled, settings.seed)
    learners = fold_learners(features, labelled.patients, folds, engine)
    validation = cross_validate(learners, features, labelled, settings.permutations, settings.seed, engine)

    # The samples without a label get the predictions of the whole model, and the others their held-out ones.
    predictor = fit_predictor(kernel, features, labelled)
    predictions = predictor.predict(distances)
    predictions.scores[rows] = validation.predictions.scores
    predictions.values[rows] = validation.predictions.values

    notes: list[str] = []
    metrics = _with_gain(_named(validation.metrics, task.labels), task, all_features, settings.seed, engine, notes)
    found = {tables.PREDICTION: metrics, tables.PREDICTIONS: _table(task.labels, predictions)}
    if settings.method == "multiview" and settings.remove is None:
        measured = run.comparison.measured.value
        views = Views.of(measured.samples, measured.model)
        states = run.comparison.cells.counts.columns
        found[tables.IMPORTANCE] = importance(views, rows, states, kernel, learners, labelled)
    else:
        notes.append("No importance by view and state: that takes --method multiview, without --remove.")
    facts = PredictionFacts(
        target=task.labels.name,
        levels=task.labels.levels,
        is_predictive=validation.beats_chance,
        n_patients=labelled.n_patients,
        n_folds=len(np.unique(folds[0])),
        n_repeats=len(folds),
        smallest_p=validation.smallest_p,
        beats_chance=validation.beats_chance,
    )
    return Learnt(found, predictor.to_arrays(), facts, tuple(notes))


def _with_gain(
    metrics: pd.DataFrame, task: Task, features: np.ndarray, seed: int, engine: Engine, notes: list[str]
) -> pd.DataFrame:
    """The deciding metric's row gains the comparison with the `--adjust` covariates."""
    names = task.roster.study.adjust
    if not names:
        return metrics
    covariates = np.hstack([encode(task.roster.covariates[name]).to_numpy(float) for name in names])
    is_complete = np.isfinite(covariates).all(axis=1)
    try:
        require_learnable(
            replace(task.labels, observed=task.labels.observed.where(is_complete)), task.roster, task.sites
        )
    except InputError as error:
        notes.append(f"No comparison with {listing(names)}, as too few samples have those. {error}")
        return metrics
    rows = np.flatnonzero(task.labels.is_known & is_complete)
    labelled = task.labelled(rows)
    gain = gain_over(covariates[rows], features[rows], labelled, task.folds(labelled, seed), seed, engine)
    columns = {
        "covariates_alone": gain.alone,
        "covariates_and_cells": gain.with_cells,
        "gain": gain.with_cells - gain.alone,
        "gain_low": gain.low,
        "gain_high": gain.high,
    }
    return metrics.join(pd.DataFrame(columns, metrics.index[:1]))


def _named(metrics: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    return pd.DataFrame({"target": labels.name}, metrics.index).join(metrics)


def _table(labels: Labels, predictions: Predictions) -> pd.DataFrame:
    values = predictions.values[:, 0]
    columns = {schema.SAMPLE: np.asarray(labels.observed.index, object)}
    if labels.levels:
        columns["observed"] = labels.observed.to_numpy(object)
        columns["predicted"] = np.array(labels.levels, object)[values.argmax(axis=1)]
        columns |= {f"probability_{level}": values[:, code] for code, level in enumerate(labels.levels)}
        columns |= {f"score_{level}": predictions.scores[:, 0, code] for code, level in enumerate(labels.levels)}
    else:
        columns["observed"] = labels.observed.to_numpy(float)
        columns["predicted"] = values[:, 0]
    if labels.event is not None:
        columns["event"] = labels.event.to_numpy(float)
    return pd.DataFrame(columns)


def _labels_of_new(cohort: Results, facts: PredictionFacts, new: Roster) -> Labels:
    """Read as the cohort's were. They are missing where the new samples lack the column, or have another class."""
    options = PredictionOptions.taken_from(cohort.parameters)
    unknown = pd.Series(np.nan, new.ids)
    if options.target is None:
        try:
            return survival_labels(new, str(options.time_key), str(options.event_key))
        except InputError:
            return Labels(facts.target, unknown, unknown)
    column = new.covariates.get(facts.target, unknown)
    if facts.levels:
        return Labels(facts.target, as_levels(column).cat.set_categories(pd.Index(facts.levels, dtype=object)))
    return Labels(facts.target, as_numbers(column))


def _can_be_scored(labels: Labels, rows: np.ndarray) -> bool:
    if len(rows) < FEWEST_PATIENTS:
        return False
    if labels.event is not None:
        return bool(labels.event.iloc[rows].sum() >= 2)
    return labels.observed.iloc[rows].nunique() > 1
