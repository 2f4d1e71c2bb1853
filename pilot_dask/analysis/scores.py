"""How well distances between samples agree with a condition, and ranking methods by that.

A patient's samples resemble each other whatever the condition, so no score counts them as each other's neighbours.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.associations import is_testable
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.geometry import geometry_of
from pilot_dask.analysis.subgroups import cut_into
from pilot_dask.analysis.trajectory import ShapeChoice, fit_trajectory
from pilot_dask.labels import is_categorical

SCORES = ["separation", "knn_accuracy", "silhouette", "ari", "pseudotime_eta", "aucpr", "spearman", "f_ratio"]
ALL_SCORES = "all"
# Scores that agree to this many decimals tie.
TIE_DECIMALS = 9
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Truth:
    """What the distances are scored against: a number, or levels with the control first.

    The condition gives the number of classes and a direction, and nothing else.
    """

    condition: pd.Series
    has_control: bool
    is_ordered: bool

    @property
    def classes(self) -> np.ndarray:
        """Each sample's level, or -1. A number has two: up to its median, and above."""
        if is_categorical(self.condition):
            return self.condition.array.codes.astype(np.intp)
        values = self.condition.to_numpy(float)
        median = np.nanmedian(values)
        is_high = values > median if median < np.nanmax(values) else values >= median
        return np.where(np.isnan(values), -1, is_high)

    @property
    def severity(self) -> np.ndarray:
        """What pseudotime should rise with."""
        if not is_categorical(self.condition):
            return self.condition.to_numpy(float)
        return self.classes if self.is_ordered else np.minimum(self.classes, 1)


def neighbour_scores(distances: np.ndarray, classes: np.ndarray, patients: np.ndarray) -> dict[str, float]:
    """The scores that ask whether a sample lies among its own class. A class of -1 takes no part."""
    rows = np.flatnonzero(classes >= 0)
    scores = np.full((len(rows), 3), np.nan)
    for at, row in enumerate(rows):
        others = rows[patients[rows] != patients[row]]
        if len(others):
            scores[at] = _scores_of_one(distances[row, others], classes[others], classes[row])
    by_sample = pd.DataFrame(scores, columns=["separation", "knn_accuracy", "silhouette"])
    by_class = by_sample.groupby(classes[rows]).mean().mean()
    return {**by_class[["separation", "knn_accuracy"]], "silhouette": by_sample["silhouette"].mean()}


def structure_scores(cloud: Cloud, truth: Truth, shape: ShapeChoice) -> dict[str, float]:
    """The scores of the groups and the trajectory that are found without the condition.

    AUCPR needs two classes or a control, and Spearman two classes or an order; without, they are NaN.
    """
    from sklearn.metrics import average_precision_score

    is_known = truth.classes >= 0
    classes = truth.classes[is_known]
    n_classes = len(np.unique(classes))
    groups = cut_into(cloud, n_classes)[is_known]
    ranks = pd.Series(fit_trajectory(cloud, shape).pseudotime.to_numpy()[is_known]).rank()
    spearman = ranks.corr(pd.Series(truth.severity[is_known]).rank()) if ranks.var() > 0 else 0.0
    rising = ranks if spearman >= 0 else -ranks
    # The root of Kruskal and Wallis's H over its largest value.
    eta = np.sqrt(ranks.groupby(classes).transform("mean").var() / (ranks.var() or 1))
    return {
        "ari": adjusted_rand_index(pd.crosstab(groups, classes).to_numpy()),
        "pseudotime_eta": eta,
        "aucpr": average_precision_score(classes > 0, rising) if truth.has_control or n_classes == 2 else np.nan,
        "spearman": abs(spearman) if truth.is_ordered or n_classes == 2 else np.nan,
    }


