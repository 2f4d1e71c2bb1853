import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import pilot_dask
from pilot_dask import InputError
from pilot_dask.analysis.contacts import Contacts, compare_contacts
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.cells.neighbours import find_neighbours
from pilot_dask.engine import Engine
from pilot_dask.study import Study

KEYS = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "arm", "bootstrap": 0}
SPACE = {"spatial": "spatial", "image_key": "image"}
ENGINE = Engine(show_progress=False)


def image(rng, n=400, share_of_a=0.25, attracts=False):
    """State D lies in a nest. If A attracts B, half of the B cells lie right beside an A."""
    rest = (1 - share_of_a) / 3
    states = rng.choice(list("ABCD"), n, p=[share_of_a, rest, rest, rest])
    points = rng.random((n, 2))
    points[states == "D"] *= 0.6
    if attracts:
        movers = np.flatnonzero(states == "B")[::2]
        points[movers] = rng.choice(points[states == "A"], len(movers)) + rng.normal(0, 0.004, (len(movers), 2))
    return pd.DataFrame({"cell_type": states, "x": points[:, 0], "y": points[:, 1]})


def cohort(seed=0, n_samples=16, **treated):
    rng = np.random.default_rng(seed)
    images = [
        image(rng, **treated if sample % 2 else {}).assign(
            sample=f"s{sample}", image=f"roi{number}", arm="treated" if sample % 2 else "control"
        )
        for sample in range(n_samples)
        for number in range(2)
    ]
    obs = pd.concat(images, ignore_index=True).rename(index=str)
    return anndata.AnnData(obs=obs.drop(columns=["x", "y"]), obsm={"spatial": obs[["x", "y"]].to_numpy()})


def verdict(results):
    findings = results.tables["findings"]
    return findings.loc[findings["topic"] == "spatial", "verdict"].dropna().item()


@pytest.fixture(scope="module")
def planted():
    adata = cohort(attracts=True)
    return adata, pilot_dask.run(adata, **KEYS, **SPACE)


def test_contacts_are_those_of_brute_force_and_of_shuffling():
    rng = np.random.default_rng(0)
    points, states, zeros = rng.random((60, 2)), rng.integers(3, size=60), np.zeros(60, int)
    nearest = cdist(points, points).argsort(axis=1)[:, 1:11]

    def contacts(states):
        counts = np.bincount((3 * states[:, None] + states[nearest]).ravel(), minlength=9).reshape(3, 3)
        return ((counts + counts.T) / (2 + 2 * np.eye(3)))[np.triu_indices(3)]

    found = find_neighbours(points, zeros, zeros, states, 3, ENGINE)
    np.testing.assert_allclose(found.observed.sum(axis=0)[0], contacts(states))
    by_chance = np.mean([contacts(rng.permutation(states)) for _ in range(3_000)], axis=0)
    np.testing.assert_allclose(found.expected.sum(axis=0)[0], by_chance, rtol=0.02)


def test_turning_a_grid_changes_no_neighbour():
    grid = np.indices((12, 12)).reshape(2, -1).T.astype(float)
    states, zeros = np.random.default_rng(0).integers(4, size=144), np.zeros(144, int)
    turned = 3.7 * grid @ [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]] + 1_000
    before, after = (find_neighbours(points, zeros, zeros, states, 4, ENGINE) for points in (grid, turned))
    np.testing.assert_array_equal(before.states, after.states)
    np.testing.assert_allclose(before.observed, after.observed)


