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
from pilot_dask.samples.method import (
    COST_METRICS,
    Cells,
    Measured,
    Method,
    View,
)
from pilot_dask.samples.transport import emd, sinkhorn


def prior_of(counts: pd.DataFrame, weight: float) -> np.ndarray:
    totals = counts.to_numpy().sum(axis=0)
    return weight * totals / totals.sum()


def smoothed(counts: pd.DataFrame, prior: np.ndarray) -> np.ndarray:
    padded = np.ascontiguousarray(counts.to_numpy()) + prior
    return padded / np.maximum(padded.sum(axis=1, keepdims=True), 1e-300)


def cost_file(cost: str) -> pd.DataFrame | None:
    """The table that `--cost` names, if it names one."""
    if cost in (*COST_METRICS, "uniform"):
        return None
    if not Path(cost).suffix and not Path(cost).exists():
        require_known(cost, [*COST_METRICS, "uniform"], "--cost")
    return read_square(cost, "the cost table")


def state_cost(cells: Cells, metric: str, engine: Engine) -> np.ndarray:
    """The cost of moving mass between states: between their medians, uniform, or from a file."""
    states, table = cells.counts.columns, cost_file(metric)
    if table is not None:
        places = match_ids(states, table.index)
        if (places < 0).any():
            raise InputError(f"The cost table {metric} lacks the states {listing(states[places < 0])}.")
        cost = table.to_numpy()[np.ix_(places, places)]
    elif metric == "uniform":
        cost = 1 - np.eye(len(states))
    else:
        medians = grouped_medians(cells.embedding, cells.states, len(states), engine)
        flat = {"cosine": ~medians.any(axis=1), "correlation": np.ptp(medians, axis=1) == 0}.get(metric)
        if flat is not None and flat.any():
            raise InputError(
                f"The median of state {listing(states[flat])} is {'zero' if metric == 'cosine' else 'the same'} in "
                f"every feature, so it has no {metric} distance. Use --cost euclidean, or another --embedding."
            )
        cost = squareform(pdist(medians, COST_METRICS[metric]))
    if cost.max() <= (1e-14 if metric in ("cosine", "correlation") else 0):
        raise InputError(
            f"With --cost {metric} all states are alike, so every distance would be 0. Try another --cost."
        )
    return cost


def measure(cells: Cells, options: TransportOptions, engine: Engine, model: Arrays | None) -> Measured:
    model = model or {"prior": prior_of(cells.counts, options.prior), "cost": state_cost(cells, options.cost, engine)}
    return Measured({"proportions": smoothed(cells.counts, model["prior"])}, model)


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: TransportOptions, engine: Engine) -> np.ndarray:
    rows, columns = left["proportions"], None if right is None else right["proportions"]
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
