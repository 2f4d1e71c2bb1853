"""`pilot-dask pam`: clustering the cells of an atlas."""

from dataclasses import replace
from typing import Any

import numpy as np

from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.errors import InputError
from pilot_dask.io.arrays import nest
from pilot_dask.io.atlas import AtlasLike, open_atlas
from pilot_dask.io.results import Results
from pilot_dask.labels import as_labels, cross_count
from pilot_dask.options import (
    AtlasOptions,
    PamOptions,
    SeedOptions,
    Settings,
    StateOptions,
    StudyOptions,
    as_list,
)
from pilot_dask.pipeline.splitting import split_options
from pilot_dask.pipeline.stages.cell_map import with_cell_map
from pilot_dask.pipeline.stages.cohort import Cohort, choose_cells, load_cohort
from pilot_dask.pipeline.stages.comparison import counted_samples
from pilot_dask.pipeline.stages.condition import condition_abundance
from pilot_dask.pipeline.stages.coordinates import NOT_FINITE, finite_cells, plan_pam_space
from pilot_dask.pipeline.stages.state_models import pam_stage
from pilot_dask.pipeline.stages.states import named_states
from pilot_dask.pipeline.stages.study import roles_in
from pilot_dask.pipeline.workspace import Output, open_workspace

GROUPS = (PamOptions, SeedOptions, StudyOptions)


def cluster_atlas(
    atlas: AtlasLike,
    k: Any,
    *,
    silhouette_filter: bool = False,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    **options: Any,
) -> Results:
    """Cluster an atlas's cells by exact PAM, at one k or at several.

    With `sample_key` the results count each sample's cells by cluster, and with a condition they test those counts.

    Parameters
    ----------
    **options
        Those of ``pilot-dask pam``: `metric`, `init`, `normalize`, `hvg`, `cell_type_key` and so on.

    Examples
    --------
    >>> cluster_atlas("atlas.zarr", [10, 20, 30], normalize="log1n", hvg=2000).cells.obs  # doctest: +SKIP
    """
    about_atlas, rest = split_options(options, [AtlasOptions], GROUPS)
    opened, settings, engine = open_atlas(atlas, **about_atlas), Settings(**rest), engine_for(client)
    ks = sorted({StateOptions(k=int(each) if each.isdigit() else each).k or 0 for each in as_list(k) or [""]})  # type: ignore[arg-type]
    if silhouette_filter and settings.fit_cells:
        raise InputError("--silhouette-filter needs every cell's silhouette, so it cannot go with --fit-cells.")
    has_samples = bool(opened.options.sample_key or settings.condition_key or settings.samples)

    def chosen(is_finite: np.ndarray | None) -> tuple[np.ndarray, Cohort | None, list[str]]:
        if has_samples:
            cohort = load_cohort(opened, settings, False, is_finite)
            return cohort.keep, cohort, cohort.notes
        notes: list[str] = []
        return choose_cells(opened, notes, [] if is_finite is None else [(NOT_FINITE, is_finite)]), None, notes

    keep, cohort, notes = chosen(None)
    if ks[-1] > keep.sum():
        raise InputError(f"-k is {ks[-1]:,}, but there are only {keep.sum():,} cells.")
    if cohort:
        roles_in(opened, cohort, settings, [])
    plan, source = plan_pam_space(opened, settings), opened.source
    subject = {"location": source.location, "fingerprint": source.fingerprint}
    parameters = opened.options.values() | settings.values(*GROUPS) | {"k": ks, "silhouette_filter": silhouette_filter}
    with open_workspace(output, "pam", subject, parameters, overwrite) as workspace:
        is_finite = finite_cells(opened, [plan], workspace, engine)
        keep, cohort, notes = (keep, cohort, notes) if is_finite is None else chosen(is_finite)
        workspace.note(*notes)
        space = plan.coordinates(opened, keep, workspace, engine)
        samples = cohort.samples.codes if cohort else np.zeros(keep.sum(), np.int8)
        stage = pam_stage(space, samples, settings.fit_cells or len(keep), ks, silhouette_filter, settings, workspace)
        key = opened.options.cell_type_key
        states = named_states(stage, space, as_labels(source.column(key)[keep]) if key else None, workspace)
        workspace.facts.update(states="pam", n_cells=len(samples), is_circular=False)
        results = Results({}, None, states.cells, states.tables, nest("states", states.model))
        if not cohort:
            return workspace.publish(results)

        covariates, roles = roles_in(opened, cohort, settings, notes)
        workspace.facts.update(roles)
        workspace.note(*notes)
        kept = stage["cells.kept"]
        counted = counted_samples(covariates, cross_count(cohort.samples[kept], states.labels[kept]), settings.prior)
        keep = keep.copy()
        keep[keep] = kept
        results = replace(results, samples=counted, model={**results.model, "keep": np.packbits(keep)})
        results = with_cell_map(condition_abundance(results, workspace), space, states.labels, workspace)
        return workspace.publish(results, covariates)
