"""Each kind of atlas as a `Source`: h5ad, zarr, 10x, tables of cells or counts, and several of these joined."""
