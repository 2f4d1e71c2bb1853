"""How sure a sample's place is: draw its cells again, and place it on a trajectory refitted to resampled patients."""

from collections.abc import Iterator

import numpy as np

from pilot_dask import schema
from pilot_dask.analysis.intervals import Uncertainty, aligned_refits, uncertainty
from pilot_dask.engine import Engine
from pilot_dask.facts import Facts
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.transport import emd_seconds

DEFAULT_RESAMPLES = 100
# About a third of a run, in seconds of one core: a part that is fixed, and a part for each cell.
CHEAP_SECONDS = 1.2
CHEAP_SECONDS_PER_CELL = 7e-7
# What placing a resample costs for each of its distances, besides computing that.
SECONDS_PER_PAIR = 1e-7


def bootstrap(comparison: Comparison, interpretation: Interpretation, workspace: Workspace) -> Part:
    asked = comparison.request.settings.bootstrap
    n_resamples = _default_resamples(comparison) if asked is None else asked
    if not n_resamples:
        return Part()
    depends = [interpretation.subgroups, interpretation.ordering, n_resamples]
    found = workspace.stage(
        "bootstrap", depends, Uncertainty, lambda: _resample(interpretation, n_resamples, workspace.engine)
    ).value
    columns = {
        schema.PSEUDOTIME_LOW: found.low,
        schema.PSEUDOTIME_HIGH: found.high,
        schema.SUBGROUP_STABILITY: found.stability,
    }
    return Part(columns=columns, facts=Facts(n_resamples=n_resamples))


def _resample(interpretation: Interpretation, n_resamples: int, engine: Engine) -> Uncertainty:
    origin = interpretation.origin
    ordering = interpretation.ordering.value
    trajectory = ordering.trajectory(interpretation.roster.ids)
    rng = np.random.default_rng(origin.seed)

    def resamples() -> Iterator[np.ndarray]:
        with engine.progress("Bootstrap", n_resamples) as progress:
            for _ in range(n_resamples):
                yield origin.resampled_distances(trajectory.curve.anchors, rng)
                progress.advance(1)

    refits = aligned_refits(origin.cloud, trajectory, ordering.is_start, n_resamples)
    return uncertainty(trajectory, interpretation.subgroups.value.codes, refits, resamples())


def _default_resamples(comparison: Comparison) -> int:
    """Only these two methods resample without reading a cell, and both spend their time on transport."""
    settings = comparison.request.settings
    if settings.method not in ("multiview", "pilot") or settings.transport != "exact":
        return 0
    counts = comparison.cells.counts.to_numpy()
    n_samples, n_states = counts.shape
    seconds = DEFAULT_RESAMPLES * n_samples**2 * (emd_seconds(n_states) + SECONDS_PER_PAIR)
    return DEFAULT_RESAMPLES if seconds < CHEAP_SECONDS + CHEAP_SECONDS_PER_CELL * counts.sum() else 0
