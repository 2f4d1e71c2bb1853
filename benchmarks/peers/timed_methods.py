"""Each method's seconds, by whichever pilot-dask is installed, after a call on a small atlas."""

import sys
import time

import numpy as np

import pilot_dask

small, path, *methods = sys.argv[1:]
seconds = {}
for method in methods:
    for each in (small, path):
        start = time.perf_counter()
        pilot_dask.sample_distances(each, method, sample_key="sample", cell_type_key="cell_type")
        seconds[method] = time.perf_counter() - start
np.savez("answer.npz", **seconds)
