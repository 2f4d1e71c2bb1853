"""Cross-validation by patient, with a permutation p-value and an interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.analysis.p_values import wilson_interval
from pilot_dask.analysis.prediction.folds import shuffled_labellings
from pilot_dask.analysis.prediction.ridge import Ridge, RidgeFit, prepare_ridge
from pilot_dask.analysis.prediction.targets import CHANCE, Predictions, Target
from pilot_dask.engine import Engine, share, task
from pilot_dask.schema import ALPHA

N_RESAMPLES = 1_000
# Samples x labellings in one task.
VALUES_AT_ONCE = 2**17
# Cross-validated figures scatter more than those of a fixed model, as the folds share their training patients.
MAX_WIDENING = 1.5
# Scores this near are a tie.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Labelled:
    """The samples that have a label, with their `patients` and the `sites` within which labels are shuffled."""

    target: Target
    patients: np.ndarray
    sites: np.ndarray

    @property
    def as_given(self) -> np.ndarray:
        """The one labelling that is true."""
        return np.arange(len(self.patients))[:, None]

    @property
    def n_patients(self) -> int:
        return int(self.patients.max()) + 1

    def score(self, predictions: Predictions) -> np.ndarray:
        return self.target.score(self.as_given, predictions, np.ones(self.as_given.shape))[0]

    def shuffles(self, n_shuffles: int, rng: np.random.Generator) -> np.ndarray:
        return shuffled_labellings(self.target.values, self.patients, self.sites, n_shuffles, rng)


@dataclass(frozen=True)
class Learner:
    """Learns from the `training` samples, under any labelling."""

    training: np.ndarray
    ridge: Ridge
    n_patients: int

    def fit(self, target: Target, labellings: np.ndarray) -> tuple[RidgeFit, np.ndarray]:
        """The ridge, and its link. The labels of all other samples are never read."""
        encoded = target.encode(labellings[self.training])
        fit = self.ridge.fit(encoded)
        return fit, target.link(encoded, fit.left_out, self.n_patients)


@dataclass(frozen=True)
class Validation:
    """Each sample's held-out `predictions`, averaged over the repeats, and a row of `metrics` for each."""

    predictions: Predictions
    metrics: pd.DataFrame
    smallest_p: float

    @property
    def beats_chance(self) -> bool:
        """Shuffled numbers are predicted worse than by their mean, so to beat those is not enough."""
        deciding = self.metrics.iloc[0]
        return bool(deciding["p"] < ALPHA and deciding["value"] > CHANCE[deciding["metric"]])


def learner_for(features: np.ndarray, patients: np.ndarray, training: np.ndarray) -> Learner:
    names, own_patients = np.unique(patients[training], return_inverse=True)
    return Learner(training, prepare_ridge(features[training], own_patients), len(names))


def fold_learners(features: np.ndarray, patients: np.ndarray, folds: np.ndarray, engine: Engine) -> list[Learner]:
    """`folds` are repeats x samples. One learner for each fold of each repeat."""
    shared = share(features)
    tasks = [task(learner_for, shared, patients, repeat != fold) for repeat in folds for fold in np.unique(repeat)]
    return engine.compute(tasks)


def held_out_predictions(
    learners: Sequence[Learner], features: np.ndarray, target: Target, labellings: np.ndarray
) -> Predictions:
    """Each sample's mean over the learners that did not see it."""
    scores = np.zeros((*labellings.shape, target.n_outputs))
    values = np.zeros(scores.shape)
    times_held_out = np.zeros((len(features), 1, 1))
    for learner in learners:
        fit, link = learner.fit(target, labellings)
        held_out = ~learner.training
        predictions = Predictions.of(fit.scores(features[held_out]), link)
        scores[held_out] += predictions.scores
        values[held_out] += predictions.values
        times_held_out[held_out] += 1
    return Predictions(scores / times_held_out, values / times_held_out)


