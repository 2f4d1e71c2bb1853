"""What each command needs of memory, from the sizes of its input.

The factors are measured, with some slack. `python -m benchmarks memory` holds them against the commands' real peaks.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from pilot_dask.analysis import genes as gene_tests
from pilot_dask.cells.pam.costs import working_bytes
from pilot_dask.cells.profiles import MOST_DETECTED, bytes_to_test
from pilot_dask.cells.space import PCA_COMPONENTS, PCA_GENES
from pilot_dask.engine.needs import MB, NAME_BYTES, Need
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.folder import CELLS, SAMPLES, finished_record
from pilot_dask.io.record import Record
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.io.sources.counts import STATE_COLUMN
from pilot_dask.io.sources.elements import table_length
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import is_array_file
from pilot_dask.options import DEFAULT_FIT_CELLS, Settings
from pilot_dask.pipeline.stages import integration
from pilot_dask.pipeline.stages.coordinates import Recipe
from pilot_dask.pipeline.stages.request import Request
from pilot_dask.samples import gloscope
from pilot_dask.samples.multiview.model import N_LANDMARKS
from pilot_dask.samples.multiview.parts import MOST_PARTS, MOST_VALUES

FLOAT = 8
# For each cell of the atlas: its sample, state and mask, and a column or an index that is being worked on.
CELL_BYTES = 32
# For each sample: its rows in the tables, and its marks in the figures and the page.
SAMPLE_BYTES = 20_000
# How many matrices of samples x samples are held at once: to compute or read the distances, and to analyse them.
MATRICES_TO_COMPARE, MATRICES_TO_ANALYSE = 1.5, 3.0
# --remove keeps the distances as they were, and makes the new ones from a copy.
MATRICES_TO_REMOVE = 2.5
# A number of a text file or workbook, as a Python string in a list and then in a table.
TEXT_ENTRY_BYTES = 150
TORCH_BYTES = 400 * MB
# scikit-learn, POT and the like, which only --spatial and some methods import.
MORE_LIBRARIES_BYTES = 100 * MB
# With --spatial: a cell's position, image and niche; and a pair of states in one sample, in arrays and in a table.
PLACED_CELL_BYTES, CONTACT_BYTES = 80, 200
# A sample's kernel features and scores, in the fold that a thread of `predict` is fitting.
FOLD_BYTES_PER_SAMPLE = 50_000
# Each gene's rows in the tables of one state.
GENE_ROW_BYTES = 500
# A table of counts is held about this often while its models are fitted.
COPIES_TO_TEST_COUNTS = 10


def need_to_compare(request: Request) -> Need:
    """`distances`: from the cells to the matrix."""
    n_samples = len(request.cohort.roster.ids)
    work = f"Comparing {n_samples:,} samples by --method {request.settings.method}"
    need = _need_of_samples(work, n_samples, MATRICES_TO_COMPARE)
    return need.plus(_need_of_cells(request)).plus(_need_of_measures(request))


def need_to_run(request: Request) -> Need:
    n_samples = len(request.cohort.roster.ids)
    n_more = _matrices_to_analyse(request.settings.remove) - MATRICES_TO_COMPARE
    return need_to_compare(request).plus(Need(held=n_more * FLOAT * n_samples**2))


def need_to_predict(request: Request) -> Need:
    return need_to_run(request).plus(Need(per_thread=FOLD_BYTES_PER_SAMPLE * len(request.cohort.roster.ids)))


def need_to_evaluate(requests: Sequence[Request]) -> Need:
    """One method runs at a time. Each keeps its cohort, and torch stays once it is imported."""
    has_torch = any(request.states == "gmvae" for request in requests)

    def need_of(request: Request) -> Need:
        inherits_torch = has_torch and request.states != "gmvae"
        return need_to_run(request).plus(Need(held=TORCH_BYTES if inherits_torch else 0))

    largest = max(map(need_of, requests), key=lambda need: need.total)
    labels = sum(request.cohort.keep.nbytes + 2 * request.cohort.samples.codes.nbytes for request in requests)
    need = Need(f"Evaluating {len(requests)} runs", held=labels + MORE_LIBRARIES_BYTES).plus(largest)
    return replace(need, remedy="choose fewer --methods" + (", without pilot-gm-vae" if has_torch else ""))


def need_to_cluster(atlas: Atlas, recipe: Recipe, n_fitted: int, k: int) -> Need:
    """`pam`."""
    need = Need(f"Clustering {n_fitted:,} cells", held=atlas.source.n_cells * (CELL_BYTES + NAME_BYTES))
    return need.plus(_need_of_space(atlas, recipe)).plus(_need_of_pam(atlas, recipe, n_fitted, k))


def need_to_analyse(matrix: TableLike | np.ndarray, n_samples: int, remove: str | None) -> Need:
    """`analyze`. A matrix in memory is the caller's, and is not counted."""
    need = _need_of_samples(f"Analysing {n_samples:,} samples", n_samples, _matrices_to_analyse(remove))
    if isinstance(matrix, pd.DataFrame | np.ndarray) or is_array_file(matrix):
        return need
    return need.plus(Need(held=TEXT_ENTRY_BYTES * n_samples**2, remedy="give the matrix as a .npy file"))


