"""Each sample's value of a gene or feature in a state, as far as the results hold them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.curves import units
from pilot_dask.facts import ExpressionFacts
from pilot_dask.io.results import Results
from pilot_dask.report.reading import has_table, stored_table
from pilot_dask.schema import models, tables


@dataclass(frozen=True)
class SampleValues:
    """`values` has a row for each state and feature in `rows`, and a column for each sample."""

    rows: pd.MultiIndex
    values: np.ndarray
    label: str

    def of(self, state: str, feature: str) -> np.ndarray:
        """NaN where the results do not hold it."""
        [at] = self.rows.get_indexer([(state, feature)])
        return self.values[at].astype(float) if at >= 0 else np.full(self.values.shape[1], np.nan)


def lookup_values(results: Results) -> SampleValues:
    """Those of `genes` if it has run, else those of the features."""
    has_genes = has_table(results, tables.GENE_TRENDS) or has_table(results, tables.DIFFERENTIAL_EXPRESSION)
    return gene_values(results) if has_genes else feature_values(results)


def gene_values(results: Results) -> SampleValues:
    stored = models.GENES.read(results.model)
    label = _units(results.facts.genes)
    if not stored:
        # Results of format 1 hold only those behind the strongest trends.
        return _from_frames(results, _trend_points(results, tables.GENE_TREND_POINTS), label)
    states, genes = np.nonzero(~np.isnan(stored["values"]).all(axis=1))
    rows = pd.MultiIndex([stored["states"].astype(object), stored["features"].astype(object)], [states, genes])
    return SampleValues(rows, stored["values"][states, :, genes], label)


def feature_values(results: Results) -> SampleValues:
    frames = _trend_points(results, tables.FEATURE_TREND_POINTS)
    if has_table(results, tables.FEATURE_MEANS):
        table = stored_table(results, tables.FEATURE_MEANS)
        means = table.iloc[:, 1:].set_axis(table.iloc[:, 0]).T
        frames.append(pd.concat({schema.ALL_CELLS: means}))
    return _from_frames(results, frames, _units(results.facts.features))


def _units(facts: ExpressionFacts | None) -> str:
    return "mean" if facts is None else units(facts.scale, facts.is_wide)


def _trend_points(results: Results, name: str) -> list[pd.DataFrame]:
    if not has_table(results, name):
        return []
    points = stored_table(results, name).drop_duplicates(["state", "feature", "sample"])
    return [points.pivot(index=["state", "feature"], columns="sample", values="mean")]


def _from_frames(results: Results, frames: list[pd.DataFrame], label: str) -> SampleValues:
    samples = pd.Index([]) if results.samples is None else results.samples.obs_names
    if not frames:
        return SampleValues(pd.MultiIndex.from_arrays([[], []]), np.empty((0, len(samples))), label)
    joined = pd.concat([frame.reindex(columns=samples) for frame in frames])
    joined = joined[~joined.index.duplicated()]
    return SampleValues(joined.index, joined.to_numpy(float), label)
