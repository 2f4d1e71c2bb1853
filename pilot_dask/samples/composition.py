"""Methods that turn each sample's counts of states into a point."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from pilot_dask.engine import Engine, task
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.options import Options
from pilot_dask.samples.method import OF_COUNTS, Cells, Measured, Method
from pilot_dask.samples.phate import phate, place_on_phate
from pilot_dask.samples.pilot import smoothed
from pilot_dask.views import directions_of

PSEUDOCOUNT = 0.5
SECONDS_PER_PAIR, SECONDS_PER_COLUMN = 1e-8, 1e-9


def between_points(metric: str) -> Callable[..., np.ndarray]:
    """The `compare` of a method whose measure is `points`."""
    return partial(_compare, metric)


def _compare(
    metric: str, left: Arrays, right: Arrays | None, model: Arrays, options: Options, engine: Engine
) -> np.ndarray:
    seconds = SECONDS_PER_PAIR + SECONDS_PER_COLUMN * left["points"].shape[1]
    return all_pairs(_tile, left, right, metric, engine=engine, pair_seconds=seconds)


def _tile(left: Arrays, right: Arrays, upper: bool, metric: str) -> np.ndarray:
    if metric == "euclidean":
        return cdist(left["points"], right["points"])
    # As half the squared distance of unit vectors, equal samples are at exactly 0.
    return cdist(directions_of(left["points"]), directions_of(right["points"]), "sqeuclidean") / 2


def measure_proportions(cells: Cells, options: Options, engine: Engine, model: Arrays | None) -> Measured:
    return Measured({"points": smoothed(cells.counts)}, {})


def measure_clr(cells: Cells, options: Options, engine: Engine, model: Arrays | None) -> Measured:
    logs = np.log(cells.counts.to_numpy() + PSEUDOCOUNT)
    return Measured({"points": logs - logs.mean(axis=1, keepdims=True)}, {})


def measure_phate(cells: Cells, options: Options, engine: Engine, model: Arrays | None) -> Measured:
    proportions = smoothed(cells.counts)
    if model is None:
        [embedding] = engine.compute([task(phate, proportions)])
        return Measured({"points": embedding}, {"proportions": proportions, "embedding": embedding})
    return Measured({"points": place_on_phate(proportions, model["proportions"], model["embedding"])}, model)


PROPORTIONS = Method(
    "the cosine distance between their proportions of states",
    "",
    measure_proportions,
    between_points("cosine"),
    options=Options,
    views=OF_COUNTS,
)
PROPORTIONS_PHATE = Method(
    "the distance in a PHATE embedding of their proportions of states",
    "",
    measure_phate,
    between_points("euclidean"),
    options=Options,
    views=OF_COUNTS,
)
CLR = Method(
    "the Euclidean distance between their centred log-ratios of counts of states, with a pseudocount of 0.5",
    "",
    measure_clr,
    between_points("euclidean"),
    options=Options,
    views=OF_COUNTS,
)