def need_to_combine(modalities: Sequence[ResultsLike], remove: str | None) -> Need:
    n_samples = max(_n_rows(results, SAMPLES) for results in modalities)
    need = _need_of_samples(f"Combining {n_samples:,} samples", n_samples, _matrices_to_analyse(remove))
    for results in modalities:
        need = need.plus(need_to_add_to(results))
    return need


def need_to_project(cohort: ResultsLike, atlas: Atlas, n_new: int) -> Need:
    n_pairs = n_new * (n_new + _n_rows(cohort, SAMPLES))
    # The distances to the cohort are also a table, with a copy as it is written.
    held = atlas.source.n_cells * CELL_BYTES + MATRICES_TO_ANALYSE * FLOAT * n_pairs
    return Need(f"Placing {n_new:,} samples", held, remedy="place fewer at a time").plus(need_to_add_to(cohort))


def need_to_add_to(results: ResultsLike) -> Need:
    """A command that opens finished results, and may read their atlas's labels again."""
    n_samples = _n_rows(results, SAMPLES)
    n_matrices = MATRICES_TO_COMPARE if _record(results).study.removed is None else 2 * MATRICES_TO_COMPARE
    need = _need_of_samples(f"Working on the results of {n_samples:,} samples", n_samples, n_matrices)
    return need.plus(Need(held=_n_cells(results) * CELL_BYTES + _n_rows(results, CELLS) * NAME_BYTES))


def need_to_find_subpopulations(results: ResultsLike, n_landmarks: int) -> Need:
    """The counts at the landmarks are tested, and every cell is named with its answer."""
    n_unnamed = 0 if _n_rows(results, CELLS) else _n_cells(results)
    counts = FLOAT * _n_rows(results, SAMPLES) * n_landmarks
    return need_to_add_to(results).plus(Need(held=n_unnamed * NAME_BYTES + COPIES_TO_TEST_COUNTS * counts))


def need_to_test_genes(results: Results, n_states: int, n_genes: int) -> Need:
    """Once the results and the atlas are open, and so are among what the process holds."""
    n_samples = _n_rows(results, SAMPLES)
    n_rows = n_states * min(n_genes, MOST_DETECTED)
    # The least that a pass sums is one state and all cells.
    sums = 2 * FLOAT * n_samples * n_genes
    return Need(
        f"Testing {n_genes:,} genes in {n_samples:,} samples",
        held=n_rows * GENE_ROW_BYTES + 2 * min(n_rows * n_samples, gene_tests.MOST_VALUES),
        in_tasks=sums + bytes_to_test(n_samples, n_genes),
    )


def _matrices_to_analyse(remove: str | None) -> float:
    return MATRICES_TO_ANALYSE if remove is None else MATRICES_TO_ANALYSE + MATRICES_TO_REMOVE


def _need_of_samples(work: str, n_samples: int, n_matrices: float) -> Need:
    return Need(work, held=n_samples * SAMPLE_BYTES + n_matrices * FLOAT * n_samples**2)


def _need_of_cells(request: Request) -> Need:
    """Labelling the cells, placing them in a space, and finding their states."""
    atlas = request.atlas
    need = Need(held=atlas.source.n_cells * CELL_BYTES)
    space = request.state_space
    # Computed states and niches are stored by the cells' names.
    if space or atlas.options.spatial:
        need = need.plus(Need(held=atlas.source.n_cells * NAME_BYTES))
    if atlas.options.spatial:
        n_contacts = len(request.cohort.roster.ids) * _n_states(request) ** 2
        placed = atlas.source.n_cells * PLACED_CELL_BYTES + n_contacts * CONTACT_BYTES
        need = need.plus(Need(held=MORE_LIBRARIES_BYTES + placed))
    for recipe in {each.name: each for each in (request.embedding, space) if each}.values():
        need = need.plus(_need_of_space(atlas, recipe))
    if space is None:
        return need
    n_fitted = min(request.settings.fit_cells or DEFAULT_FIT_CELLS, atlas.source.n_cells)
    if request.states == "pam":
        return need.plus(_need_of_pam(atlas, space, n_fitted, _n_states(request)))
    # The cells as they were read, scaled and shuffled, and what the network makes of those that validate it.
    training = n_fitted * (3 * FLOAT * _width(atlas, space) + FLOAT * _n_states(request) + 1_000)
    return need.plus(Need(held=TORCH_BYTES, in_tasks=training, remedy="train on fewer cells (--fit-cells)"))


