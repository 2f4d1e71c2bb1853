"""The stage that finds each cell's neighbours and its niche."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.cells.neighbours import FEWEST_CELLS, NOBODY, Neighbours, find_neighbours
from pilot_dask.cells.niches import assign_niches, learn_niches
from pilot_dask.cells.surroundings import N_RINGS, Surroundings
from pilot_dask.engine import Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.positions import NO_IMAGE, Positions, position_matrix, read_positions
from pilot_dask.pipeline.workspace import Stage, Workspace

# The pairs grow with the square of the states. Rarer states than so many count together, as `OTHERS`.
MAX_STATES = 40
OTHERS = "(rarer states)"


@dataclass(frozen=True)
class NicheModel:
    """The cohort's `states` that are told apart in space, and the niches' `centres` over those."""

    states: np.ndarray
    centres: np.ndarray


@dataclass(frozen=True)
class Tissue:
    """`niches` has each cell's, or `NOBODY` if it has no neighbours. `makeup` is niches x states of neighbours."""

    model: NicheModel
    surroundings: Surroundings
    niches: np.ndarray
    makeup: np.ndarray


@dataclass(frozen=True)
class Placed:
    """The tissue, and the cells' positions and `states` as the model has them."""

    stage: Stage[Tissue]
    positions: Positions
    states: pd.Categorical


def place_cells(
    cohort: Cohort, states: pd.Categorical, workspace: Workspace, stored: Mapping[str, np.ndarray] | None = None
) -> Placed | None:
    """None without `--spatial`. New samples are given the cohort's `stored` model."""
    matrix = position_matrix(cohort.atlas)
    if matrix is None:
        return None
    if len(states.categories) < 2:
        raise InputError(
            "--spatial compares which states lie side by side, and there is only one. Find several with -k."
        )
    known = None if stored is None else NicheModel(**stored)
    told_apart = _commonest(states) if known is None else known.states
    merged = _merged(states, told_apart)
    positions = read_positions(cohort, matrix, workspace.engine)

    def compute() -> Tissue:
        return _tissue(positions, cohort.samples, merged, known, workspace.engine)

    labels = [cohort.samples.codes, merged.codes, positions.images, list(told_apart)]
    depends = [positions.points, labels, known and known.centres]
    stage = workspace.stage("tissue", depends, Tissue, compute)
    workspace.note(*_notes(cohort, positions, stage.value, n_merged=len(states.categories.difference(told_apart))))
    return Placed(stage, positions, merged)


def _tissue(
    positions: Positions, samples: pd.Categorical, states: pd.Categorical, known: NicheModel | None, engine: Engine
) -> Tissue:
    n_states = len(states.categories)
    neighbours = find_neighbours(positions.points, positions.images, samples.codes, states.codes, n_states, engine)
    if not neighbours.is_placed.any():
        raise InputError(
            f"No image has {FEWEST_CELLS} cells with positions of their own, so no cell has neighbours. "
            "Check --spatial and --image-key."
        )
    model = known or NicheModel(
        np.asarray(states.categories, str), learn_niches(neighbours.states, samples.codes, n_states)
    )
    niches, makeup = assign_niches(neighbours.states, model.centres)
    counts = _niche_counts(neighbours, samples, niches, len(model.centres))
    return Tissue(model, Surroundings(neighbours.observed, neighbours.expected, counts), niches, makeup)


def _commonest(states: pd.Categorical) -> np.ndarray:
    if len(states.categories) <= MAX_STATES:
        return np.asarray(states.categories, str)
    sizes = np.bincount(states.codes, minlength=len(states.categories))
    commonest = np.sort(np.argsort(-sizes, kind="stable")[:MAX_STATES])
    return np.array([*states.categories[commonest], OTHERS])


def _merged(states: pd.Categorical, told_apart: np.ndarray) -> pd.Categorical:
    names = pd.Index(told_apart, dtype=object)
    places = names.get_indexer(states.categories)
    # `OTHERS` comes last.
    return pd.Categorical.from_codes(np.where(places < 0, len(names) - 1, places)[states.codes], names)


def _niche_counts(neighbours: Neighbours, samples: pd.Categorical, niches: np.ndarray, n_niches: int) -> np.ndarray:
    """Rings x samples x niches."""
    shape = N_RINGS, len(samples.categories), n_niches
    is_placed = niches != NOBODY
    places = np.ravel_multi_index([each[is_placed] for each in (neighbours.rings, samples.codes, niches)], shape)
    return np.bincount(places, minlength=np.prod(shape)).reshape(shape).astype(float)


def _notes(cohort: Cohort, positions: Positions, tissue: Tissue, n_merged: int) -> list[str]:
    notes = []
    is_lost = positions.images == NO_IMAGE
    if is_lost.any():
        notes.append(f"{is_lost.sum():,} cells lack a position or an image, and take no part in the spatial analysis.")
    is_alone = (tissue.niches == NOBODY) & ~is_lost
    if is_alone.any():
        images = listing(positions.names[np.unique(positions.images[is_alone])], 3)
        notes.append(
            f"{is_alone.sum():,} cells have no neighbours, as their image has under {FEWEST_CELLS} cells or many share "
            f"one position: in {images}."
        )
    is_blank = ~tissue.surroundings.niches.any(axis=(0, 2))
    if is_blank.any():
        notes.append(f"The spatial analysis has no cells of the samples {listing(cohort.roster.ids[is_blank])}.")
    if n_merged:
        notes.append(f"In the spatial analysis, the {n_merged:,} rarest states count together as {OTHERS!r}.")
    return notes