def test_a_planted_contact_is_found_where_proportions_show_nothing(planted):
    adata, results = planted
    best = results.tables["contacts"].query("state == 'B' and neighbour == 'A'").iloc[0]
    assert verdict(results) == "found" and best["low"] > 0 and best["p_adj"] < 0.001
    assert results.tables["abundance"]["p_adj"].min() > 0.05
    views = results.tables["views"].query("state == 'all'").set_index("view")
    assert views["r2"].idxmax() == "spatial"
    np.testing.assert_allclose(results.tables["niches"].groupby("niche")["share"].sum(), 1)
    assert set(results.cells.obs["niche"]) == set(results.tables["niche_abundance"]["niche"])
    assert set(results.tables["typical_images"]["group"]) == {"control", "treated"}
    placed = pilot_dask.project(results, adata[adata.obs["sample"].isin(["s2", "s5"])].copy())
    np.testing.assert_allclose(
        placed.tables["cohort_distances"].iloc[:, 1:], results.distances.loc[["s2", "s5"]], atol=1e-6
    )


@pytest.mark.parametrize(("change", "expected"), [({"share_of_a": 0.55}, "not found"), ({"n": 150}, "cannot tell")])
def test_abundance_and_density_are_not_taken_for_contacts(change, expected):
    assert verdict(pilot_dask.run(cohort(**change), **KEYS, **SPACE)) == expected


def test_moving_images_row_order_and_workers_change_nothing(planted, two_workers):
    adata, expected = planted
    rng = np.random.default_rng(0)
    moved = adata[rng.permutation(adata.n_obs)].copy()
    points = moved.obsm.pop("spatial") @ [1, 1j]
    for rows in moved.obs.groupby(["sample", "image"], observed=True).indices.values():
        points[rows] = points[rows] * complex(*rng.normal(0, 50, 2)) + rng.normal(0, 1_000)
    moved.obs["X"], moved.obs["Y"] = points.real, points.imag
    found = pilot_dask.run(moved, spatial="X,Y", image_key="image", client=two_workers, **KEYS)
    np.testing.assert_allclose(found.distances, expected.distances, atol=1e-7)
    for name in ("contacts", "niches", "niche_abundance"):
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], rtol=1e-6)


def test_cells_without_a_usable_position_take_no_part(planted):
    adata = planted[0].copy()
    adata.obsm["spatial"][:5] = np.nan
    adata.obsm["spatial"][5:25] = 0
    adata.obs["image"] = adata.obs["image"].astype(str).mask(np.isin(np.arange(adata.n_obs), [25, 26, 27]), "tiny")
    results = pilot_dask.run(adata, **KEYS, **SPACE)
    assert np.flatnonzero(results.cells.obs["niche"].isna()).tolist() == list(range(28))
    assert "5 cells lack a position" in " ".join(results.notes) and "23 cells have no neighbours" in " ".join(
        results.notes
    )
    assert results.samples.obs["n_cells"].sum() == adata.n_obs


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"spatial": "spatial"}, "Add --image-key image"),
        ({"spatial": "spacial"}, "Did you mean 'spatial'"),
        ({"spatial": "arm,image"}, "not numeric"),
        ({"image_key": "image"}, "goes with --spatial"),
    ],
)
def test_wrong_positions_are_refused(planted, options, words):
    with pytest.raises(InputError, match=words):
        pilot_dask.run(planted[0], **KEYS, **options)


@pytest.mark.parametrize(("factor", "is_found"), [(0.7, False), (0.1, True)])
def test_sparser_images_excuse_only_as_much_change_as_they_can_make(factor, is_found):
    """Among patients, size tells nothing of the value; but the treated have half the cells, and weaker values."""
    rng = np.random.default_rng(0)
    is_treated = np.arange(200) % 2 == 1
    sizes = 2_000 * rng.lognormal(0, 0.6, 200) / np.where(is_treated, 2, 1)
    values = rng.normal(1.2, 0.3, 200) * np.where(is_treated, factor, 1)
    expected = np.full((200, 1), 500.0)
    counts = pd.DataFrame(np.full((200, 2), 500))
    contacts = Contacts(expected * 2 ** values[:, None], expected, np.array([0]), np.array([1]), counts, sizes)
    [hypothesis] = plan_tests(pd.DataFrame({"arm": pd.Categorical(is_treated.astype(str))}), Study(condition="arm"))
    assert (compare_contacts(contacts, hypothesis)["p"].item() < 0.05) == is_found
