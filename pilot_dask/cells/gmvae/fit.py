"""Training the GM-VAE on one worker, then refining its states over all cells."""

import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pilot_dask.cells.gmvae.layers import first_weights
from pilot_dask.cells.gmvae.model import Classifier, Gmvae, TrainingData, history_table
from pilot_dask.cells.gmvae.refinement import most_probable, refine
from pilot_dask.cells.subset import stratified_subset
from pilot_dask.engine import Block, Blocks, ClientLike, Engine, as_blocks, dense, engine_for, task
from pilot_dask.errors import InputError
from pilot_dask.io.arrays import load_arrays, save_arrays
from pilot_dask.kernels import mixture
from pilot_dask.options import DEFAULT_FIT_CELLS, GmvaeOptions, StateOptions

# Features whose spreads differ more than this have different units, and are each scaled by their own.
MIXED_UNITS = 30.0
MEAN_VARIANCE = 4.0
VALIDATION_SHARE, PROGRESS = 0.2, 0.025
log = logging.getLogger("pilot_dask")


def fit_gmvae(
    X: Any, k: int, seed: int = 0, *, fit_cells: int = DEFAULT_FIT_CELLS, client: ClientLike = None, **options: Any
) -> Gmvae:
    """Find `k` states with the Gaussian mixture variational autoencoder of PILOT-GM-VAE.

    Parameters
    ----------
    X
        Rows x features: NumPy, SciPy sparse, pydata sparse or Dask. Its scale does not matter.
    fit_cells
        Train on at most this many rows. All are assigned.
    **options
        `epochs`, `batch_size`, `patience`, `learning_rate`, `warm_start` and `device`, as in ``pilot-dask run``.

    Returns
    -------
    Gmvae
        With `labels`, `history`, `predict` and `save`.

    Examples
    --------
    >>> fit_gmvae(adata.obsm["X_pca"], 12).save("model.npz")  # doctest: +SKIP
    """
    blocks = as_blocks(X)
    subset = stratified_subset(np.zeros(blocks.n_rows, np.int8), fit_cells, seed)
    return fit(blocks, subset, StateOptions(k=k).k or 0, GmvaeOptions.parse(options), seed, engine_for(client))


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

    # Each epoch is a task, so that the client can show it and save it; the cells stay where they are.
    if checkpoint and checkpoint.exists():
        state = load_arrays(checkpoint)
        log.info(f"The GM-VAE continues from its checkpoint after epoch {len(state['history'])}.")
    else:
        blank = {"moments": np.zeros((2, len(classifier.weights)), np.float32), "steps": np.array(0)}
        state = {"weights": classifier.weights, "history": np.zeros((0, 3)), **blank}
        if options.warm_start:
            state |= trainer.compute([task(_epoch, data, state, 0, options, seed)])[0]
    with engine.progress("Training the GM-VAE", options.epochs) as progress:
        while not _is_finished(state["history"][:, 2], options):
            epoch = len(state["history"]) + 1
            state |= trainer.compute([task(_epoch, data, state, epoch, options, seed)])[0]
            if not np.isfinite(state["losses"]).all():
                raise InputError(f"The GM-VAE's loss is not finite in epoch {epoch}. Lower --learning-rate.")
            state["history"] = np.vstack([state["history"], [epoch, *state["losses"]]])
            if not options.patience or state["history"][:, 2].argmin() == epoch - 1:
                state["best"] = state["weights"]
            if checkpoint:
                save_arrays(checkpoint, state)
            progress.advance(epoch - progress.done, f"validation loss {state['losses'][1]:.4g}")

    classifier = replace(classifier, weights=state["best"])
    probabilities = classifier.probabilities(blocks)
    if 8 * k * blocks.n_rows < engine.worker_memory / 3:
        probabilities = probabilities.persist(engine, "Classifying cells")
    refinement = refine(probabilities, engine)
    labels = most_probable(probabilities, refinement, engine)
    # A component that won no cell must not claim a new one later.
    refinement = refinement._replace(weights=refinement.weights * (np.bincount(labels, minlength=k) > 0))
    return Gmvae(labels, history_table(state["history"]), classifier, refinement)


def _is_finished(losses: np.ndarray, options: GmvaeOptions) -> bool:
    if options.patience and len(losses) > options.patience:
        before = losses[: -options.patience].min()
        if losses[-options.patience :].min() > before - PROGRESS * abs(before):
            return True
    return len(losses) >= options.epochs


def _prepare(block: Block, k: int, warm_start: bool, seed: int) -> TrainingData:
    cells, rng = dense(block), np.random.default_rng(seed)
    with np.errstate(invalid="ignore"):
        centre, spread = cells.mean(axis=0, dtype=float), cells.std(axis=0, dtype=float)
    varies = spread > 1e-7 * np.abs(centre)
    if np.isfinite(spread).all() and not varies.any():
        raise InputError("All cells are the same, so there are no states to learn.")
    # An embedding's axes share a unit, and their spreads say how much each matters.
    if varies.any() and spread.max() < MIXED_UNITS * spread[varies].min():
        spread = np.full(len(spread), np.sqrt((spread[varies] ** 2).mean()))
    scale = np.where(varies, spread / np.sqrt(MEAN_VARIANCE), np.inf)
    classifier = Classifier(centre, scale, first_weights(len(centre), k, rng), k)
    scaled = classifier.scaled(cells[rng.permutation(len(cells))]).astype(np.float32)
    validation, train = np.split(scaled, [max(1, round(VALIDATION_SHARE * len(cells)))])
    guide = None
    if warm_start:
        centres = mixture.k_means(train[: max(10_000, 50 * k)], k, rng, n_starts=5)[1]
        guide = ((centres**2).sum(axis=1) - 2 * train @ centres.T).argmin(axis=1)
    return TrainingData(classifier, train, validation, guide)


def _epoch(
    data: TrainingData, state: dict[str, np.ndarray], epoch: int, options: GmvaeOptions, seed: int
) -> dict[str, np.ndarray]:
    from pilot_dask.cells.gmvae.network import train_epoch

    return train_epoch(data, state, epoch, options, seed)
