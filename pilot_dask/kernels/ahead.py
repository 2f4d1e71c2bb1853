"""Run as a program, compiles the kernels that `run` needs last, into the cache."""

import gc

import numpy as np
from numba import typeof

from pilot_dask.kernels import regression, thinning, tree, trends

VECTOR = np.zeros(1)
CODES = np.zeros(1, np.int64)
MATRIX = np.zeros((1, 1))
EDGES = np.zeros((1, 1), np.int64)
# In the order of need, each with arguments of the types that it gets.
KERNELS = [
    (tree.fit_nodes, (VECTOR, VECTOR, MATRIX, EDGES, 0.0, 0.0)),
    (trends.fit_trends, (MATRIX, MATRIX, CODES, MATRIX, (MATRIX,) * 3, 0, True)),
    (thinning.expected_logits, (MATRIX, 0)),
    (regression.least_squares, (MATRIX, MATRIX, MATRIX, CODES, 0)),
]

if __name__ == "__main__":
    gc.disable()
    for kernel, arguments in KERNELS:
        kernel.compile(tuple(map(typeof, arguments)))
