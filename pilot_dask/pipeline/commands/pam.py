"""`pilot-dask pam`: clustering the cells of an atlas."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pilot_dask.cells.subset import stratified_subset
from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas
from pilot_dask.io.results import Results
from pilot_dask.labels import cross_count
from pilot_dask.options import (
    AtlasOptions,
    ClusterOptions,
    PamOptions,
    PriorOptions,
    StateOptions,
    StudyOptions,
    as_list,
    with_keywords,
)
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cell_map import map_cells
from pilot_dask.pipeline.stages.cohort import Cohort, CohortChoice, cell_types_of, load_cohort
from pilot_dask.pipeline.stages.condition import abundance_tests
from pilot_dask.pipeline.stages.coordinates import pam_recipe, screen_cells
from pilot_dask.pipeline.stages.counts import Counted, samples_of
from pilot_dask.pipeline.stages.integration import check_integration, integrated
from pilot_dask.pipeline.stages.memory import need_to_cluster
from pilot_dask.pipeline.stages.request import input_of
from pilot_dask.pipeline.stages.selection import Requirement, choose_cells
from pilot_dask.pipeline.stages.state_models import PamSearch, pam_clusters
from pilot_dask.pipeline.stages.state_names import computed_states
from pilot_dask.pipeline.workspace import Output, open_workspace
from pilot_dask.schema import models
from pilot_dask.study import Study


@dataclass(frozen=True)
class Chosen:
    """The cells to cluster, which are a `cohort` if the options name their samples."""

    keep: np.ndarray
    notes: Sequence[str]
    cohort: Cohort | None = None

    @property
    def sample_codes(self) -> np.ndarray:
        return self.cohort.samples.codes if self.cohort else np.zeros(self.keep.sum(), np.int8)


@with_keywords
def cluster_atlas(
    atlas: AtlasLike,
    k: int | str | Sequence[int],
    *,
    silhouette_filter: bool = False,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    options: ClusterOptions,
) -> Results:
    """Cluster an atlas's cells by exact PAM, at one k or at several.

    With `sample_key` the results count each sample's cells by cluster, and with a condition they test those counts.

    Examples
    --------
    >>> cluster_atlas("atlas.zarr", [2, 4]).tables["pam"]["k"].tolist()
    [2, 4]
    """
    opened = open_atlas(atlas, **atlas_options.changed())
    ks = _numbers_of_clusters(k)
    if silhouette_filter and options.fit_cells:
        raise InputError("--silhouette-filter needs every cell's silhouette, so it cannot go with --fit-cells.")
    _refuse_idle(atlas_options, opened, options)
    chosen = _choose(opened, options)
    if ks[-1] > chosen.keep.sum():
        raise InputError(f"-k is {ks[-1]:,}, but there are only {chosen.keep.sum():,} cells.")
    recipe = pam_recipe(opened, options)

    parameters = opened.options.values() | options.values() | {"k": ks, "silhouette_filter": silhouette_filter}
    most_fitted = min(options.fit_cells or len(chosen.keep), int(chosen.keep.sum()))
    engine = engine_within_memory(client, need_to_cluster(opened, recipe, most_fitted, ks[-1]))
    with open_workspace("pam", input_of(opened), parameters, output, overwrite, engine) as workspace:
        if requirements := screen_cells(opened, [recipe], workspace):
            chosen = _choose(opened, options, requirements)
        workspace.note(*chosen.notes)
        if chosen.cohort is not None:
            workspace.note(*check_integration(chosen.cohort))
        space = integrated(recipe.coordinates(opened, chosen.keep, workspace), options.seed, workspace)
        is_fitted = stratified_subset(chosen.sample_codes, options.fit_cells or len(chosen.keep), options.seed)
        search = PamSearch(ks, PamOptions.taken_from(options), options.seed, silhouette_filter)
        clusters = pam_clusters(space, is_fitted, search, workspace)
        workspace.note(*clusters.notes)
        states = computed_states(clusters, "pam", space, cell_types_of(opened, chosen.keep))
        parts = [states.part, Part(facts=Facts(n_cells=len(states.labels)))]
        if chosen.cohort is None:
            return workspace.publish(None, Study(), parts)

        # Only the cells that the silhouette filter kept are counted.
        roster = chosen.cohort.roster
        is_kept = clusters.columns["kept"]
        counted = Counted.of(cross_count(chosen.cohort.samples[is_kept], states.labels[is_kept]), PriorOptions.prior)
        abundance = abundance_tests(counted.counts, roster, workspace)
        parts += [counted.part, _counted_cells(chosen.keep, is_kept), abundance]
        if abundance.tables:
            parts.append(map_cells(space, workspace).part(states.labels))
        return workspace.publish(samples_of(roster, counted), roster.study, parts)


def _numbers_of_clusters(k: int | str | Sequence[int]) -> list[int]:
    texts = as_list(k) or ("",)
    checked = [StateOptions.parse({"k": int(text) if text.isdigit() else text}) for text in texts]
    return sorted({each.k for each in checked if each.k is not None})


def _refuse_idle(given: AtlasOptions, atlas: Atlas, options: ClusterOptions) -> None:
    given.refuse(("spatial", "image_key"), "`pam` clusters the cells by their features alone")
    if options.normalize or options.hvg:
        given.refuse(("embedding",), "--normalize and --hvg cluster the genes instead")
    if not atlas.options.sample_key:
        given.refuse(("min_cells", "split_by"), "there are no samples without --sample-key")
        options.refuse(StudyOptions.names(), "there are no samples without --sample-key")
    if not (options.condition_key or options.design):
        options.refuse(("adjust",), "nothing is tested without --condition-key or --design")


def _choose(atlas: Atlas, options: ClusterOptions, requirements: Sequence[Requirement] = ()) -> Chosen:
    if atlas.options.sample_key:
        cohort = load_cohort(atlas, CohortChoice(options), requirements)
        return Chosen(cohort.keep, cohort.roster.notes, cohort)
    notes = list(atlas.source.notes)
    return Chosen(choose_cells(atlas, requirements, notes), notes)


def _counted_cells(keep: np.ndarray, is_kept: np.ndarray) -> Part:
    is_counted = keep.copy()
    is_counted[keep] = is_kept
    return Part(model={models.KEPT_CELLS: np.packbits(is_counted)})
