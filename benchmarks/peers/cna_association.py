"""scanpy's neighbours and CNA for the severe samples against the healthy, timed after a small call that compiles."""

import sys
import time

import anndata
import cna
import numpy as np
import scanpy

adata = anndata.read_zarr(sys.argv[1])
adata = adata[adata.obs["condition"] != "mild"].copy()
adata.obs["sample"] = adata.obs["sample"].astype(str)
arms = (adata.obs["condition"] == "severe").groupby(adata.obs["sample"]).mean()
for cells in (adata[:: adata.n_obs // 10_000].copy(), adata):
    start = time.perf_counter()
    scanpy.pp.neighbors(cells, use_rep="X_pca")
    cna.tl.association(cells, arms, "sample", seed=0)
risen = adata.obs_names[(adata.obs["coef_fdr"] < 0.05) & (adata.obs["coef"] > 0)]
np.savez("answer.npz", seconds=time.perf_counter() - start, risen=risen.to_numpy(str))
