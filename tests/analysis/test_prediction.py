"""The parts of prediction, against scikit-learn, statsmodels and brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import kernel_ridge, linear_model, metrics, preprocessing
from statsmodels.duration.hazard_regression import PHReg

from pilot_dask.analysis.prediction import folds, ridge, validation
from pilot_dask.analysis.prediction.features import kernel_map
from pilot_dask.analysis.prediction.targets import Classes, Number, Predictions, Survival, concordance
from pilot_dask.engine import Engine

ENGINE = Engine(show_progress=False)


def features_of(points):
    distances = cdist(points, points)
    return kernel_map(distances).features(distances)


def validated(features, target, patients, n_shuffles=99, seed=0, engine=ENGINE):
    rng = np.random.default_rng(seed)
    dealt = np.array([folds.stratified_folds(target.values, patients, 5, rng) for _ in range(3)])
    learners = validation.fold_learners(features, patients, dealt, engine)
    labelled = validation.Labelled(target, patients, np.zeros_like(patients))
    return validation.cross_validate(learners, features, labelled, n_shuffles, seed, engine)


def test_the_fit_is_scikit_learns_kernel_ridge(monkeypatch):
    rng = np.random.default_rng(0)
    points, y = rng.normal(size=(40, 4)), rng.normal(size=30)
    squares = cdist(points, points) ** 2
    kernel = np.exp(-squares / squares.mean())
    monkeypatch.setattr(ridge, "PENALTIES", np.array([0.4]))
    features = features_of(points)
    found = ridge.prepare_ridge(features[:30], np.arange(30)).fit(y[:, None, None]).scores(features[30:])

    centring = preprocessing.KernelCenterer().fit(kernel[:30, :30])
    model = kernel_ridge.KernelRidge(alpha=0.4, kernel="precomputed")
    model.fit(centring.transform(kernel[:30, :30]), y - y.mean())
    np.testing.assert_allclose(found.ravel(), model.predict(centring.transform(kernel[30:, :30])), atol=1e-7)


def test_left_out_scores_are_those_of_refitting_without_each_patient(monkeypatch):
    rng = np.random.default_rng(0)
    patients = rng.permutation(np.repeat(np.arange(9), [1, 1, 2, 2, 3, 1, 4, 2, 1]))
    x, y = rng.normal(size=(17, 5)), rng.normal(size=(17, 2))
    monkeypatch.setattr(ridge, "PENALTIES", np.array([2.0]))
    found = ridge.prepare_ridge(x, patients).fit(y[:, None]).left_out[:, 0]
    for patient in range(9):
        own = patients == patient
        expected = linear_model.Ridge(2.0).fit(x[~own], y[~own]).predict(x[own]) - y[~own].mean(axis=0)
        np.testing.assert_allclose(found[own], expected, atol=1e-10)


def test_the_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(3, size=60), rng.integers(4, size=(60, 1))
    probabilities = rng.multinomial(8, [0.3, 0.3, 0.4], 60) / 8
    predictions = Predictions(probabilities[:, None], probabilities[:, None])
    rows = np.arange(60)[:, None]
    auc, accuracy = Classes(codes, 3).score(rows, predictions, weights)[0]
    assert auc == pytest.approx(
        metrics.roc_auc_score(codes, probabilities, multi_class="ovr", sample_weight=weights[:, 0])
    )
    called = probabilities.argmax(axis=1)
    assert accuracy == pytest.approx(metrics.balanced_accuracy_score(codes, called, sample_weight=weights[:, 0]))
    numbers = rng.normal(size=60)
    [[r2]] = Number(numbers).score(rows, predictions, weights)
    assert r2 == pytest.approx(metrics.r2_score(numbers, probabilities[:, 0], sample_weight=weights[:, 0]))


def test_concordance_counts_every_comparable_pair():
    rng = np.random.default_rng(0)
    risk, time, event = rng.integers(6, size=50), rng.integers(8, size=50), rng.random(50) < 0.6
    is_comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    expected = (np.sign(risk[:, None] - risk)[is_comparable].mean() + 1) / 2
    assert concordance(risk[:, None], time[:, None], event[:, None], np.ones((50, 1)))[0] == pytest.approx(expected)


def test_survival_is_encoded_as_coxs_score():
    rng = np.random.default_rng(0)
    time, event, x = rng.integers(1, 12, 40).astype(float), rng.random(40) < 0.7, rng.normal(size=(40, 2))
    residuals = Survival(time, event).encode(np.arange(40)[:, None]).ravel()
    np.testing.assert_allclose(residuals @ x, PHReg(time, x, event, ties="breslow").score(np.zeros(2)))


def test_a_patients_own_label_never_reaches_their_prediction():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(15), 2)
    features = features_of(rng.normal(size=(30, 3)))
    learners = validation.fold_learners(features, patients, (patients % 5)[None], ENGINE)
    time, event, codes = rng.exponential(size=15)[patients], (np.arange(15) < 10)[patients], patients % 2
    # Patients 0 and 5 are held out together, and trade their labels.
    traded = np.column_stack([np.arange(30), np.r_[10, 11, 2:10, 0, 1, 12:30]])
    for target in (Classes(codes, 2), Number(time), Survival(time, event)):
        values = validation.held_out_predictions(learners, features, target, traded).values
        np.testing.assert_allclose(values[patients % 5 == 0, 0], values[patients % 5 == 0, 1], atol=1e-12)
        assert not np.allclose(values[:, 0], values[:, 1])


def test_folds_and_shuffles_keep_patients_whole():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(20), np.arange(20) % 3 + 1)
    labels, sites = (patients < 5)[:, None], patients % 2
    dealt = folds.stratified_folds(labels, patients, 5, rng)
    assert all(len(set(dealt[patients == each])) == 1 for each in range(20))
    assert sorted(dealt[np.unique(patients, return_index=True)[1][:5]]) == [0, 1, 2, 3, 4]
    donors = patients[folds.shuffled_labellings(labels, patients, sites, 20, rng)]
    assert all((donors[patients == each] == donors[patients == each][0]).all() for each in range(20))
    assert (donors % 2 == sites[:, None]).all()


@pytest.mark.parametrize("n_samples_each", [1, 3])
def test_random_labels_are_at_chance_although_patients_are_recognisable(n_samples_each):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(23), n_samples_each)
    found = []
    for seed in range(30):
        points = rng.normal(size=(23, 6))[patients] + 0.1 * rng.normal(size=(len(patients), 6))
        codes = rng.permutation(np.arange(23) < 8).astype(int)[patients]
        found.append(validated(features_of(points), Classes(codes, 2), patients, 39, seed))
    assert np.mean([each.metrics["value"][0] for each in found]) == pytest.approx(0.5, abs=0.07)
    assert np.mean([each.beats_chance for each in found]) <= 0.14


def test_probabilities_can_be_taken_at_their_word(two_workers):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, 3))
    truth = 1 / (1 + np.exp(1 - 2 * points[:, 0]))
    target = Classes((rng.random(400) < truth).astype(int), 2)
    found = validated(features_of(points), target, np.arange(400), 19)
    assert np.abs(found.predictions.values[:, 0, 1] - truth).mean() < 0.07
    auc = found.metrics.iloc[0]
    assert auc["low"] < metrics.roc_auc_score(target.codes, truth) < auc["high"]
    on_workers = validated(features_of(points), target, np.arange(400), 19, engine=two_workers)
    np.testing.assert_allclose(on_workers.metrics.iloc[:, 1:], found.metrics.iloc[:, 1:], atol=1e-9)
