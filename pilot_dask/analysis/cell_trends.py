"""The PILOT paper's curves through single cells, for `--level cell`.

Pseudotime is constant in a sample, so a test with errors clustered by sample sees the cells only through their
samples: the p-values and the choice of model stay as they are.

A cell's logarithm rises with its depth. So the cells of each sample enter as they would be, on average, had the sample
been sequenced no deeper than the shallowest.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.gene_trends import bounds_of
from pilot_dask.analysis.genes import TRENDS, PoolGenes, with_values
from pilot_dask.analysis.trends import MODELS, Course, course_of, describe_curves, within_bounds
from pilot_dask.cells.profiles import Labels, Pool, Reading
from pilot_dask.engine import Blocks, Engine, share
from pilot_dask.kernels.profiles import thinned_cells
from pilot_dask.kernels.regression import HUBER_DELTA, MEAN_TO_SD
from pilot_dask.kernels.trends import fit_cells

# What a task holds for each stored value, and the share of a sparse matrix that is stored. They size the runs of genes.
BYTES_PER_VALUE = 40
TYPICAL_DENSITY = 0.25


@dataclass(frozen=True)
class _Wanted:
    """A pool, the samples that took part in its trends, and the `feature` and `model` of each."""

    pool: Pool
    usable: np.ndarray
    trends: pd.DataFrame


class _Cells(NamedTuple):
    """Cells x some genes, as normalised values without a logarithm; and the value of one count in each cell."""

    values: sparse.csr_matrix
    one_count: np.ndarray
    samples: np.ndarray


def refit_to_cells(
    found: Mapping[str, PoolGenes],
    pools: Sequence[Pool],
    blocks: Blocks,
    reading: Reading,
    labels: Labels,
    pseudotime: pd.Series,
    adjustment: Adjustment,
    engine: Engine,
) -> dict[str, PoolGenes]:
    """What was `found`, with each curve and its R^2 fitted to the cells. Each task gathers a run of genes."""
    wanted = [
        _Wanted(pool, own.has_values, own.tables[TRENDS][["feature", "model"]])
        for pool in pools
        if TRENDS in (own := found[pool.name]).tables
    ]
    if not wanted:
        return dict(found)
    genes = np.unique(np.concatenate([each.trends["feature"] for each in wanted]))
    n_bytes = BYTES_PER_VALUE * blocks.n_rows * len(genes) * (TYPICAL_DENSITY if blocks.is_sparse else 1)
    n_rounds = int(n_bytes // engine.worker_memory) + 1
    runs = np.array_split(genes, min(n_rounds * engine.slots, len(genes)))

    common = share(wanted), reading, share(pseudotime), share(Adjustment(adjustment.adjust))
    tasks = [blocks.lane(_fit_run, run, *common, per_row=[labels.samples, *labels.groups]) for run in runs]
    refitted = dict(found)
    for each, *parts in zip(wanted, *engine.compute(tasks, "Cell-level curves")):
        curves, means = zip(*filter(None, parts))
        own = found[each.pool.name]
        trends = own.tables[TRENDS].assign(**pd.concat(curves))
        refitted[each.pool.name] = with_values(own, trends, pd.concat(means, axis=1))
    return refitted


def _fit_run(
    parts: Iterator[tuple[np.ndarray, ...]],
    genes: np.ndarray,
    wanted: Sequence[_Wanted],
    reading: Reading,
    pseudotime: pd.Series,
    adjustment: Adjustment,
) -> list[tuple[pd.DataFrame, pd.DataFrame] | None]:
    """For each pool: the curves of these genes, and the samples' means of what was fitted."""
    pieces = []
    for block, *codes in parts:
        rows = reading.rows(block)
        exposures, counts_as = reading.depths(rows)
        per_exposure = 1 / np.where(exposures > 0, exposures, 1)
        pieces.append((sparse.diags(per_exposure) @ rows[:, genes], counts_as * per_exposure, *codes))
    matrices, *columns = zip(*pieces)
    values = sparse.vstack(matrices, format="csr")
    one_count, samples, *groups = map(np.concatenate, columns)
    del pieces, matrices

    fits: list[tuple[pd.DataFrame, pd.DataFrame] | None] = []
    for each in wanted:
        trends = each.trends[each.trends["feature"].isin(genes)]
        if trends.empty:
            fits.append(None)
            continue
        course = course_of(pseudotime, adjustment, each.usable)
        is_member = np.isin(groups[each.pool.labelling], each.pool.members) & np.isin(samples, course.rows)
        own = values[is_member][:, np.searchsorted(genes, trends["feature"])]
        cells = _Cells(own, one_count[is_member], np.searchsorted(course.rows, samples[is_member]))
        fits.append(_fit_pool(cells, trends, course, reading))
    return fits


def _fit_pool(
    cells: _Cells, trends: pd.DataFrame, course: Course, reading: Reading
) -> tuple[pd.DataFrame, pd.DataFrame]:
    sizes = np.bincount(cells.samples).astype(float)
    exposures = 1 / np.where(cells.one_count > 0, cells.one_count, 1)
    depths = pd.Series(exposures).groupby(cells.samples).median().to_numpy()
    shares = (depths.min() / depths)[cells.samples]
    models = trends["model"].to_numpy() if course.design.n_tested > 1 else np.full(len(trends), MODELS[0], object)

    r2 = np.zeros(len(trends))
    coefficients = np.zeros((len(trends), 3))
    means = np.zeros((len(sizes), len(trends)), np.float32)
    columns = cells.values.tocsc()
    for at, model in enumerate(models):
        stored = slice(*columns.indptr[at : at + 2])
        values = columns.data[stored]
        rows = columns.indices[stored]
        chances = np.ones(len(values))
        if reading.is_tallied:
            values, chances, which = thinned_cells(values * exposures[rows], exposures[rows], shares[rows])
            rows = rows[which]
        owners = cells.samples[rows]
        r2[at], coefficients[at] = _fit_gene(values, chances, owners, sizes, course, model)
        means[:, at] = np.bincount(owners, chances * values, len(sizes)) / sizes

    coefficients = within_bounds(coefficients, models, course, bounds_of(reading))
    curves = describe_curves(models, r2, coefficients, course).set_axis(trends.index)
    return curves, pd.DataFrame(means, course.rows, trends["feature"])


def _fit_gene(
    values: np.ndarray, chances: np.ndarray, owners: np.ndarray, sizes: np.ndarray, course: Course, model: str
) -> tuple[float, np.ndarray]:
    """The share of Huber's loss that the curve removes, and its coefficients."""
    # Most cells are often zero, which would make a median-based scale vanish.
    mean = chances @ values / sizes.sum()
    deviation = (chances @ np.abs(values - mean) + abs(mean) * (sizes.sum() - chances.sum())) / sizes.sum()
    limit = max(HUBER_DELTA * MEAN_TO_SD * deviation, 1e-100)

    null = course.null
    columns = course.models[MODELS.tolist().index(model)]
    loss, coefficients, fitted = fit_cells(values, chances, owners, sizes, columns, limit)
    null_loss = fit_cells(values, chances, owners, sizes, null, limit)[0]

    slopes = coefficients[len(null) :]
    first_power = 2 if model == "quadratic" else 1
    curve = np.zeros(3)
    curve[first_power : first_power + len(slopes)] = slopes
    curve[0] = (fitted - slopes @ columns[len(null) :]).mean()
    return 1 - loss / null_loss if null_loss > 0 else 0.0, curve
