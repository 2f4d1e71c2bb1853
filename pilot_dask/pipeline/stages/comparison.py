"""From an atlas to the distances between its samples: the cell-level half of a run."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.io.arrays import nest, unnest
from pilot_dask.io.atlas import Atlas, open_atlas, open_counts
from pilot_dask.io.results import Results
from pilot_dask.io.sources.counts import STATE_COLUMN
from pilot_dask.io.tables.grid import TABLE_SUFFIXES
from pilot_dask.labels import cross_count
from pilot_dask.options import DistanceOptions, MethodOptions, SeedOptions, Settings
from pilot_dask.pipeline.stages.cohort import Cohort, load_cohort
from pilot_dask.pipeline.stages.coordinates import (
    Coordinates,
    Plan,
    finite_cells,
    plan_embedding,
    plan_pam_space,
    require_expression,
)
from pilot_dask.pipeline.stages.states import States, find_states, state_source
from pilot_dask.pipeline.stages.study import roles_in
from pilot_dask.pipeline.workspace import Stage, Workspace, location_of
from pilot_dask.samples.method import Cells, Measured
from pilot_dask.samples.pilot import cost_file, prior_of, smoothed
from pilot_dask.samples.registry import METHODS

FEWEST_CELLS = 10


@dataclass(frozen=True)
class Comparison:
    """Samples with their covariates and distances, and what made those."""

    covariates: pd.DataFrame
    distances: Stage
    cells: Cells | None = None
    measured: Measured | None = None
    states: States | None = None
    model: dict[str, np.ndarray] = field(default_factory=dict)
    space: Coordinates | None = None

    def results(self, settings: Settings) -> Results:
        if self.cells is None or self.measured is None:
            return Results({}, AnnData(obs=self.covariates.copy(), obsp={schema.DISTANCES: self.distances["matrix"]}))
        samples = counted_samples(self.covariates, self.cells.counts, self.measured.model.get("prior", settings.prior))
        samples.obsp[schema.DISTANCES] = self.distances["matrix"]
        if "cost" in self.measured.model:
            samples.varp[schema.COST] = self.measured.model["cost"]
        model = self.model | nest("measures", self.measured.samples) | nest("method", self.measured.model)
        if self.states is None:
            return Results({}, samples, model=model)
        return Results({}, samples, self.states.cells, self.states.tables, model | nest("states", self.states.model))


def counted_samples(covariates: pd.DataFrame, counts: pd.DataFrame, prior: float | np.ndarray) -> AnnData:
    """`prior` is a weight, or each state's pseudocount."""
    sizes = counts.sum(axis=1)
    obs = covariates.assign(**{schema.N_CELLS: sizes, schema.FEW_CELLS: sizes < max(FEWEST_CELLS, sizes.median() / 10)})
    proportions = smoothed(counts, prior if isinstance(prior, np.ndarray) else prior_of(counts, prior))
    return AnnData(proportions, obs, counts.T[[]], layers={schema.COUNTS: counts.to_numpy()})


@dataclass(frozen=True)
class Request:
    """A checked request to compare the samples of an atlas. No matrix has been read yet."""

    atlas: Atlas
    settings: Settings
    cohort: Cohort
    embedding: Plan | None
    state_space: Plan | None

    @property
    def subject(self) -> dict[str, Any]:
        source = self.atlas.source
        identity = {"sample_key": self.atlas.options.sample_key, "method": self.settings.method}
        return {"location": source.location, "fingerprint": source.fingerprint, **identity}


def open_cells(source: Any, options: dict[str, Any], settings: Settings) -> Atlas:
    """An atlas, or a count table. A table of cells needs states to be counted, so one without is counted already."""
    is_table = isinstance(source, pd.DataFrame) or str(location_of(source)).lower().endswith(TABLE_SUFFIXES)
    is_counted = (
        options.get("cell_type_key") in (None, "", STATE_COLUMN)
        and not settings.k
        and METHODS[settings.method].only_counts
    )
    return (open_counts if is_table and is_counted else open_atlas)(source, **options)


def check_request(atlas: Atlas, settings: Settings, fewest_samples: int, is_bare: bool = False) -> Request:
    method = METHODS[settings.method]
    cohort = load_cohort(atlas, settings, uses_annotation(settings), is_bare=is_bare)
    source = state_source(atlas, settings)
    require_samples(cohort.covariates.index, fewest_samples)
    roles_in(atlas, cohort, settings, [])
    cost_file(settings.cost)
    if "expression" in method.measures:
        require_expression(atlas, f"--method {settings.method} compares expression, and the atlas has no X.")
    embedding = plan_embedding(atlas) if "embedding" in method.reads(method.options.taken_from(settings)) else None
    return Request(atlas, settings, cohort, embedding, plan_pam_space(atlas, settings) if source == "pam" else None)