def _need_of_space(atlas: Atlas, recipe: Recipe) -> Need:
    # A PCA has a Gram matrix on each thread, and some copies to decompose their sum.
    gram = FLOAT * PCA_GENES**2 if recipe.is_for_pca else 0
    need = Need(in_tasks=3 * gram, per_thread=gram)
    if not atlas.options.integrate:
        return need
    # A wider space is refused for that, unless --hvg narrows it.
    n_values = atlas.source.n_cells * min(_width(atlas, recipe), integration.MAX_WIDTH)
    harmony = atlas.source.n_cells * integration.BYTES_PER_CELL + n_values * integration.BYTES_PER_VALUE
    return need.plus(Need(held=FLOAT * n_values, in_tasks=harmony, remedy="integrate the atlas beforehand"))


def _need_of_pam(atlas: Atlas, recipe: Recipe, n_fitted: int, k: int) -> Need:
    info = atlas.source.matrices.get(recipe.matrix)
    stays_sparse = info is not None and info.is_sparse and not recipe.is_for_pca
    n_dense_features = 0 if stays_sparse else _width(atlas, recipe)
    return Need(in_tasks=working_bytes(n_fitted, n_dense_features, k), remedy="cluster fewer cells (--fit-cells)")


def _need_of_measures(request: Request) -> Need:
    """What the method holds for each sample. Sums by sample are also made on each thread, and then merged."""
    n_samples = len(request.cohort.roster.ids)
    n_states = _n_states(request)
    width = _width(request.atlas, request.embedding) if request.embedding else 0
    remedy = "use a narrower --embedding or fewer states"
    settings = request.settings

    if n_gaussians := _n_gaussians(settings, n_states):
        covariances = FLOAT * n_samples * n_gaussians * width**2
        # Two samples are compared by the roots of their covariances, which come from a decomposition.
        return Need(held=covariances, in_tasks=2 * covariances, per_thread=covariances, remedy=remedy)
    if settings.method == "gloscope":
        most_cells = min(np.bincount(request.cohort.samples.codes).max(), gloscope.MAX_CELLS)
        points = FLOAT * n_samples * most_cells * width
        return Need(held=points, in_tasks=2 * points, remedy=remedy)
    if settings.method == "pseudobulk":
        expression = request.atlas.expression()
        sums = FLOAT * n_samples * request.atlas.source.matrices[expression.matrix].n_features if expression else 0
        return Need(held=sums, in_tasks=2 * sums, per_thread=sums)
    if settings.method == "multiview" and width:
        n_values = n_samples * (n_states * width + 2 * N_LANDMARKS)
        # The controls have each sample's sums in several parts, but in no more than fit a bound.
        in_parts = FLOAT * np.clip(MOST_VALUES, 2 * n_values, MOST_PARTS * n_values)
        return Need(held=4 * FLOAT * n_values + in_parts, per_thread=in_parts, remedy=remedy)
    return Need(held=8 * FLOAT * n_samples * n_states)


def _n_gaussians(settings: Settings, n_states: int) -> int:
    """How many each sample is described by."""
    if settings.method == "gloscope" and settings.estimator == "gmm":
        return settings.k or gloscope.N_COMPONENTS
    per_state = {"bures": 1, "pilot-gm": 1, "pilot-gm-vae": 1, "qot": 2}
    return per_state.get(settings.method, 0) * n_states


def _n_states(request: Request) -> int:
    cell_types = request.cohort.cell_types
    return request.settings.k or (1 if cell_types is None else len(cell_types.categories))


def _width(atlas: Atlas, recipe: Recipe) -> int:
    """How many coordinates a cell has in the recipe's space, at most."""
    if recipe.is_for_pca:
        return PCA_COMPONENTS
    info = atlas.source.matrices.get(recipe.matrix)
    # An embedding of cell columns is named by listing them.
    return info.n_features if info else recipe.matrix.count(",") + 1


def _record(results: ResultsLike) -> Record:
    return results.record if isinstance(results, Results) else finished_record(Path(results))


def _n_cells(results: ResultsLike) -> int:
    """Those whose labels may be read again. The cells of a count table were never there."""
    record = _record(results)
    is_of_count_table = record.parameters.get("cell_type_key") == STATE_COLUMN or record.command == "abundance"
    return 0 if is_of_count_table else record.facts.n_cells or 0


def _n_rows(results: ResultsLike, store: str) -> int:
    """Of `samples.zarr` or `cells.zarr`, without reading it. 0 if the results have none."""
    if isinstance(results, Results):
        rows = results.samples if store == SAMPLES else results.cells
        return 0 if rows is None else rows.n_obs
    if not (table := Path(results, store, "obs")).is_dir():
        return 0
    return table_length(zarr.open_group(table, mode="r"))
