"""The states: a Gaussian mixture of the classifier's probabilities, fitted by EM over all blocks."""

from typing import NamedTuple, Self

import numpy as np

from pilot_dask.engine import Blocks, Engine, share
from pilot_dask.kernels import mixture
from pilot_dask.kernels.mixture import Mixture, Sums

RIDGE = 1e-3
MAX_STEPS = 20
# A component this far below a cell's best, in logs, has no share of it that counts.
OUT_OF_REACH = 25.0


class Screen(NamedTuple):
    """A mixture, prepared so that each cell meets only the few components that it could belong to."""

    means: np.ndarray
    variances: np.ndarray
    whiteners: np.ndarray
    constants: np.ndarray

    @classmethod
    def of(cls, fitted: Mixture) -> Self:
        whitening = mixture.whitening(fitted.weights, fitted.covariances)
        return cls(fitted.means, fitted.covariances.diagonal(0, 1, 2), *whitening)

    def log_joint(self, probabilities: np.ndarray) -> np.ndarray:
        """As `mixture.log_joint`, but minus infinity out of reach.

        A cell is at least as many standard deviations from a component as any one of its coordinates is. Its
        largest probability is far from that of nearly all components.
        """
        top = probabilities.argmax(axis=1)
        # Components x cells: the most that the log can be, judging by that one coordinate.
        bounds = probabilities.max(axis=1) - self.means.take(top, axis=1)
        bounds *= bounds * (-0.5 / self.variances).take(top, axis=1)
        bounds += self.constants[:, None]
        joint = np.full(bounds.shape, -np.inf)

        def evaluate(is_wanted: np.ndarray) -> None:
            for component, rows in enumerate(map(np.flatnonzero, is_wanted)):
                white = (probabilities[rows] - self.means[component]) @ self.whiteners[component].T
                joint[component, rows] = self.constants[component] - np.einsum("ij,ij->i", white, white)

        # Each cell's most promising component sets the bar for the others.
        is_first = bounds == bounds.max(axis=0)
        evaluate(is_first)
        evaluate(~is_first & (bounds > joint.max(axis=0) - OUT_OF_REACH))
        return joint


def refine(probabilities: Blocks, engine: Engine) -> Mixture:
    """Starts from the classifier's own choice."""
    corners = np.eye(probabilities.n_features)
    previous = -np.inf
    fitted = mixture.maximise(engine.reduce(probabilities.each(_sums_by_choice)), corners, RIDGE)
    with engine.progress("Refining the states", None) as progress:
        for _ in range(MAX_STEPS):
            sums = engine.reduce(probabilities.each(_expect, share(Screen.of(fitted))))
            fitted = mixture.maximise(sums, fitted.means, RIDGE)
            progress.advance()
            *_, log_likelihood = sums
            if abs(log_likelihood - previous) < mixture.TOLERANCE * probabilities.n_rows:
                break
            previous = log_likelihood
    return fitted


def most_probable(probabilities: Blocks, fitted: Mixture, engine: Engine) -> np.ndarray:
    return np.concatenate(engine.compute(probabilities.each(_component, share(Screen.of(fitted))), "Assigning cells"))


def _sums_by_choice(probabilities: np.ndarray) -> Sums:
    corners = np.eye(probabilities.shape[1])
    return mixture.weighted_sums(probabilities, corners[:, probabilities.argmax(axis=1)], corners)


def _expect(probabilities: np.ndarray, screen: Screen) -> Sums:
    return mixture.expect(probabilities, screen.log_joint(probabilities), screen.means)


def _component(probabilities: np.ndarray, screen: Screen) -> np.ndarray:
    return screen.log_joint(probabilities).argmax(axis=0).astype(np.int32)
