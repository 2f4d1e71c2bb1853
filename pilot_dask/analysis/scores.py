"""How well distances between samples agree with a condition, and ranking methods by that."""

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.design import Adjustment, UntestableError, encode
from pilot_dask.analysis.distances import gower, nearest_neighbours
from pilot_dask.analysis.permanova import permanova
from pilot_dask.analysis.subgroups import cut_into, mean_silhouette
from pilot_dask.analysis.trajectory import ShapeChoice, fit_trajectory

SCORES = ["ari", "silhouette", "aucpr", "spearman", "knn_accuracy", "f_ratio"]


def adjusted_rand_index(counts: np.ndarray) -> float:
    """From the table that crosses two labellings."""
    both, rows, columns, total = (
        special.comb(each, 2).sum() for each in (counts, counts.sum(1), counts.sum(0), counts.sum())
    )
    chance = rows * columns / max(total, 1)
    return 1.0 if (rows + columns) / 2 == chance else float((both - chance) / ((rows + columns) / 2 - chance))


def score_distances(
    cloud: Cloud, condition: pd.Series, others: pd.DataFrame, has_control: bool, is_ordered: bool, shape: ShapeChoice
) -> dict[str, float]:
    """The condition's levels come control first. They give the number of classes and a direction, nothing else.

    AUCPR needs two levels or a control, and Spearman two levels or an order; without, they are NaN.
    """
    from sklearn.metrics import average_precision_score

    known = condition.notna().to_numpy()
    matrix, classes = cloud.distances[np.ix_(known, known)], condition.array.codes[known].astype(np.intp)
    n_classes = len(condition.cat.categories)
    groups = pd.Series(cut_into(cloud, n_classes), cloud.ids)
    time = fit_trajectory(cloud, shape).pseudotime[known]
    severity = pd.Series(classes if is_ordered else classes > 0, time.index).rank()
    spearman = time.rank().corr(severity)
    time = time if spearman >= 0 else 1 - time
    return {
        "ari": adjusted_rand_index(pd.crosstab(groups, condition).to_numpy()),
        "silhouette": mean_silhouette(matrix, classes),
        "aucpr": average_precision_score(classes > 0, time) if has_control or n_classes == 2 else np.nan,
        "spearman": abs(spearman) if is_ordered or n_classes == 2 else np.nan,
        "knn_accuracy": _knn_accuracy(matrix, classes),
        **_f_statistics(cloud.distances, condition, others),
    }


def friedman_ranks(scores: pd.DataFrame) -> pd.DataFrame:
    """For each score: the mean ranks, Friedman's test and Nemenyi's critical difference at 5%.

    Only methods that ran on every dataset with that score are ranked.
    """
    from scipy.stats import studentized_range

    tables = []
    for score in SCORES:
        values = scores.pivot(index="dataset", columns="method", values=score).dropna(how="all").dropna(axis=1)
        n, k = values.shape
        if n < 2 or k < 2:
            continue
        ranks = values.round(9).rank(axis=1, ascending=False)
        centred = ranks.to_numpy() - (k + 1) / 2
        statistic = (k - 1) * (centred.sum(axis=0) ** 2).sum() / ((centred**2).sum() or 1)
        reach = studentized_range.ppf(0.95, k, np.inf) * np.sqrt(k * (k + 1) / (12 * n))
        test = {
            "n_datasets": n,
            "statistic": statistic,
            "p": special.chdtrc(k - 1, statistic),
            "critical_difference": reach,
        }
        means = ranks.mean().sort_values()
        tables.append(pd.DataFrame({"score": score, "method": means.index, "mean_rank": means.to_numpy(), **test}))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _knn_accuracy(distances: np.ndarray, classes: np.ndarray) -> float:
    """Leave-one-out and balanced. Three neighbours of three classes go to the nearest."""
    votes = classes[nearest_neighbours(distances, min(3, len(classes) - 1))]
    guess = np.where(votes[:, -2] == votes[:, -1], votes[:, -1], votes[:, 0])
    return float(pd.Series(guess == classes).groupby(classes).mean().mean())


def _f_statistics(distances: np.ndarray, condition: pd.Series, others: pd.DataFrame) -> dict[str, float]:
    """PERMANOVA's F of the condition, and that over the largest F of another covariate."""
    gram, study = gower(distances), Adjustment(others[[]])

    def statistic(column: pd.Series) -> float:
        try:
            return permanova(gram, study.design(encode(column), str(column.name)), 0, 0).statistic
        except UntestableError:
            return np.nan

    own, rivals = statistic(condition), pd.Series([statistic(column) for _, column in others.items()], dtype=float)
    return {"f_condition": own, "f_ratio": own / rivals.max() if rivals.max() > 0 else np.nan}
