"""What a prediction rests on: the views and states, and how much it adds to what the covariates tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.prediction.features import KernelMap
from pilot_dask.analysis.prediction.validation import (
    Labelled,
    Learner,
    fold_learners,
    held_out_predictions,
    resampled_scores,
)
from pilot_dask.engine import Engine
from pilot_dask.views import NO_STATE, Views

# Standardised covariates are scaled up by this, which all but frees them from the ridge's penalty.
UNPENALISED = 30.0


@dataclass(frozen=True)
class Gain:
    """The deciding metric of the covariates `alone` and `with_cells`, and the 95% interval of the difference."""

    alone: float
    with_cells: float
    low: float
    high: float


def gain_over(
    covariates: np.ndarray, features: np.ndarray, labelled: Labelled, folds: np.ndarray, seed: int, engine: Engine
) -> Gain:
    """Both models are validated in the same folds, and on the same resamples of the patients."""
    spread = covariates.std(axis=0)
    # No label enters this scaling, so it need not stay inside the folds.
    scaled = UNPENALISED * (covariates - covariates.mean(axis=0)) / np.where(spread > 0, spread, 1)
    values, resamples = [], []
    for columns in (scaled, np.hstack([scaled, features])):
        learners = fold_learners(columns, labelled.patients, folds, engine)
        predictions = held_out_predictions(learners, columns, labelled.target, labelled.as_given)
        values.append(float(labelled.score(predictions)[0]))
        resamples.append(resampled_scores(labelled, predictions, np.random.default_rng(seed))[:, 0])
    low, high = np.nanquantile(resamples[1] - resamples[0], [0.025, 0.975])
    return Gain(values[0], values[1], float(low), float(high))


def importance(
    views: Views,
    rows: np.ndarray,
    states: pd.Index,
    kernel: KernelMap,
    learners: Sequence[Learner],
    labelled: Labelled,
) -> pd.DataFrame:
    """How much the held-out scores' correlation with the truth falls, when a view or a state is hidden.

    To hide it is to give the held-out samples the cohort's average there. `rows` are the labelled samples.
    """
    truth = labelled.target.encode(labelled.as_given)[:, 0]
    truth = truth - truth.mean(axis=0)
    fits = [learner.fit(labelled.target, labelled.as_given)[0] for learner in learners]
    directions = views.directions()
    anchors = directions[kernel.anchors]
    directions = directions[rows]
    products = directions @ anchors.T

    def held_out_scores(is_hidden: np.ndarray) -> np.ndarray:
        hidden = directions[:, is_hidden]
        lengths = np.sqrt(np.maximum(1 - (hidden**2).sum(axis=1, keepdims=True), 1e-12))
        cosines = (products - hidden @ anchors[:, is_hidden].T) / lengths
        features = kernel.features(np.sqrt(np.maximum(2 - 2 * cosines, 0)))
        scores = np.zeros(truth.shape)
        for learner, fit in zip(learners, fits):
            scores[~learner.training] += fit.scores(features[~learner.training])[:, 0]
        return scores - scores.mean(axis=0)

    whole = held_out_scores(np.zeros(len(views.view), bool))
    scale = np.linalg.norm(whole) * np.linalg.norm(truth) or 1.0
    found = [
        (view, state, ((whole - held_out_scores(is_hidden)) * truth).sum() / scale)
        for view, state, is_hidden in _parts(views, states)
    ]
    table = pd.DataFrame(found, columns=["view", "state", "importance"])
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _parts(views: Views, states: pd.Index) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each whole view, and each state in all views, with its columns."""
    for view in views.names:
        yield view, schema.ALL_CELLS, views.view == view
    if len(states) > 1:
        for code in np.unique(views.state[views.state != NO_STATE]):
            yield schema.ALL_CELLS, states[code], views.state == code
