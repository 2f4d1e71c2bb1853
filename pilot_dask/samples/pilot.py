"""PILOT: optimal transport between the samples' proportions of states."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from pilot_dask.cells.medians import grouped_medians
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.tables.ids import match_ids
from pilot_dask.io.tables.matrices import read_square
from pilot_dask.options import TransportOptions
from pilot_dask.samples.method import COST_METRICS, Cells, Measured, Method
from pilot_dask.samples.transport import emd, sinkhorn
from pilot_dask.views import View

UNIFORM = "uniform"
ANGULAR_METRICS = ("cosine", "correlation")
# An angular cost under this is rounding.
SAME_ANGLE = 1e-14


def prior_of(counts: pd.DataFrame | np.ndarray, weight: float) -> np.ndarray:
    """Each state's pseudocount: `weight` cells in all, divided as the cohort's are."""
    totals = np.asarray(counts).sum(axis=0)
    return weight * totals / totals.sum()


def smoothed(counts: pd.DataFrame | np.ndarray, prior: np.ndarray | float = 0.0) -> np.ndarray:
    """Each sample's proportions, after adding the pseudocounts. Without any cell, all states are equally common."""
    padded = np.ascontiguousarray(counts, float) + prior
    padded[~padded.any(axis=1)] = 1
    return padded / padded.sum(axis=1, keepdims=True)


def cost_file(cost: str) -> pd.DataFrame | None:
    """The table that `--cost` names, if it names one."""
    names = [*COST_METRICS, UNIFORM]
    if cost in names:
        return None
    if not Path(cost).suffix and not Path(cost).exists():
        require_known(cost, names, "--cost")
    return read_square(cost, "the cost table")


def uniform_cost(n_states: int) -> np.ndarray:
    return 1 - np.eye(n_states)


def is_uniform(cost: np.ndarray) -> bool:
    return np.array_equal(cost, uniform_cost(len(cost)))


def stated_cost(states: pd.Index, name: str) -> np.ndarray:
    """A cost that needs no features: the uniform one, or a table."""
    table = cost_file(name)
    if table is None:
        return uniform_cost(len(states))
    places = match_ids(states, table.index)
    if (places < 0).any():
        raise InputError(f"The cost table {name} lacks the states {listing(states[places < 0])}.")
    return table.to_numpy()[np.ix_(places, places)]


def cost_between(medians: np.ndarray, metric: str) -> np.ndarray:
    return squareform(pdist(medians, COST_METRICS[metric]))


def are_all_alike(cost: np.ndarray, name: str) -> bool:
    return bool(cost.max() <= (SAME_ANGLE if name in ANGULAR_METRICS else 0))


def state_cost(cells: Cells, name: str, engine: Engine) -> np.ndarray:
    """The cost of moving mass between states: between their medians, uniform, or from a file."""
    states = cells.counts.columns
    if name in COST_METRICS:
        medians = grouped_medians(cells.embedding, cells.states, len(states), engine)
        _require_directions(medians, states, name)
        cost = cost_between(medians, name)
    else:
        cost = stated_cost(states, name)
    if are_all_alike(cost, name):
        raise InputError(f"With --cost {name} all states are alike, so every distance would be 0. Try another --cost.")
    return cost


def _require_directions(medians: np.ndarray, states: pd.Index, metric: str) -> None:
    if metric not in ANGULAR_METRICS:
        return
    is_flat = ~medians.any(axis=1) if metric == "cosine" else np.ptp(medians, axis=1) == 0
    if is_flat.any():
        raise InputError(
            f"The median of state {listing(states[is_flat])} is {'zero' if metric == 'cosine' else 'the same'} in "
            f"every feature, so it has no {metric} distance. Use --cost euclidean, or another --embedding."
        )


def measure(cells: Cells, options: TransportOptions, engine: Engine, model: Arrays | None) -> Measured:
    if model is None:
        model = {"prior": prior_of(cells.counts, options.prior), "cost": state_cost(cells, options.cost, engine)}
    return Measured({"proportions": smoothed(cells.counts, model["prior"])}, model)


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: TransportOptions, engine: Engine) -> np.ndarray:
    rows = left["proportions"]
    columns = None if right is None else right["proportions"]
    if options.transport == "exact":
        return emd(rows, columns, model["cost"], engine)
    relaxation = options.relaxation if options.transport == "unbalanced" else np.inf
    return sinkhorn(rows, columns, model["cost"], options.regularization, relaxation, engine)


PILOT = Method(
    "the optimal transport cost between their smoothed proportions of states",
    "Joodaki et al. 2024",
    measure,
    compare,
    options=TransportOptions,
    views=frozenset({View.COMPOSITION, View.TRANSPORT}),
)
