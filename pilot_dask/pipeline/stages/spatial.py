"""The tables of contacts and niches, tested with patients as the replicates."""

from contextlib import suppress

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.contacts import Contacts, compare_contacts
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.cells.neighbours import NOBODY
from pilot_dask.engine import share, task
from pilot_dask.facts import Facts, SpatialFacts
from pilot_dask.labels import cross_count, is_categorical
from pilot_dask.pipeline.parts import CellColumns, Part
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.condition import abundance_table
from pilot_dask.pipeline.stages.tissue import Placed
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import models, tables

# A niche is named after the states that make up at least this share of its neighbours, and at most two.
NAMING_SHARE = 0.2
MAX_GROUPS_SHOWN = 8
MAX_CELLS_SHOWN = 4_000


def describe_tissue(placed: Placed, cohort: Cohort) -> Part:
    """What needs no test: the niches, each sample's contacts, and a typical image of each group."""
    tissue = placed.stage.value
    makeup = _makeup(placed)
    niches = pd.Categorical.from_codes(tissue.niches, makeup.index)
    contacts = _contacts(placed, cohort)
    values = contacts.pairs().merge(pd.DataFrame({schema.SAMPLE: cohort.roster.ids}), how="cross")
    values = values[[schema.SAMPLE, "state", "neighbour"]].assign(
        observed=contacts.observed.T.ravel(),
        expected=contacts.expected.T.ravel(),
        log2_ratio=contacts.log2_ratios.T.ravel(),
    )
    found = {
        tables.NICHES: makeup.stack().rename("share").reset_index(),
        tables.CONTACT_VALUES: values.dropna(subset="log2_ratio", ignore_index=True),
        tables.TYPICAL_IMAGES: _typical_images(placed, cohort, niches),
    }
    is_placed = tissue.niches != NOBODY
    return Part(
        tables=found,
        cells=CellColumns(cohort.atlas.source.cell_names(), cohort.keep, {schema.NICHE: niches}),
        model=models.NICHES.stored(vars(tissue.model)),
        facts=Facts(spatial=SpatialFacts(len(np.unique(placed.positions.images[is_placed])), int(is_placed.sum()))),
    )


def spatial_tests(placed: Placed, cohort: Cohort, workspace: Workspace) -> Part:
    roster = cohort.roster
    hypotheses = plan_tests(roster.covariates, roster.study)
    if not hypotheses:
        return Part()
    found = {}
    contacts = share(_contacts(placed, cohort))
    tested = workspace.engine.compute([task(compare_contacts, contacts, each) for each in hypotheses], "Contacts")
    tested = [table.assign(is_overall=at == 0) for at, table in enumerate(tested)]
    if any(len(table) for table in tested):
        found[tables.CONTACTS] = _both_ways(pd.concat([table for table in tested if len(table)]))
    else:
        workspace.note("No contact could be tested: too few samples have enough cells of any pair of states.")

    counts = pd.DataFrame(placed.stage.value.surroundings.total().niches, roster.ids, _makeup(placed).index)
    # What this leaves out has been said of the states.
    with suppress(UntestableError):
        table = abundance_table(counts.rename_axis(columns=None), hypotheses, "moderated", [])
        found[tables.NICHE_ABUNDANCE] = pd.concat([table[["state"]].rename(columns={"state": "niche"}), table], axis=1)
    return Part(tables=found)


def _makeup(placed: Placed) -> pd.DataFrame:
    """Niches x states: the shares of the neighbours. A niche is named by its number and its main states."""
    tissue = placed.stage.value
    # The names are those of the cohort's centres, so that new samples' niches have the same.
    names = []
    for number, centre in enumerate(tissue.model.centres**2, 1):
        shares = pd.Series(centre / centre.sum(), placed.states.categories).nlargest(2)
        main = shares.index[(shares >= NAMING_SHARE) | (shares == shares.max())]
        names.append(f"N{number} ({' + '.join(main)})")
    shares = tissue.makeup / np.maximum(tissue.makeup.sum(axis=1, keepdims=True), 1)
    return pd.DataFrame(
        shares, pd.Index(names, object, name=schema.NICHE), placed.states.categories.rename(schema.STATE)
    )


def _contacts(placed: Placed, cohort: Cohort) -> Contacts:
    tissue = placed.stage.value
    totals = tissue.surroundings.total()
    is_placed = tissue.niches != NOBODY
    samples = cohort.samples[is_placed]
    counts = cross_count(samples, placed.states[is_placed])
    images = placed.positions.images[is_placed]
    # The size of the image in which a sample's average cell lies.
    summed_sizes = np.bincount(samples.codes, np.bincount(images)[images], len(counts))
    image_sizes = summed_sizes / np.maximum(counts.sum(axis=1).to_numpy(), 1)
    return Contacts(totals.observed, totals.expected, *np.triu_indices(counts.shape[1]), counts, image_sizes)


def _both_ways(table: pd.DataFrame) -> pd.DataFrame:
    """A pair is tested and corrected once, and listed under either of its states. `is_repeat` marks the second."""
    table = table.assign(is_repeat=False)
    turned = table[table["state"] != table["neighbour"]]
    turned = turned.assign(state=turned["neighbour"], neighbour=turned["state"], is_repeat=True)
    return pd.concat([table, turned]).sort_values("p", kind="stable", ignore_index=True)


def _typical_images(placed: Placed, cohort: Cohort, niches: pd.Categorical) -> pd.DataFrame:
    """Of each group, the image whose shares of niches are nearest to the mean over the group's images."""
    positions = placed.positions
    counts = cross_count(pd.Categorical.from_codes(positions.images, range(len(positions.names))), niches).to_numpy()
    sizes = counts.sum(axis=1)
    roots = np.sqrt(counts / np.maximum(sizes, 1)[:, None])
    sample_of_image = np.zeros(len(sizes), np.intp)
    sample_of_image[positions.images[positions.images >= 0]] = cohort.samples.codes[positions.images >= 0]

    shown = []
    for group, is_member in _groups(cohort.roster).items():
        images = np.flatnonzero(is_member[sample_of_image] & (sizes > 0))
        if not len(images):
            continue
        typical = images[np.linalg.norm(roots[images] - roots[images].mean(axis=0), axis=1).round(9).argmin()]
        rows = _central(positions.points, np.flatnonzero((positions.images == typical) & ~niches.isna()))
        columns = {
            "group": group,
            schema.SAMPLE: cohort.roster.ids[sample_of_image[typical]],
            "image": positions.names[typical],
            "x": positions.points[rows, 0],
            "y": positions.points[rows, 1],
            schema.STATE: np.asarray(placed.states[rows], object),
            schema.NICHE: np.asarray(niches[rows], object),
        }
        shown.append(pd.DataFrame(columns))
    return pd.concat(shown, ignore_index=True)


def _groups(roster: Roster) -> dict[str, np.ndarray]:
    condition = roster.condition
    if condition is None:
        return {"all samples": np.ones(len(roster.ids), bool)}
    if is_categorical(condition):
        return {level: (condition == level).to_numpy() for level in condition.cat.categories[:MAX_GROUPS_SHOWN]}
    median = condition.median()
    return {
        f"{condition.name} up to {median:g}": (condition <= median).to_numpy(),
        f"{condition.name} over {median:g}": (condition > median).to_numpy(),
    }


def _central(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A square in the middle of a large image. To thin it would part the neighbours."""
    offsets = np.abs(points[rows, :2] - np.median(points[rows, :2], axis=0)).max(axis=1)
    return np.sort(rows[np.argsort(offsets, kind="stable")[:MAX_CELLS_SHOWN]])
