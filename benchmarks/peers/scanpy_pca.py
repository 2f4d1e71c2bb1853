"""scanpy's usual way from raw counts to 50 principal components."""

import sys

import numpy as np
import scanpy

adata = scanpy.read_h5ad(sys.argv[1])
scanpy.pp.highly_variable_genes(adata, flavor="seurat_v3", n_top_genes=2_000)
scanpy.pp.normalize_total(adata, target_sum=1e4)
scanpy.pp.log1p(adata)
scanpy.pp.pca(adata, n_comps=50, svd_solver="covariance_eigh")
np.savez("answer.npz", genes=adata.var_names[adata.var["highly_variable"]].to_numpy(str))
