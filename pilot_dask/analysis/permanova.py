"""PERMANOVA (Anderson 2001), with adjustment and with permutations that respect the patients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pilot_dask.analysis.design import Design, shuffles_within
from pilot_dask.kernels.permutation import between_groups

# In a large cohort, stop once this many permutations reach the statistic (Besag and Clifford 1991).
LARGE_COHORT, ENOUGH_HITS = 1_000, 50
MANY_LEVELS = 12


@dataclass(frozen=True)
class Permanova:
    """`r2` is the tested share of all variation; `adjusted_r2` takes off what as many random columns explain."""

    statistic: float
    r2: float
    adjusted_r2: float
    p: float


def permanova(
    gram: np.ndarray, design: Design, permutations: int, seed: int, n_cells: np.ndarray | None = None
) -> Permanova:
    """Test a design against the samples' inner products, which `gower` makes of their distances."""
    if design.members.nnz == design.n_units and design.n_groups == 1:
        rows = design.members.indices
        gram = gram if np.array_equal(rows, np.arange(len(gram))) else gram[np.ix_(rows, rows)]
    else:
        gram = design.mean(design.mean(gram).T)
    total = np.trace(gram) - gram.sum() / len(gram)
    gram = design.residuals(design.residuals(gram).T).T
    explain = _explainer(gram, design)
    observed = float(explain(np.arange(design.n_units)[None])[0])
    residual_square = max(np.trace(gram) - observed, 1e-14 * total, 1e-300) / design.residual_df
    reached = observed / (1 if n_cells is None else _noise_inflation(gram, design, n_cells)) - 1e-10 * total

    rng = np.random.default_rng(seed)
    enough = ENOUGH_HITS if design.n_units > LARGE_COHORT else np.inf
    batch = int(np.clip(2**22 // (design.n_units * design.n_tested), 1, 128))
    hits = np.zeros(0, bool)
    while len(hits) < permutations and hits.sum() < enough:
        orders = shuffles_within(design.groups, min(batch, permutations - len(hits)), rng)
        hits = np.append(hits, explain(orders) >= reached)
    if hits.sum() >= enough:
        p = ENOUGH_HITS / (np.flatnonzero(hits)[ENOUGH_HITS - 1] + 1)
    else:
        p = (hits.sum() + 1) / (permutations + 1)
    share, chance = observed / (total or 1), design.n_tested * residual_square / (total or 1)
    return Permanova(observed / design.n_tested / residual_square, share, share - chance, float(p))


def _noise_inflation(gram: np.ndarray, design: Design, n_cells: np.ndarray) -> float:
    """How much more the design explains by chance than its permutations do, if it singles out small samples.

    Those scatter more, which is no difference in location. Their scatter is fitted as a + b / cells.
    """
    basis = np.linalg.qr(design.residuals(design.tested))[0]
    mapped, leverage = gram @ basis, (basis**2).sum(axis=1)
    scatter = gram.diagonal() + (basis * (basis @ (basis.T @ mapped) - 2 * mapped)).sum(axis=1)
    noise = design.mean_variance(1 / np.maximum(n_cells, 1)[:, None])[:, 0]
    if np.ptp(noise) < 1e-9 * noise.max() or scatter.mean() <= 0:
        return 1.0
    slope = np.clip(np.polyfit(noise / noise.mean(), scatter, 1)[0] / scatter.mean(), 0, 1)
    return max(1.0, 1 + slope * (np.average(noise, weights=leverage) / noise.mean() - 1))


def _explainer(gram: np.ndarray, design: Design) -> Callable[[np.ndarray], np.ndarray]:
    """A function from permutations of the units to the sum of squares that the tested columns then explain."""
    x = design.tested
    is_grouping = design.n_groups == 1 and not design.nuisance.size and np.isin(x, (0, 1)).all() and x.sum(1).max() == 1
    if is_grouping and design.n_tested >= MANY_LEVELS:
        levels = (x @ np.arange(1, design.n_tested + 1)).astype(int)
        members, bounds = np.argsort(levels, kind="stable"), np.append(0, np.bincount(levels).cumsum())
        dense = np.ascontiguousarray(gram)
        return lambda orders: between_groups(dense, np.ascontiguousarray(orders[:, members]), bounds)

    x = (x - x.mean(axis=0)) / x.std(axis=0)

    # Ties between permutations need float64, and a large cohort has none.
    quick = gram.astype(np.float32) if design.n_units > LARGE_COHORT and 1e-25 < np.trace(gram) < 1e25 else gram

    def product(flat: np.ndarray) -> np.ndarray:
        return gram @ flat if flat.shape[1] == design.n_tested else quick @ flat.astype(quick.dtype)

    def explain(orders: np.ndarray) -> np.ndarray:
        flat = design.residuals(x[orders.T].reshape(len(x), -1))
        shuffled, mapped = (each.reshape(len(x), len(orders), -1).transpose(1, 0, 2) for each in (flat, product(flat)))
        # The ridge is for permutations that happen to repeat a nuisance column.
        cross = shuffled.mT @ shuffled + 1e-13 * len(x) * np.eye(design.n_tested)
        return np.linalg.solve(cross, shuffled.mT @ mapped).trace(axis1=1, axis2=2)

    return explain
