"""The model that was fitted to all labelled samples, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.analysis.prediction.features import KernelMap
from pilot_dask.analysis.prediction.targets import Predictions
from pilot_dask.analysis.prediction.validation import Labelled, learner_for


@dataclass(frozen=True)
class Predictor:
    """A sample's scores are its kernel values to the anchors, times the map's axes, less the `offsets`."""

    kernel: KernelMap
    offsets: np.ndarray
    link: np.ndarray

    def predict(self, distances: np.ndarray) -> Predictions:
        """`distances` are any samples x the cohort's."""
        scores = self.kernel.features(distances[:, self.kernel.anchors]) - self.offsets
        return Predictions.of(scores[:, None], self.link)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {**vars(self.kernel), "offsets": self.offsets, "link": self.link}
        return {name: np.asarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        kernel = KernelMap(arrays["anchors"], float(arrays["bandwidth"]), arrays["axes"])
        return cls(kernel, arrays["offsets"], arrays["link"])


def fit_predictor(kernel: KernelMap, features: np.ndarray, labelled: Labelled) -> Predictor:
    learner = learner_for(features, labelled.patients, np.ones(len(features), bool))
    fit, link = learner.fit(labelled.target, labelled.as_given)
    weights = fit.weights[:, 0]
    return Predictor(KernelMap(kernel.anchors, kernel.bandwidth, kernel.axes @ weights), fit.centre @ weights, link)
