"""What changes along the trajectory and between the groups: states, and the features of a narrow X."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.analysis.design import Adjustment, UntestableError
from pilot_dask.analysis.trends import finish_trends, top_points, trend_design, trends, trends_of_means
from pilot_dask.analysis.welch import welch_tests
from pilot_dask.cells.moments import finite_rows, grouped_means
from pilot_dask.cells.normalize import normalized
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import Engine
from pilot_dask.io.atlas import NARROW, Atlas
from pilot_dask.io.results import Results
from pilot_dask.pipeline.stages.revisit import kept_cells
from pilot_dask.pipeline.stages.study import study_of
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.method import Cells


def state_drivers(results: Results, workspace: Workspace) -> Results:
    samples = results.require_samples()
    if samples.n_vars < 2:
        return results
    proportions, study = samples.to_df(), study_of(samples.obs, workspace.facts)
    differences = welch_tests(proportions, samples.obs[schema.SUBGROUP]).rename(columns={"feature": "state"})
    tables = {"subgroup_states": differences}
    try:
        design = trend_design(samples.obs[schema.PSEUDOTIME], study)
        share = proportions.mean().to_numpy()
        table = trends(proportions.to_numpy(), share * (1 - share) / samples.obs[[schema.N_CELLS]].to_numpy(), design)
        table = table.assign(state=proportions.columns, feature="")
        tables["state_trends"] = finish_trends([table], pd.notna).drop(columns="feature")
    except UntestableError as error:
        workspace.note(str(error))
    return results.with_tables(**tables)


def feature_drivers(
    results: Results, atlas: Atlas, cells: Cells, is_circular: bool, workspace: Workspace, engine: Engine
) -> Results:
    """Trends of the features in each state and in all cells, if there are few features."""
    if "X" not in atlas.source.matrices or atlas.source.matrices["X"].n_features > NARROW:
        return results
    samples = results.require_samples()
    keep = kept_cells(results, atlas)

    def summarise() -> dict[str, Any]:
        blocks = normalized(atlas.blocks("X").select(keep), "log1p" if atlas.source.holds_counts("X") else "none")
        is_finite = finite_rows(blocks, engine)
        if not is_finite.any():
            return {"notes": ["No feature trends: every cell misses a value of X."]}
        groups = cells.groups[is_finite]
        means, squares = grouped_means(blocks.select(is_finite), groups, cells.counts.size, engine)
        lost = [f"Feature trends leave out {(~is_finite).sum():,} cells that miss a value of X."]
        sizes = np.bincount(groups, minlength=cells.counts.size)
        return {"means": means, "squares": squares, "sizes": sizes, "notes": [] if is_finite.all() else lost}

    moments = workspace.stage(
        "feature_means", [lambda: atlas.version("X"), results.model["keep"], cells.groups], summarise
    )
    if "means" not in moments.values:
        return results
    means, squares, sizes = (moments[name].reshape(*samples.shape, -1) for name in ("means", "squares", "sizes"))
    study = study_of(samples.obs, workspace.facts)
    tables = _feature_tables(
        samples, means, squares, sizes, feature_names(atlas, "X").astype(object), study, is_circular
    )
    return results.with_tables(**tables)


def _feature_tables(
    samples: AnnData,
    means: np.ndarray,
    squares: np.ndarray,
    sizes: np.ndarray,
    names: np.ndarray,
    study: Adjustment,
    is_circular: bool,
) -> dict[str, pd.DataFrame]:
    """The arrays are samples x states x features."""
    totals = sizes.sum(axis=1)
    overall = (means * sizes).sum(axis=1) / np.maximum(totals, 1)
    overall_squares = (squares + sizes * (means - overall[:, None]) ** 2).sum(axis=1)
    profiles = [(schema.ALL_CELLS, overall, overall_squares, totals[:, 0])]
    if samples.n_vars > 1:
        profiles += [
            (state, means[:, at], squares[:, at], sizes[:, at, 0]) for at, state in enumerate(samples.var_names)
        ]

    fits, points = [], []
    for state, mean, square, size in profiles:
        spread = square.sum(axis=0) / max(size.sum() - np.count_nonzero(size), 1)
        with suppress(UntestableError):
            table = trends_of_means(mean, size, spread, samples.obs[schema.PSEUDOTIME], study)
            fits.append(table.assign(state=state, feature=names))
            points.append(top_points(fits[-1], mean, size, samples.obs_names))
    by_sample = pd.DataFrame(np.where(totals > 0, overall, np.nan), samples.obs_names, names)
    tables = {
        "feature_means": by_sample.rename_axis(schema.SAMPLE).reset_index(allow_duplicates=True),
        "subgroup_features": welch_tests(by_sample, samples.obs[schema.SUBGROUP]),
    }
    if fits:
        tables["feature_trends"] = finish_trends(fits, lambda states: (states == schema.ALL_CELLS) | is_circular)
        tables["feature_trend_points"] = pd.concat(points, ignore_index=True)
    return tables
