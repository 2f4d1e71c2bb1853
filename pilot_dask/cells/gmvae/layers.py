"""The GM-VAE's weights as they are stored: one flat vector, with each layer's matrix and then its bias."""

from collections.abc import Iterable

import numpy as np

HIDDEN, LATENT = 50, 50
CLASSIFIER = ("classify 1", "classify 2", "classify 3")


def layer_shapes(width: int, k: int) -> dict[str, tuple[int, int]]:
    """Each layer's numbers of inputs and outputs."""
    return {
        "classify 1": (width, HIDDEN),
        "classify 2": (HIDDEN, HIDDEN),
        "classify 3": (HIDDEN, k),
        "encode 1": (width + k, HIDDEN),
        "encode 2": (HIDDEN, HIDDEN),
        "encode 3": (HIDDEN, 2 * LATENT),
        "prior": (k, 2 * LATENT),
        "decode 1": (LATENT, HIDDEN),
        "decode 2": (HIDDEN, HIDDEN),
        "decode 3": (HIDDEN, width),
    }


def first_weights(width: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Glorot's normal weights, and biases of zero."""
    return join_layers(
        (rng.normal(0, np.sqrt(2 / (inputs + outputs)), (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in layer_shapes(width, k).values()
    )


def join_layers(layers: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.concatenate([part.ravel() for layer in layers for part in layer]).astype(np.float32)


def split_layers(weights: np.ndarray, width: int, k: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each layer's matrix (inputs x outputs) and bias, as views."""
    layers = {}
    for name, (inputs, outputs) in layer_shapes(width, k).items():
        matrix, bias, weights = np.split(weights, [inputs * outputs, (inputs + 1) * outputs])
        layers[name] = matrix.reshape(inputs, outputs), bias
    return layers
