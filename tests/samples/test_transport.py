import dask.array as da
import numpy as np
import ot
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from pilot_dask import InputError, pairwise_bures_ot, pairwise_emd
from pilot_dask.engine import Engine
from pilot_dask.kernels.nuclear import nuclear_norm
from pilot_dask.samples.transport import optimal_plan, sinkhorn

COSTS = {
    "cosine": lambda rng, k: cdist(*[rng.normal(size=(k, 4))] * 2, "cosine").clip(0) * (1 - np.eye(k)),
    "uniform": lambda rng, k: 1 - np.eye(k),
    "line": lambda rng, k: np.abs(np.arange(k)[:, None] - np.arange(k)).astype(float),
    "tied and asymmetric": lambda rng, k: rng.integers(0, 3, (k, k)).astype(float),
    "zero": lambda rng, k: np.zeros((k, k)),
}


def masses(rng, k):
    """Dense, sparse, tied, single-state and repeated rows."""
    rows = np.vstack(
        [rng.dirichlet(np.full(k, 0.3), 4), rng.integers(0, 2, (3, k)) + np.eye(k)[0], np.eye(k)[[0, -1]], np.ones(k)]
    )
    return (rows / rows.sum(axis=1, keepdims=True))[[*range(10), 1, 9]]


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("k", [1, 2, 3, 14, 33, 64, 65, 150])
def test_emd_matches_pot(k, cost):
    rng = np.random.default_rng(k)
    rows, matrix = masses(rng, k), COSTS[cost](rng, k)
    found = pairwise_emd(rows, matrix)
    np.testing.assert_allclose(found, [[ot.emd2(a, b, matrix) for b in rows] for a in rows], atol=1e-10)
    if cost == "cosine":
        assert found[1, 10] == found[9, 11] == 0


def test_emd_is_the_same_in_any_order_form_and_place(two_workers):
    rng = np.random.default_rng(0)
    rows, cost = rng.dirichlet(np.ones(40), 200), COSTS["cosine"](rng, 40)
    expected, order = pairwise_emd(rows, cost), rng.permutation(200)
    np.testing.assert_allclose(expected[0, 150:], [ot.emd2(rows[0], row, cost) for row in rows[150:]], atol=1e-12)
    np.testing.assert_array_equal(pairwise_emd(rows, cost, client=two_workers), expected)
    np.testing.assert_allclose(pairwise_emd(rows[order], cost), expected[order][:, order], atol=1e-13)
    for form in (sparse.csr_matrix, da.from_array):
        np.testing.assert_allclose(pairwise_emd(form(7 * rows[:9]), cost), expected[:9, :9], atol=1e-13)


def test_a_plan_has_the_right_margins_and_cost():
    rng = np.random.default_rng(0)
    (a, b), cost = rng.dirichlet(np.ones(9), 2), COSTS["cosine"](rng, 9)
    np.testing.assert_allclose(optimal_plan(a, b, cost), ot.emd(a, b, cost), atol=1e-12)


@pytest.mark.parametrize("relaxation", [np.inf, 1.0])
def test_sinkhorn_is_the_debiased_objective_of_pots_plans(relaxation):
    rng = np.random.default_rng(0)
    rows, cost = rng.dirichlet(np.ones(6), 4), COSTS["cosine"](rng, 6)
    cost /= cost.max()

    def objective(a, b):
        if relaxation == np.inf:
            plan, penalty = ot.sinkhorn(a, b, cost, 0.1, stopThr=1e-13, numItermax=10**5), 0
        else:
            plan = ot.sinkhorn_unbalanced(a, b, cost, 0.1, relaxation, c=np.ones((6, 6)), stopThr=1e-13)
            penalty = sum((p * np.log(p / q) - p + q).sum() for p, q in ((plan.sum(1), a), (plan.sum(0), b)))
        return (plan * (cost + 0.1 * (np.log(plan) - 1))).sum() + penalty

    expected = [[objective(a, b) - objective(a, a) / 2 - objective(b, b) / 2 for b in rows] for a in rows]
    np.testing.assert_allclose(
        sinkhorn(rows, None, 3 * cost, 0.1, relaxation, Engine()), 3 * np.array(expected), atol=1e-6
    )


@pytest.mark.parametrize(
    ("rows", "cost", "message"),
    [
        ([[1, 0], [0, 0]], np.eye(2), "Row 1"),
        ([[1, np.nan]], np.eye(2), "Row 0"),
        ([[2, -1]], np.eye(2), "Row 0"),
        ([[1, 0]], np.eye(3), "2 states"),
        ([[1, 0]], -np.eye(2), "non-negative"),
        (np.ones((2, 1_001)), np.eye(2), "limits"),
    ],
)
def test_bad_emd_input_is_named(rows, cost, message):
    with pytest.raises(InputError, match=message):
        pairwise_emd(rows, cost)


