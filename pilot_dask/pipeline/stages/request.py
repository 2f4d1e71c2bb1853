"""Checking a request to compare the samples of an atlas, before any matrix is read."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.facts import StateOrigin
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas, open_counts
from pilot_dask.io.record import Input
from pilot_dask.io.sources.counts import STATE_COLUMN
from pilot_dask.io.tables.grid import TABLE_SUFFIXES
from pilot_dask.io.tables.rows import lists_cells
from pilot_dask.options import AtlasOptions, DistanceOptions, Options, Settings, flag
from pilot_dask.pipeline.stages.cohort import Cohort, CohortChoice, load_cohort, require_samples
from pilot_dask.pipeline.stages.coordinates import Recipe, embedding_recipe, has_features, require_expression
from pilot_dask.pipeline.stages.integration import check_integration
from pilot_dask.pipeline.stages.positions import position_matrix
from pilot_dask.pipeline.stages.states import STATE_SOURCES, state_origin, uses_annotation
from pilot_dask.pipeline.workspace import location_of
from pilot_dask.samples.method import Matrix, Method
from pilot_dask.samples.pilot import cost_file
from pilot_dask.samples.registry import METHODS

# The prior smooths every method's stored proportions, and the seed also serves the stages that follow.
ALWAYS_USED = ("prior", "seed")


@dataclass(frozen=True)
class Request:
    """`choice` loads the cohort again, should a pass over the matrices find cells that cannot take part."""

    settings: Settings
    choice: CohortChoice
    fewest_samples: int
    cohort: Cohort
    states: StateOrigin
    embedding: Recipe | None
    state_space: Recipe | None

    @property
    def atlas(self) -> Atlas:
        return self.cohort.atlas

    @property
    def method(self) -> Method[Any]:
        return _method_for(self.atlas, self.settings)

    @property
    def method_options(self) -> Options:
        return self.method.options.taken_from(self.settings)

    @property
    def input(self) -> Input:
        study = self.cohort.roster.study
        roles = [study.condition, study.subject, *study.adjust]
        return input_of(self.atlas, *roles, sample_key=self.atlas.options.sample_key, method=self.settings.method)

    @property
    def idle_options(self) -> list[str]:
        """The options of other methods, and of other sources of states."""
        used = {*self.method_options.in_use(), *STATE_SOURCES[self.states].options, *ALWAYS_USED}
        return [name for name in DistanceOptions.names() if name not in used]

    def parameters(self, *groups: type[Options]) -> dict[str, Any]:
        """The options that take effect: the atlas's, and these groups of the settings or all of them."""
        idle = self.idle_options
        settings = {name: value for name, value in self.settings.values(*groups).items() if name not in idle}
        return self.atlas.options.values() | settings


def request_for(
    source: AtlasLike,
    atlas_options: AtlasOptions,
    settings: Settings,
    fewest_samples: int,
    named: tuple[str, ...] = (),
    is_bare: bool = False,
) -> Request:
    """The request of a command that runs one method."""
    request = check_request(open_cells(source, atlas_options, settings), settings, fewest_samples, named, is_bare)
    refuse_idle(settings, request.idle_options, f"This run of --method {settings.method}")
    return request


def open_cells(source: AtlasLike, options: AtlasOptions, settings: Settings) -> Atlas:
    """An atlas, or a count table."""
    if _is_count_table(source, options, settings):
        return open_counts(source, **options.changed())  # type: ignore[arg-type]
    return open_atlas(source, **options.changed())


def check_request(
    atlas: Atlas, settings: Settings, fewest_samples: int, named: tuple[str, ...] = (), is_bare: bool = False
) -> Request:
    """`named` and `is_bare` are those of `CohortChoice`."""
    choice = CohortChoice(settings, uses_annotation(settings), settings.remove, named, is_bare)
    cohort = load_cohort(atlas, choice)
    origin = state_origin(atlas, settings)
    require_samples(cohort.roster.ids, fewest_samples)
    # These three are called for what they refuse.
    cost_file(settings.cost)
    position_matrix(atlas)
    check_integration(cohort)

    method = _method_for(atlas, settings)
    matrices = method.reads(method.options.taken_from(settings))
    if Matrix.EXPRESSION in matrices:
        require_expression(atlas, f"--method {settings.method} compares expression, and the atlas has no X.")
    embedding = embedding_recipe(atlas) if Matrix.EMBEDDING in matrices else None
    state_recipe = STATE_SOURCES[origin].recipe
    state_space = state_recipe(atlas, settings) if state_recipe else None
    if atlas.options.integrate and embedding is None and state_space is None:
        raise InputError(
            f"--integrate corrects the cells' embedding, which --method {settings.method} does not read here."
        )
    return Request(settings, choice, fewest_samples, cohort, origin, embedding, state_space)


def refuse_idle(settings: Settings, idle: Collection[str], what: str) -> None:
    """An option that was given and would change nothing is a mistake about the method."""
    given = [name for name in settings.changed() if name in idle]
    if given:
        flags = ", ".join(map(flag, given))
        raise InputError(f"{what} does not use {flags}. Leave that out: {_where_it_belongs(given[0])}.")


def input_of(atlas: Atlas, *columns: str | None, **identity: Any) -> Input:
    """`columns` are those that the analysis rests on, besides the ones that the atlas's options name."""
    # Only an atlas with a matrix is ever gone back to.
    labels = atlas.label_digests(*columns) if atlas.source.matrices else {}
    return Input(atlas.source.location, atlas.source.fingerprint, identity, labels)


def _is_count_table(source: Any, options: AtlasOptions, settings: Settings) -> bool:
    is_table = isinstance(source, pd.DataFrame) or str(location_of(source)).lower().endswith(TABLE_SUFFIXES)
    if not is_table or options.cell_type_key not in (None, "", STATE_COLUMN) or settings.k:
        return False
    method = METHODS[settings.method]
    # A method that finds its own states takes either kind of table, so the rows must tell.
    return not lists_cells(source, options.sample_key) if method.adapts else method.only_counts


def _method_for(atlas: Atlas, settings: Settings) -> Method[Any]:
    method = METHODS[settings.method]
    return method.without_features() if method.adapts and not has_features(atlas) else method


def _where_it_belongs(name: str) -> str:
    if name in ("regularization", "relaxation"):
        kinds = "unbalanced" if name == "relaxation" else "sinkhorn or unbalanced"
        return f"{flag(name)} goes with --method pilot and --transport {kinds}"
    if name == "k":
        return "it needs no states"
    homes = [f"--method {each}" for each, method in METHODS.items() if name in method.options.names()]
    if name in STATE_SOURCES["pam"].options:
        homes.append("the states that -k finds")
    if name in STATE_SOURCES["gmvae"].options:
        homes.append("--method pilot-gm-vae")
    return f"{flag(name)} goes with {' or '.join(homes)}"
