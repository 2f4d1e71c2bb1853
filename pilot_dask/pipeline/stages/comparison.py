"""From an atlas to the distances between its samples: the cell-level half of a run."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import Blocks
from pilot_dask.errors import InputError
from pilot_dask.facts import DistanceFacts, Facts
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cohort import Cohort, load_cohort, require_samples
from pilot_dask.pipeline.stages.coordinates import Coordinates, has_features, require_expression, screen_cells
from pilot_dask.pipeline.stages.counts import Counted
from pilot_dask.pipeline.stages.depth import at_even_depth
from pilot_dask.pipeline.stages.integration import check_integration, integrated
from pilot_dask.pipeline.stages.request import Request
from pilot_dask.pipeline.stages.state_names import States, annotation_of
from pilot_dask.pipeline.stages.states import STATE_SOURCES
from pilot_dask.pipeline.stages.tissue import Placed, place_cells
from pilot_dask.pipeline.workspace import Stage, Workspace
from pilot_dask.samples.method import COST_METRICS, Cells, Matrix, Measured
from pilot_dask.samples.pilot import UNIFORM, cost_file, is_uniform
from pilot_dask.samples.units import is_standardised
from pilot_dask.schema import models
from pilot_dask.views import Views


@dataclass(frozen=True)
class Distances:
    """Samples x samples."""

    matrix: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """The distances between a cohort's samples, and all that made them.

    `embedding` is the method's, if it reads one. `space` is that, or else the one in which the states were found.
    """

    request: Request
    cohort: Cohort
    embedding: Coordinates | None
    space: Coordinates | None
    states: States
    placed: Placed | None
    cells: Cells
    measured: Stage[Measured]
    distances: Stage[Distances]

    @property
    def counted(self) -> Counted:
        prior = self.measured.value.model.get("prior", self.request.settings.prior)
        return Counted.of(self.cells.counts, prior)

    @property
    def cost(self) -> np.ndarray | None:
        """States x states, where the method has one."""
        return self.measured.value.model.get("cost")

    @property
    def parts(self) -> list[Part]:
        measured = self.measured.value
        model = {
            models.KEPT_CELLS: np.packbits(self.cohort.keep),
            **models.MEASURES.stored(measured.samples),
            **models.METHOD.stored(measured.model),
        }
        if self.embedding:
            model |= models.EMBEDDING.stored(self.embedding.space.to_arrays())
        own = Part(
            facts=Facts(n_cells=int(self.cells.counts.to_numpy().sum()), distance=self._facts()),
            obsp={schema.DISTANCES: self.distances.value.matrix},
            varp={} if self.cost is None else {schema.COST: self.cost},
            model=model,
        )
        return [self.counted.part, self.states.part, own]

    def _facts(self) -> DistanceFacts:
        method = self.request.method
        model = self.measured.value.model
        views = Views.of(self.measured.value.samples, model).names if method.adapts else sorted(method.views)
        fell_back = method.adapts and self.request.settings.cost in COST_METRICS and is_uniform(model["cost"])
        return DistanceFacts(
            method=self.request.settings.method,
            description=method.description,
            citation=method.citation,
            options=tuple(self.request.method_options.in_use()),
            only_counts=method.only_counts,
            embedding=self.embedding.space.describe() if self.embedding else None,
            views=tuple(map(str, views)),
            is_standardised=is_standardised(model),
            cost=UNIFORM if fell_back else None,
        )


def compare_samples(request: Request, workspace: Workspace) -> Comparison:
    cohort = _usable_cohort(request, workspace)
    workspace.note(*cohort.roster.notes, *check_integration(cohort))
    embedding, state_space = _coordinates(request, cohort, workspace)
    states = STATE_SOURCES[request.states].find(cohort, state_space, request.settings, workspace)
    placed = place_cells(cohort, states.labels, workspace)
    cells = cells_of(cohort, states.labels, embedding, placed)
    measured = _measure(request, cohort, cells, embedding, placed, workspace)

    def compare() -> Distances:
        samples, model = measured.value.samples, measured.value.model
        return Distances(request.method.compare(samples, None, model, request.method_options, workspace.engine))

    distances = workspace.stage("distances", measured, Distances, compare)
    return Comparison(request, cohort, embedding, embedding or state_space, states, placed, cells, measured, distances)


def cells_of(cohort: Cohort, states: pd.Categorical, embedding: Coordinates | None, placed: Placed | None) -> Cells:
    def open_expression() -> tuple[Blocks, np.ndarray, bool]:
        expression = require_expression(cohort.atlas, "The atlas has no X.")
        blocks = cohort.atlas.blocks(expression.matrix).select(cohort.keep)
        return blocks, feature_names(cohort.atlas, expression.matrix), expression.is_counts

    counts = cohort.count(states)
    open_embedding = None if embedding is None else lambda: embedding.blocks
    surroundings = placed.stage.value.surroundings if placed else None
    return Cells(counts, cohort.samples.codes, states.codes, open_embedding, open_expression, surroundings)


def evened_for(request: Request, cohort: Cohort, embedding: Coordinates) -> Coordinates:
    """At an even depth within each annotated state. States that are found in the embedding can have no say."""
    states = annotation_of(cohort).codes if request.states == "annotation" else None
    return at_even_depth(embedding, cohort.samples.codes, states)


def _usable_cohort(request: Request, workspace: Workspace) -> Cohort:
    requirements = screen_cells(request.atlas, [request.embedding, request.state_space], workspace)
    if not requirements:
        return request.cohort
    cohort = load_cohort(request.atlas, request.choice, requirements)
    require_samples(cohort.roster.ids, request.fewest_samples)
    return cohort


def _coordinates(
    request: Request, cohort: Cohort, workspace: Workspace
) -> tuple[Coordinates | None, Coordinates | None]:
    """The method's embedding and the states' space, which are mostly one and the same."""
    embedding = None
    if request.embedding:
        embedding = request.embedding.coordinates(request.atlas, cohort.keep, workspace)
        if request.method.adapts:
            embedding = evened_for(request, cohort, embedding)
        embedding = integrated(embedding, request.settings.seed, workspace)
        origin = "" if embedding.space.axes is None else ", computed here"
        workspace.note(f"Embedding: {embedding.space.describe()}{origin}.")
    if request.state_space is None:
        return embedding, None
    if request.embedding and request.embedding.name == request.state_space.name:
        return embedding, embedding
    state_space = request.state_space.coordinates(request.atlas, cohort.keep, workspace)
    return embedding, integrated(state_space, request.settings.seed, workspace)


def _measure(
    request: Request,
    cohort: Cohort,
    cells: Cells,
    embedding: Coordinates | None,
    placed: Placed | None,
    workspace: Workspace,
) -> Stage[Measured]:
    method = request.method
    if method.only_counts and cells.counts.shape[1] < 2:
        remedy = "Find several with -k, or use --method multiview."
        if not has_features(request.atlas):
            remedy = "The cells have no features either: check --cell-type-key."
        raise InputError(
            f"There is only one state, {cells.counts.columns[0]!r}, so every distance would be 0. {remedy}"
        )
    matrices: list[object] = [embedding.stage] if embedding else []
    if placed and method.adapts:
        matrices.append(placed.stage)
    expression = request.atlas.expression() if Matrix.EXPRESSION in method.measures else None
    if expression:
        workspace.note(expression.sentence)
        matrices += [partial(request.atlas.version, expression.matrix), expression.scale]
    labels = [np.packbits(cohort.keep), cells.counts, cells.samples, cells.states]
    options = request.method_options
    depends = [request.settings.method, options.values(), cost_file(request.settings.cost), matrices, labels]
    return workspace.stage(
        "measures", depends, Measured, lambda: method.measure(cells, options, workspace.engine, None)
    )