def mixtures(seed, n, k, width, n_cells, scales=1.0):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, k, n_cells, width)) * rng.uniform(0.3, 2, (n, k, 1, width)) * scales / n_cells**0.5
    return rng.dirichlet(np.ones(k), n), rng.normal(0, 0.5, (n, k, width)) * scales, factors


def oracle(weights, means, factors, by_sqrtm):
    def cost(i, a, j, b):
        f, g = factors[i, a], factors[j, b]
        if by_sqrtm:
            root = linalg.sqrtm(f.T @ f)
            fidelity = np.trace(linalg.sqrtm(root @ g.T @ g @ root)).real
        else:
            fidelity = np.linalg.norm(f @ g.T, "nuc")
        return np.sqrt(max(((means[i, a] - means[j, b]) ** 2).sum() + (f**2).sum() + (g**2).sum() - 2 * fidelity, 0))

    n, k = weights.shape
    costs = np.fromfunction(np.vectorize(cost), (n, k, n, k), dtype=int)
    return np.array(
        [[ot.emd2(weights[i], weights[j], costs[i, :, j].copy()) * (i != j) for j in range(n)] for i in range(n)]
    )


@pytest.mark.parametrize(("k", "width"), [(1, 1), (3, 2), (5, 9), (4, 50)])
def test_bures_matches_sqrtm_and_pot(k, width):
    weights, means, factors = mixtures(k, 4, k, width, 2 * width + 3)
    found = pairwise_bures_ot(weights, means, factors.mT @ factors)
    np.testing.assert_allclose(found, oracle(weights, means, factors, by_sqrtm=True), rtol=1e-8)


@pytest.mark.parametrize(("n_cells", "scales"), [(3, 1.0), (40, np.logspace(-4, 4, 12)), (40, 1e-8)])
def test_bures_with_singular_absent_and_identical_components(n_cells, scales):
    weights, means, factors = mixtures(0, 5, 4, 12, n_cells, scales)
    factors[0, 1] = factors[2] = 0
    weights[1] = [0.5, 0, 0.5, 0]
    weights[4], means[4], factors[4] = weights[3, ::-1], means[3, ::-1], factors[3, ::-1]
    expected, covariances = oracle(weights, means, factors, by_sqrtm=False), factors.mT @ factors
    means[1, 1], covariances[1, 3] = np.nan, np.nan
    found = pairwise_bures_ot(weights, means, covariances)
    np.testing.assert_allclose(found, expected, atol=1e-7 * expected.max())
    assert found[3, 4] == 0


@pytest.mark.parametrize("seed", range(3))
def test_bures_is_a_metric(seed, two_workers):
    weights, means, factors = mixtures(seed, 25, 4, 5, 4)
    found = pairwise_bures_ot(weights, means, factors.mT @ factors)
    assert (found[:, None] <= found[:, :, None] + found + 1e-9).all()
    elsewhere = pairwise_bures_ot(weights, da.from_array(means), factors.mT @ factors, client=two_workers)
    np.testing.assert_allclose(elsewhere, found, rtol=1e-9)


def test_bad_mixtures_are_named():
    weights, means, factors = mixtures(0, 2, 2, 3, 9)
    for covariances, message in (
        (-factors.mT @ factors, "semi-definite"),
        (factors[:, :, :3], "symmetric"),
        (factors, "Expected"),
    ):
        with pytest.raises(InputError, match=message):
            pairwise_bures_ot(weights, means, covariances)


@pytest.mark.parametrize("n", [1, 2, 3, 14, 50, 130])
@pytest.mark.parametrize("decades", [0, 3, 12, 30])
def test_the_nuclear_norm_is_the_sum_of_the_singular_values(n, decades):
    rng = np.random.default_rng(n)
    left, right = (np.linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2))
    values = 7e4 * np.logspace(0, -decades, n)
    for matrix in (left * values @ right, np.diag(values), np.diag(values)[::-1]):
        for least in (0.0, values[-1]):
            assert nuclear_norm(np.array(matrix, order="C"), least) == pytest.approx(values.sum(), rel=3e-14)
    assert nuclear_norm(np.zeros((n, n)), 0.0) == 0
    assert nuclear_norm(np.ones((n, n)), 0.0) == pytest.approx(n, rel=1e-13)
