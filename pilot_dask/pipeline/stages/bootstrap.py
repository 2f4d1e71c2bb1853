"""How sure a sample's place is: resample its cells, and place it again on the frozen trajectory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.subgroups import nearest_subgroups
from pilot_dask.engine import Blocks, Engine
from pilot_dask.facts import Facts
from pilot_dask.options import Settings
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.method import Cells
from pilot_dask.samples.transport import emd_seconds

DEFAULT_RESAMPLES = 100
# About a third of a run, in seconds of one core: a part that is fixed, and a part for each cell.
CHEAP_SECONDS = 1.2
CHEAP_SECONDS_PER_CELL = 7e-7
PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Uncertainty:
    """Each sample's 90% interval of pseudotime, and the share of resamples that stay in its subgroup."""

    low: np.ndarray
    high: np.ndarray
    stability: np.ndarray


def bootstrap(comparison: Comparison, interpretation: Interpretation, workspace: Workspace) -> Part:
    settings = comparison.request.settings
    n_resamples = _default_resamples(comparison.cells, settings) if settings.bootstrap is None else settings.bootstrap
    if not n_resamples:
        return Part()

    def compute() -> Uncertainty:
        return _resample(comparison, interpretation, n_resamples, workspace.engine)

    depends = [interpretation.subgroups, interpretation.ordering, n_resamples]
    found = workspace.stage("bootstrap", depends, Uncertainty, compute).value
    pseudotime = interpretation.pseudotime.to_numpy()
    columns = {
        schema.PSEUDOTIME_LOW: np.minimum(found.low, pseudotime),
        schema.PSEUDOTIME_HIGH: np.maximum(found.high, pseudotime),
        schema.SUBGROUP_STABILITY: found.stability,
    }
    return Part(columns=columns, facts=Facts(n_resamples=n_resamples))


def _resample(comparison: Comparison, interpretation: Interpretation, n_resamples: int, engine: Engine) -> Uncertainty:
    request = comparison.request
    method, options = request.method, request.method_options
    cohort = comparison.measured.value
    n_samples = len(interpretation.roster.ids)
    trajectory = interpretation.ordering.value.trajectory(interpretation.roster.ids)
    subgroups = interpretation.subgroups.value.codes
    quiet = replace(engine, show_progress=False)
    rng = np.random.default_rng(request.settings.seed)

    times, stays = [], []
    with engine.progress("Bootstrap", n_resamples) as progress:
        for resampled in _resamples(comparison.cells, n_resamples, method.only_counts, rng):
            original = np.arange(len(resampled.counts)) % n_samples
            measures = method.measure(resampled, options, quiet, cohort.model).samples
            distances = method.compare(measures, cohort.samples, cohort.model, options, quiet)
            if interpretation.removal:
                distances = interpretation.removal.apply(distances, original)
            times.append(trajectory.place(distances)[1])
            # A resample is always near its own sample, which therefore has no vote.
            distances[np.arange(len(original)), original] = np.inf
            stays.append(nearest_subgroups(distances, subgroups) == subgroups[original])
            progress.advance(len(original) / n_samples)
    low, high = np.quantile(np.concatenate(times).reshape(-1, n_samples), [0.05, 0.95], axis=0, method="weibull")
    return Uncertainty(low, high, np.concatenate(stays).reshape(-1, n_samples).mean(axis=0))


def _default_resamples(cells: Cells, settings: Settings) -> int:
    n_samples, n_states = cells.counts.shape
    seconds = DEFAULT_RESAMPLES * n_samples**2 * emd_seconds(n_states)
    is_cheap = seconds < CHEAP_SECONDS + CHEAP_SECONDS_PER_CELL * len(cells.samples)
    is_exact_pilot = settings.method == "pilot" and settings.transport == "exact"
    return DEFAULT_RESAMPLES if is_cheap and is_exact_pilot else 0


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
    # With the cells in order of their sample, each draws one of its own sample's places.
    by_sample = np.argsort(cells.samples, kind="stable")
    first_place = np.repeat(sizes.cumsum() - sizes, sizes)
    n_places = np.repeat(sizes, sizes)
    for _ in range(n_resamples):
        drawn = by_sample[first_place + rng.integers(n_places)]
        yield _repeated(cells, np.bincount(drawn, minlength=len(by_sample)))


def _repeated(cells: Cells, copies: np.ndarray) -> Cells:
    def open_expression() -> tuple[Blocks, np.ndarray, bool]:
        blocks, genes, is_counts = cells.open_expression()
        return blocks.select(copies), genes, is_counts

    counts = np.bincount(cells.groups, copies, cells.counts.size).astype(int).reshape(cells.counts.shape)
    return Cells(
        pd.DataFrame(counts, cells.counts.index, cells.counts.columns),
        cells.samples.repeat(copies),
        cells.states.repeat(copies),
        lambda: cells.embedding.select(copies),
        open_expression,
    )
