"""Pseudobulk: each sample as the sum of its cells."""

import numpy as np
import pandas as pd

from pilot_dask.cells.grouped import grouped_sums
from pilot_dask.engine import Block, Engine
from pilot_dask.engine.block import as_sparse
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError, listing
from pilot_dask.kernels.poisson import poisson_terms
from pilot_dask.kernels.sparse import add_rows
from pilot_dask.options import Options
from pilot_dask.samples.composition import between_points
from pilot_dask.samples.method import Cells, Matrix, Measured, Method
from pilot_dask.views import View

N_COMPONENTS = 50
VALUES_AT_ONCE = 2**15
SECONDS_PER_PAIR, SECONDS_PER_GENE = 1e-6, 1e-8


def measure(cells: Cells, options: Options, engine: Engine, model: Arrays | None) -> Measured:
    blocks, genes, is_counts = cells.open_expression()
    shape = len(cells.counts), blocks.n_features
    sums = grouped_sums(_add_cells, blocks, cells.samples, shape, engine=engine, label="Pseudobulk")
    if not np.isfinite(sums).all():
        raise InputError(f"The features {listing(genes[~np.isfinite(sums).all(axis=0)])} hold NaN or infinite values.")
    if model is not None:
        columns = pd.Index(genes).get_indexer(model["genes"])
        cohort_has_counts = "axes" not in model
        if (columns < 0).any() or is_counts != cohort_has_counts:
            raise InputError(
                "The atlas has another feature space than the cohort: other genes, or another normalisation."
            )
        sums = sums[:, columns]
    if is_counts:
        return Measured({"counts": sums}, model or {"genes": genes})

    means = sums / cells.counts.to_numpy().sum(axis=1, keepdims=True)
    if model is None:
        centre = means.mean(axis=0)
        span = np.ptp(means, axis=0)
        # A feature that is the same in all samples then counts for nothing.
        span[span == 0] = np.inf
        axes = np.linalg.svd((means - centre) / span, full_matrices=False).Vh[:N_COMPONENTS].T
        model = {"genes": genes, "centre": centre, "axes": axes / span[:, None]}
    return Measured({"points": (means - model["centre"]) @ model["axes"]}, model)


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: Options, engine: Engine) -> np.ndarray:
    if "points" in left:
        return between_points("cosine")(left, right, model, options, engine)
    seconds = SECONDS_PER_PAIR + SECONDS_PER_GENE * left["counts"].shape[1]
    return all_pairs(_poisson_tile, left, right, engine=engine, pair_seconds=seconds)


def _add_cells(block: Block, places: np.ndarray, sums: np.ndarray) -> None:
    rows = as_sparse(block)
    add_rows(rows.data, rows.indices, rows.indptr, places, sums)


def _poisson_tile(left: Arrays, right: Arrays, upper: bool) -> np.ndarray:
    """Witten's (2011) log likelihood ratio that two samples share their genes' rates, with her prior of 1."""
    rows, columns = left["counts"], right["counts"]
    tile = np.zeros((len(rows), len(columns)))
    step = max(1, VALUES_AT_ONCE // rows.shape[1])
    for at, sample in enumerate(rows):
        for start in range(at + 1 if upper else 0, len(columns), step):
            others = columns[start : start + step]
            rational, expected = poisson_terms(sample, others)
            own_logs, other_logs = np.log(expected, out=expected)
            tile[at, start : start + step] = rational - own_logs @ sample - np.einsum("lg,lg->l", other_logs, others)
    return np.maximum(tile + _own_terms(rows)[:, None] + _own_terms(columns), 0)


def _own_terms(counts: np.ndarray) -> np.ndarray:
    return np.einsum("lg,lg->l", counts, np.log1p(counts))


PSEUDOBULK = Method(
    "Witten's Poisson distance between their summed counts or, without counts, the cosine distance between the "
    "principal components of their scaled means",
    "",
    measure,
    compare,
    options=Options,
    views=frozenset({View.COMPOSITION, View.EXPRESSION}),
    measures=frozenset({Matrix.EXPRESSION}),
    states="optional",
)