def f_scores(
    distances: np.ndarray, condition: pd.Series, others: pd.DataFrame, adjustment: Adjustment
) -> dict[str, float]:
    """PERMANOVA's F of the condition, and that over the largest F of another covariate."""
    geometry = geometry_of(distances)

    def f_of(column: pd.Series) -> float:
        try:
            design = adjustment.design(encode(column), str(column.name))
        except UntestableError:
            return np.nan
        return geometry.permanova(design, permutations=0, seed=0).statistic

    own = f_of(condition)
    rival = pd.Series([f_of(column) for _, column in others.items() if is_testable(column)], dtype=float).max()
    return {"f_condition": own, "f_ratio": own / rival if rival > 0 else np.nan}


def adjusted_rand_index(counts: np.ndarray) -> float:
    """From the table that crosses two labellings."""

    def n_pairs(sizes: np.ndarray) -> float:
        return special.comb(sizes, 2).sum()

    in_rows = n_pairs(counts.sum(axis=1))
    in_columns = n_pairs(counts.sum(axis=0))
    by_chance = in_rows * in_columns / max(n_pairs(counts.sum()), 1)
    at_best = (in_rows + in_columns) / 2
    return 1.0 if at_best == by_chance else float((n_pairs(counts) - by_chance) / (at_best - by_chance))


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """Each row's rank among the methods of its dataset, on average over the scores that apply. 1 is the best."""
    return scores[SCORES].round(TIE_DECIMALS).groupby(scores["dataset"]).rank(ascending=False).mean(axis=1)


def friedman_ranks(scores: pd.DataFrame) -> pd.DataFrame:
    """For all scores together, and for each: the mean ranks, Friedman's test and Nemenyi's critical difference.

    Only methods that ran on every dataset with that score are ranked.
    """
    everywhere = scores.dropna(subset="mean_rank").groupby("method")["dataset"].nunique()
    shared = scores[scores["method"].map(everywhere) == everywhere.max()]
    scores = scores.assign(**{ALL_SCORES: -mean_ranks(shared)})
    tables = []
    for score in (ALL_SCORES, *SCORES):
        values = scores.pivot(index="dataset", columns="method", values=score).dropna(how="all").dropna(axis=1)
        if min(values.shape) > 1:
            tables.append(_friedman(values).assign(score=score))
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    return table[["score", *table.columns.drop("score")]]


def _friedman(values: pd.DataFrame) -> pd.DataFrame:
    """`values` are datasets x methods, the higher the better."""
    from scipy.stats import studentized_range

    n_datasets, n_methods = values.shape
    ranks = values.round(TIE_DECIMALS).rank(axis=1, ascending=False)
    centred = ranks.to_numpy() - (n_methods + 1) / 2
    statistic = (n_methods - 1) * (centred.sum(axis=0) ** 2).sum() / ((centred**2).sum() or 1)
    standard_error = np.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets))
    means = ranks.mean().sort_values(kind="stable")
    columns = {
        "method": means.index,
        "mean_rank": means.to_numpy(),
        "n_datasets": n_datasets,
        "statistic": statistic,
        "p": special.chdtrc(n_methods - 1, statistic),
        "critical_difference": studentized_range.ppf(CONFIDENCE, n_methods, np.inf) * standard_error,
    }
    return pd.DataFrame(columns)


def _scores_of_one(distances: np.ndarray, classes: np.ndarray, own_class: int) -> tuple[float, float, float]:
    """A sample's separation, whether its neighbours vote for its class, and its silhouette."""
    order = np.argsort(distances, kind="stable")
    distances, classes = distances[order], classes[order]
    # Of three neighbours, the second and the third can only outvote the first together.
    vote = classes[1] if len(classes) > 2 and classes[1] == classes[2] else classes[0]
    is_own = classes == own_class
    if is_own.all() or not is_own.any():
        return np.nan, vote == own_class, 0.0

    own, foreign = distances[is_own], distances[~is_own]
    # Ties count half.
    n_nearer = (np.searchsorted(own, foreign, "left") + np.searchsorted(own, foreign, "right")) / 2
    sizes = np.bincount(classes[~is_own])
    nearest_class = (np.bincount(classes[~is_own], foreign)[sizes > 0] / sizes[sizes > 0]).min()
    silhouette = (nearest_class - own.mean()) / (max(nearest_class, own.mean()) or 1)
    return n_nearer.mean() / len(own), vote == own_class, silhouette
