"""Distances, BUILD and FASTPAM1 beside scikit-learn and kmedoids, at equal threads and k = 30."""

import kmedoids
import numpy as np
from dask.system import CPU_COUNT
from scipy import sparse
from sklearn.metrics import pairwise_distances

import pilot_dask
from benchmarks.common import ENGINE, WORK, atlas, command, ratio, table, timed, verdict

K = 30


def cells(kind, n):
    rng = np.random.default_rng(n)
    if kind == "2,000 sparse genes":
        rates = rng.gamma(0.3, 0.4, (12, 2_000)).astype(np.float32)
        return sparse.csr_matrix(np.log1p(rng.poisson(rates[rng.integers(0, 12, n)]), dtype=np.float32))
    if kind == "sparse noise":
        return sparse.random(n, 30_000, 0.05, "csr", np.float32, rng)
    centres = rng.normal(0, 1.5 * (kind == "clustered"), (20, 50))
    return (centres[rng.integers(0, 20, n)] + rng.normal(size=(n, 50))).astype(np.float32)


def compare(kind, n, metric):
    x, repeats = cells(kind, n), 2 if n <= 10_000 and kind != "2,000 sparse genes" else 1
    pilot_dask.pam(x[:600], 3, metric)
    ours, found = timed(lambda: pilot_dask.pam(x, K, metric, client=ENGINE), 2)
    # Dense input is the peer's faster form for a matrix product, and sparse input for L1.
    given = x.toarray() if sparse.issparse(x) and metric == "l2" else x
    jobs = CPU_COUNT if metric == "l1" and not sparse.issparse(x) else None
    distances, matrix = timed(lambda: pairwise_distances(given, metric=metric, n_jobs=jobs), repeats)
    matrix = matrix.astype(np.float32, copy=False).T
    same, expected = timed(lambda: kmedoids.fastpam1(matrix, K, init="build", max_iter=1_000))
    faster, _ = timed(lambda: kmedoids.fasterpam(matrix, K, n_cpu=CPU_COUNT, random_state=0), repeats)
    assert sorted(found.medoids) == sorted(expected.medoids), (found.loss, expected.loss)
    target = 4 if not sparse.issparse(x) else 10 if metric == "l1" else 2
    against_faster = "" if sparse.issparse(x) else ratio(distances + faster, ours, 2)
    return (
        kind,
        n,
        metric,
        ours,
        distances + same,
        ratio(distances + same, ours, target),
        distances + faster,
        against_faster,
    )


def paper_sizes():
    wide, narrow = atlas(cells=71_032, genes=8_000, depth=2_000, states=20), atlas(cells=289_483, genes=0, states=20)
    for name, arguments in (
        ("71,032 cells x 2,000 of 8,000 genes, from raw counts", [wide, "--normalize", "log1n", "--hvg", 2_000]),
        ("289,483 cells x 50", [narrow]),
    ):
        seconds, peak = command("pam", *arguments, "-k", K, "--memory", "4GB", output="pam")
        memory = verdict(f"{peak:.2f}", "4", peak <= 4)
        yield name, seconds, memory, int(pilot_dask.open_results(WORK / "pam").tables["pam"]["n_swaps"].iloc[0])


def sparse_noise(n):
    """The size of the scellpam paper's smaller atlas, with nothing to find: nearly all candidates tie."""
    x = cells("sparse noise", n)
    pilot_dask.pam(x[:300], 3)
    ours, found = timed(lambda: pilot_dask.pam(x, K, client=ENGINE))
    distances, matrix = timed(lambda: pairwise_distances(x.toarray().astype(float)))
    search, expected = timed(lambda: kmedoids.fastpam1(matrix.T, K, init="build", max_iter=1_000))
    assert sorted(found.medoids) == sorted(expected.medoids), (found.loss, expected.loss)
    return f"{n:,} x 30,000, 5% stored", ours, distances + search


def run(quick):
    sizes = [10_000] if quick else [10_000, 30_000]
    cases = [(kind, n, metric) for kind in ("clustered", "structureless") for n in sizes for metric in ("l2", "l1")]
    cases += [("2,000 sparse genes", 5_000 if quick else 10_000, metric) for metric in ("l2", "l1")]
    header = ["Data", "Cells", "Metric", "Ours, s", "FASTPAM1, s", "Ratio (target)", "FasterPAM, s", "Ratio (target)"]
    table("PAM", header, (compare(*case) for case in cases))
    table("PAM on sparse noise", ["Data", "Ours, s", "FASTPAM1, s"], [sparse_noise(2_000 if quick else 6_324)])
    if not quick:
        table(
            "`pilot-dask pam -k 30 --memory 4GB`, exact, with silhouettes",
            ["Data", "Seconds", "GB (target)", "Swaps"],
            paper_sizes(),
        )
