"""All-pairs EMD beside a loop over POT, each on one thread."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

import pilot_dask
from benchmarks.common import ONE_THREAD, ratio, table, timed

# The dimension of the states' medians, the cost, and how even the proportions are.
PROBLEMS = {"typical": (30, "cosine", 1.0), "hard": (3, "cosine", 0.3)}


def microseconds(k, width, metric, evenness, n):
    import ot

    rng = np.random.default_rng(k)
    rows, cost = rng.dirichlet(np.full(k, evenness), n), squareform(pdist(rng.normal(size=(k, width)), metric))
    ours, found = timed(lambda: pilot_dask.pairwise_emd(rows, cost, client=ONE_THREAD), 2)
    theirs, expected = timed(lambda: [[ot.emd2(a, b, cost) for b in rows[8:48]] for a in rows[:8]], 2)
    np.testing.assert_allclose(found[:8, 8:48], expected, atol=1e-9)
    return 1e6 * theirs / 320, 1e6 * ours / (n * (n - 1) / 2)


def rows(quick):
    for k in (5, 15, 33, 150) if quick else (5, 11, 15, 16, 33, 57, 100, 150):
        row = [k]
        for problem in PROBLEMS.values():
            theirs, ours = microseconds(k, *problem, n=300 if k <= 33 else 100)
            row += [theirs, ours, ratio(theirs, ours, 15 if k <= 15 else 4 if k == 33 else 2)]
        yield row


def run(quick):
    header = [f"{name}: {column}" for name in PROBLEMS for column in ("`ot.emd2`, us", "ours, us", "ratio (target)")]
    table("EMD, per pair", ["States", *header], rows(quick))
