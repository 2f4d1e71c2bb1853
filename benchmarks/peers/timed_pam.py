"""The seconds and medoids of `pam`, by whichever pilot-dask is installed, after a small call that loads its kernels."""

import sys
import time

import numpy as np
from scipy import sparse

import pilot_dask

path, k = sys.argv[1], int(sys.argv[2])
x = sparse.load_npz(path) if path.endswith(".npz") else np.load(path)
pilot_dask.pam(x[:600], 3)
start = time.perf_counter()
medoids = pilot_dask.pam(x, k).medoids
np.savez("answer.npz", seconds=time.perf_counter() - start, medoids=medoids)
