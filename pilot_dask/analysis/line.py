"""The straight line along which the samples differ most, found so that no outlier can claim it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pilot_dask.analysis.distances import principal_coordinates, tail_signs, with_columns

# The line is sought among this many principal coordinates, so that fitting it again costs next to nothing.
N_AXES = 30
CENTRING_STEPS = 4
# An axis with less than this share of the first one's variance is rounding.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class LinearMap:
    """Coordinates as a linear function of a sample's squared distances to the fitted ones (Gower 1968)."""

    weights: np.ndarray
    offset: np.ndarray

    def place(self, distances: np.ndarray) -> np.ndarray:
        return distances**2 @ self.weights + self.offset


@dataclass(frozen=True)
class PrincipalSpace:
    """The leading principal coordinates of samples at these distances."""

    distances: np.ndarray

    @cached_property
    def points(self) -> np.ndarray:
        points = principal_coordinates(self.distances, min(N_AXES, len(self.distances)))
        variances = points.var(axis=0)
        return points[:, variances >= NEGLIGIBLE * variances[0]]

    def line_map(self, rows: np.ndarray) -> LinearMap:
        """The plane whose first axis is the line through these samples. A sample may be among them several times."""
        axes = robust_axes(self.points[rows])
        squares = (self.points**2).sum(axis=0)
        weights = -0.5 * (self.points / np.where(squares > 0, squares, 1)) @ axes
        return LinearMap(weights, -self._mean_squares @ weights)

    @cached_property
    def _mean_squares(self) -> np.ndarray:
        return (self.distances**2).mean(axis=0)


def robust_axes(points: np.ndarray) -> np.ndarray:
    """The two leading principal axes, after drawing the outer half of the points in to the median radius."""
    weights = np.ones(len(points))
    for _ in range(CENTRING_STEPS):
        centred = points - np.average(points, axis=0, weights=weights)
        radii = np.linalg.norm(centred, axis=1)
        limit = np.median(radii)
        weights = np.divide(limit, radii, out=np.ones(len(points)), where=(radii > limit) & (limit > 0))
    drawn_in = centred * weights[:, None]
    axes = np.linalg.eigh(drawn_in.T @ drawn_in)[1][:, ::-1][:, :2]
    return with_columns(axes * tail_signs(points @ axes), 2)
