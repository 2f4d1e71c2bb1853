"""The other methods in plain NumPy, scikit-learn, POT and phate. Each gives a measure and a distance of two."""

import numpy as np
import ot
import pandas as pd
from scipy.sparse import csgraph, csr_matrix
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture


def by_sample(adata, n_samples):
    groups = adata.obs.groupby("sample", observed=True).indices
    return [
        (adata.obsm["X_pca"][rows], adata.obs["cell_type"].array.codes[rows])
        for rows in list(groups.values())[:n_samples]
    ]


def with_roots(weights, means, covariances):
    values, vectors = np.linalg.eigh(covariances)
    return weights / weights.sum(), means, covariances, (vectors * np.sqrt(values.clip(0))[:, None]) @ vectors.mT


def mixture_cost(a, b, power):
    fidelity = np.sqrt(np.linalg.eigvalsh(a[3][:, None] @ b[2] @ a[3][:, None]).clip(0)).sum(axis=2)
    squared = cdist(a[1], b[1], "sqeuclidean") + a[2].trace(0, 1, 2)[:, None] + b[2].trace(0, 1, 2) - 2 * fidelity
    return ot.emd2(a[0], b[0], squared.clip(0) ** (power / 2))


def fit(x, k):
    return GaussianMixture(max(1, min(k, len(x) // 10)), reg_covar=1e-3, random_state=0).fit(x.astype(float))


def parts(model, weight=1):
    return model.weights_ * weight, model.means_, model.covariances_


def qot(adata, n_samples):
    def measure(x, states):
        pairs = [parts(fit(x[states == at], 2), (states == at).sum()) for at in np.flatnonzero(np.bincount(states) > 1)]
        return with_roots(*map(np.concatenate, zip(*pairs)))

    return [measure(*each) for each in by_sample(adata, n_samples)], lambda a, b: mixture_cost(a, b, 2)


def pilot_gm(adata, n_samples):
    k = adata.obs["cell_type"].nunique()
    return [with_roots(*parts(fit(x, k))) for x, _ in by_sample(adata, n_samples)], lambda a, b: mixture_cost(a, b, 1)


def gloscope(adata, n_samples):
    models = [fit(x, 9) for x, _ in by_sample(adata, n_samples)]
    drawn = [(model, points := model.sample(2_000)[0], model.score(points)) for model in models]
    return drawn, lambda a, b: a[2] - b[0].score(a[1]) + b[2] - a[0].score(b[1])


def proportions(adata):
    counts = adata.obs.groupby(["sample", "cell_type"], observed=False).size().unstack().to_numpy(float)
    return np.ascontiguousarray(counts / counts.sum(axis=1, keepdims=True))


def phemd(adata, n_samples):
    centres = pd.DataFrame(adata.obsm["X_pca"]).groupby(adata.obs["cell_type"].array.codes).mean()
    cost = csgraph.shortest_path(csgraph.minimum_spanning_tree(cdist(centres, centres)), directed=False)
    return list(proportions(adata)), lambda a, b: ot.emd2(a, b, cost)


def phate(adata, n_samples):
    from phate import PHATE

    points = PHATE(verbose=0, random_state=0, mds_solver="smacof").fit_transform(proportions(adata))
    return list(points), lambda a, b: np.hypot(*(a - b))


def pseudobulk(adata, n_samples):
    def witten(x, y):
        pair = np.array([x, y])
        expected = np.outer(pair.sum(1), pair.sum(0)) / pair.sum()
        effect = (pair + 1) / (expected + 1)
        return (expected - expected * effect + pair * np.log(effect)).sum()

    members = csr_matrix((np.ones(adata.n_obs, np.float32), (adata.obs["sample"].array.codes, np.arange(adata.n_obs))))
    return list((members @ adata.X).toarray().astype(float)), witten
