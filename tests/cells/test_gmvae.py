import dask.array as da
import numpy as np
import pytest
from scipy import special, stats
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from pilot_dask import InputError, fit_gmvae, load_gmvae
from pilot_dask.cells.gmvae import fit, refinement
from pilot_dask.engine import Engine, as_blocks
from pilot_dask.kernels import em, mixture
from pilot_dask.kernels.k_means import k_means
from pilot_dask.options import GmvaeOptions

torch = pytest.importorskip("torch")


def planted(seed, n=2_000, k=6):
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, n, p=np.arange(2, k + 2) / np.arange(2, k + 2).sum())
    return rng.normal(0, 4, (k, 12))[labels] + rng.normal(size=(n, 12)), labels


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [1, 1e-4, np.logspace(-3, 5, 12)], ids=["plain", "tiny", "mixed units"])
def test_planted_mixtures_are_recovered_at_any_scale(seed, scale):
    x, truth = planted(seed)
    model = fit_gmvae((x + 50) * scale, 6, seed)
    assert adjusted_rand_score(truth, model.labels) >= 0.9
    assert len(set(model.labels)) == 6
    assert model.history["validation_loss"].iloc[-1] < model.history["validation_loss"].iloc[0]


def test_only_the_seed_decides_the_states(two_workers):
    x = np.random.default_rng(0).normal(size=(1_500, 5))
    labels = fit_gmvae(x, 4, epochs=3, fit_cells=1_000).labels
    np.testing.assert_array_equal(fit_gmvae(da.from_array(x, (211, 2)), 4, epochs=3, fit_cells=1_000).labels, labels)
    np.testing.assert_array_equal(fit_gmvae(x, 4, epochs=3, fit_cells=1_000, client=two_workers).labels, labels)
    assert not np.array_equal(fit_gmvae(x, 4, seed=1, epochs=3, fit_cells=1_000).labels, labels)


def test_the_papers_settings_are_reachable():
    model = fit_gmvae(planted(0, 400)[0], 3, epochs=4, batch_size=32, patience=0, warm_start=False)
    assert model.history["epoch"].tolist() == [1, 2, 3, 4]
    assert model.history["train_loss"].is_monotonic_decreasing


def test_a_saved_model_assigns_as_before_and_is_no_pickle(tmp_path):
    x = planted(0)[0]
    model = fit_gmvae(x, 6, epochs=2)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load_gmvae(tmp_path / "model").predict(x[::-1]), model.labels[::-1])
    arrays = dict(np.load(tmp_path / "model", allow_pickle=False))
    np.savez(tmp_path / "newer.npz", **arrays | {"gmvae_format": 2})
    np.savez(tmp_path / "pickled.npz", **arrays | {"labels": np.array([{}], object)})
    for name, message in (("newer.npz", "format version 2"), ("pickled.npz", "not a GM-VAE")):
        with pytest.raises(InputError, match=message):
            load_gmvae(tmp_path / name)
    with pytest.raises(InputError, match="12 features"):
        model.predict(x[:, :5])


def test_the_stored_weights_are_the_networks():
    from pilot_dask.cells.gmvae.network import Network

    x = planted(0, 300)[0]
    generator_before = torch.get_rng_state()
    classifier = fit_gmvae(x, 3, epochs=1).classifier
    network = Network(classifier.weights, 12, 3)
    in_torch = network.classify(torch.tensor(classifier.scaled(x)).float()).softmax(dim=1)
    np.testing.assert_allclose(classifier(x), in_torch.detach(), atol=1e-5)
    np.testing.assert_array_equal(network.weights(), classifier.weights)
    assert torch.equal(torch.get_rng_state(), generator_before)


def test_k_means_is_as_good_as_scikit_learns():
    x = planted(1)[0]
    labels, centres = k_means(x, 6, np.random.default_rng(0), n_starts=3)
    theirs = KMeans(6, n_init=3, random_state=0).fit(x)
    assert ((x - centres[labels]) ** 2).sum() == pytest.approx(theirs.inertia_, rel=1e-3)


