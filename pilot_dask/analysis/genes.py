"""Every test of one pool's genes, from its profile; and the tables of all pools together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.differential import Contrasts, against_peers
from pilot_dask.analysis.gene_trends import TrendTest, pool_trends, specificity
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.analysis.orderings import Orderings
from pilot_dask.analysis.p_values import benjamini_hochberg, with_p_values
from pilot_dask.analysis.pseudobulk import levels, usable_samples
from pilot_dask.cells.profiles import Profile, Reading

TRENDS = "trends"
SPECIFICITY = "specificity"
EXPRESSION = "expression"
N_PLOTTED = 6
# A table starts with those of these columns that it has.
LEADING = ["state", "contrast", "feature", "log2_fc", "low", "high", "t", "model", "r2", "p", "p_adj", "p_descriptive"]
# How many of the samples' values are kept, over all states, for looking genes up.
MOST_VALUES = 2**25


@dataclass(frozen=True)
class GeneStudy:
    """What is asked of every pool. `most_genes` bounds the genes whose values it returns."""

    reading: Reading
    adjustment: Adjustment
    pseudotime: pd.Series | None
    hypotheses: Sequence[Hypothesis] = ()
    with_specificity: bool = False
    most_genes: int = MOST_VALUES


@dataclass(frozen=True)
class PoolGenes:
    """What was found in one pool.

    Attributes
    ----------
    tables
        By kind of test. Each `feature` is a column of the matrix, and `p` is not yet adjusted.
    untested
        The main tests that could not be made.
    values
        Samples x the columns of the strongest genes, in the units of their curves. NaN for too few cells.
    """

    tables: Mapping[str, pd.DataFrame]
    untested: Sequence[str]
    values: pd.DataFrame
    n_incomplete: int

    @property
    def has_values(self) -> np.ndarray:
        """Which samples have enough cells."""
        return self.values.notna().any(axis=1).to_numpy()


def analyse_pool(profile: Profile, name: str, study: GeneStudy, orderings: Orderings | None) -> PoolGenes:
    reading = study.reading
    if not len(profile.genes):
        return PoolGenes({}, ["genes"], pd.DataFrame(), profile.n_incomplete)
    found: dict[str, list[pd.DataFrame]] = {}
    untested = []

    def attempt(kind: str, test: Callable[[], pd.DataFrame], label: str | None = None) -> None:
        """A test that cannot be made is listed as untested if it has a `label`."""
        try:
            table = test().assign(state=name)
        except UntestableError:
            if label is not None:
                untested.append(label)
        else:
            found.setdefault(kind, []).append(table)

    contrasts = Contrasts(profile, reading)
    for hypothesis in study.hypotheses:
        is_main = hypothesis.name != schema.SUBGROUP
        attempt(EXPRESSION, partial(contrasts.test, hypothesis), hypothesis.label if is_main else None)
    # It holds several copies of the sums.
    del contrasts
    if profile.peers is not None:
        attempt(EXPRESSION, partial(against_peers, profile, name, study.adjustment.subjects, reading))

    along = None if study.pseudotime is None else TrendTest(study.pseudotime, study.adjustment, orderings)
    if along is not None and study.with_specificity and profile.others is not None:
        attempt(SPECIFICITY, partial(specificity, profile, reading, along))
    values = levels(profile, reading, usable_samples(profile, reading))
    if along is not None:
        attempt(TRENDS, partial(pool_trends, profile, values, reading, along), TRENDS)

    tables = {kind: pd.concat(parts, ignore_index=True) for kind, parts in found.items()}
    strongest = _strongest(list(tables.values()), study.most_genes)
    kept = values.of_genes(np.searchsorted(profile.genes, strongest)).with_gaps().astype(np.float32)
    return PoolGenes(tables, untested, pd.DataFrame(kept, columns=strongest), profile.n_incomplete)


def gathered(pools: Mapping[str, PoolGenes], kind: str) -> pd.DataFrame | None:
    """One kind of test in all pools, strongest first, with one correction over all pools of a contrast."""
    parts = [pool.tables[kind] for pool in pools.values() if kind in pool.tables]
    return corrected(pd.concat(parts, ignore_index=True)) if parts else None


def corrected(table: pd.DataFrame) -> pd.DataFrame:
    """From `p` and `is_circular` to `p`, `p_adj` and `p_descriptive`."""
    families = table.groupby([name for name in ("is_circular", "contrast") if name in table], sort=False)
    parts = [with_p_values(rows, rows["p"].to_numpy(), is_circular) for (is_circular, *_), rows in families]
    if "p_without_one" in table:
        parts = [_adjusted_without_one(rows) for rows in parts]
    table = pd.concat(parts).sort_index().sort_values(["p", "p_descriptive"], kind="stable", ignore_index=True)
    first = [name for name in LEADING if name in table]
    return table[[*first, *table.columns.drop([*first, "is_circular"])]]


def _adjusted_without_one(rows: pd.DataFrame) -> pd.DataFrame:
    """Whole samples are adjusted apart here. What they owe to the proportions would ease the states' threshold."""
    families = rows["p_without_one"].where(rows["p"].notna()).groupby(rows["state"] == schema.ALL_CELLS)
    adjusted = families.transform(benjamini_hochberg)
    return rows.drop(columns="p_without_one").assign(p_adj_without_one=adjusted)


def plotted_points(trends: pd.DataFrame, pools: Mapping[str, PoolGenes], ids: pd.Index) -> pd.DataFrame:
    """The samples' values behind the strongest trends of each pool."""
    points = []
    for state, rows in trends.groupby("state", sort=False):
        top = pools[state].values.set_axis(ids).reindex(columns=rows["feature"].head(N_PLOTTED)).astype(float)
        long = top.rename_axis("sample").melt(var_name="feature", value_name="mean", ignore_index=False)
        points.append(long.dropna().reset_index().assign(state=state))
    return pd.concat(points, ignore_index=True).astype({"feature": int})[["state", "feature", "sample", "mean"]]


def stored_values(pools: Mapping[str, PoolGenes], n_samples: int, study: GeneStudy) -> tuple[np.ndarray, np.ndarray]:
    """Pools x samples x the strongest genes, and those genes' columns."""
    genes = np.sort(_strongest([table for pool in pools.values() for table in pool.tables.values()], study.most_genes))
    # Logarithms need few digits, but measurements come in any unit.
    dtype = np.float16 if study.reading.is_tallied else np.float32
    values: np.ndarray = np.empty((len(pools), n_samples, len(genes)), dtype)
    for at, pool in enumerate(pools.values()):
        values[at] = pool.values.reindex(index=range(n_samples), columns=genes)
    return values, genes


def with_values(pool: PoolGenes, trends: pd.DataFrame, values: pd.DataFrame) -> PoolGenes:
    """The pool with other curves, and with the samples' values that belong to those."""
    kept = pool.values.copy()
    kept.update(values.astype(np.float32))
    return replace(pool, tables={**pool.tables, TRENDS: trends}, values=kept)


def _strongest(tables: Sequence[pd.DataFrame], n_genes: int) -> np.ndarray:
    """The features with the best ranks in any of the tables."""
    if not tables:
        return np.zeros(0, int)
    ranks = pd.concat([table["p"].rank(method="first").set_axis(table["feature"]) for table in tables])
    return ranks.groupby(level=0).min().nsmallest(n_genes).index.to_numpy()
