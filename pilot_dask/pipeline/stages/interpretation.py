"""From distances to subgroups, a trajectory and the tests: the sample-level half of a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.associations import associations
from pilot_dask.analysis.distances import isolation, outlier_limit
from pilot_dask.analysis.removal import Removal, check_removal, plan_removal
from pilot_dask.analysis.subgroups import fit_subgroups
from pilot_dask.analysis.trajectory import Trajectory, fit_trajectory
from pilot_dask.engine import Engine
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.arrays import nest
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results
from pilot_dask.labels import as_labels
from pilot_dask.options import AnalysisOptions, SeedOptions, Settings, StudyOptions
from pilot_dask.pipeline.first_run import start_filling_caches, wait_for_kernels
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.condition import condition_abundance
from pilot_dask.pipeline.stages.drivers import state_drivers
from pilot_dask.pipeline.stages.plans import with_group_plans
from pilot_dask.pipeline.stages.study import study_of
from pilot_dask.pipeline.workspace import Stage, Workspace

FEWEST_SAMPLES = 3
SAMPLE_LEVEL = (StudyOptions, AnalysisOptions, SeedOptions)


def analyse_comparison(comparison: Comparison, settings: Settings, workspace: Workspace, engine: Engine) -> Results:
    start_filling_caches(engine)
    results = interpret(comparison.results(settings), comparison.distances, settings, workspace, engine)
    wait_for_kernels()
    results = condition_abundance(state_drivers(results, workspace), workspace)
    return with_group_plans(results, workspace.facts["condition"])


def check_analysis(covariates: pd.DataFrame, roles: Mapping[str, Any], options: AnalysisOptions) -> None:
    if options.root is not None:
        require_known(str(options.root), covariates.index, "sample")
    if options.remove is not None:
        name = require_known(schema.covariate_name(options.remove), covariates.columns, "sample column")
        check_removal(covariates[name], covariates.get(roles["condition"]))
    if (options.n_subgroups or 0) > len(covariates):
        raise InputError(f"Cannot make {options.n_subgroups} subgroups of {len(covariates)} samples.")


def interpret(results: Results, distances: Stage, settings: Settings, workspace: Workspace, engine: Engine) -> Results:
    """Add the subgroups, the pseudotime and the covariate tests to results that have distances."""
    samples, facts = results.require_samples(), workspace.facts
    if removal := removal_for(distances["matrix"], samples.obs, settings):
        samples.obsp[schema.RAW_DISTANCES], name = distances["matrix"], schema.covariate_name(str(settings.remove))
        cleaned = removal.apply(distances["matrix"], np.arange(samples.n_obs))
        samples.obsp[schema.DISTANCES] = cleaned = np.triu(cleaned, 1) + np.triu(cleaned, 1).T
        distances = Stage(digest([distances, removal.basis]), {"matrix": cleaned})
        # The tests must pay for the degrees of freedom that were taken out.
        facts["adjust"] = list(dict.fromkeys([*facts["adjust"], name]))
    matrix = distances["matrix"]
    covariates = samples.obs.drop(columns=schema.FEW_CELLS, errors="ignore")
    controls = controls_of(covariates, facts)

    def find_subgroups() -> dict[str, Any]:
        found = fit_subgroups(matrix, samples.obs_names, settings.n_subgroups, settings.seed)
        return {"table": pd.DataFrame({schema.SUBGROUP: found.array}), "silhouette": found.attrs["silhouette"]}

    def find_trajectory() -> dict[str, Any]:
        found = fit_trajectory(matrix, samples.obs_names, controls, settings.root)
        return {**found.to_arrays(), "isolation": isolation(matrix)}

    groups = workspace.stage("subgroups", [distances, settings.n_subgroups, settings.seed], find_subgroups)
    path = workspace.stage("trajectory", [distances, controls, settings.root], find_trajectory)
    found = Trajectory.from_arrays(path.values, samples.obs_names)
    obs = samples.obs
    obs[schema.OUTLIER] = path["isolation"] > outlier_limit(path["isolation"])
    obs[schema.SUBGROUP], obs[schema.PSEUDOTIME] = as_labels(groups["table"][schema.SUBGROUP]), found.pseudotime
    samples.obsm[schema.DIFFUSION_MAP] = path["embedding"]
    n_leaves = len(found.graph.leaves)
    rule = "sample" if settings.root is not None else "controls" if controls else "crowd"
    facts.update(silhouette=groups["silhouette"], n_leaves=n_leaves, root_rule=rule)

    def test() -> dict[str, Any]:
        # The two ends of a path give one ordering, up to its direction; each leaf of a tree gives another.
        choices = {facts["condition"]: n_leaves} if rule == "controls" and n_leaves > 2 else None
        outcomes = obs[schema.SUBGROUP], obs[schema.PSEUDOTIME], study_of(covariates, facts)
        tested = covariates.drop(columns=[facts["subject"]] if facts["subject"] else [])
        return {"table": associations(matrix, tested, *outcomes, engine, settings.permutations, settings.seed, choices)}

    roles = [facts[role] for role in ("condition", "subject", "adjust")]
    tests = workspace.stage("associations", [groups, path, covariates, roles, settings.permutations], test)
    return replace(
        results.with_tables(associations=tests["table"]), model={**results.model, **nest("trajectory", path.values)}
    )


def removal_for(distances: np.ndarray, covariates: pd.DataFrame, options: AnalysisOptions) -> Removal | None:
    return plan_removal(distances, covariates[schema.covariate_name(options.remove)]) if options.remove else None


def controls_of(covariates: pd.DataFrame, roles: Mapping[str, Any]) -> list[str]:
    if roles["control"] is None:
        return []
    return list(covariates.index[covariates[roles["condition"]] == roles["control"]])
