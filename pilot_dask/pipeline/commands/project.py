"""`pilot-dask project`: placing new samples on a finished cohort."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.distances import isolation, nearest_neighbours, outlier_limit
from pilot_dask.analysis.subgroups import nearest_subgroups
from pilot_dask.analysis.trajectory import Trajectory
from pilot_dask.cells.space import Space
from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.errors import InputError, listing
from pilot_dask.io.arrays import unnest
from pilot_dask.io.atlas import FROM_COLUMNS, Atlas, AtlasLike, open_atlas
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.options import AtlasOptions, Settings, StudyOptions
from pilot_dask.pipeline.splitting import split_options
from pilot_dask.pipeline.stages.cohort import Cohort, load_cohort, sample_labels, shared_filters
from pilot_dask.pipeline.stages.comparison import cells_of, counted_samples, open_cells, uses_annotation
from pilot_dask.pipeline.stages.coordinates import Coordinates, Plan, finite_cells, require_expression
from pilot_dask.pipeline.stages.revisit import stored_settings
from pilot_dask.pipeline.stages.state_models import assign_cells
from pilot_dask.pipeline.stages.states import annotated_states, as_states
from pilot_dask.pipeline.workspace import Output, open_workspace
from pilot_dask.samples.registry import METHODS

N_NEAREST = 5


def project(
    cohort: ResultsLike,
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    **options: Any,
) -> Results:
    """Place new samples on a finished cohort, whose states, cost, prior and trajectory stay as they are.

    Parameters
    ----------
    cohort
        The results of `run`. Its atlas is not needed.
    atlas
        The new samples. A stored embedding must be the cohort's own, not one computed separately.
    **options
        Those about the atlas; `sample_key` and `cell_type_key` default to the cohort's, and its choice
        of cells within samples holds here too.

    Returns
    -------
    Results
        `samples.obs` has `pseudotime`, `subgroup`, `nearest_sample` and `outlier`, which says that a sample lies
        outside the cohort. The tables `cohort_distances` and `nearest_samples` have the distances.

    Examples
    --------
    >>> project("results", "new_patients.h5ad").samples.obs  # doctest: +SKIP
    """
    known, engine = open_results(cohort), engine_for(client)
    if known.manifest["command"] != "run":
        raise InputError(f"New samples are placed on the results of `run`, not of `{known.manifest['command']}`.")
    if known.parameters["remove"]:
        raise InputError(
            "The cohort's distances had a covariate removed, whose effect on new samples is unknown. "
            "Use a run without --remove."
        )
    if known.path and output and Path(output).resolve() == known.path.resolve():
        raise InputError("The cohort's results must not change. Choose another folder for the new samples.")
    settings, [given] = stored_settings(known.parameters), split_options(options, [AtlasOptions])
    keys = ["sample_key", "split_by", "modality"] + ["cell_type_key"] * (known.facts["states"] == "annotation")
    inherited = {
        key: known.parameters[key] for key in keys if not (isinstance(atlas, Atlas) and getattr(atlas.options, key))
    }
    opened = open_cells(atlas, inherited | given, settings)
    filters = shared_filters(opened, known.parameters, sample_labels(opened)[0])
    own = opened.options.values()
    opened = open_atlas(
        opened, **{kind: own[kind] + AtlasOptions(**{kind: rules}).values()[kind] for kind, rules in filters.items()}
    )
    new = load_cohort(opened, StudyOptions(), uses_annotation(settings))
    if known.facts["states"] == "annotation":
        _annotated(opened, new, known, settings)
    is_used = {
        "embedding": "embedding" in METHODS[settings.method].measures,
        "states.space": "states.names" in known.model,
    }
    plans = {name: _frozen_plan(opened, unnest(name, known.model)) for name in is_used if is_used[name]}

    subject = {
        "location": opened.source.location,
        "fingerprint": opened.source.fingerprint,
        "cohort": known.manifest["key"],
    }
    with open_workspace(output, "project", subject, opened.options.values(), overwrite) as workspace:
        is_finite = finite_cells(opened, plans.values(), workspace, engine)
        new = new if is_finite is None else load_cohort(opened, StudyOptions(), uses_annotation(settings), is_finite)
        workspace.note(*new.notes)
        spaces = {name: plan.coordinates(opened, new.keep, workspace, engine) for name, plan in plans.items()}
        workspace.facts["n_cells"] = len(new.samples)
        placed = _place(known, opened, new, spaces, settings, engine)
        return workspace.publish(placed, [placed.tables["cohort_distances"], new.covariates])


def _frozen_plan(atlas: Atlas, arrays: dict[str, Any]) -> Plan:
    """The cohort's space, read from wherever this atlas keeps such values."""
    space, problem = Space.from_arrays(arrays), "The atlas has another feature space than the cohort"
    if space.genes is not None and (space.axes is not None or space.normalize != "none"):
        expression = require_expression(atlas, f"{problem}: it has no X.")
        if space.axes is not None and expression.is_counts != (space.normalize == "log1p"):
            raise InputError(f"{problem}: one holds raw counts and the other normalised values.")
        space = replace(space, matrix=expression.matrix)
    elif atlas.options.embedding:
        space = replace(space, matrix=atlas.embedding() or space.matrix)
    if not space.matrix.startswith(FROM_COLUMNS) and space.matrix not in atlas.source.matrices:
        raise InputError(f"{problem}: it lacks {space.matrix}. If that has another name here, give --embedding.")
    width = space.blocks(atlas, np.ones(atlas.source.n_cells, bool)).n_features
    if space.width is not None and width != space.width:
        raise InputError(f"{problem}: its {space.describe()} has {width} dimensions, not {space.width}.")
    return Plan(space.matrix, f"space_{digest(space.to_arrays())}", lambda keep, engine: space)


