"""Optimal transport between all pairs of distributions over the same states."""

import os
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.engine.blocks import in_memory
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError
from pilot_dask.kernels import transport
from pilot_dask.options import MAX_SAMPLES, MAX_STATES

MAX_SINKHORN_STEPS = 200_000


def pairwise_emd(proportions: Any, cost: Any, *, client: ClientLike = None) -> np.ndarray:
    r"""The exact earth mover's distance between all pairs of rows.

    .. math:: W_{ab} = \min_{T \ge 0} \sum_{ij} T_{ij} C_{ij}, \quad T 1 = p_a, \quad T^\top 1 = p_b

    This is the distance of PILOT (Joodaki et al. 2024).

    Parameters
    ----------
    proportions
        (L, K), non-negative. Each row is scaled to sum to 1.
    cost
        (K, K), the cost of moving a unit of mass from one state to another.

    Examples
    --------
    >>> pairwise_emd([[1, 0], [0.25, 0.75]], [[0, 2], [2, 0]]).tolist()
    [[0.0, 1.5], [1.5, 0.0]]
    """
    engine = engine_for(client)
    masses, cost = as_masses(in_memory(proportions, engine), "proportions"), in_memory(cost, engine)
    if cost.shape != (masses.shape[1],) * 2:
        raise InputError(f"The proportions have {masses.shape[1]} states, but the cost has shape {cost.shape}.")
    if not np.isfinite(cost).all() or (cost < 0).any():
        raise InputError("The cost must be finite and non-negative.")
    is_symmetric = np.abs(cost - cost.T).max() <= 1e-12 * cost.max() >= cost.diagonal().max()
    return emd(masses, None if is_symmetric else masses, cost, engine)


def as_masses(weights: np.ndarray, what: str) -> np.ndarray:
    if weights.ndim != 2 or not weights.size:
        raise InputError(f"The {what} must be a matrix of samples x states, not of shape {weights.shape}.")
    if len(weights) > MAX_SAMPLES or weights.shape[1] > MAX_STATES:
        raise InputError(
            f"The {what} have shape {weights.shape}; the limits are {MAX_SAMPLES:,} samples and {MAX_STATES:,} states."
        )
    totals = weights.sum(axis=1, keepdims=True)
    for row in np.flatnonzero(~np.isfinite(totals[:, 0]) | (totals[:, 0] <= 0) | (weights < 0).any(axis=1))[:1]:
        raise InputError(f"Row {row} of the {what} is negative, not finite or all zero.")
    return weights / totals


def emd(left: np.ndarray, right: np.ndarray | None, cost: np.ndarray, engine: Engine) -> np.ndarray:
    """Distances from `left` to `right`, or within `left`."""
    columns = None if right is None else {"masses": right}
    seconds = emd_seconds(len(cost))
    return all_pairs(
        _emd_tile, {"masses": left}, columns, cost, engine=engine, pair_seconds=seconds, prepare=_in_tour_order
    )


def emd_seconds(n_states: int) -> float:
    """About how long one pair takes on one core."""
    return 3e-7 + 8e-9 * n_states**2


def optimal_plan(source: np.ndarray, target: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """(K, K): the mass that an optimal plan moves from each state of `source` to each of `target`."""
    basis = transport.first_basis(np.ascontiguousarray(cost, float))
    transport.solve(basis, source / source.sum(), target / target.sum())
    plan = np.zeros(cost.shape)
    for node in range(1, len(basis.parent)):
        row, column, mass = transport.arc.py_func(basis, node)
        plan[row, column] = mass
    return plan


def sinkhorn(
    left: np.ndarray, right: np.ndarray | None, cost: np.ndarray, entropy: float, relaxation: float, engine: Engine
) -> np.ndarray:
    """The Sinkhorn divergence; unbalanced when `relaxation` is finite. Both weights are shares of the top cost."""
    problem = cost / cost.max(), entropy, relaxation
    columns = None if right is None else {"masses": right}
    seconds = 2e-8 * len(cost) ** 2 / entropy + 1e-5
    divergence = all_pairs(_sinkhorn_tile, {"masses": left}, columns, problem, engine=engine, pair_seconds=seconds)
    return divergence * cost.max()


def _in_tour_order(strip: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Each sample followed by the nearest one left, so that each problem starts near its optimum; and the way back."""
    gaps, order = cdist(strip["masses"], strip["masses"], "cityblock"), [0]
    while len(order) < len(gaps):
        gaps[:, order[-1]] = np.inf
        order.append(gaps[order[-1]].argmin())
    return strip["masses"][order], np.argsort(order)


def _emd_tile(left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...], upper: bool, cost: np.ndarray) -> np.ndarray:
    tile = np.zeros((len(left[0]), len(right[0])))
    transport.emd_tile(left[0], right[0], cost, upper, tile)
    return (tile + tile.T if upper else tile)[left[1]][:, right[1]]


def _sinkhorn_tile(left: Arrays, right: Arrays, upper: bool, problem: tuple[np.ndarray, float, float]) -> np.ndarray:
    rows, columns = (np.maximum(each["masses"], 1e-30) for each in (left, right))
    own_rows, own_columns = (np.array([_entropic(p, p[None], *problem)[0] for p in each]) for each in (rows, columns))
    between = np.array([_entropic(row, columns, *problem) for row in rows])
    return np.maximum(between - own_rows[:, None] / 2 - own_columns / 2, 0)


def _entropic(
    source: np.ndarray, targets: np.ndarray, cost: np.ndarray, entropy: float, relaxation: float
) -> np.ndarray:
    """The entropic objective from one distribution to several, at the scalings that POT finds."""
    os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
    import ot

    _, log = ot.unbalanced.sinkhorn_knopp_unbalanced(
        source, targets.T, cost, entropy, relaxation, numItermax=MAX_SINKHORN_STEPS, stopThr=1e-11, log=True
    )
    if not log["err"] or not log["err"][-1] < 1e-6:
        raise InputError("Sinkhorn's iteration did not converge. Raise --regularization.")
    log_u, log_v, gibbs = log["logu"], log["logv"], np.exp(-cost / entropy)
    sent, received = np.exp(log_u) * (gibbs @ np.exp(log_v)), np.exp(log_v) * (gibbs.T @ np.exp(log_u))
    value = entropy * (sent * (log_u - 1) + received * log_v).sum(axis=0)
    if np.isfinite(relaxation):
        value += relaxation * (special.kl_div(sent, source[:, None]) + special.kl_div(received, targets.T)).sum(axis=0)
    return value
