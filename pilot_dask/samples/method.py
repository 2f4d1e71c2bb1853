"""What a method is: a way to measure each sample, and a way to compare two measures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pilot_dask.engine import Blocks, Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.options import Settings


@dataclass(frozen=True)
class Cells:
    """The cells as a method sees them. A plain count table has only `counts`.

    `samples` and `states` give each cell's row and column of `counts`. The matrices are opened on first use.
    """

    counts: pd.DataFrame
    samples: np.ndarray
    states: np.ndarray
    open_embedding: Callable[[], Blocks]
    open_expression: Callable[[], tuple[Blocks, np.ndarray, bool]]

    @cached_property
    def embedding(self) -> Blocks:
        return self.open_embedding()

    @property
    def groups(self) -> np.ndarray:
        """Each cell's place in the flattened `counts`."""
        return self.samples.astype(np.int64) * self.counts.shape[1] + self.states


@dataclass(frozen=True)
class Measured:
    """`samples` has arrays whose first axis is the sample; `model` has what was learnt from the whole cohort."""

    samples: Arrays
    model: Arrays


@dataclass(frozen=True)
class Method:
    """One entry of the registry.

    `measure(cells, settings, engine, model)` learns its model from the cells, unless it is given a cohort's.
    `compare(left, right, model, settings, engine)` gives all distances within `left` when `right` is None.
    `reads` is what it compares: counts of states, or the cells' coordinates or expression.
    `states` are `needed` (annotated, or by PAM), learnt by the `gmvae`, only `counted` for K, or `optional`.
    `options` names the settings that shape it.
    """

    description: str
    citation: str
    measure: Callable[[Cells, Settings, Engine, Arrays | None], Measured]
    compare: Callable[[Arrays, Arrays | None, Arrays, Settings, Engine], np.ndarray]
    reads: Literal["counts", "embedding", "expression"]
    states: Literal["needed", "gmvae", "counted", "optional"] = "needed"
    options: tuple[str, ...] = ()
    learns_from_embedding: bool = False

    def needs_embedding(self, settings: Settings) -> bool:
        has_metric_cost = "cost" in self.options and settings.cost in COST_METRICS
        return self.reads == "embedding" or self.learns_from_embedding or has_metric_cost


COST_METRICS = {
    "cosine": "cosine",
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "chebyshev": "chebyshev",
    "correlation": "correlation",
}
