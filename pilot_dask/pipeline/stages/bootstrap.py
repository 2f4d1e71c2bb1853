"""How sure a sample's place is: resample its cells, and place it again on the frozen trajectory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.subgroups import nearest_subgroups
from pilot_dask.analysis.trajectory import Trajectory
from pilot_dask.engine import Blocks, Engine
from pilot_dask.io.arrays import unnest
from pilot_dask.io.results import Results
from pilot_dask.options import Settings
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.interpretation import removal_for
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.method import Cells
from pilot_dask.samples.registry import METHODS
from pilot_dask.samples.transport import emd_seconds

DEFAULT_RESAMPLES = 100
# About a third of a run, in seconds of one core: a part that is fixed, and a part for each cell.
CHEAP_SECONDS, CHEAP_SECONDS_PER_CELL = 1.2, 7e-7
PAIRS_AT_ONCE = 2**22


def with_bootstrap(
    results: Results, comparison: Comparison, settings: Settings, workspace: Workspace, engine: Engine
) -> Results:
    cells, measured, obs = comparison.cells, comparison.measured, results.require_samples().obs
    assert cells is not None and measured is not None
    n_resamples = _default_resamples(cells, settings) if settings.bootstrap is None else settings.bootstrap
    if not n_resamples:
        return results
    method, groups = METHODS[settings.method], obs[schema.SUBGROUP].array.codes
    path = Trajectory.from_arrays(unnest("trajectory", results.model), obs.index)

    def resample() -> dict[str, Any]:
        removal, times, stays = removal_for(comparison.distances["matrix"], obs, settings), [], []
        with engine.progress("Bootstrap", n_resamples) as progress:
            for again in _resamples(cells, n_resamples, method.only_counts, np.random.default_rng(settings.seed)):
                quiet, own = replace(engine, show_progress=False), np.arange(len(again.counts)) % len(obs)
                measures = method.measure(again, settings, quiet, measured.model).samples
                distances = method.compare(measures, measured.samples, measured.model, settings, quiet)
                distances = removal.apply(distances, own) if removal else distances
                times.append(path.place(distances)[1])
                # A resample is always near its own sample, which therefore has no vote.
                distances[np.arange(len(own)), own] = np.inf
                stays.append(nearest_subgroups(distances, groups) == groups[own])
                progress.advance(len(own) / len(obs))
        low, high = np.quantile(np.concatenate(times).reshape(-1, len(obs)), [0.05, 0.95], axis=0, method="weibull")
        return {"low": low, "high": high, "stability": np.concatenate(stays).reshape(-1, len(obs)).mean(axis=0)}

    found = workspace.stage(
        "bootstrap", [comparison.distances, obs[[schema.SUBGROUP, schema.PSEUDOTIME]], n_resamples], resample
    )
    obs[schema.PSEUDOTIME_LOW] = np.minimum(found["low"], obs[schema.PSEUDOTIME])
    obs[schema.PSEUDOTIME_HIGH] = np.maximum(found["high"], obs[schema.PSEUDOTIME])
    obs[schema.SUBGROUP_STABILITY] = found["stability"]
    workspace.facts["resamples"] = n_resamples
    return results.with_tables()


def _default_resamples(cells: Cells, settings: Settings) -> int:
    n_samples, n_states = cells.counts.shape
    seconds = DEFAULT_RESAMPLES * n_samples**2 * emd_seconds(n_states)
    is_cheap = seconds < CHEAP_SECONDS + CHEAP_SECONDS_PER_CELL * len(cells.samples)
    return DEFAULT_RESAMPLES if is_cheap and (settings.method, settings.transport) == ("pilot", "exact") else 0


def _resamples(cells: Cells, n_resamples: int, only_counts: bool, rng: np.random.Generator) -> Iterator[Cells]:
    """Resampled cohorts. Where only counts matter, several come at once, one under the other."""
    counts = cells.counts.to_numpy()
    sizes = counts.sum(axis=1)
    if only_counts:
        at_once = max(1, PAIRS_AT_ONCE // len(sizes) ** 2)
        for start in range(0, n_resamples, at_once):
            drawn = rng.multinomial(sizes, counts / sizes[:, None], (min(at_once, n_resamples - start), len(sizes)))
            yield replace(cells, counts=pd.DataFrame(np.concatenate(drawn), columns=cells.counts.columns))
        return
    order = np.argsort(cells.samples, kind="stable")
    for _ in range(n_resamples):
        drawn = order[np.repeat(sizes.cumsum() - sizes, sizes) + rng.integers(np.repeat(sizes, sizes))]
        yield _repeated(cells, np.bincount(drawn, minlength=len(order)))


def _repeated(cells: Cells, copies: np.ndarray) -> Cells:
    def open_expression() -> tuple[Blocks, np.ndarray, bool]:
        blocks, genes, is_counts = cells.open_expression()
        return blocks.select(copies), genes, is_counts

    counts = np.bincount(cells.groups, copies, cells.counts.size).astype(int).reshape(cells.counts.shape)
    labels = cells.samples.repeat(copies), cells.states.repeat(copies)
    return Cells(
        pd.DataFrame(counts, *cells.counts.axes), *labels, lambda: cells.embedding.select(copies), open_expression
    )
