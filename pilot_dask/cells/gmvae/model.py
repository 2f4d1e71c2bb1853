"""A trained GM-VAE: assigning cells with NumPy alone, and storing it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask import schema
from pilot_dask.cells.gmvae.layers import CLASSIFIER, split_layers
from pilot_dask.cells.gmvae.refinement import most_probable
from pilot_dask.engine import Block, Blocks, ClientLike, as_blocks, dense, engine_for, share
from pilot_dask.errors import InputError
from pilot_dask.io.arrays import load_arrays, nest, save_arrays, unnest
from pilot_dask.kernels.mixture import Mixture

HISTORY = ["epoch", "train_loss", "validation_loss"]
# Wild outliers would otherwise swamp a squared loss.
MAX_SCALED = 50.0
# Few enough for a layer's outputs to stay in the cache.
ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Classifier:
    """The network q(y|x), behind the scaling of its input."""

    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    k: int

    def scaled(self, block: Block) -> np.ndarray:
        values = (dense(block) - self.centre) / self.scale
        if not np.isfinite(values).all():
            raise InputError("The cells hold NaN or infinite values. Remove those cells, or fill the values in.")
        return values.clip(-MAX_SCALED, MAX_SCALED)

    def __call__(self, block: Block) -> np.ndarray:
        layers = split_layers(self.weights.astype(float), len(self.centre), self.k)
        *hidden_layers, (last_matrix, last_bias) = (layers[name] for name in CLASSIFIER)
        probabilities = []
        for start in range(0, block.shape[0], ROWS_AT_ONCE):
            values = self.scaled(block[start : start + ROWS_AT_ONCE])
            for matrix, bias in hidden_layers:
                values = np.maximum(values @ matrix + bias, 0)
            probabilities.append(special.softmax(values @ last_matrix + last_bias, axis=1))
        return np.concatenate(probabilities)

    def probabilities(self, blocks: Blocks) -> Blocks:
        if blocks.n_features != len(self.centre):
            raise InputError(f"The model has {len(self.centre)} features, and these cells {blocks.n_features}.")
        return blocks.map(_classify, share(self), n_features=self.k, is_sparse=False)


@dataclass(frozen=True)
class Gmvae:
    """What `fit_gmvae` found.

    Attributes
    ----------
    labels
        The state of each row that it was fitted to.
    history
        The training and validation loss of each epoch.
    """

    labels: np.ndarray
    history: pd.DataFrame = field(repr=False)
    classifier: Classifier = field(repr=False)
    refinement: Mixture = field(repr=False)

    def predict(self, X: Any, *, client: ClientLike = None) -> np.ndarray:
        """The state of each row."""
        return most_probable(self.classifier.probabilities(as_blocks(X)), self.refinement, engine_for(client))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of plain arrays, which `load_gmvae` reads."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Give the model a file name, as {Path(path) / 'model.npz'}.")
        save_arrays(Path(path), self.to_arrays() | {"labels": self.labels})

    def to_arrays(self) -> dict[str, Any]:
        parts = nest("classifier", vars(self.classifier)) | nest("refinement", self.refinement._asdict())
        parts |= {"gmvae_format": schema.MODEL_FORMAT, "history": self.history.to_numpy(float)}
        return {name: np.asarray(part) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        if arrays["gmvae_format"] > schema.MODEL_FORMAT:
            raise InputError(f"The model has format version {arrays['gmvae_format']}. Upgrade pilot-dask to read it.")
        parts = unnest("classifier", arrays)
        classifier = Classifier(parts["centre"], parts["scale"], parts["weights"], int(parts["k"]))
        labels = arrays.get("labels", np.zeros(0, np.int32))
        return cls(labels, history_table(arrays["history"]), classifier, Mixture(**unnest("refinement", arrays)))


def load_gmvae(path: str | os.PathLike[str]) -> Gmvae:
    """Read a model that `Gmvae.save` wrote. This needs no torch, and runs nothing from the file.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> fit_gmvae(X, 2, epochs=1).save("model.npz")
    >>> load_gmvae("model.npz").predict(X[:5]).shape
    (5,)
    """
    try:
        return Gmvae.from_arrays(load_arrays(Path(path)))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not a GM-VAE of pilot-dask ({error}).") from None


def history_table(rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=HISTORY).astype({"epoch": int})


def _classify(block: Block, classifier: Classifier) -> np.ndarray:
    return classifier(block)
