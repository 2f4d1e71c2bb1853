"""What can be predicted: a class, a number, or the time to an event.

A *labelling* gives each sample the label of some sample, itself or a shuffled one: `labellings` are samples x
labellings of such row numbers. Predictions are samples x labellings x outputs, and weights are like `labellings`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from pilot_dask.kernels.concordance import concordances

# A signal that the left-out patients do not confirm still orders the samples, but barely moves their probabilities.
LEAST_SIGNAL = 0.25
CHANCE = {"auc": 0.5, "concordance": 0.5, "r2": 0.0}


@dataclass(frozen=True)
class Predictions:
    """The ridge's `scores`, and the `values` that a link makes of them: probabilities, a number or a risk."""

    scores: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, link: np.ndarray) -> Self:
        linear = scores * link[:, :1] + link[:, 1:]
        is_class = scores.shape[2] > 1
        return cls(scores, special.softmax(linear, axis=2) if is_class else linear)

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(self.scores[rows], self.values[rows])

    def repeated(self, n_labellings: int) -> "Predictions":
        """The predictions of one labelling, to be scored against several."""
        shape = len(self.scores), n_labellings, self.scores.shape[2]
        return Predictions(np.broadcast_to(self.scores, shape), np.broadcast_to(self.values, shape))


class Target(ABC):
    """The labels of the samples that have one. The first of its `metrics` decides."""

    metrics: ClassVar[tuple[str, ...]]

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    @abstractmethod
    def values(self) -> np.ndarray:
        """Samples x anything: the labels themselves, by which folds are stratified."""

    @abstractmethod
    def encode(self, labellings: np.ndarray) -> np.ndarray:
        """What the ridge is fitted to. It depends on no label but those given."""

    @abstractmethod
    def link(self, encoded: np.ndarray, left_out: np.ndarray, n_patients: int) -> np.ndarray:
        """Labellings x (1 + outputs): the slope and the intercepts that turn the ridge's scores into predictions."""

    @abstractmethod
    def score(self, labellings: np.ndarray, predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        """Labellings x metrics."""

    def effective_size(self, patients: np.ndarray) -> float | None:
        """The number of yes-or-no trials that a metric between 0 and 1 is worth at most."""
        return None


@dataclass(frozen=True)
class Classes(Target):
    codes: np.ndarray
    n_classes: int
    metrics = ("auc", "balanced_accuracy")

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @property
    def values(self) -> np.ndarray:
        return self.codes[:, None]

    @property
    def shares(self) -> np.ndarray:
        """Every fold is stratified to these, and no shuffle changes them."""
        return np.bincount(self.codes, minlength=self.n_classes) / len(self.codes)

    def encode(self, labellings: np.ndarray) -> np.ndarray:
        return np.eye(self.n_classes)[self.codes[labellings]]

    def link(self, encoded: np.ndarray, left_out: np.ndarray, n_patients: int) -> np.ndarray:
        """Bayes' rule, for left-out scores that are `signal` times the centred indicators plus normal noise."""
        indicators = encoded - encoded.mean(axis=0)
        scores = left_out - left_out.mean(axis=0)
        spread = _mean_product(indicators, indicators) + 1e-12
        signal = _mean_product(scores, indicators) / spread
        unexplained = _mean_product(scores, scores) - signal**2 * spread
        # One more patient, as uncertain as any, keeps a few perfectly separated ones from giving certainty.
        noise = (n_patients * unexplained + signal**2 * spread) / (max(n_patients - 3, 1) * (self.n_classes - 1))
        error = np.sqrt(noise / (n_patients * spread))
        # What is left of the signal after its own error, as in James and Stein's estimate.
        confirmed = np.maximum(signal, 1e-300) - error**2 / np.maximum(signal, error + 1e-300)
        signal = np.maximum(confirmed, LEAST_SIGNAL * error)

        slope = signal / (noise + 1e-300)
        squared_lengths = ((np.eye(self.n_classes) - self.shares) ** 2).sum(axis=1)
        intercepts = np.log(self.shares) - (slope * signal)[:, None] * squared_lengths / 2
        return np.column_stack([slope, intercepts])

    def score(self, labellings: np.ndarray, predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        """The AUC is that of the scores. Each fold has its own link, so their probabilities rank less well together."""
        codes = self.codes[labellings]
        called = predictions.values.argmax(axis=2)
        areas: list[np.ndarray] = []
        recalls: list[np.ndarray] = []
        for code in np.flatnonzero(self.shares):
            is_case = codes == code
            # Of two classes, either's curve has the same area.
            if not areas or self.n_classes > 2:
                areas.append(concordance(predictions.scores[:, :, code], ~is_case, is_case, weights))
            with np.errstate(invalid="ignore"):
                recalls.append((weights * is_case * (called == code)).sum(axis=0) / (weights * is_case).sum(axis=0))
        return np.column_stack([np.mean(areas, axis=0), np.mean(recalls, axis=0)])

    def effective_size(self, patients: np.ndarray) -> float:
        """The rarest class counts most."""
        sizes = [len(np.unique(patients[self.codes == code])) for code in np.unique(self.codes)]
        return len(sizes) / np.mean(np.reciprocal(sizes, dtype=float))


@dataclass(frozen=True)
class Number(Target):
    numbers: np.ndarray
    metrics = ("r2",)

    @property
    def values(self) -> np.ndarray:
        return self.numbers[:, None]

    def encode(self, labellings: np.ndarray) -> np.ndarray:
        return self.numbers[labellings][:, :, None]

    def link(self, encoded: np.ndarray, left_out: np.ndarray, n_patients: int) -> np.ndarray:
        return np.column_stack([np.ones(encoded.shape[1]), encoded.mean(axis=0)])

    def score(self, labellings: np.ndarray, predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        observed = self.numbers[labellings]
        deviations = observed - np.average(observed, axis=0, weights=weights)
        errors = observed - predictions.values[:, :, 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            return 1 - ((weights * errors**2).sum(axis=0) / (weights * deviations**2).sum(axis=0))[:, None]


@dataclass(frozen=True)
class Survival(Target):
    times: np.ndarray
    events: np.ndarray
    metrics = ("concordance",)

    @property
    def values(self) -> np.ndarray:
        return np.column_stack([self.events, self.times])

    def encode(self, labellings: np.ndarray) -> np.ndarray:
        """Martingale residuals: a patient's events less those that the common hazard expects by their time.

        To regress these is to take the first step of fitting Cox's model.
        """
        distinct, steps = np.unique(self.times, return_inverse=True)
        columns = np.arange(labellings.shape[1])
        places = steps[labellings], columns
        leaving = np.zeros((len(distinct), len(columns)))
        events = np.zeros(leaving.shape)
        np.add.at(leaving, places, 1)
        np.add.at(events, places, self.events[labellings])
        at_risk = leaving[::-1].cumsum(axis=0)[::-1]
        hazard = (events / np.maximum(at_risk, 1)).cumsum(axis=0)
        return (self.events[labellings] - hazard[places])[:, :, None]

    def link(self, encoded: np.ndarray, left_out: np.ndarray, n_patients: int) -> np.ndarray:
        """A risk is given in standard deviations of the cohort's, so that fits with other penalties agree."""
        return np.column_stack([1 / (left_out.std(axis=0) + 1e-300), np.zeros(encoded.shape[1])])

    def score(self, labellings: np.ndarray, predictions: Predictions, weights: np.ndarray) -> np.ndarray:
        risks = predictions.values[:, :, 0]
        return concordance(risks, self.times[labellings], self.events[labellings], weights)[:, None]

    def effective_size(self, patients: np.ndarray) -> float:
        return 2 * len(np.unique(patients[self.events]))


def concordance(risks: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each is samples x labellings."""
    from scipy.stats import rankdata

    ranks = rankdata(risks.T, "min", axis=1).astype(np.int64)
    times = np.ascontiguousarray(times.T, float)
    events = np.ascontiguousarray(events.T)
    latest_first = np.lexsort([events, -times], axis=1)
    by_row = (np.ascontiguousarray(each) for each in (ranks, times, events, weights.T.astype(float), latest_first))
    return concordances(*by_row)


def _mean_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("slo,slo->l", left, right) / len(left)
