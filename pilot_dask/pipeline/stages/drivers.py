"""What changes along the trajectory and between the subgroups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.genes import TRENDS, GeneStudy, analyse_pool, corrected, gathered, plotted_points
from pilot_dask.analysis.orderings import independent_orderings
from pilot_dask.analysis.pseudobulk import Values, levels
from pilot_dask.analysis.trends import course_of, trends
from pilot_dask.analysis.welch import welch_tests
from pilot_dask.cells.moments import finite_rows
from pilot_dask.cells.profiles import Profile, Reading, profile_passes
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import task
from pilot_dask.facts import Facts
from pilot_dask.io.scale import NARROW
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.counts import Counted
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.pipeline.stages.pools import Pools, expression_facts, pools_of, trajectory_of
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables


@dataclass(frozen=True)
class FeatureSums:
    """The profiles of all cells and of each state; none if every cell misses a value."""

    profiles: Mapping[str, Profile]


def state_drivers(counted: Counted, interpretation: Interpretation, workspace: Workspace) -> Part:
    proportions = counted.proportions
    if proportions.shape[1] < 2:
        return Part()
    differences = welch_tests(proportions, interpretation.subgroup).rename(columns={"feature": "state"})
    found = {tables.SUBGROUP_STATES: differences}
    try:
        course = course_of(interpretation.pseudotime, interpretation.roster.adjustment)
    except UntestableError as error:
        workspace.note(str(error))
        return Part(tables=found)

    share = proportions.mean().to_numpy()
    noise = share * (1 - share) / counted.sizes.to_numpy()[:, None]
    fits = trends(Values(proportions.to_numpy(), noise, np.ones(len(noise), bool)), course, bounds=(0, 1))
    # The trajectory was learnt from these proportions.
    fits = fits.drop(columns="p_without_one").assign(state=proportions.columns, is_circular=True)
    found[tables.STATE_TRENDS] = corrected(fits)
    return Part(tables=found)


def feature_drivers(comparison: Comparison, interpretation: Interpretation, workspace: Workspace) -> Part:
    """Trends of the features in each state and in all cells, if there are few features."""
    atlas = comparison.cohort.atlas
    if "X" not in atlas.source.matrices or atlas.source.matrices["X"].n_features > NARROW:
        return Part()
    reading = Reading(atlas.scale_of("X"), atlas.source.matrices["X"].n_features)
    roster = interpretation.roster
    facts = reduce(Facts.updated, [part.facts for part in (comparison.states.part, *interpretation.parts)])
    are_computed = facts.has_computed_states
    cells = comparison.cells
    pools = pools_of(
        cells.samples, len(roster.ids), comparison.states.labels, are_computed, comparison.cohort.cell_types
    )

    profiles = _feature_profiles(comparison, pools, reading, workspace)
    if not profiles:
        workspace.note("No feature trends: every cell misses a value of X.")
        return Part()
    everyone = profiles[schema.ALL_CELLS]
    if n_lost := len(cells.samples) - everyone.sizes.sum():
        workspace.note(f"Feature trends leave out {n_lost:,} cells that miss a value of X.")

    names = feature_names(atlas, "X").astype(object)
    means = pd.DataFrame(
        levels(everyone, reading, everyone.exposure > 0).with_gaps(), roster.ids, names[everyone.genes]
    )
    found = {
        tables.FEATURE_MEANS: means.rename_axis(schema.SAMPLE).reset_index(allow_duplicates=True),
        tables.SUBGROUP_FEATURES: welch_tests(means, interpretation.subgroup),
    }

    pseudotime = interpretation.pseudotime
    is_from_expression = are_computed or not comparison.request.method.only_counts
    trajectory = trajectory_of(pseudotime, roster, pools, is_from_expression, facts)
    orderings = independent_orderings(everyone, reading, names, trajectory)
    study = GeneStudy(reading, roster.adjustment, pseudotime)
    tested = {
        name: analyse_pool(profile, name, study, pools.orderings_of(name, orderings))
        for name, profile in profiles.items()
    }
    if (fits := gathered(tested, TRENDS)) is not None:
        points = plotted_points(fits, tested, roster.ids)
        found[tables.FEATURE_TRENDS] = fits.assign(feature=names[fits["feature"]])
        found[tables.FEATURE_TREND_POINTS] = points.assign(feature=names[points["feature"]])
    return Part(tables=found, facts=Facts(features=expression_facts(reading, orderings)))


def _feature_profiles(
    comparison: Comparison, pools: Pools, reading: Reading, workspace: Workspace
) -> Mapping[str, Profile]:
    atlas = comparison.cohort.atlas
    keep = comparison.cohort.keep
    labels = pools.labels
    engine = workspace.engine
    states = pools.states if len(pools.states) > 1 else []

    def summed(is_kept: np.ndarray | None) -> dict[str, Profile]:
        blocks = atlas.blocks("X").select(keep)
        own = labels
        if is_kept is not None:
            blocks = blocks.select(is_kept)
            own = replace(labels, samples=labels.samples[is_kept], groups=[each[is_kept] for each in labels.groups])
        profiles: dict[str, Profile] = {}
        for tasks in profile_passes(blocks, reading, own, states, engine):
            profiles |= zip(tasks, engine.compute([task(_alone, each) for each in tasks.values()]))
        return profiles

    def compute() -> FeatureSums:
        profiles = summed(None)
        if profiles[schema.ALL_CELLS].n_incomplete:
            is_finite = finite_rows(atlas.blocks("X").select(keep), engine)
            profiles = summed(is_finite) if is_finite.any() else {}
        return FeatureSums(profiles)

    names = [pool.name for pool in states]
    depends = [lambda: atlas.version("X"), reading.scale, np.packbits(keep), labels.samples, labels.groups, names]
    return workspace.stage("feature_means", depends, FeatureSums, compute).value.profiles


def _alone(profile: Profile) -> Profile:
    return replace(profile, others=None)
