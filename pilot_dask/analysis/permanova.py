"""PERMANOVA (Anderson 2001), with adjustment and with permutations that respect the patients.

It works on the samples' inner products: given whole, or as factors whose products they are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pilot_dask.analysis.design import Design, shuffles_within
from pilot_dask.kernels.permutation import between_groups

# In a large cohort, stop once this many permutations reach the statistic (Besag and Clifford 1991).
LARGE_COHORT, ENOUGH_HITS = 1_000, 50
# From so many levels on, summing each level's members is faster than multiplying by its indicator.
MANY_LEVELS = 12
# A batch of permutations holds at most so many of them, and so many numbers.
MAX_BATCH, MAX_BATCH_SIZE = 128, 2**22
# Sums of squares that differ by less than this share of the total are tied.
TIE = 1e-10


@dataclass(frozen=True)
class Permanova:
    """`r2` is the tested share of all variation; `adjusted_r2` takes off what as many random columns explain."""

    statistic: float
    r2: float
    adjusted_r2: float
    p: float


@dataclass(frozen=True)
class _Gram:
    """Units x units inner products."""

    matrix: np.ndarray

    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.matrix @ columns

    def squares(self, stack: np.ndarray) -> np.ndarray:
        """X'GX for each X in a stack of units x columns."""
        return stack.mT @ _stacked(self.matrix @ _side_by_side(stack), len(stack))

    def between_groups(self, orders: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return between_groups(np.ascontiguousarray(self.matrix), np.ascontiguousarray(orders), bounds)


@dataclass(frozen=True)
class _Factors:
    """Units x factors, whose rows' inner products are never made."""

    matrix: np.ndarray

    def diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.matrix, self.matrix)

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.matrix @ (self.matrix.T @ columns)

    def squares(self, stack: np.ndarray) -> np.ndarray:
        loadings = _stacked(self.matrix.T @ _side_by_side(stack), len(stack))
        return loadings.mT @ loadings

    def between_groups(self, orders: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        sizes = np.diff(bounds)
        scales = np.repeat(sizes**-0.5, sizes)
        return np.array([np.square(sparse.csr_matrix((scales, each, bounds)) @ self.matrix).sum() for each in orders])


def permanova(
    gram: np.ndarray, design: Design, permutations: int, seed: int, n_cells: np.ndarray | None = None
) -> Permanova:
    """Test a design against the samples' inner products, which `gower` makes of their distances.

    With `n_cells`, the extra scatter of small samples is not taken for a difference.
    """
    if design.n_samples > design.n_units or not np.array_equal(design.members.indices, np.arange(len(gram))):
        gram = design.mean(design.mean(gram).T)
    total = np.trace(gram) - gram.sum() / len(gram)
    adjusted = design.residuals(design.residuals(gram).T).T
    return _test(_Gram(adjusted), total, design, permutations, seed, n_cells)


def permanova_of_factors(
    factors: np.ndarray,
    design: Design,
    permutations: int,
    seed: int,
    n_cells: np.ndarray | None = None,
    outside: np.ndarray | None = None,
) -> Permanova:
    """The same for the Euclidean distances between the rows of samples x `factors`, in memory linear in the samples.

    If these are only the leading factors, each sample's squared length `outside` them counts as noise.
    """
    means = design.mean(np.asarray(factors, float))
    noise = 0.0 if outside is None else float(design.mean_variance(outside[:, None]).mean())
    total = means.var(axis=0).sum() * len(means) + noise * (len(means) - 1)
    return _test(_Factors(design.residuals(means)), total, design, permutations, seed, n_cells, noise)


def _test(
    inner: _Gram | _Factors,
    total: float,
    design: Design,
    permutations: int,
    seed: int,
    n_cells: np.ndarray | None,
    noise: float = 0.0,
) -> Permanova:
    """`inner` is free of the nuisance, and lacks a mean square of `noise`. `total` is the whole sum of squares."""
    if design.random is not None:
        raise ValueError("Units with a random intercept cannot be permuted. Use an exchangeable design.")
    explain = _explainer(inner, design)
    observed = float(explain(np.arange(design.n_units)[None])[0])
    inflation = 1 if n_cells is None else _noise_inflation(inner, design, n_cells)
    p = _permutation_p(explain, observed / inflation - TIE * total, design, permutations, seed)

    explained = observed + noise * design.n_tested
    unexplained = inner.diagonal().sum() - observed + noise * design.residual_df
    mean_square = max(unexplained, 1e-14 * total, 1e-300) / design.residual_df
    r2 = explained / (total or 1)
    by_chance = design.n_tested * mean_square / (total or 1)
    return Permanova(explained / design.n_tested / mean_square, r2, r2 - by_chance, p)


def _permutation_p(
    explain: Callable[[np.ndarray], np.ndarray], threshold: float, design: Design, permutations: int, seed: int
) -> float:
    rng = np.random.default_rng(seed)
    batch = int(np.clip(MAX_BATCH_SIZE // (design.n_units * design.n_tested), 1, MAX_BATCH))
    is_hit = np.zeros(0, bool)
    while len(is_hit) < permutations:
        orders = shuffles_within(design.groups, min(batch, permutations - len(is_hit)), rng)
        is_hit = np.append(is_hit, explain(orders) >= threshold)
        if design.n_units > LARGE_COHORT and is_hit.sum() >= ENOUGH_HITS:
            n_needed = np.flatnonzero(is_hit)[ENOUGH_HITS - 1] + 1
            return float(ENOUGH_HITS / n_needed)
    # Random draws from few arrangements may miss the observed one more often than they should.
    return max(float(is_hit.sum() + 1) / (permutations + 1), design.smallest_p)


def _noise_inflation(inner: _Gram | _Factors, design: Design, n_cells: np.ndarray) -> float:
    """How much more the design explains by chance than its permutations do, if it singles out small samples.

    Those scatter more, which is no difference in location. Their scatter is fitted as a + b / cells.
    """
    basis = design.tested_basis()
    mapped = inner.times(basis)
    # Each unit's squared distance from what the design expects of it.
    scatter = inner.diagonal() + (basis * (basis @ (basis.T @ mapped) - 2 * mapped)).sum(axis=1)
    noise = design.mean_variance(1 / np.maximum(n_cells, 1)[:, None])[:, 0]
    if np.ptp(noise) < 1e-9 * noise.max() or scatter.mean() <= 0:
        return 1.0

    share_from_noise = np.clip(np.polyfit(noise / noise.mean(), scatter, 1)[0] / scatter.mean(), 0, 1)
    leverage = (basis**2).sum(axis=1)
    excess_noise = np.average(noise, weights=leverage) / noise.mean() - 1
    return max(1.0, 1 + share_from_noise * excess_noise)


def _explainer(inner: _Gram | _Factors, design: Design) -> Callable[[np.ndarray], np.ndarray]:
    """A function from permutations of the units, as rows, to the sum of squares that the tested columns explain."""
    if design.n_tested >= MANY_LEVELS and _is_plain_grouping(design):
        levels = (design.tested @ np.arange(1, design.n_tested + 1)).astype(int)
        members = np.argsort(levels, kind="stable")
        bounds = np.append(0, np.bincount(levels).cumsum())
        return lambda orders: inner.between_groups(orders[:, members], bounds)

    # The ridge is for permutations that happen to repeat a nuisance column.
    ridge = 1e-13 * design.n_units * np.eye(design.n_tested)
    # Ties between permutations need double precision, and a large cohort has none.
    is_rough = design.n_units > LARGE_COHORT and 1e-25 < inner.diagonal().sum() < 1e25
    quick = type(inner)(inner.matrix.astype(np.float32)) if is_rough else inner

    def explain(orders: np.ndarray) -> np.ndarray:
        shuffled = design.permuted_tested(orders)
        chosen = inner if len(orders) == 1 else quick
        squares = chosen.squares(shuffled.astype(chosen.matrix.dtype, copy=False))
        return np.linalg.solve(shuffled.mT @ shuffled + ridge, squares).trace(axis1=1, axis2=2)

    return explain


def _is_plain_grouping(design: Design) -> bool:
    is_unadjusted = design.n_groups == 1 and not design.nuisance.size
    return bool(is_unadjusted and np.isin(design.tested, (0, 1)).all() and design.tested.sum(axis=1).max() == 1)


def _side_by_side(stack: np.ndarray) -> np.ndarray:
    """One wide matrix from a stack, so that a single product serves them all."""
    return stack.transpose(1, 0, 2).reshape(stack.shape[1], -1)


def _stacked(wide: np.ndarray, n_matrices: int) -> np.ndarray:
    return wide.reshape(len(wide), n_matrices, -1).transpose(1, 0, 2)
