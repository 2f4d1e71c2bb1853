"""The samples as points whose coordinates each belong to one view, and most to one state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

# The state of a column that belongs to none.
NO_STATE = -1
# A point this near the centre is there but for rounding, and has no direction. A view's variance is about 1.
AT_CENTRE = 1e-9


class View(StrEnum):
    """One way in which samples can differ."""

    COMPOSITION = "composition"
    TRANSPORT = "transport"
    EXPRESSION = "expression"
    DENSITY = "density"
    SPATIAL = "spatial"


# How many cells each state has; and what the cells of a state are like.
BETWEEN_STATES = frozenset({View.COMPOSITION, View.TRANSPORT})
WITHIN_STATES = frozenset({View.EXPRESSION, View.DENSITY})


@dataclass(frozen=True)
class Views:
    """Each sample's coordinates, about the cohort's centre, with each view scaled to its weight.

    Attributes
    ----------
    coordinates
        Samples x columns, before the normalisation to unit length.
    view
        The name of each column's view.
    state
        The place of each column's state among the cohort's states, or `NO_STATE`.
    """

    coordinates: np.ndarray
    view: np.ndarray
    state: np.ndarray

    @classmethod
    def of(cls, measures: Mapping[str, np.ndarray], model: Mapping[str, np.ndarray]) -> Self:
        """From what `multiview` measured, of the cohort's samples or of others, and what it learnt of the cohort."""
        return cls(measures["coordinates"], model["scaling.view"], model["scaling.state"])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.view.tolist()))

    def columns(self, is_kept: np.ndarray) -> Self:
        return replace(
            self, coordinates=self.coordinates[:, is_kept], view=self.view[is_kept], state=self.state[is_kept]
        )

    def directions(self) -> np.ndarray:
        """The unit vectors, whose Euclidean distances are the multiview distance."""
        return directions_of(self.coordinates)


@dataclass(frozen=True)
class Factors:
    """Principal components of a cohort's coordinates. `axes` is columns x factors."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray, n_factors: int) -> Self:
        """The leading ones; fewer, if the samples span fewer."""
        centre = coordinates.mean(axis=0)
        return cls(centre, leading_axes(coordinates - centre, n_factors))

    def scores(self, coordinates: np.ndarray) -> np.ndarray:
        return (coordinates - self.centre) @ self.axes


def directions_of(coordinates: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(coordinates, axis=1, keepdims=True)
    return coordinates / np.where(lengths > AT_CENTRE, lengths, np.inf)


def leading_axes(centred: np.ndarray, n_axes: int) -> np.ndarray:
    """Principal axes as columns, from the smaller of the two Gram matrices. Each has its largest loading positive."""
    is_wide = len(centred) < centred.shape[1]
    variances, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    is_real = variances > 1e-12 * variances.max(initial=0)
    axes = vectors[:, is_real][:, ::-1][:, :n_axes]
    if is_wide:
        axes = centred.T @ axes
        axes /= np.linalg.norm(axes, axis=0)
    if not axes.size:
        return axes
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
