"""The Gaussian mixture variational autoencoder. Only `network` needs torch."""
