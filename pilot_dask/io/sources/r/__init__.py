"""Seurat and SingleCellExperiment objects in .rds files. They are read as data: no R is needed, and nothing is run."""
