"""The stage that gives each cell a state, and the registry of where states come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pilot_dask.cells.draw import draw_cells
from pilot_dask.cells.gmvae.fit import require_torch
from pilot_dask.cells.subset import stratified_subset
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts, StateFacts, StateOrigin
from pilot_dask.io.atlas import Atlas
from pilot_dask.options import DEFAULT_FIT_CELLS, GmvaeOptions, PamOptions, Settings
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.coordinates import Coordinates, Recipe, embedding_recipe, has_features, pam_recipe
from pilot_dask.pipeline.stages.state_models import (
    PamSearch,
    assign_to_components,
    assign_to_medoids,
    gmvae_clusters,
    pam_clusters,
)
from pilot_dask.pipeline.stages.state_names import UNLABELLED, States, annotation_of, computed_states
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.registry import METHODS

# States that nobody asked for only divide the work: the views within them see whatever they leave together.
STATES_UNASKED = 10
FIT_CELLS_UNASKED = 10_000
CELLS_PER_STATE = 20


@dataclass(frozen=True)
class DrawnRows:
    rows: np.ndarray


@dataclass(frozen=True)
class StateSource:
    """One entry of the registry.

    Attributes
    ----------
    find
        Gives the cohort's cells their states.
    options
        The names of the settings that it uses. A run refuses another source's.
    recipe
        The space in which it finds them, if it needs one.
    assign
        `assign(model, cells, engine)` gives new cells the codes that the cohort's stored model would.
    """

    find: Callable[[Cohort, Coordinates | None, Settings, Workspace], States]
    options: tuple[str, ...] = ()
    recipe: Callable[[Atlas, Settings], Recipe] | None = None
    assign: Callable[[Mapping[str, np.ndarray], Blocks, Engine], np.ndarray] | None = None


def state_origin(atlas: Atlas, settings: Settings) -> StateOrigin:
    """Which entry of the registry serves this method and these options."""
    method = METHODS[settings.method]
    wanted = method.states
    is_annotated = atlas.options.cell_type_key is not None
    if wanted != "optional" and not is_annotated and settings.k is None:
        if not has_features(atlas):
            raise InputError("The cells have no features, so they need their annotation: give --cell-type-key.")
        if method.adapts:
            return "pam"
        raise InputError(
            "The cells need states. Name their annotation with --cell-type-key, or find K states with -k K."
        )
    if wanted == "gmvae":
        require_torch()
        return "gmvae"
    if wanted == "needed" and settings.k:
        return "pam"
    return "annotation" if is_annotated else "none"


def uses_annotation(settings: Settings) -> bool:
    """Whether the method compares the annotated states, so that a cell without one cannot take part."""
    return settings.k is None and METHODS[settings.method].states == "needed"


def _from_annotation(cohort: Cohort, space: Coordinates | None, settings: Settings, workspace: Workspace) -> States:
    labels = annotation_of(cohort)
    origin: StateOrigin = "none" if cohort.cell_types is None else "annotation"
    return States(labels, Part(facts=Facts(states=StateFacts(origin))))


def _by_pam(cohort: Cohort, space: Coordinates | None, settings: Settings, workspace: Workspace) -> States:
    assert space is not None
    samples = cohort.samples.codes
    k = settings.k
    n_fitted = settings.fit_cells or (DEFAULT_FIT_CELLS if k else FIT_CELLS_UNASKED)
    if k is None:
        k = int(np.clip(min(len(samples), n_fitted) // CELLS_PER_STATE, 1, STATES_UNASKED))
        workspace.note(
            f"No --cell-type-key was given, so the cells were clustered into {k} states by PAM. -k sets another number."
        )
    if METHODS[settings.method].adapts and not space.blocks.is_sparse:
        is_fitted = _drawn_by_value(space, samples, n_fitted, workspace)
    else:
        is_fitted = stratified_subset(samples, n_fitted, settings.seed)
    clusters = pam_clusters(space, is_fitted, PamSearch([k], PamOptions.taken_from(settings), settings.seed), workspace)
    workspace.note(*clusters.notes)
    return computed_states(clusters, "pam", space, cohort.cell_types)


def _drawn_by_value(space: Coordinates, samples: np.ndarray, size: int, workspace: Workspace) -> np.ndarray:
    """A mask of cells drawn evenly from the samples, which neither the seed nor the order of the rows changes."""
    if len(samples) <= size:
        return np.ones(len(samples), bool)

    def draw() -> DrawnRows:
        return DrawnRows(draw_cells(space.blocks, samples, None, size, workspace.engine).rows)

    is_drawn = np.zeros(len(samples), bool)
    is_drawn[workspace.stage("draw", [space.stage, samples, size], DrawnRows, draw).value.rows] = True
    return is_drawn


def _by_gmvae(cohort: Cohort, space: Coordinates | None, settings: Settings, workspace: Workspace) -> States:
    assert space is not None
    k = settings.k or _n_cell_types(cohort)
    is_fitted = stratified_subset(cohort.samples.codes, settings.fit_cells or DEFAULT_FIT_CELLS, settings.seed)
    clusters = gmvae_clusters(space, is_fitted, k, GmvaeOptions.taken_from(settings), settings.seed, workspace)
    workspace.note(*clusters.notes)
    return computed_states(clusters, "gmvae", space, cohort.cell_types)


def _n_cell_types(cohort: Cohort) -> int:
    return len(annotation_of(cohort).categories.drop(UNLABELLED, errors="ignore"))


STATE_SOURCES: dict[StateOrigin, StateSource] = {
    "annotation": StateSource(_from_annotation),
    "none": StateSource(_from_annotation),
    "pam": StateSource(_by_pam, ("k", *PamOptions.names()), pam_recipe, assign_to_medoids),
    "gmvae": StateSource(
        _by_gmvae,
        ("k", "fit_cells", *GmvaeOptions.names()),
        lambda atlas, settings: embedding_recipe(atlas),
        assign_to_components,
    ),
}
