"""`pilot-dask project`: placing new samples on a finished cohort."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.cloud import straightened
from pilot_dask.analysis.distances import isolation, nearest_neighbours, outlier_limit
from pilot_dask.analysis.subgroups import nearest_subgroups
from pilot_dask.analysis.trajectory import Trajectory
from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts
from pilot_dask.io.atlas import Atlas, AtlasLike
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.options import AtlasOptions, CovariateOptions, FileOptions, NewSampleOptions, with_keywords
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cohort import Cohort, CohortChoice, load_cohort, sample_labels
from pilot_dask.pipeline.stages.coordinates import Recipe, screen_cells
from pilot_dask.pipeline.stages.counts import Counted, samples_of
from pilot_dask.pipeline.stages.factors import factors_of_new
from pilot_dask.pipeline.stages.frozen import FrozenCohort
from pilot_dask.pipeline.stages.memory import need_to_project
from pilot_dask.pipeline.stages.origin import stored_cloud
from pilot_dask.pipeline.stages.prediction import predict_new
from pilot_dask.pipeline.stages.request import input_of, open_cells
from pilot_dask.pipeline.stages.selection import with_filters_of
from pilot_dask.pipeline.stages.states import uses_annotation
from pilot_dask.pipeline.workspace import Output, Workspace, open_workspace
from pilot_dask.samples.resampling import lengths_of
from pilot_dask.schema import models, tables

N_NEAREST = 5


@with_keywords
def project(
    cohort: ResultsLike,
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    options: NewSampleOptions,
) -> Results:
    """Place new samples on a finished cohort, whose states, cost, prior and trajectory stay as they are.

    Parameters
    ----------
    cohort
        The results of `run` or `predict`. Its atlas is not needed.
    atlas
        The new samples. A stored embedding must be the cohort's own, not one computed separately. `sample_key` and
        `cell_type_key` default to the cohort's, and its choice of cells within samples holds here too.

    Returns
    -------
    Results
        `samples.obs` has `pseudotime`, `subgroup`, `nearest_sample` and `outlier`, which says that a sample lies
        outside the cohort. The tables `cohort_distances` and `nearest_samples` have the distances. After
        `predict` there is `predictions` too, and `prediction` if the new samples' labels are known.

    Examples
    --------
    >>> cohort = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", exclude="sample=sample_1")
    >>> project(cohort, "atlas.zarr", subset="sample=sample_1").samples.obs_names.tolist()
    ['sample_1']
    """
    frozen = _open_cohort(cohort, output)
    opened = _open_new_atlas(atlas, atlas_options, frozen)
    choice = CohortChoice(CovariateOptions.taken_from(options), uses_annotation(frozen.settings))
    new = load_cohort(opened, choice)
    if not frozen.states.are_computed:
        # Unknown states are refused before anything is written.
        frozen.annotated_states(new)
    embedding = frozen.embedding_recipe(opened)
    state_space = frozen.state_recipe(opened)

    source = input_of(opened, cohort=frozen.results.record.key)
    engine = engine_within_memory(client, need_to_project(frozen.results, opened, len(new.roster.ids)))
    with open_workspace("project", source, opened.options.values(), output, overwrite, engine) as workspace:
        if requirements := screen_cells(opened, [embedding, state_space], workspace):
            new = load_cohort(opened, choice, requirements)
        workspace.note(*new.roster.notes)
        return _place(frozen, new, embedding, state_space, workspace)


def _open_cohort(cohort: ResultsLike, output: Output) -> FrozenCohort:
    results = open_results(cohort)
    if results.command not in ("run", "predict"):
        raise InputError(f"New samples are placed on the results of `run` or `predict`, not of `{results.command}`.")
    if results.study.removed:
        raise InputError(
            "The cohort's distances had a covariate removed, whose effect on new samples is unknown. "
            "Use a run without --remove."
        )
    if results.parameters.get("integrate"):
        raise InputError(
            "The cohort's cells were moved by --integrate, and where it would move new ones is unknown. "
            "Use a run without --integrate, or run the old and the new samples together."
        )
    if results.path and output and Path(output).resolve() == results.path.resolve():
        raise InputError("The cohort's results must not change. Choose another folder for the new samples.")
    return FrozenCohort(results)


def _open_new_atlas(atlas: AtlasLike, given: AtlasOptions, frozen: FrozenCohort) -> Atlas:
    """An option that neither this command nor an opened atlas gives is the cohort's."""
    parameters = frozen.results.parameters
    names = ["sample_key", "split_by", "features", *FileOptions.names()]
    if frozen.states.origin == "annotation":
        names.append("cell_type_key")
    if frozen.method.adapts:
        names += ["spatial", "image_key"]
    if given.integrate or (given.spatial and not parameters.get("spatial")):
        raise InputError("New samples are measured as the cohort's were, without --integrate or --spatial.")
    inherited = {name: parameters[name] for name in names if name in parameters}
    own = atlas.options.changed() if isinstance(atlas, Atlas) else {}
    options = replace(AtlasOptions(), **inherited | own | given.changed())
    opened = open_cells(atlas, options, frozen.settings)
    return with_filters_of(parameters, opened, sample_labels(opened).split)


