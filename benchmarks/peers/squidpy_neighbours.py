"""squidpy beside us: neighbours and their enrichment, image by image."""

import sys
import time

import anndata
import numpy as np
import squidpy

adata = anndata.read_h5ad(sys.argv[1])
images = [adata[rows].copy() for rows in list(adata.obs.groupby("image").indices.values())[: int(sys.argv[2]) + 1]]
contacts, seconds = [], []
for image in images:
    start = time.perf_counter()
    squidpy.gr.spatial_neighbors(image, coord_type="generic", n_neighs=10)
    enrichment = squidpy.gr.nhood_enrichment(image, "cell_type", copy=True, show_progress_bar=False, seed=0)
    seconds.append(time.perf_counter() - start)
    contacts.append(enrichment[1])
# The first image pays for compiling.
np.savez("answer.npz", seconds=np.mean(seconds[1:]), contacts=contacts)
