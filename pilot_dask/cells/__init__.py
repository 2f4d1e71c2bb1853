"""The cell level: normalisation, variable genes, PCA, PAM, silhouettes, the GM-VAE."""
