import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, silhouette_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import pilot_dask
from pilot_dask.analysis.scores import SCORES, friedman_ranks, mean_ranks, neighbour_scores


def counts_with(effects, rng):
    shares = np.exp(effects + rng.normal(0, 0.1, effects.shape))
    counts = rng.multinomial(2_000, shares / shares.sum(axis=1, keepdims=True))
    return pd.DataFrame(counts).rename(index="s{}".format, columns="t{}".format)


def scores_of(counts, columns, **options):
    sheet = pd.DataFrame({"sample": counts.index, **columns})
    results = pilot_dask.evaluate(counts, ["multiview", "clr"], samples=sheet, condition_key="condition", **options)
    return results.tables["scores"].set_index("method")


def test_neighbour_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    patients = np.arange(45) // 3
    classes = (patients < 5).astype(int)
    points = rng.normal(size=(45, 3)) + classes[:, None]
    distances = cdist(points, points)
    found = neighbour_scores(distances, classes, patients)
    guesses = cross_val_predict(KNeighborsClassifier(3), points, classes, groups=patients, cv=LeaveOneGroupOut())
    assert found["knn_accuracy"] == pytest.approx(balanced_accuracy_score(classes, guesses))
    alone = neighbour_scores(distances, classes, np.arange(45))
    assert alone["silhouette"] == pytest.approx(silhouette_score(points, classes))

    tied = distances.round()
    each = [
        roc_auc_score((classes != classes[at])[patients != own], tied[at, patients != own])
        for at, own in enumerate(patients)
    ]
    expected = pd.Series(each).groupby(classes).mean().mean()
    assert neighbour_scores(tied, classes, patients)["separation"] == pytest.approx(expected)


def test_a_coin_flip_for_each_patient_scores_as_chance():
    rng = np.random.default_rng(0)
    patients = np.arange(240) // 4
    counts = counts_with(rng.normal(size=(60, 12))[patients], rng)
    columns = {"patient": [f"p{each}" for each in patients], "condition": np.array(["a", "b"])[patients % 2]}
    assert (scores_of(counts, columns)["knn_accuracy"] > 0.95).all()
    honest = scores_of(counts, columns, subject_key="patient")
    assert (honest["knn_accuracy"] < 0.68).all() and (honest["f_condition"] < 2).all()
    assert honest["separation"].to_numpy() == pytest.approx(0.5, abs=0.04)


def test_what_is_adjusted_for_earns_no_score():
    rng = np.random.default_rng(0)
    is_case = np.arange(80) % 2
    batch = np.where(rng.random(80) < 0.15, 1 - is_case, is_case)
    counts = counts_with(batch[:, None] * rng.normal(size=12), rng)
    columns = {"batch": np.array(["x", "y"])[batch], "condition": np.array(["a", "b"])[is_case]}
    assert (scores_of(counts, columns)["separation"] > 0.7).all()
    assert (scores_of(counts, columns, adjust="batch")["separation"] < 0.55).all()


def test_a_number_is_scored_along_its_values():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 40)
    found = scores_of(counts_with(age[:, None] / 50 * rng.normal(size=12), rng), {"condition": age})
    assert (found["spearman"] > 0.95).all() and (found["separation"] > 0.8).all()


def test_ranks_run_over_all_scores():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.random((18, len(SCORES))), columns=SCORES)
    scores = scores.assign(dataset=np.arange(18) // 3, method=list("abc") * 6, aucpr=np.nan)
    scores["mean_rank"] = mean_ranks(scores)
    expected = stats.rankdata(-scores[SCORES].dropna(axis=1).iloc[:3], axis=0).mean(axis=1)
    np.testing.assert_allclose(scores["mean_rank"][:3], expected)
    ranks = friedman_ranks(scores).groupby("score").first()
    for score, column in (("all", "mean_rank"), ("separation", "separation")):
        assert ranks.loc[score, "p"] == pytest.approx(
            stats.friedmanchisquare(*scores[column].to_numpy().reshape(6, 3).T).pvalue
        )
