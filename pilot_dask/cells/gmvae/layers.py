"""The GM-VAE's weights, which are one flat vector."""

from typing import Any

import numpy as np

HIDDEN, LATENT = 50, 50
CLASSIFIER = ("classify 1", "classify 2", "classify 3")


def layer_shapes(width: int, k: int) -> dict[str, tuple[int, int]]:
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
    parts = [
        np.append(rng.normal(0, np.sqrt(2 / (inputs + outputs)), inputs * outputs), np.zeros(outputs))
        for inputs, outputs in layer_shapes(width, k).values()
    ]
    return np.concatenate(parts).astype(np.float32)


def split_layers(weights: Any, width: int, k: int) -> dict[str, tuple[Any, Any]]:
    """Each layer's matrix and bias, as views of a NumPy or torch vector."""
    shapes = layer_shapes(width, k)
    sizes = [size for inputs, outputs in shapes.values() for size in (inputs * outputs, outputs)]
    parts = np.split(weights, np.cumsum(sizes)[:-1]) if isinstance(weights, np.ndarray) else weights.split(sizes)
    return {name: (parts[2 * at].reshape(shape), parts[2 * at + 1]) for at, (name, shape) in enumerate(shapes.items())}
