"""The states: a Gaussian mixture of the classifier's probabilities, fitted by EM."""

from typing import NamedTuple, Self

import numpy as np

from pilot_dask.engine import Blocks, Engine, share
from pilot_dask.kernels import mixture
from pilot_dask.kernels.mixture import Mixture, Sums

RIDGE = 1e-3
MAX_STEPS = 20
# EM stops at this gain in the mean log-likelihood, for each of the probabilities.
TOLERANCE = 2e-4
# Each block's sums hold a matrix for every state, so the blocks are large.
ROWS_PER_BLOCK = 12_500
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

    def log_joint(self, probabilities: np.ndarray, reach: float = OUT_OF_REACH) -> np.ndarray:
        """Components x cells. Minus infinity stands for some that are further than `reach` below a cell's best.

        A cell is at least as many standard deviations from a component as any one of its coordinates is. Its
        largest probability is far from that of nearly all components.
        """
        top = probabilities.argmax(axis=1)
        # Cells x components: the most that the log can be, judging by that one coordinate.
        bounds = probabilities.max(axis=1, keepdims=True) - self.means.T[top]
        bounds *= bounds
        bounds *= (-0.5 / self.variances.T)[top]
        bounds += self.constants
        joint = np.full(bounds.shape[::-1], -np.inf)

        def evaluate(is_wanted: np.ndarray) -> None:
            for component, rows in enumerate(map(np.flatnonzero, np.ascontiguousarray(is_wanted.T))):
                deviations = probabilities[rows]
                deviations -= self.means[component]
                white = deviations @ self.whiteners[component].T
                joint[component, rows] = self.constants[component] - np.einsum("ij,ij->i", white, white)

        # Each cell's most promising component sets the bar for the others.
        first = bounds.argmax(axis=1)
        is_first = first[:, None] == np.arange(len(self.means))
        evaluate(is_first)
        bar = joint[first, np.arange(len(first))] - reach
        evaluate(~is_first & (bounds > bar[:, None]))
        return joint


def refine(probabilities: Blocks, subset: np.ndarray, engine: Engine) -> Mixture:
    """From the classifier's own choice, on the `subset` of the cells. One last step is on all of them."""
    some = probabilities.select(subset).rechunk(ROWS_PER_BLOCK).persist(engine)
    previous = -np.inf
    fitted = mixture.maximise(engine.reduce(some.each(_sums_by_choice)), np.eye(some.n_features), RIDGE)
    with engine.progress("Refining the states", None) as progress:
        for _ in range(MAX_STEPS):
            fitted, log_likelihood = _step(some, fitted, engine)
            progress.advance()
            if abs(log_likelihood - previous) < TOLERANCE * some.n_rows * some.n_features:
                break
            previous = log_likelihood
    return fitted if subset.all() else _step(probabilities, fitted, engine, "Refining on all cells")[0]


def most_probable(probabilities: Blocks, fitted: Mixture, engine: Engine) -> np.ndarray:
    return np.concatenate(engine.compute(probabilities.each(_component, share(Screen.of(fitted))), "Assigning cells"))


def _step(probabilities: Blocks, fitted: Mixture, engine: Engine, label: str | None = None) -> tuple[Mixture, float]:
    """The next mixture, and the log-likelihood of this one."""
    sums = engine.reduce(probabilities.each(_expect, share(Screen.of(fitted))), label=label)
    return mixture.maximise(sums, fitted.means, RIDGE), sums[-1]


def _sums_by_choice(probabilities: np.ndarray) -> Sums:
    corners = np.eye(probabilities.shape[1])
    return mixture.weighted_sums(probabilities, corners[:, probabilities.argmax(axis=1)], corners)


def _expect(probabilities: np.ndarray, screen: Screen) -> Sums:
    return mixture.expect(probabilities, screen.log_joint(probabilities), screen.means)


def _component(probabilities: np.ndarray, screen: Screen) -> np.ndarray:
    return screen.log_joint(probabilities, reach=0.0).argmax(axis=0).astype(np.int32)
