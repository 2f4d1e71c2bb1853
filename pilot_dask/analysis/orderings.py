"""Orderings of the samples that a gene did not shape, against which its trend can be tested.

A pseudotime that was learnt from expression follows every gene a little, in all states at once, since a patient's
genes move alike in all of them. So the samples are ordered again: by their cell types alone, or by the other genes.
"""

import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pilot_dask.analysis.adjustment import encode
from pilot_dask.analysis.distances import correlation, ranks
from pilot_dask.analysis.pseudobulk import deviations
from pilot_dask.cells.profiles import Profile, Reading
from pilot_dask.views import leading_axes

N_FOLDS = 5
# A few features, such as the sizes of one object, are too alike to stand in for each other.
FEWEST_GENES = 50
MOST_GENES = 1_000
# Samples differ beyond the chance of which cells were caught, if that is at most a third of the variance in a tenth
# of the genes.
MOSTLY_REAL = 2 / 3
TELLING_QUANTILE = 0.9
# Composition is preferred, as it shares nothing with any gene, if it agrees this well with the pseudotime.
GOOD_AGREEMENT = 0.8

Source = Literal["pseudotime", "composition", "other genes"]


@dataclass(frozen=True)
class Orderings:
    """A pseudotime for each fold of the genes, or one for all.

    Attributes
    ----------
    source
        What they were learnt from. `pseudotime` is the run's own, where no gene shaped that.
    times
        Folds x samples.
    folds
        The fold of each of the matrix's columns.
    agreement
        Their mean Spearman correlation with the run's pseudotime.
    """

    source: Source
    times: np.ndarray
    folds: np.ndarray
    agreement: float = 1.0

    def each(self, genes: np.ndarray) -> Iterator[tuple[pd.Series, np.ndarray]]:
        """Each ordering, with the mask of the `genes` that it can test."""
        for fold in np.unique(self.folds[genes]):
            yield pd.Series(self.times[fold]), self.folds[genes] == fold


@dataclass(frozen=True)
class RunOrdering:
    """A run's pseudotime, and what there is to order its samples without a gene.

    Attributes
    ----------
    is_from_expression
        Whether the genes shaped it, through the distances or through computed states.
    composition
        Samples x annotated types, if there are several.
    is_above_noise
        Whether it is more than the chance of which cells were caught. That chance moves many genes together, so
        that the other genes would repeat it.
    removed
        The covariate that was taken out of the distances.
    """

    pseudotime: pd.Series
    is_from_expression: bool
    composition: np.ndarray | None = None
    is_above_noise: bool = False
    removed: pd.Series | None = None


def independent_orderings(
    everyone: Profile, reading: Reading, names: Collection[str], trajectory: RunOrdering
) -> Orderings | None:
    """From the profile of all cells and the `names` of the matrix's columns. None if there is no such ordering."""
    one_fold = np.zeros(len(names), int)
    if not trajectory.is_from_expression:
        return Orderings("pseudotime", trajectory.pseudotime.to_numpy(float)[None], one_fold)

    found = []
    shares = np.zeros((len(trajectory.pseudotime), 0))
    if trajectory.composition is not None:
        shares = _as_view(_log_ratios(trajectory.composition), trajectory.removed)
        found.append(_orderings("composition", [shares], one_fold, trajectory.pseudotime))
        if found[0].agreement >= GOOD_AGREEMENT:
            return found[0]

    genes, values = _telling_genes(everyone, reading, trajectory.is_above_noise)
    if len(genes) >= N_FOLDS:
        # By name, so that the order of the columns changes nothing.
        folds = np.array([zlib.crc32(name.encode()) % N_FOLDS for name in names])
        views = [_as_view(values[:, folds[genes] != fold], trajectory.removed) for fold in range(N_FOLDS)]
        found.append(_orderings("other genes", views, folds, trajectory.pseudotime))
        if shares.size:
            joined = [np.hstack([shares, view]) for view in views]
            found.append(_orderings("other genes", joined, folds, trajectory.pseudotime))
    return max(found, key=lambda each: each.agreement, default=None)


def _log_ratios(counts: np.ndarray) -> np.ndarray:
    sizes = counts.sum(axis=1, keepdims=True)
    logs = np.log(counts / np.maximum(sizes, 1) + 0.5 / np.median(sizes))
    return logs - logs.mean(axis=1, keepdims=True)


def _telling_genes(everyone: Profile, reading: Reading, is_above_noise: bool) -> tuple[np.ndarray, np.ndarray]:
    """The genes that differ most between samples, beside their noise; and their values, each scaled by that share.

    There are none in a small panel, or where neither the trajectory nor the genes are above the noise.
    """
    nothing = everyone.genes[:0], everyone.sums[:, :0]
    if len(everyone.genes) < FEWEST_GENES:
        return nothing
    found = deviations(everyone, reading, everyone.exposure > 0)
    variance = found.values.var(axis=0)
    reliability = 1 - np.divide(found.noise.mean(axis=0), variance, out=np.ones(len(variance)), where=variance > 0)
    if not is_above_noise and np.quantile(reliability, TELLING_QUANTILE) < MOSTLY_REAL:
        return nothing
    chosen = np.argsort(-reliability, kind="stable")[: min(MOST_GENES, np.sum(reliability > 0))]
    return everyone.genes[chosen], found.values[:, chosen] * reliability[chosen] / np.sqrt(variance[chosen])


def _as_view(values: np.ndarray, removed: pd.Series | None) -> np.ndarray:
    """Centred, free of the removed covariate, and with a total variance of 1."""
    values = values - values.mean(axis=0)
    if removed is not None:
        columns = encode(removed)
        columns = (columns - columns.mean()).fillna(0).to_numpy()
        values -= columns @ np.linalg.lstsq(columns, values)[0]
    return values / (np.linalg.norm(values) or 1)


def _orderings(source: Source, views: list[np.ndarray], folds: np.ndarray, pseudotime: pd.Series) -> Orderings:
    """Each view's first principal component orders the samples, which then take the pseudotime's values in turn."""
    steps = np.sort(pseudotime.to_numpy(float))
    own_ranks = ranks(pseudotime.to_numpy(float))
    times = []
    agreements = []
    for view in views:
        scores = (view @ leading_axes(view, 1)).sum(axis=1)
        places = ranks(scores.round(12))
        spearman = correlation(places, own_ranks)
        if spearman < 0:
            places = len(steps) - 1 - places
        times.append(np.interp(places, np.arange(len(steps)), steps))
        agreements.append(abs(spearman))
    return Orderings(source, np.array(times), folds, float(np.mean(agreements)))
