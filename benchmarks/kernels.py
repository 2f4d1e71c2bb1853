"""Each heavy kernel on one core, as a share of what that core can multiply or read."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import table, timed
from benchmarks.pam import cells
from pilot_dask.cells.pam.points import make_points
from pilot_dask.kernels import mixture, nuclear, selection, sparse, swaps


def work():
    """Each kernel's name, what bounds it, its operations or bytes, and a call."""
    rng, rows = np.random.default_rng(0), np.arange(1_024, 1_280)
    tile, narrow, wide = (
        np.empty((256, 1_024), np.float32),
        cells("clustered", 400_000),
        cells("2,000 sparse genes", 20_000),
    )
    for name, x, metric, per_entry in (
        ("L2 tile, 50 features", narrow, "l2", 100),
        ("L1 tile, 50 features", narrow, "l1", 150),
        ("L2 tile, sparse", wide, "l2", 2 * wide.nnz / wide.shape[0]),
    ):
        points = make_points(x[:2_000], metric)
        panel = points.panel(np.arange(1_024))
        yield name, "float32", per_entry * tile.size, lambda: points.fill(rows, panel, tile)  # noqa: B023

    kept, places = np.ones((100_000, 1_024), np.float32), np.arange(100_000, dtype=np.int32)
    terms = places, 0 * places, rng.random((100_000, 2), np.float32)
    yield (
        "PAM sums",
        "memory",
        kept.nbytes,
        lambda: swaps.add_terms(kept, places, 0, *terms, np.zeros(1_024, np.float32), np.zeros((1, 1_024))),
    )
    groups, edge = rng.integers(0, 11, len(narrow), np.int32), np.full((11, 50), 0.05, np.float32)
    yield (
        "Median brackets",
        "memory",
        narrow.nbytes,
        lambda: selection.bracket_block(narrow, groups, -edge, edge, np.ones(11), 0, np.zeros((4, 11, 50), np.int32)),
    )
    values, targets, sums = wide.data.astype(float), np.arange(wide.shape[0]) // 200, np.zeros((100, 2_000))
    yield (
        "Gene sums",
        "memory",
        12 * wide.nnz,
        lambda: sparse.add_rows(values, wide.indices, wide.indptr, targets, sums),
    )
    gram, products = np.zeros((2_000, 2_000)), (np.diff(wide.indptr[:2_001]) ** 2).sum()
    yield (
        "Sparse Gram matrix",
        "float64",
        products,
        lambda: sparse.add_gram(values, wide.indices, wide.indptr[:2_001], gram),
    )
    model = mixture.Mixture(np.full(9, 1 / 9), rng.normal(size=(9, 50)), np.tile(np.eye(50), (9, 1, 1)))
    columns = mixture.as_columns(narrow[:20_000])
    yield "Mixture densities", "float32", 2 * 9 * 50 * 51 * 20_000, lambda: mixture.log_joint(columns, model)
    covariance = np.cov(narrow[:500].T)
    yield (
        "Nuclear norm, 50 x 50",
        "float64",
        100 * 8 / 3 * 50**3,
        lambda: [nuclear.nuclear_norm(covariance.copy(), 0.1) for _ in range(100)],
    )


def run(quick):
    with threadpool_limits(1):
        squares = {kind: np.ones((1_500, 1_500), kind) for kind in ("float32", "float64")}
        peaks = {kind: 2 * 1_500**3 / timed(lambda: x @ x[::-1].copy(), 3)[0] for kind, x in squares.items()}  # noqa: B023
        large = np.ones(2**26)
        peaks["memory"] = large.nbytes / timed(large.max, 3)[0]
        rates = [(name, bound, amount / timed(call, 5)[0]) for name, bound, amount, call in work()]
    rows = [(f"This core: {bound}", bound, peak) for bound, peak in peaks.items()] + rates
    shown = [
        (name, f"{rate / 1e9:.1f} {'GB/s' if bound == 'memory' else 'GFLOPS'}", f"{rate / peaks[bound]:.0%} of {bound}")
        for name, bound, rate in rows
    ]
    table("Kernels", ["Kernel", "Rate", "Share"], shown)
