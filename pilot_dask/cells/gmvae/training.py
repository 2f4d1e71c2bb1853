"""What passes between the client and the worker that trains the GM-VAE: all NumPy, so the client needs no torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from pilot_dask.cells.gmvae.model import Classifier
from pilot_dask.io.arrays import load_arrays, nest, save_arrays, unnest
from pilot_dask.options import GmvaeOptions

# The number of the epoch that teaches the classifier the labels of k-means. The history starts after it.
WARM_START = 0
# A validation loss counts as better once it is lower by this share.
PROGRESS = 0.025


@dataclass(frozen=True)
class TrainingData:
    """Scaled cells and the untrained classifier. For a warm start, `guide` has each training cell's k-means label."""

    classifier: Classifier
    train: np.ndarray
    validation: np.ndarray
    guide: np.ndarray | None


@dataclass(frozen=True)
class Epoch:
    """What one epoch ended with."""

    weights: np.ndarray
    optimiser: dict[str, np.ndarray]
    train_loss: float
    validation_loss: float


@dataclass(frozen=True)
class Training:
    """How far training has come. `history` has a row for each epoch: its number, and its two losses."""

    weights: np.ndarray
    best_weights: np.ndarray
    optimiser: dict[str, np.ndarray] = field(default_factory=dict)
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))

    @property
    def n_epochs(self) -> int:
        return len(self.history)

    @property
    def validation_losses(self) -> np.ndarray:
        return self.history[:, 2]

    def warmed(self, epoch: Epoch) -> Self:
        return replace(self, weights=epoch.weights, optimiser=epoch.optimiser)

    def after(self, epoch: Epoch) -> "Training":
        is_best = epoch.validation_loss < self.validation_losses.min(initial=np.inf)
        history = np.vstack([self.history, [self.n_epochs + 1, epoch.train_loss, epoch.validation_loss]])
        return Training(epoch.weights, epoch.weights if is_best else self.best_weights, epoch.optimiser, history)

    def is_finished(self, options: GmvaeOptions) -> bool:
        if self.n_epochs >= options.epochs:
            return True
        if not 0 < options.patience < self.n_epochs:
            return False
        best_before = self.validation_losses[: -options.patience].min()
        best_lately = self.validation_losses[-options.patience :].min()
        return best_lately > best_before - PROGRESS * abs(best_before)

    def save(self, path: Path) -> None:
        arrays = {"weights": self.weights, "best_weights": self.best_weights, "history": self.history}
        save_arrays(path, arrays | nest("optimiser", self.optimiser))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_arrays(path)
        return cls(arrays["weights"], arrays["best_weights"], unnest("optimiser", arrays), arrays["history"])
