"""Contacts and niches beside squidpy; and on real tissue, what is and what is not taken for a change in contacts."""

import anndata
import numpy as np
import pandas as pd

from benchmarks.common import ENGINE, HERE, SHARED, WORK, peer_python, process, ratio, table, timed, verdict
from pilot_dask.analysis.contacts import Contacts, compare_contacts
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.cells.neighbours import find_neighbours
from pilot_dask.cells.niches import assign_niches, learn_niches
from pilot_dask.findings.effects import rests_on_one
from pilot_dask.study import Study

N_STATES, N_PEER_IMAGES = 15, 20
# What happens to an image of a treated patient. Each gives the cells to keep, and may move them.
CHANGES = {
    "Nothing": lambda cells, rng: cells,
    "A state is half as common": lambda cells, rng: cells[(cells["state"] != 0) | (rng.random(len(cells)) < 0.5)],
    "Half the density": lambda cells, rng: cells[rng.random(len(cells)) < 0.5],
    "Images half the size": lambda cells, rng: cells[cells["x"] < cells["x"].median()],
    "One image in place of two": lambda cells, rng: cells[cells["is_first"]],
}


def speed(n_images):
    rng = np.random.default_rng(0)
    images = np.repeat(np.arange(n_images), 3_334)
    points = rng.random((len(images), 2))
    # Stripes, blurred by chance.
    states = ((points[:, 0] + rng.normal(0, 0.2, len(images))) * N_STATES).astype(int) % N_STATES

    def ours():
        neighbours = find_neighbours(points, images, images, states, N_STATES, ENGINE)
        assign_niches(neighbours.states, learn_niches(neighbours.states, images, N_STATES))
        return neighbours

    seconds, found = timed(ours, 2)
    obs = pd.DataFrame({"image": images, "cell_type": pd.Categorical(states)}, np.arange(len(images)).astype(str))
    WORK.mkdir(exist_ok=True)
    anndata.AnnData(obs=obs, obsm={"spatial": points}).write_h5ad(WORK / "images.h5ad")
    process(peer_python("squidpy"), HERE / "peers/squidpy_neighbours.py", WORK / "images.h5ad", N_PEER_IMAGES)
    answer = np.load(WORK / "answer.npz")
    counts = answer["contacts"][0].astype(float)
    expected = ((counts + counts.T) / (2 + 2 * np.eye(N_STATES)))[np.triu_indices(N_STATES)]
    np.testing.assert_allclose(found.observed.sum(axis=0)[0], expected, atol=3)
    theirs = float(answer["seconds"]) * n_images
    return len(images), n_images, theirs, seconds, ratio(theirs, seconds, 10)


def attracted(cells, rng):
    """A fifth of the cells of state 1 trade places with the nearest cell to one of state 2."""
    cells = cells.copy()
    points, states = cells[["x", "y"]].to_numpy(), cells["state"].to_numpy().copy()
    anchors = np.flatnonzero(states == 2)
    for mover in np.flatnonzero(states == 1)[::5] if len(anchors) else []:
        beside = np.argsort(np.linalg.norm(points - points[rng.choice(anchors)], axis=1))[rng.integers(1, 4)]
        states[[mover, beside]] = states[[beside, mover]]
    return cells.assign(state=states)


def contacts_of(patients):
    """`patients` are their cells, with the columns `x`, `y`, `image` and `state`."""
    cells = pd.concat(patients, keys=range(len(patients)), names=["owner"]).reset_index(level=0)
    owners, states, images = cells["owner"].to_numpy(), cells["state"].to_numpy(), pd.factorize(cells["image"])[0]
    n_states = states.max() + 1
    found = find_neighbours(cells[["x", "y"]].to_numpy(float), images, owners, states, n_states, ENGINE)
    counts = pd.crosstab(owners, states).reindex(range(len(patients)), fill_value=0)
    sizes = np.bincount(owners, np.bincount(images)[images]) / np.bincount(owners)
    return found.observed.sum(axis=0), found.expected.sum(axis=0), counts.to_numpy(), sizes


def rates(n_cohorts):
    """Lung cancer patients are drawn by lot, and the images of half of them are changed."""
    obs = anndata.read_h5ad(SHARED / "data/atlases/johnson_lung_vectra.h5ad").obs
    commonest = obs["cell_type"].value_counts().index
    obs = obs.assign(state=commonest.get_indexer(obs["cell_type"]))
    obs["is_first"] = obs["image"] == obs.groupby("patient", observed=True)["image"].transform("first")
    patients = [cells for _, cells in obs.groupby("patient", observed=True)]
    untreated = contacts_of(patients)
    rng = np.random.default_rng(0)
    for name, change in {**CHANGES, "Planted: one state moves toward another": attracted}.items():
        changed = [
            pd.concat(change(image, rng) for _, image in each.groupby("image", observed=True)) for each in patients
        ]
        treated = contacts_of(changed)
        found = [np.mean([is_found(untreated, treated, n, rng) for _ in range(n_cohorts)]) for n in (8, 30, 120)]
        yield (
            name,
            *(verdict(f"{rate:.1%}", "7.5%", rate <= 0.075) if name in CHANGES else f"{rate:.0%}" for rate in found),
        )


def is_found(untreated, treated, n_patients, rng):
    first, second = np.split(rng.permutation(len(untreated[0]))[:n_patients], 2)
    observed, expected, counts, sizes = (np.concatenate([a[first], b[second]]) for a, b in zip(untreated, treated))
    contacts = Contacts(observed, expected, *np.triu_indices(counts.shape[1]), pd.DataFrame(counts), sizes)
    arms = pd.DataFrame({"arm": pd.Categorical(np.repeat(["a", "b"], n_patients // 2))})
    rows = compare_contacts(contacts, plan_tests(arms, Study(condition="arm"))[0])
    return ((rows["p_adj"] < 0.05) & ~rests_on_one(rows["log2_fc"], rows["log2_fc_without_one"])).any()


def run(quick):
    header = ["Cells", "Images", "squidpy, s", "Ours, s", "Ratio (target)"]
    table("Contacts and niches", header, [speed(60 if quick else 300)])
    if SHARED.is_dir() and not quick:
        header = ["In the treated patients' images", "8 patients", "30", "120"]
        table("Cohorts with a change in contacts `found`", header, rates(100))
