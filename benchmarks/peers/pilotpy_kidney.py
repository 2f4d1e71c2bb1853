"""The steps of pilotpy's pathomics tutorial on the kidney atlas. Runs in pilotpy's own environment."""

import sys

import anndata
import numpy as np
import pilotpy as pl

LOGGED = ["glom_sizes", "glom_distance_to_closest_glom", "glom_diameters", "glom_tuft_sizes", "glom_bowman_sizes"]

adata = anndata.read_h5ad(sys.argv[1])
pl.tl.wasserstein_distance(
    adata, clusters_col="Cell_type", sample_col="sampleID", status="status", data_type="Pathomics"
)
np.savez("answer.npz", distances=adata.uns["EMD"], ids=np.array(list(adata.uns["proportions"]), str))
pl.pl.heatmaps(adata)
pl.pl.trajectory(adata, colors=["red", "blue", "orange"])
pl.pl.fit_pricipla_graph(adata, source_node=19)
pl.tl.cell_importance(adata, xlim=125)
pl.tl.extract_cells_from_pathomics(adata)
data = pl.tl.norm_morphological_features(name_cell="All", column_names=LOGGED)
pl.tl.morphological_features_importance(data, height=10, x_lim=160, width=20)
