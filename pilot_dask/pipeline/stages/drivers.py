"""What changes along the trajectory and between the subgroups: states, and the features of a narrow X."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import adjustment_of
from pilot_dask.analysis.trends import finish_trends, top_points, trend_design, trends, trends_of_means
from pilot_dask.analysis.welch import welch_tests
from pilot_dask.cells.moments import finite_rows, grouped_means
from pilot_dask.cells.normalize import normalized
from pilot_dask.cells.space import feature_names
from pilot_dask.io.atlas import NARROW
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.counts import Counted
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables


@dataclass(frozen=True)
class Moments:
    """The features' `means` and `squares` about them, samples x states x features, of `sizes` cells each."""

    means: np.ndarray
    squares: np.ndarray
    sizes: np.ndarray

    def of_state(self, code: int) -> "Moments":
        return Moments(self.means[:, code], self.squares[:, code], self.sizes[:, code])

    def of_all_cells(self) -> "Moments":
        weights = self.sizes[..., None]
        means = (self.means * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1)
        between_states = weights * (self.means - means[:, None]) ** 2
        return Moments(means, (self.squares + between_states).sum(axis=1), self.sizes.sum(axis=1))


def state_drivers(counted: Counted, interpretation: Interpretation, workspace: Workspace) -> Part:
    proportions = counted.proportions
    if proportions.shape[1] < 2:
        return Part()
    differences = welch_tests(proportions, interpretation.subgroup).rename(columns={"feature": "state"})
    found = {tables.SUBGROUP_STATES: differences}
    roster = interpretation.roster
    try:
        design = trend_design(interpretation.pseudotime, adjustment_of(roster.covariates, roster.study))
        share = proportions.mean().to_numpy()
        sampling_variance = share * (1 - share) / counted.sizes.to_numpy()[:, None]
        fits = trends(proportions.to_numpy(), sampling_variance, design).assign(state=proportions.columns, feature="")
        found[tables.STATE_TRENDS] = finish_trends([fits], pd.notna).drop(columns="feature")
    except UntestableError as error:
        workspace.note(str(error))
    return Part(tables=found)


def feature_drivers(comparison: Comparison, interpretation: Interpretation, workspace: Workspace) -> Part:
    """Trends of the features in each state and in all cells, if there are few features."""
    atlas = comparison.cohort.atlas
    if "X" not in atlas.source.matrices or atlas.source.matrices["X"].n_features > NARROW:
        return Part()
    moments = _feature_moments(comparison, workspace)
    n_lost = len(comparison.cells.samples) - moments.sizes.sum()
    if not moments.sizes.any():
        workspace.note("No feature trends: every cell misses a value of X.")
        return Part()
    if n_lost:
        workspace.note(f"Feature trends leave out {n_lost:,} cells that miss a value of X.")

    names = feature_names(atlas, "X").astype(object)
    overall = moments.of_all_cells()
    means = pd.DataFrame(np.where(overall.sizes[:, None] > 0, overall.means, np.nan), interpretation.roster.ids, names)
    found = {
        tables.FEATURE_MEANS: means.rename_axis(schema.SAMPLE).reset_index(allow_duplicates=True),
        tables.SUBGROUP_FEATURES: welch_tests(means, interpretation.subgroup),
    }
    return Part(tables=found | _feature_trends(moments, names, comparison, interpretation))


def _feature_moments(comparison: Comparison, workspace: Workspace) -> Moments:
    atlas, keep, cells = comparison.cohort.atlas, comparison.cohort.keep, comparison.cells
    normalize = "log1p" if atlas.scale_of("X") == "counts" else "none"

    def compute() -> Moments:
        blocks = normalized(atlas.blocks("X").select(keep), normalize)
        is_finite = finite_rows(blocks, workspace.engine)
        groups = cells.groups[is_finite]
        sizes = np.bincount(groups, minlength=cells.counts.size).reshape(cells.counts.shape)
        shape = (*sizes.shape, blocks.n_features)
        if not is_finite.any():
            return Moments(np.zeros(shape), np.zeros(shape), sizes)
        means, squares = grouped_means(blocks.select(is_finite), groups, sizes.size, workspace.engine)
        return Moments(means.reshape(shape), squares.reshape(shape), sizes)

    depends = [lambda: atlas.version("X"), normalize, np.packbits(keep), cells.groups]
    return workspace.stage("feature_means", depends, Moments, compute).value


def _feature_trends(
    moments: Moments, names: np.ndarray, comparison: Comparison, interpretation: Interpretation
) -> dict[str, pd.DataFrame]:
    roster = interpretation.roster
    adjustment = adjustment_of(roster.covariates, roster.study)
    pseudotime = interpretation.pseudotime
    fits, points = [], []
    for state, own in _by_state(moments, comparison.cells.counts.columns):
        spread = own.squares.sum(axis=0) / max(own.sizes.sum() - np.count_nonzero(own.sizes), 1)
        with suppress(UntestableError):
            fit = trends_of_means(own.means, own.sizes, spread, pseudotime, adjustment)
            fits.append(fit.assign(state=state, feature=names))
            points.append(top_points(fits[-1], own.means, own.sizes, roster.ids))
    if not fits:
        return {}
    shaped_the_ordering = not comparison.request.method.only_counts
    return {
        tables.FEATURE_TRENDS: finish_trends(fits, lambda states: (states == schema.ALL_CELLS) | shaped_the_ordering),
        tables.FEATURE_TREND_POINTS: pd.concat(points, ignore_index=True),
    }


def _by_state(moments: Moments, states: pd.Index) -> Iterator[tuple[str, Moments]]:
    yield schema.ALL_CELLS, moments.of_all_cells()
    if len(states) > 1:
        for code, state in enumerate(states):
            yield state, moments.of_state(code)
