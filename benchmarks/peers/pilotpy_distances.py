"""pilotpy's distances on an h5ad file. Runs in pilotpy's own environment."""

import sys

import anndata
import numpy as np
import pandas as pd
import pilotpy as pl

adata = anndata.read_h5ad(sys.argv[1])
adata.obsm["X_pca"] = pd.DataFrame(adata.obsm["X_pca"], adata.obs_names)
pl.tl.wasserstein_distance(adata, emb_matrix="X_pca", clusters_col="cell_type", sample_col="sample", status="condition")
np.savez("answer.npz", distances=adata.uns["EMD"], ids=np.array(list(adata.uns["proportions"]), str))