def _place(
    frozen: FrozenCohort, new: Cohort, embedding: Recipe | None, state_space: Recipe | None, workspace: Workspace
) -> Results:
    engine = workspace.engine
    cells = frozen.cells(new, embedding, state_space, workspace)

    method, options = frozen.method, frozen.method_options
    model = models.METHOD.read(frozen.results.model)
    measures = method.measure(cells, options, engine, model).samples
    cohort_measures = models.MEASURES.read(frozen.results.model)
    to_cohort = method.compare(measures, cohort_measures, model, options, engine)
    among_new = method.compare(measures, None, model, options, engine)

    counted = Counted.of(cells.counts, model.get("prior", frozen.settings.prior))
    placed = _on_trajectory(frozen.results, to_cohort, lengths_of(method, measures))
    parts = [
        counted.part,
        Part(obsp={schema.DISTANCES: among_new}, facts=Facts(n_cells=int(counted.sizes.sum()))),
        placed,
        predict_new(frozen.results, to_cohort, new.roster, placed.columns[schema.OUTLIER]),
        _among_cohort(frozen.results, to_cohort, new.roster.ids),
    ]
    if method.adapts:
        parts.append(factors_of_new(measures, cohort_measures))
    return workspace.publish(samples_of(new.roster, counted), new.roster.study, parts)


def _on_trajectory(cohort: Results, distances: np.ndarray, lengths: np.ndarray | None) -> Part:
    """`distances` are new samples x the cohort's."""
    samples = cohort.require_samples()
    stored = models.TRAJECTORY.read(cohort.model)
    trajectory = Trajectory.from_arrays(stored, samples.obs_names)
    points, pseudotime = trajectory.place(distances, lengths)
    cohort_lengths = stored_cloud(cohort).lengths
    if lengths is not None and cohort_lengths is not None:
        distances = straightened(distances, lengths, cohort_lengths)
    subgroups = samples.obs[schema.SUBGROUP].array
    columns = {
        schema.OUTLIER: isolation(distances) > outlier_limit(stored["isolation"], is_multiview=lengths is not None),
        schema.SUBGROUP: pd.Categorical.from_codes(nearest_subgroups(distances, subgroups.codes), subgroups.categories),
        schema.PSEUDOTIME: pseudotime,
    }
    # For the figure, which shows the new samples among the cohort's.
    drawn = trajectory.to_arrays()
    curve = models.TRAJECTORY.stored({name: drawn[name] for name in ("shape", "nodes", "edges", "root")})
    background = models.COHORT.stored({"embedding": stored["embedding"]})
    return Part(columns=columns, obsm={schema.DIFFUSION_MAP: points}, model=curve | background)


def _among_cohort(cohort: Results, distances: np.ndarray, ids: pd.Index) -> Part:
    obs = cohort.require_samples().obs
    nearest = nearest_neighbours(distances, min(N_NEAREST, len(obs)), skip_diagonal=False)
    pairs = pd.DataFrame(
        {
            schema.SAMPLE: ids.repeat(nearest.shape[1]),
            "rank": np.tile(np.arange(nearest.shape[1]) + 1, len(ids)),
            "neighbour": obs.index[nearest.ravel()],
            "distance": np.take_along_axis(distances, nearest, axis=1).ravel(),
        }
    )
    shown = [name for name in (cohort.study.condition, schema.SUBGROUP, schema.PSEUDOTIME) if name]
    all_distances = pd.DataFrame(distances, ids.rename(schema.SAMPLE), obs.index)
    found = {
        tables.NEAREST_SAMPLES: pairs.join(obs[shown].add_prefix("neighbour_"), on="neighbour"),
        tables.COHORT_DISTANCES: all_distances.reset_index(allow_duplicates=True),
    }
    return Part(columns={schema.NEAREST: obs.index[nearest[:, 0]]}, tables=found)
