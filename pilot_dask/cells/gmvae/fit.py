"""Training the GM-VAE on one worker, then refining its states."""

import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pilot_dask.cells.frame import MIXED_UNITS
from pilot_dask.cells.gmvae.layers import first_weights
from pilot_dask.cells.gmvae.model import Classifier, Gmvae, history_table
from pilot_dask.cells.gmvae.refinement import most_probable, refine
from pilot_dask.cells.gmvae.training import WARM_START, Epoch, Training, TrainingData
from pilot_dask.cells.subset import stratified_subset
from pilot_dask.engine import Block, Blocks, ClientLike, Engine, Task, as_blocks, dense, engine_for, task
from pilot_dask.errors import InputError
from pilot_dask.kernels.k_means import k_means
from pilot_dask.options import DEFAULT_FIT_CELLS, GmvaeOptions, StateOptions, with_keywords

MEAN_VARIANCE = 4.0
# A feature whose spread is under this share of its mean is constant, but for rounding.
ROUNDING = 1e-7
VALIDATION_SHARE = 0.2
# The k-means of the warm start: its starts, and how many cells it sees in all or for each state.
GUIDE_STARTS, GUIDE_CELLS, GUIDE_CELLS_PER_STATE = 5, 10_000, 50
log = logging.getLogger("pilot_dask")


@with_keywords
def fit_gmvae(
    X: Any,
    k: int,
    seed: int = 0,
    *,
    fit_cells: int = DEFAULT_FIT_CELLS,
    client: ClientLike = None,
    options: GmvaeOptions,
) -> Gmvae:
    """Find `k` states with the Gaussian mixture variational autoencoder of PILOT-GM-VAE.

    Parameters
    ----------
    X
        Rows x features: NumPy, SciPy sparse, pydata sparse or Dask. Its scale does not matter.
    fit_cells
        Train on at most this many rows. All are assigned.

    Returns
    -------
    Gmvae
        With `labels`, `history`, `predict` and `save`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> X[:50] += 10
    >>> sorted(np.bincount(fit_gmvae(X, 2, epochs=2).labels).tolist())
    [50, 150]
    """
    blocks = as_blocks(X)
    subset = stratified_subset(np.zeros(blocks.n_rows, np.int8), fit_cells, seed)
    return fit(blocks, subset, StateOptions(k=k).k or 0, options, seed, engine_for(client))


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            "The GM-VAE needs torch. Install the `gmvae` extra: pip install '.[gmvae]' in the source folder."
        )


def fit(
    blocks: Blocks,
    subset: np.ndarray,
    k: int,
    options: GmvaeOptions,
    seed: int,
    engine: Engine,
    checkpoint: Path | None = None,
) -> Gmvae:
    require_torch()
    if not 1 <= k <= subset.sum() / 2:
        raise InputError(f"Cannot learn {k} states from {subset.sum():,} cells.")
    trainer = engine if options.device == "cpu" else engine.on_resource("GPU")
    prepared = task(_prepare, blocks.select(subset).whole(), k, options.warm_start, seed)
    [data], [classifier] = trainer.advance([prepared], [task(getattr, prepared, "classifier")])

    training = _train(data, classifier.weights, options, seed, trainer, checkpoint)
    # Without early stopping, as in the paper, the last weights are the result.
    classifier = replace(classifier, weights=training.best_weights if options.patience else training.weights)

    probabilities = classifier.probabilities(blocks)
    refinement = refine(probabilities, subset, engine)
    labels = most_probable(probabilities, refinement, engine)
    # A component that won no cell must not claim a new one later.
    has_cells = np.bincount(labels, minlength=k) > 0
    refinement = refinement._replace(weights=np.where(has_cells, refinement.weights, 0))
    return Gmvae(labels, history_table(training.history), classifier, refinement)


def _train(
    data: Task, weights: np.ndarray, options: GmvaeOptions, seed: int, engine: Engine, checkpoint: Path | None
) -> Training:
    """Each epoch is a task, so that the client can show it and save it; the cells stay where they are."""

    def run_epoch(training: Training, number: int) -> Epoch:
        [epoch] = engine.compute([task(_epoch, data, training, number, options, seed)])
        return epoch

    if checkpoint and checkpoint.exists():
        training = Training.load(checkpoint)
        log.info(f"The GM-VAE continues from its checkpoint after epoch {training.n_epochs}.")
    else:
        training = Training(weights, best_weights=weights)
        if options.warm_start:
            training = training.warmed(run_epoch(training, WARM_START))

    with engine.progress("Training the GM-VAE", options.epochs) as progress:
        while not training.is_finished(options):
            number = training.n_epochs + 1
            epoch = run_epoch(training, number)
            if not np.isfinite([epoch.train_loss, epoch.validation_loss]).all():
                raise InputError(f"The GM-VAE's loss is not finite in epoch {number}. Lower --learning-rate.")
            training = training.after(epoch)
            if checkpoint:
                training.save(checkpoint)
            progress.advance(number - progress.done, f"validation loss {epoch.validation_loss:.4g}")
    return training


def _prepare(block: Block, k: int, warm_start: bool, seed: int) -> TrainingData:
    cells = dense(block)
    rng = np.random.default_rng(seed)
    centre, scale = _scaling(cells)
    classifier = Classifier(centre, scale, first_weights(len(centre), k, rng), k)
    shuffled = classifier.scaled(cells[rng.permutation(len(cells))]).astype(np.float32)
    validation, train = np.split(shuffled, [max(1, round(VALIDATION_SHARE * len(cells)))])
    return TrainingData(classifier, train, validation, _guide(train, k, rng) if warm_start else None)


def _scaling(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to subtract from each feature and what to divide it by, which for a constant one is infinity."""
    with np.errstate(invalid="ignore"):
        centre = cells.mean(axis=0, dtype=float)
        spread = cells.std(axis=0, dtype=float)
    varies = spread > ROUNDING * np.abs(centre)
    if np.isfinite(spread).all() and not varies.any():
        raise InputError("All cells are the same, so there are no states to learn.")
    # Features of one unit share one scale.
    if varies.any() and spread.max() < MIXED_UNITS * spread[varies].min():
        spread = np.full(len(spread), np.sqrt((spread[varies] ** 2).mean()))
    return centre, np.where(varies, spread / np.sqrt(MEAN_VARIANCE), np.inf)


def _guide(cells: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Each cell's nearest centre, from k-means on the first of the shuffled cells."""
    n_seen = max(GUIDE_CELLS, GUIDE_CELLS_PER_STATE * k)
    _, centres = k_means(cells[:n_seen], k, rng, n_starts=GUIDE_STARTS)
    return ((centres**2).sum(axis=1) - 2 * cells @ centres.T).argmin(axis=1)


def _epoch(data: TrainingData, training: Training, number: int, options: GmvaeOptions, seed: int) -> Epoch:
    # Here, so that only the worker that trains imports torch.
    from pilot_dask.cells.gmvae.network import train_epoch

    return train_epoch(data, training, number, options, seed)
