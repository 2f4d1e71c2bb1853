"""The PILOT paper's curves through single cells, for `--level cell`."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.analysis.design import Adjustment
from pilot_dask.analysis.trends import MODELS, describe_curves, model_columns, trend_design
from pilot_dask.cells.normalize import normalized
from pilot_dask.engine import Block, Blocks, Engine, share
from pilot_dask.kernels.regression import HUBER_DELTA, MEAN_TO_SD
from pilot_dask.kernels.trends import fit_cells

BYTES_PER_VALUE = 40


def refit_to_cells(
    table: pd.DataFrame,
    blocks: Blocks,
    is_counts: bool,
    samples: np.ndarray,
    states: np.ndarray,
    pseudotime: pd.Series,
    study: Adjustment,
    engine: Engine,
) -> pd.DataFrame:
    """The curves and R^2 for each row of `table`: a column of the cells (`feature`), a `model` and a state's `code`.

    Pseudotime is constant in a sample, so a test with errors clustered by sample sees the cells only through
    their samples' means: the p-values and the choice of model stay as they are. Each task gathers a run of genes.
    """
    genes = np.unique(table["feature"])
    n_values = blocks.n_rows * len(genes) * (0.25 if blocks.is_sparse else 1)
    n_runs = min(
        len(genes), max(engine.slots, int(BYTES_PER_VALUE * n_values * engine.slots / engine.worker_memory) + 1)
    )
    common = share((pseudotime, Adjustment(study.adjust)))
    tasks = []
    for run in np.array_split(genes, n_runs):
        wanted = table[table["feature"].isin(run)]
        values = normalized(blocks, "log1p" if is_counts else "none", run)
        tasks.append(values.lane(_fit_run, wanted, run, common, per_row=[samples, states]))
    return pd.concat(engine.compute(tasks, "Cell-level curves"))


def _fit_run(
    parts: Iterator[tuple[Block, np.ndarray, np.ndarray]],
    wanted: pd.DataFrame,
    genes: np.ndarray,
    common: tuple[pd.Series, Adjustment],
) -> pd.DataFrame:
    pieces = list(zip(*((sparse.csr_matrix(block), *labels) for block, *labels in parts)))
    matrix, samples, states = sparse.vstack(pieces.pop(0), format="csr"), *map(np.concatenate, pieces)
    pseudotime, study = common
    fits = []
    for code, rows in wanted.groupby("code"):
        is_member = states == code if code >= 0 else np.ones(len(states), bool)
        design = trend_design(pseudotime, study, np.bincount(samples[is_member], minlength=len(pseudotime)) > 0)
        unit = np.full(len(pseudotime), -1)
        unit[design.members.indices] = np.arange(design.n_units)
        is_member &= unit[samples] >= 0
        columns, owners = matrix[is_member].tocsc(), unit[samples[is_member]]
        null, models = model_columns(design)
        by_name, sizes = dict(zip(MODELS, models)), np.bincount(owners).astype(float)
        curves = []
        for at, model in zip(np.searchsorted(genes, rows["feature"]), rows["model"]):
            stored = slice(*columns.indptr[at : at + 2])
            values, own = columns.data[stored].astype(float), owners[columns.indices[stored]]
            curves.append(_fit_gene(values, own, sizes, null, by_name, model))
        r2, coefficients = map(np.array, zip(*curves))
        fits.append(describe_curves(rows["model"].to_numpy(), r2, coefficients).set_axis(rows.index))
    return pd.concat(fits)


def _fit_gene(
    values: np.ndarray,
    owners: np.ndarray,
    sizes: np.ndarray,
    null: np.ndarray,
    models: Mapping[str, np.ndarray],
    model: str,
) -> tuple[float, np.ndarray]:
    # Most cells are often zero, which would make a median-based scale vanish.
    mean = values.sum() / sizes.sum()
    deviation = (np.abs(values - mean).sum() + abs(mean) * (sizes.sum() - len(values))) / sizes.sum()
    limit = max(HUBER_DELTA * MEAN_TO_SD * deviation, 1e-100)
    loss, coefficients, fitted = fit_cells(values, owners, sizes, models[model], limit)
    slopes, curve = coefficients[len(null) :], np.zeros(3)
    curve[1 + (model == "quadratic") :][: len(slopes)] = slopes
    curve[0] = (fitted - slopes @ models[model][len(null) :]).mean()
    return 1 - loss / max(fit_cells(values, owners, sizes, null, limit)[0], 1e-300) if deviation else 0.0, curve
