import anndata
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import pilot_dask
from pilot_dask import InputError
from pilot_dask.pipeline.stages.integration import harmony

pytest.importorskip("harmonypy")
KEYS = {"sample_key": "sample", "condition_key": "arm", "bootstrap": 0}


@pytest.fixture
def batched(make_atlas):
    """Three cell types, each moved by a batch further than its own spread."""
    rng = np.random.default_rng(0)
    states = [rng.integers(3, size=150) for _ in range(12)]
    cells = [
        6 * np.eye(5)[own] + rng.normal(size=(150, 5)) + [0, 0, 0, 5 * (at % 2), 0] for at, own in enumerate(states)
    ]
    arms = np.repeat(["a", "b"], 6)
    return make_atlas(cells, states, arm=arms, batch=["one", "two"] * 6, ward=np.char.upper(arms))


def test_a_batch_shapes_the_distances_less_and_the_clusters_not_at_all(batched):
    def share_of_batch(**options):
        table = pilot_dask.run(batched, cell_type_key="cell_type", **KEYS, **options).tables["associations"]
        return table.query("covariate == 'batch' and against == 'distances'")["r2"].item()

    assert share_of_batch(integrate="batch") < 0.75 * share_of_batch()
    clusters = pilot_dask.cluster_atlas(batched, 3, integrate="batch").cells.obs["state"]
    assert adjusted_rand_score(batched.obs["cell_type"], clusters) > 0.95


def test_a_confounded_batch_is_refused_and_samples_get_a_warning(batched):
    with pytest.raises(InputError, match="confounded with the condition"):
        pilot_dask.run(batched, integrate="ward", **KEYS)
    results = pilot_dask.run(batched, integrate="sample", cell_type_key="cell_type", **KEYS)
    assert any("hidden from the expression" in note for note in results.notes)
    with pytest.raises(InputError, match="--integrate"):
        pilot_dask.project(results, batched)


def test_plates_mix_as_in_the_studys_own_embedding(shared):
    adata = anndata.read_h5ad(shared / "data/atlases/zhang_arthritis_pca.h5ad")

    def shares_alike(cells):
        nearest = NearestNeighbors(n_neighbors=30).fit(cells).kneighbors(return_distance=False)
        codes = (adata.obs[name].array.codes for name in ("plate", "cell_type"))
        return [(each[nearest] == each[:, None]).mean() for each in codes]

    raw, _ = shares_alike(adata.obsm["X_pca"])
    theirs, their_types = shares_alike(adata.obsm["X_pca_harmony"])
    ours, our_types = shares_alike(harmony(adata.obsm["X_pca"], adata.obs[["plate"]], 0, 1))
    assert ours < theirs + 0.25 * (raw - theirs) and our_types > their_types - 0.02
