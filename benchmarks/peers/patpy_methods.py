"""Times patpy's methods on an h5ad file, and saves their distances. Runs in patpy's own environment."""

import sys
import time

import anndata
import numpy as np
from patpy.tl import sample_representation as patpy

KEYS = "sample", "cell_type"
METHODS = {
    "proportions": (lambda: patpy.CellGroupComposition(*KEYS), {"dist": "cosine"}),
    "clr": (lambda: patpy.CellGroupComposition(*KEYS, apply_clr=True, pseudocount=0.5), {}),
    "gloscope knn": (lambda: patpy.GloScope_py(*KEYS, k=50), {}),
}


def measure(name, adata):
    make, options = METHODS[name]
    adata.uns.clear()
    start, method = time.perf_counter(), make()
    method.prepare_anndata(adata)
    distances = np.asarray(method.calculate_distance_matrix(force=True, **options), float)
    return time.perf_counter() - start, distances, np.array(method.samples, str)


adata, name = anndata.read_h5ad(sys.argv[1]), sys.argv[2]
if name == "gloscope knn":
    # A pair of samples takes seconds, so some are timed, after a run that compiles.
    ids = adata.obs["sample"].cat.categories
    measure(name, adata[adata.obs["sample"].isin(ids[:2]) & (np.arange(adata.n_obs) % 4 == 0)].copy())
    seconds, distances, chosen = measure(name, adata[adata.obs["sample"].isin(ids[:3])].copy())
    seconds *= len(ids) * (len(ids) + 1) / 12
else:
    seconds, distances, chosen = min((measure(name, adata) for _ in range(3)), key=lambda run: run[0])
np.savez("answer.npz", seconds=seconds, distances=distances, ids=chosen)
