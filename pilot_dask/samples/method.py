"""What a method is: a way to measure each sample, and a way to compare two measures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Generic, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from pilot_dask.cells.draw import pair_codes
from pilot_dask.cells.surroundings import Surroundings
from pilot_dask.engine import Blocks, Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.options import CostOptions, Options
from pilot_dask.views import WITHIN_STATES, View

Own = TypeVar("Own", bound=Options)


@dataclass(frozen=True)
class Cells:
    """The cells as a method sees them. A plain count table has only `counts`.

    `samples` and `states` give each cell's row and column of `counts`. The matrices are opened on first use.
    Cells without an embedding have no `open_embedding`, and those without positions no `surroundings`.
    """

    counts: pd.DataFrame
    samples: np.ndarray
    states: np.ndarray
    open_embedding: Callable[[], Blocks] | None
    open_expression: Callable[[], tuple[Blocks, np.ndarray, bool]]
    surroundings: Surroundings | None = None

    @cached_property
    def embedding(self) -> Blocks:
        if self.open_embedding is None:
            raise ValueError("These cells have no embedding.")
        return self.open_embedding()

    @property
    def groups(self) -> np.ndarray:
        """Each cell's place in the flattened `counts`."""
        return pair_codes(self.samples, self.states, *self.counts.shape)


@dataclass(frozen=True)
class Measured:
    """`samples` has arrays whose first axis is the sample; `model` has what was learnt from the whole cohort."""

    samples: Arrays
    model: Arrays


class Matrix(StrEnum):
    """What a method may read of the cells, besides counting them."""

    EMBEDDING = "embedding"
    EXPRESSION = "expression"


@dataclass(frozen=True)
class Method(Generic[Own]):
    """One entry of the registry.

    Attributes
    ----------
    measure
        `measure(cells, options, engine, model)` learns its model from the cells, unless it is given a cohort's.
    compare
        `compare(left, right, model, options, engine)` gives all distances within `left` when `right` is None.
    options
        The group of options that both get. A run refuses any other method's.
    views
        The differences that it can see.
    measures
        The matrices that it reads for each sample, a new one too.
    learns_from
        The matrices that it reads only for its model.
    states
        They are `needed` (annotated, or by PAM), learnt by the `gmvae`, only `counted` for K, or `optional`.
    adapts
        Whether it suits itself to the atlas: it finds states where none are annotated, does without features where
        there are none, and has a PCA of counts made at an even depth.
    fewest_cells
        How many cells it needs of a sample.
    """

    description: str
    citation: str
    measure: Callable[[Cells, Own, Engine, Arrays | None], Measured]
    compare: Callable[[Arrays, Arrays | None, Arrays, Own, Engine], np.ndarray]
    options: type[Own]
    views: frozenset[View]
    measures: frozenset[Matrix] = frozenset()
    learns_from: frozenset[Matrix] = frozenset()
    states: Literal["needed", "gmvae", "counted", "optional"] = "needed"
    adapts: bool = False
    fewest_cells: int = 1

    @property
    def only_counts(self) -> bool:
        """Whether a sample's counts of states are all that it measures."""
        return not self.measures

    def without_features(self) -> Self:
        """What is left of it for cells that have only their labels."""
        if not self.adapts:
            return self
        return replace(self, measures=frozenset(), views=self.views - WITHIN_STATES)

    def reads(self, options: Own) -> frozenset[Matrix]:
        """The matrices that a cohort must have."""
        has_metric_cost = isinstance(options, CostOptions) and options.cost in COST_METRICS
        for_cost = {Matrix.EMBEDDING} if has_metric_cost and not self.adapts else set()
        return self.measures | self.learns_from | for_cost


OF_COUNTS = frozenset({View.COMPOSITION})
OF_CELLS = OF_COUNTS | WITHIN_STATES
EMBEDDING = frozenset({Matrix.EMBEDDING})
COST_METRICS = {
    "cosine": "cosine",
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "chebyshev": "chebyshev",
    "correlation": "correlation",
}