def cross_validate(
    learners: Sequence[Learner], features: np.ndarray, labelled: Labelled, n_shuffles: int, seed: int, engine: Engine
) -> Validation:
    """Every shuffle of the labels goes through all that the true ones do."""
    rng = np.random.default_rng(seed)
    predictions = held_out_predictions(learners, features, labelled.target, labelled.as_given)
    shuffles = labelled.shuffles(n_shuffles, rng)
    common = share(learners), share(features), labelled.target
    tasks = [task(_score_refitted, *common, batch) for batch in _batches(shuffles, engine.n_lanes)]
    null = np.concatenate(engine.compute(tasks, "Shuffling labels"))

    scatter_if_fixed = _score_fixed(labelled.target, predictions, shuffles).std(axis=0)
    widening = np.clip(null.std(axis=0) / (scatter_if_fixed + 1e-300), 1, MAX_WIDENING)
    metrics = _metrics(labelled, predictions, null, widening, rng)
    return Validation(predictions, metrics, _smallest_p(labelled, shuffles))


def validate_fixed(predictions: Predictions, labelled: Labelled, n_shuffles: int, seed: int) -> Validation:
    """Of a model that has seen none of these patients."""
    rng = np.random.default_rng(seed)
    shuffles = labelled.shuffles(n_shuffles, rng)
    null = _score_fixed(labelled.target, predictions, shuffles)
    metrics = _metrics(labelled, predictions, null, np.ones(null.shape[1]), rng)
    return Validation(predictions, metrics, _smallest_p(labelled, shuffles))


def resampled_scores(labelled: Labelled, predictions: Predictions, rng: np.random.Generator) -> np.ndarray:
    """Resamples of the patients x metrics; NaN where a resample lacks a class."""
    n_patients = labelled.n_patients
    copies = rng.multinomial(n_patients, np.full(n_patients, 1 / n_patients), N_RESAMPLES)
    scores = []
    for weights in _batches(copies.T[labelled.patients]):
        labellings = np.broadcast_to(labelled.as_given, weights.shape)
        scores.append(labelled.target.score(labellings, predictions.repeated(weights.shape[1]), weights))
    found = np.concatenate(scores)
    return np.where(np.isfinite(found), found, np.nan)


def _score_refitted(
    learners: Sequence[Learner], features: np.ndarray, target: Target, labellings: np.ndarray
) -> np.ndarray:
    predictions = held_out_predictions(learners, features, target, labellings)
    return target.score(labellings, predictions, np.ones(labellings.shape))


def _score_fixed(target: Target, predictions: Predictions, labellings: np.ndarray) -> np.ndarray:
    batches = _batches(labellings)
    return np.concatenate(
        [target.score(each, predictions.repeated(each.shape[1]), np.ones(each.shape)) for each in batches]
    )


def _metrics(
    labelled: Labelled, predictions: Predictions, null: np.ndarray, widening: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    value = labelled.score(predictions)
    limits = np.nanquantile(resampled_scores(labelled, predictions, rng), [0.025, 0.975], axis=0)
    low, high = value + widening * (limits - value)
    size = labelled.target.effective_size(labelled.patients)
    if size is not None:
        # Resamples of a few patients who are all predicted rightly never vary, so the interval is at least Wilson's.
        least_low, least_high = wilson_interval(value, size)
        low = np.minimum(low, least_low).clip(0)
        high = np.maximum(high, least_high)
    p = (1 + (null >= value - ROUNDING).sum(axis=0)) / (1 + len(null))
    columns = {"metric": labelled.target.metrics, "value": value, "low": low, "high": np.minimum(high, 1), "p": p}
    return pd.DataFrame(columns)


def _smallest_p(labelled: Labelled, shuffles: np.ndarray) -> float:
    """A shuffle that splits the samples as the true labels do is predicted as well, whatever the cells show."""
    kinds = np.unique(labelled.target.values, axis=0, return_inverse=True)[1].ravel()
    one_of_each_kind = np.unique(kinds, return_index=True)[1]
    shuffled = kinds[shuffles]
    is_same_split = (shuffled == shuffled[one_of_each_kind[kinds]]).all(axis=0)
    if len(one_of_each_kind) > 2:
        is_same_split &= (shuffled == kinds[:, None]).all(axis=0)
    return float((1 + is_same_split.sum()) / (1 + shuffles.shape[1]))


def _batches(columns: np.ndarray, fewest: int = 1) -> list[np.ndarray]:
    n_batches = max(fewest, -(-columns.size // VALUES_AT_ONCE))
    return np.array_split(columns, min(n_batches, columns.shape[1]), axis=1)
