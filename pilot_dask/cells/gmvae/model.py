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


@dataclass(frozen=True)
class Classifier:
    """The network q(y|x), behind the scaling of its input."""

    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    k: int

    def scaled(self, block: Block) -> np.ndarray:
        if not np.isfinite(values := (dense(block) - self.centre) / self.scale).all():
            raise InputError("The cells hold NaN or infinite values. Remove those cells, or fill the values in.")
        return values.clip(-MAX_SCALED, MAX_SCALED)

    def __call__(self, block: Block) -> np.ndarray:
        layers, probabilities = split_layers(self.weights.astype(float), len(self.centre), self.k), []
        for start in range(0, block.shape[0], 2048):
            values = self.scaled(block[start : start + 2048])
            for name in CLASSIFIER:
                matrix, bias = layers[name]
                values = (values if name == CLASSIFIER[0] else np.maximum(values, 0)) @ matrix + bias
            probabilities.append(special.softmax(values, axis=1))
        return np.concatenate(probabilities)

    def probabilities(self, blocks: Blocks) -> Blocks:
        if blocks.n_features != len(self.centre):
            raise InputError(f"The model has {len(self.centre)} features, and these cells {blocks.n_features}.")
        return blocks.map(_classify, share(self), n_features=self.k, is_sparse=False)


@dataclass(frozen=True)
class TrainingData:
    """Scaled cells and the untrained classifier. For a warm start, `guide` has each training cell's k-means label."""

    classifier: Classifier
    train: np.ndarray
    validation: np.ndarray
    guide: np.ndarray | None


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
        labels, history = arrays.get("labels", np.zeros(0, np.int32)), history_table(arrays["history"])
        return cls(labels, history, classifier, Mixture(**unnest("refinement", arrays)))


def load_gmvae(path: str | os.PathLike[str]) -> Gmvae:
    """Read a model that `Gmvae.save` wrote. This needs no torch, and runs nothing from the file.

    Examples
    --------
    >>> load_gmvae("model.npz").predict(X)  # doctest: +SKIP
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