def test_a_restart_continues_from_the_checkpoint(tmp_path, monkeypatch):
    blocks, epochs, train = as_blocks(planted(0, 600)[0]), [], fit._epoch
    arguments = blocks, np.ones(600, bool), 6, GmvaeOptions(epochs=5, patience=0), 0, Engine()
    expected = fit.fit(*arguments)

    def counted(data, state, epoch, *rest):
        epochs.append(epoch)
        if len(epochs) == 4:
            raise InterruptedError
        return train(data, state, epoch, *rest)

    monkeypatch.setattr(fit, "_epoch", counted)
    with pytest.raises(InterruptedError):
        fit.fit(*arguments, tmp_path / "state.npz")
    np.testing.assert_array_equal(
        fit.fit(*arguments, tmp_path / "state.npz").classifier.weights, expected.classifier.weights
    )
    assert epochs == [0, 1, 2, 3, 3, 4, 5]


def test_bad_input_is_named(monkeypatch):
    x = planted(0, 100)[0]
    for given, k, message in (
        (x, 90, "Cannot learn"),
        (np.ones((50, 3)), 2, "the same"),
        (x * [np.nan, *[1] * 11], 2, "NaN"),
    ):
        with pytest.raises(InputError, match=message):
            fit_gmvae(given, k)
    monkeypatch.setattr(fit, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="gmvae"):
        fit_gmvae(x, 2)


def test_em_matches_scikit_learn():
    x = planted(3, k=3)[0]
    ours = em.fit_mixture(x, 3, np.random.default_rng(0), ridge=1e-6, strength=0)
    theirs = GaussianMixture(3, random_state=0).fit(x)
    np.testing.assert_allclose(
        mixture.log_density(mixture.log_joint(mixture.as_columns(x), ours)), theirs.score_samples(x), rtol=1e-6
    )


@pytest.mark.parametrize(("spread", "width"), [(1, 10), (3, 10), (8, 2)])
def test_skipping_components_out_of_reach_changes_no_mixture(spread, width, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(0, spread, (20, width))[rng.integers(20, size=3_000)] + rng.standard_t(5, (3_000, width))
    monkeypatch.setattr(em, "MOST_IN_REACH", 2)
    skipping = em.fit_mixture(x, 30, np.random.default_rng(0), ridge=1e-6, strength=10)
    monkeypatch.setattr(em, "FEWEST_TO_SKIP", 31)
    for found, expected in zip(skipping, em.fit_mixture(x, 30, np.random.default_rng(0), 1e-6, 10)):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("sharpness", [0.5, 3, 12])
def test_screening_components_changes_no_share(sharpness):
    rng = np.random.default_rng(0)
    probabilities = special.softmax(rng.normal(size=(900, 12)) + sharpness * np.eye(12)[rng.integers(11, size=900)], 1)
    fitted = refinement.refine(as_blocks(probabilities, 200), np.arange(900) < 600, Engine())
    expected = [
        weight * stats.multivariate_normal(mean, covariance).pdf(probabilities)
        for weight, mean, covariance in zip(*fitted)
    ]
    joint = refinement.Screen.of(fitted).log_joint(probabilities)
    np.testing.assert_allclose(special.softmax(joint, axis=0), expected / np.sum(expected, axis=0), atol=1e-9)
    assert sharpness < 12 or np.isinf(joint).mean() > 0.8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_a_gpu_recovers_planted_mixtures_and_repeats_itself():
    x, truth = planted(0)
    torch.cuda.reset_peak_memory_stats()
    first, second = (fit_gmvae(x, 6, device="cuda") for _ in range(2))
    assert torch.cuda.max_memory_allocated() > 0
    assert adjusted_rand_score(truth, first.labels) >= 0.9
    np.testing.assert_array_equal(first.classifier.weights, second.classifier.weights)


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch sees a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="sees no GPU"):
        fit_gmvae(planted(0, 100)[0], 2, device="cuda")