def _annotated(atlas: Atlas, new: Cohort, known: Results, settings: Settings) -> pd.Categorical:
    states, labels = known.require_samples().var_names, annotated_states(atlas, new.cell_types, len(new.samples))
    unknown = labels.categories.difference(states)
    if not uses_annotation(settings):
        return labels
    if len(unknown):
        raise InputError(
            f"The cohort has no states {listing(unknown)}; it knows {listing(states)}. Rename them, or leave those "
            f"cells out with --exclude '{atlas.options.cell_type_key}={unknown[0]}'."
        )
    return labels.set_categories(states)


def _place(
    known: Results, atlas: Atlas, new: Cohort, spaces: dict[str, Coordinates], settings: Settings, engine: Engine
) -> Results:
    cohort, method, model = known.require_samples(), METHODS[settings.method], unnest("method", known.model)
    if "states.space" in spaces:
        learnt = unnest("states", known.model)
        states = as_states(
            assign_cells(learnt, spaces["states.space"].blocks, engine), learnt["names"], cohort.var_names
        )
    else:
        states = _annotated(atlas, new, known, settings)
    cells = cells_of(atlas, new, states, spaces.get("embedding"))
    measures = method.measure(cells, settings, engine, model).samples
    distances = method.compare(measures, unnest("measures", known.model), model, settings, engine)

    samples = counted_samples(
        new.covariates.rename(columns=schema.covariate_name), cells.counts, model.get("prior", settings.prior)
    )
    samples.obsp[schema.DISTANCES] = method.compare(measures, None, model, settings, engine)
    path, groups = unnest("trajectory", known.model), cohort.obs[schema.SUBGROUP].array
    samples.obsm[schema.DIFFUSION_MAP], time = Trajectory.from_arrays(path, cohort.obs_names).place(distances)
    nearest = nearest_neighbours(distances, min(N_NEAREST, cohort.n_obs), skip_diagonal=False)
    samples.obs[schema.OUTLIER] = isolation(distances, skip_diagonal=False) > outlier_limit(path["isolation"])
    samples.obs[schema.SUBGROUP] = pd.Categorical.from_codes(
        nearest_subgroups(distances, groups.codes), groups.categories
    )
    samples.obs[schema.PSEUDOTIME], samples.obs[schema.NEAREST] = time, cohort.obs_names[nearest[:, 0]]

    shown = list(filter(None, (known.facts["condition"], schema.SUBGROUP, schema.PSEUDOTIME)))
    pairs = {
        schema.SAMPLE: samples.obs_names.repeat(nearest.shape[1]),
        "rank": np.tile(np.arange(nearest.shape[1]) + 1, len(nearest)),
        "neighbour": cohort.obs_names[nearest.ravel()],
        "distance": np.take_along_axis(distances, nearest, axis=1).ravel(),
    }
    table = pd.DataFrame(distances, samples.obs_names.rename(schema.SAMPLE), cohort.obs_names)
    tables = {
        "nearest_samples": pd.DataFrame(pairs).join(cohort.obs[shown].add_prefix("neighbour_"), on="neighbour"),
        "cohort_distances": table.reset_index(allow_duplicates=True),
    }
    tree = {f"trajectory.{name}": path[name] for name in ("nodes", "edges", "root")}
    return Results({}, samples, tables=tables, model=tree | {"cohort.embedding": path["embedding"]})
