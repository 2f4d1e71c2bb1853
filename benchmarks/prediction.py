"""Prediction on the panel beside two usual models, on random labels, and its speed beside scikit-learn's."""

import numpy as np
import pandas as pd
from sklearn import ensemble, kernel_ridge, linear_model, metrics, model_selection

import pilot_dask
from benchmarks.common import ENGINE, HERE, SHARED, ratio, table, timed, verdict
from pilot_dask.analysis.prediction.features import kernel_map
from pilot_dask.analysis.prediction.folds import default_repeats, stratified_folds
from pilot_dask.analysis.prediction.targets import Classes
from pilot_dask.analysis.prediction.validation import Labelled, cross_validate, fold_learners
from pilot_dask.options import AtlasOptions, ComparisonOptions
from pilot_dask.pipeline.commands.run import distances
from pilot_dask.pipeline.stages.datasets import list_datasets

FEWEST_PATIENTS = 12


def cohorts():
    """Each cohort's distances, counts, classes and patients."""
    for each in list_datasets(HERE / "datasets.toml", AtlasOptions(), ComparisonOptions()):
        options = each.atlas_options.changed() | each.options.changed()
        results = distances(each.source, client=ENGINE, **options)
        obs, study = results.samples.obs, results.study
        patients = np.arange(len(obs)) if study.subject is None else obs[study.subject].array.codes.astype(int)
        if patients.max() + 1 >= FEWEST_PATIENTS:
            classes = obs[study.condition].array.codes.astype(int)
            yield each.name, results.distances.to_numpy(), results.samples.layers["counts"], classes, patients


def deal(classes, patients, seed=0):
    rng = np.random.default_rng(seed)
    n_repeats = default_repeats(patients.max() + 1)
    return np.array([stratified_folds(classes[:, None], patients, 5, rng) for _ in range(n_repeats)])


def ours(matrix, classes, patients, folds, n_shuffles, seed=0):
    kernel = kernel_map(matrix)
    features = kernel.features(matrix[:, kernel.anchors])
    labelled = Labelled(Classes(classes, classes.max() + 1), patients, np.zeros_like(patients))
    return cross_validate(
        fold_learners(features, patients, folds, ENGINE), features, labelled, n_shuffles, seed, ENGINE
    )


def auc_of(model, x, classes, folds):
    probabilities = np.zeros((len(x), classes.max() + 1))
    for repeat in folds:
        for fold in range(5):
            model.fit(x[repeat != fold], classes[repeat != fold])
            probabilities[np.ix_(repeat == fold, model.classes_)] += model.predict_proba(x[repeat == fold])
    return np.mean([metrics.roc_auc_score(classes == code, each) for code, each in enumerate(probabilities.T)])


def quality(panel):
    rows = []
    for name, matrix, counts, classes, patients in panel:
        folds = deal(classes, patients)
        logs = np.log(counts + 0.5)
        logistic = linear_model.LogisticRegression(max_iter=1_000)
        forest = ensemble.RandomForestClassifier(100, random_state=0)
        rows.append(
            [
                auc_of(logistic, logs - logs.mean(axis=1, keepdims=True), classes, folds),
                auc_of(forest, counts / counts.sum(axis=1, keepdims=True), classes, folds),
                ours(matrix, classes, patients, folds, 19).metrics["value"][0],
            ]
        )
        yield name, int(patients.max() + 1), *rows[-1]
    logistic, forest, own = np.mean(rows, axis=0)
    yield "Mean", "", logistic, forest, verdict(f"{own:.3f}", 0.85, own >= max(0.85, logistic, forest))


def nulls(panel, n_cohorts):
    """Each patient gets a random label, a third of them the one class."""
    for kind, has_repeats in (("One sample each", False), ("Repeated samples", True)):
        found, rng = [], np.random.default_rng(0)
        small = [each for each in panel if len(each[4]) < 200 and (len(each[4]) > each[4].max() + 1) == has_repeats]
        for seed in range(n_cohorts):
            _, matrix, _, _, patients = small[seed % len(small)]
            classes = (rng.permutation(patients.max() + 1) % 3 == 0).astype(int)[patients]
            found.append(ours(matrix, classes, patients, deal(classes, patients, seed)[:3], 99, seed))
        auc = np.mean([each.metrics["value"][0] for each in found])
        rate = np.mean([each.beats_chance for each in found])
        judged_auc = verdict(f"{auc:.3f}", "0.47 to 0.53", 0.47 <= auc <= 0.53)
        yield kind, n_cohorts, judged_auc, verdict(f"{rate:.1%}", "7.5%", rate <= 0.075)


def leukaemia():
    """Trained on the paper's training patients, and tested on its validation patients."""
    atlas = SHARED / "data/atlases/good_ball_cytof.h5ad"
    model = pilot_dask.predict(atlas, target="relapse", sample_key="patient", subset="cohort=Training", client=ENGINE)
    placed = pilot_dask.project(model, atlas, subset="cohort=Validation", client=ENGINE)
    obs, predictions = placed.samples.obs, placed.tables["predictions"]
    relapsed = (obs["relapse"] == "Yes").to_numpy()
    for name, risk, called in (
        ("The paper's `ddpr_risk`", obs["ddpr_risk"] == "High", obs["ddpr_risk"] == "High"),
        ("Ours", predictions["score_Yes"], predictions["predicted"] == "Yes"),
    ):
        yield name, metrics.roc_auc_score(relapsed, risk), f"{(called.to_numpy() == relapsed).sum()} of {len(obs)}"


def speed(n_samples, n_shuffles):
    """scikit-learn is spared our choice of the penalty, the calibration and the interval."""
    rng = np.random.default_rng(0)
    classes, patients = np.arange(n_samples) % 2, np.arange(n_samples)
    points = rng.normal(size=(n_samples, 30)) + 0.4 * classes[:, None]
    matrix = metrics.pairwise_distances(points)
    folds = deal(classes, patients)
    own, found = timed(lambda: ours(matrix, classes, patients, folds, n_shuffles), 2)

    splits = [(np.flatnonzero(each != fold), np.flatnonzero(each == fold)) for each in folds for fold in range(5)]
    model, kernel = kernel_ridge.KernelRidge(kernel="precomputed"), np.exp(-(matrix**2) / (matrix**2).mean())
    options = {"cv": splits, "scoring": metrics.make_scorer(metrics.roc_auc_score), "n_jobs": ENGINE.threads}
    theirs, (auc, _, p) = timed(
        lambda: model_selection.permutation_test_score(
            model, kernel, classes - 0.5 > 0, n_permutations=n_shuffles, **options
        )
    )
    row = pd.Series(found.metrics.iloc[0])
    assert abs(row["value"] - auc) < 0.06 and abs(row["p"] - p) < 0.02
    return n_samples, n_shuffles, theirs, own, ratio(theirs, own, 20)


def run(quick):
    header = ["Samples", "Shuffles", "scikit-learn, s", "Ours, s", "Ratio (target)"]
    table("Prediction with its p-value", header, [speed(60, 199)] if quick else [speed(60, 999), speed(600, 999)])
    if SHARED.is_dir() and not quick:
        panel = list(cohorts())
        table("Held-out AUC", ["Cohort", "Patients", "Logistic regression", "Random forest", "Ours"], quality(panel))
        table("Random labels", ["Cohorts with", "Tried", "Mean AUC", "`found` (at most)"], nulls(panel, 400))
        table("Relapse in the validation patients", ["Model", "AUC", "Called rightly"], leukaemia())
