"""Measuring new samples as a finished cohort's were measured: in its spaces, with its states and its model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.cells.space import Space
from pilot_dask.engine import Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.facts import StateFacts
from pilot_dask.io.atlas import FROM_COLUMNS, Atlas
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results
from pilot_dask.options import Options, Settings
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.comparison import cells_of
from pilot_dask.pipeline.stages.coordinates import Coordinates, Recipe, require_expression
from pilot_dask.pipeline.stages.depth import at_even_depth
from pilot_dask.pipeline.stages.state_names import annotation_of, as_states
from pilot_dask.pipeline.stages.states import STATE_SOURCES, uses_annotation
from pilot_dask.pipeline.stages.tissue import place_cells
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.method import Cells, Matrix, Method
from pilot_dask.samples.registry import METHODS
from pilot_dask.schema import models
from pilot_dask.schema.models import ModelPart

ANOTHER_SPACE = "The atlas has another feature space than the cohort"


@dataclass(frozen=True)
class FrozenCohort:
    """The results of a run, read for what new samples need of them."""

    results: Results

    @property
    def settings(self) -> Settings:
        return Settings.taken_from(self.results.parameters)

    @property
    def method(self) -> Method[Any]:
        method = METHODS[self.settings.method]
        return method if models.EMBEDDING.read(self.results.model) else method.without_features()

    @property
    def method_options(self) -> Options:
        return self.method.options.taken_from(self.settings)

    @property
    def states(self) -> StateFacts:
        assert self.results.facts.states is not None
        return self.results.facts.states

    def embedding_recipe(self, atlas: Atlas) -> Recipe | None:
        return self._recipe(atlas, models.EMBEDDING) if Matrix.EMBEDDING in self.method.measures else None

    def state_recipe(self, atlas: Atlas) -> Recipe | None:
        return self._recipe(atlas, models.STATE_SPACE) if self.states.are_computed else None

    def annotated_states(self, new: Cohort) -> pd.Categorical:
        labels = annotation_of(new)
        if not uses_annotation(self.settings):
            return labels
        states = self.results.require_samples().var_names
        unknown = labels.categories.difference(states)
        if len(unknown):
            raise InputError(
                f"The cohort has no states {listing(unknown)}; it knows {listing(states)}. Rename them, or leave "
                f"those cells out with --exclude '{new.atlas.options.cell_type_key}={unknown[0]}'."
            )
        return labels.set_categories(states)

    def cells(self, new: Cohort, embedding: Recipe | None, state_space: Recipe | None, workspace: Workspace) -> Cells:
        """The new samples' cells, with the cohort's states and in its embedding."""
        annotated = self.annotated_states(new) if state_space is None else None
        spaces = {}
        for recipe in filter(None, (embedding, state_space)):
            if recipe.name not in spaces:
                spaces[recipe.name] = _coordinates(recipe, new, annotated, workspace)
        states = annotated if state_space is None else self._assigned_states(spaces[state_space.name], workspace.engine)
        niches = models.NICHES.read(self.results.model)
        placed = place_cells(new, states, workspace, niches) if niches and self.method.adapts else None
        return cells_of(new, states, spaces[embedding.name] if embedding else None, placed)

    def _assigned_states(self, space: Coordinates, engine: Engine) -> pd.Categorical:
        assign = STATE_SOURCES[self.states.origin].assign
        assert assign is not None
        model = models.STATES.read(self.results.model)
        return as_states(assign(model, space.blocks, engine), model["names"], self.results.require_samples().var_names)

    def _recipe(self, atlas: Atlas, stored: ModelPart) -> Recipe:
        space = _found_in(atlas, Space.from_arrays(stored.read(self.results.model)))
        return Recipe(space.matrix, f"space_{digest(space.to_arrays())}", lambda usable, engine: space)


def _coordinates(recipe: Recipe, new: Cohort, states: pd.Categorical | None, workspace: Workspace) -> Coordinates:
    coordinates = recipe.coordinates(new.atlas, new.keep, workspace)
    if coordinates.space.depths is None:
        return coordinates
    return at_even_depth(coordinates, new.samples.codes, None if states is None else states.codes)


def _found_in(atlas: Atlas, space: Space) -> Space:
    """The cohort's space, read from wherever this atlas keeps such values."""
    is_made_from_genes = space.genes is not None and (space.axes is not None or space.normalize != "none")
    if is_made_from_genes:
        space = replace(space, matrix=_like_matrix(atlas, space))
    elif atlas.options.embedding:
        space = replace(space, matrix=atlas.embedding() or space.matrix)

    if not space.matrix.startswith(FROM_COLUMNS) and space.matrix not in atlas.source.matrices:
        raise InputError(f"{ANOTHER_SPACE}: it lacks {space.matrix}. If that has another name here, give --embedding.")
    width = space.blocks(atlas, np.ones(atlas.source.n_cells, bool)).n_features
    if space.width is not None and width != space.width:
        raise InputError(f"{ANOTHER_SPACE}: its {space.describe()} has {width} dimensions, not {space.width}.")
    return space


def _like_matrix(atlas: Atlas, space: Space) -> str:
    """The matrix of the cohort's name if it holds the same kind of values, else the atlas's own choice."""
    expression = require_expression(atlas, f"{ANOTHER_SPACE}: it has no X.")
    needs_counts = space.normalize == "log1p"
    if atlas.options.layer is None and space.matrix in atlas.source.matrices:
        scale = atlas.scale_of(space.matrix)
        if scale == space.scale or (space.scale is None and not needs_counts and scale != "counts"):
            return space.matrix
    if space.axes is not None and expression.is_counts != needs_counts:
        raise InputError(f"{ANOTHER_SPACE}: one holds raw counts and the other normalised values.")
    return expression.matrix
