import os
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
from scipy.spatial.distance import cdist

from pilot_dask.engine import Engine, as_blocks, dense
from pilot_dask.engine.pairs import all_pairs
from pilot_dask.engine.tasks import graph_of

X = np.random.default_rng(0).poisson(0.7, (53, 6)).astype(float)
FORMS = {
    "numpy": np.asfortranarray,
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
    "pydata": sparse.COO.from_numpy,
    "dask": lambda x: da.from_array(x, chunks=(11, 4)),
    "dask of pydata": lambda x: da.from_array(x, chunks=(11, 4)).map_blocks(sparse.COO.from_numpy),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [None, 1, 7])
def test_every_kind_of_matrix_gives_its_rows(form, rows):
    blocks, engine = as_blocks(FORMS[form](X), rows), Engine()
    copies = np.arange(len(X)) % 3
    np.testing.assert_array_equal(dense(engine.compute([blocks.select(copies).whole()])[0]), X.repeat(copies, axis=0))
    np.testing.assert_array_equal(dense(blocks.take(np.array([40, 2, 40]), engine)), X[[40, 2, 40]])


def test_reading_and_transforming_a_block_is_one_task():
    tasks = as_blocks(X, 10).select(np.arange(len(X)) < 25).map(np.sqrt).each(np.sum)
    assert len(graph_of(tasks)) == 3
    assert Engine().reduce(tasks) == pytest.approx(np.sqrt(X[:25]).sum())


def euclidean(left, right, upper):
    return cdist(left["x"], right["x"])


@pytest.mark.parametrize("seconds", [1, 1e-3, 1e-9])
def test_the_tiling_changes_no_pair(seconds):
    options = {"engine": Engine(), "pair_seconds": seconds}
    np.testing.assert_array_equal(all_pairs(euclidean, {"x": X}, None, **options), cdist(X, X))
    np.testing.assert_array_equal(all_pairs(euclidean, {"x": X[:9]}, {"x": X}, **options), cdist(X[:9], X))


@pytest.mark.parametrize(("seconds", "stays_here"), [(1e-7, True), (1e-3, False)])
def test_only_pairs_worth_a_round_trip_go_to_the_workers(two_workers, monkeypatch, seconds, stays_here):
    def process_id(left, right, upper):
        return np.full((len(left["x"]), len(right["x"])), os.getpid())

    monkeypatch.undo()
    found = all_pairs(process_id, {"x": X}, {"x": X}, engine=two_workers, pair_seconds=seconds)
    assert set(np.unique(found == os.getpid())) == {stays_here}


def test_repeated_and_unsorted_entries_are_summed_on_a_copy():
    given = scipy.sparse.csr_matrix(([1.0, 2, 4, 8], [2, 0, 2, 1], [0, 0, 3, 4, 4]), (4, 3))
    [block] = Engine().compute([as_blocks(given).whole()])
    assert (block.indices.tolist(), block.data.tolist()) == ([0, 2, 1], [2, 5, 8])
    assert given.indices.tolist() == [2, 0, 2, 1]


TWO_TASKS = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from threadpoolctl import threadpool_info
from pilot_dask.engine import blas

limit = blas._SharedLimit()
first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
for thread, step in [(first, "__enter__"), (second, "__enter__"), (first, "__exit__"), (second, "__exit__")]:
    thread.submit(getattr(limit, step)).result()
    print(max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"))
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS has only one thread anyway")
def test_the_last_task_out_lifts_the_blas_limit_that_the_first_set():
    """In a process of its own, as on a worker: here, a cluster of other tests may hold a limit."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", TWO_TASKS], env=environment, text=True)
    assert printed.split() == ["1", "1", "1", "2"]


def test_a_matrix_filled_in_rounds_is_the_same(monkeypatch):
    monkeypatch.setattr("pilot_dask.engine.pairs.PAIRS_PER_ROUND", 300)
    np.testing.assert_array_equal(all_pairs(euclidean, {"x": X}, None, engine=Engine(), pair_seconds=1e-3), cdist(X, X))