def uses_annotation(settings: Settings) -> bool:
    return settings.k is None and METHODS[settings.method].states == "needed"


def require_samples(ids: pd.Index, fewest: int) -> None:
    if len(ids) < 2:
        raise InputError(f"There is only one sample, {ids[0]!r}, and nothing to compare it with. Check --sample-key.")
    if len(ids) < fewest:
        raise InputError(
            f"A trajectory needs {fewest} samples or more. For {listing(ids)}, use `pilot-dask distances`."
        )


def compare_samples(request: Request, workspace: Workspace, engine: Engine) -> Comparison:
    atlas, settings, cohort = request.atlas, request.settings, request.cohort
    is_finite = finite_cells(atlas, (request.embedding, request.state_space), workspace, engine)
    if is_finite is not None:
        cohort = load_cohort(atlas, settings, uses_annotation(settings), is_finite)
        require_samples(cohort.covariates.index, 2)
    notes = list(cohort.notes)
    covariates, roles = roles_in(atlas, cohort, settings, notes)
    workspace.note(*notes)

    plans = {plan.recipe: plan for plan in (request.embedding, request.state_space) if plan}
    spaces = {recipe: plan.coordinates(atlas, cohort.keep, workspace, engine) for recipe, plan in plans.items()}
    embedding = spaces[request.embedding.recipe] if request.embedding else None
    state_space = spaces[request.state_space.recipe] if request.state_space else embedding
    if embedding:
        workspace.facts["embedding"] = chosen = embedding.space.describe()
        workspace.note(f"Embedding: {chosen}{', computed here' * (embedding.space.axes is not None)}.")
    states = find_states(atlas, cohort, settings, state_space, workspace)
    cells = cells_of(atlas, cohort, states.labels, embedding)
    workspace.facts.update(roles, n_cells=len(cells.samples))

    expression = atlas.expression() if "expression" in METHODS[settings.method].measures else None
    read = [
        embedding and embedding.stage,
        expression and partial(atlas.version, expression.matrix),
        np.packbits(cohort.keep),
    ]
    measured, distances = measure_and_compare(cells, read, settings, workspace, engine)
    model = {"keep": np.packbits(cohort.keep), **(nest("embedding", embedding.stage.values) if embedding else {})}
    return Comparison(covariates, distances, cells, measured, states, model, embedding or state_space)


def cells_of(atlas: Atlas, cohort: Cohort, states: pd.Categorical, embedding: Coordinates | None) -> Cells:
    def open_embedding() -> Blocks:
        assert embedding is not None
        return embedding.blocks

    def open_expression() -> tuple[Blocks, np.ndarray, bool]:
        found = require_expression(atlas, "The atlas has no X.")
        return atlas.blocks(found.matrix).select(cohort.keep), feature_names(atlas, found.matrix), found.is_counts

    return Cells(
        cross_count(cohort.samples, states), cohort.samples.codes, states.codes, open_embedding, open_expression
    )


def measure_and_compare(
    cells: Cells, read: Any, settings: Settings, workspace: Workspace, engine: Engine
) -> tuple[Measured, Stage]:
    """`read` stands for the matrices behind the cells."""
    method = METHODS[settings.method]
    if method.only_counts and cells.counts.shape[1] < 2:
        raise InputError(
            f"There is only one state, {cells.counts.columns[0]!r}, so every distance would be 0. "
            "Find several with -k, or compare the cells within it by --method bures."
        )

    def measure() -> dict[str, Any]:
        measured = method.measure(cells, settings, engine, None)
        return nest("samples", measured.samples) | nest("model", measured.model)

    options = settings.values(MethodOptions, DistanceOptions, SeedOptions) | {"k": settings.k}
    depends = [read, cells.counts, cells.samples, cells.states, options, cost_file(settings.cost)]
    measures = workspace.stage("measures", depends, measure)
    measured = Measured(unnest("samples", measures.values), unnest("model", measures.values))

    def compare() -> dict[str, Any]:
        return {"matrix": method.compare(measured.samples, None, measured.model, settings, engine)}

    workspace.facts["distance"] = {
        "description": method.description,
        "citation": method.citation,
        "options": method.options.names(),
    }
    return measured, workspace.stage("distances", measures, compare)
