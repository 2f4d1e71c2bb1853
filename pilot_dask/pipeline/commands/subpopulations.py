"""`pilot-dask subpopulations`: where, inside and across states, cells become more or less common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import Hypothesis, plan_tests
from pilot_dask.analysis.regions import find_regions, landmark_tests, region_effects
from pilot_dask.cells.draw import draw_cells
from pilot_dask.cells.landmarks import learn_landmarks
from pilot_dask.cells.markers import find_markers
from pilot_dask.cells.outlines import NO_REGION, cells_in_regions, shared_cells
from pilot_dask.engine import ClientLike, Engine
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts, SubpopulationFacts
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.labels import cross_count
from pilot_dask.options import SubpopulationOptions, with_keywords
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import CellColumns, Part
from pilot_dask.pipeline.stages.markers import MARKER_VALUES, named_markers
from pilot_dask.pipeline.stages.memory import need_to_find_subpopulations
from pilot_dask.pipeline.stages.revisit import Revisited, coordinates_again, revisit
from pilot_dask.pipeline.study import revised_roster
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables

N_DRAWN = 20_000
# By default there is a landmark for so many cells, within these limits.
CELLS_PER_LANDMARK = 25
FEWEST_LANDMARKS = 30
MOST_LANDMARKS = 600
# Few cells give fewer landmarks than were asked for. Under this many, nothing can be outlined.
FEWEST_LEARNT = 10


@dataclass(frozen=True)
class Outlined:
    """Each cell's subpopulation, missing outside all; and subpopulations x states of their cells."""

    labels: pd.Categorical
    by_state: pd.DataFrame

    @property
    def main_states(self) -> np.ndarray:
        return self.by_state.to_numpy().argmax(axis=1)


@with_keywords
def subpopulations(
    results: ResultsLike, *, atlas: AtlasLike | None = None, client: ClientLike = None, options: SubpopulationOptions
) -> Results:
    """Outline the cells that become more or less common, however they are annotated, with patients as the replicates.

    Parameters
    ----------
    results
        Those of `run`, whose study is inherited. A folder is updated; a `Results` is left as it is.
    atlas
        The atlas, if it has moved or was in memory.

    Returns
    -------
    Results
        With the tables `subpopulations`, `subpopulation_shares` and `subpopulation_markers`, and each cell's in
        ``cells.obs["subpopulation"]``.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> "subpopulation" in subpopulations(results).cells.obs
    True
    """
    engine = engine_within_memory(client, need_to_find_subpopulations(results, options.landmarks or MOST_LANDMARKS))
    return amend(results, "subpopulations", lambda opened: _find(opened, atlas, options, engine), engine.threads)


def _find(results: Results, atlas: AtlasLike | None, options: SubpopulationOptions, engine: Engine) -> Addition:
    samples = results.require_samples(schema.N_CELLS)
    roster = revised_roster(results, options)
    notes = list(roster.notes)
    hypotheses = _testable(plan_tests(roster.covariates, roster.study, schema.LEARNT_COLUMNS), notes)
    cells = revisit(results, atlas, engine)
    workspace = Workspace(engine)
    blocks = coordinates_again(results, cells, workspace).blocks

    drawn = draw_cells(blocks, cells.samples, None, N_DRAWN, engine)
    usual = int(np.clip(blocks.n_rows // CELLS_PER_LANDMARK, FEWEST_LANDMARKS, MOST_LANDMARKS))
    landmarks = learn_landmarks(drawn, options.landmarks or usual)
    if len(landmarks.centres) < FEWEST_LEARNT:
        raise InputError(f"{blocks.n_rows:,} cells are too few to look for subpopulations among them.")
    counts = landmarks.soft_counts(blocks, cells.samples, samples.n_obs, engine)
    shared = shared_cells(landmarks, drawn.values)
    tests = landmark_tests(pd.DataFrame(counts, samples.obs_names), hypotheses)
    regions = find_regions(tests, shared)
    codes = cells_in_regions(landmarks, regions.of_landmark, blocks, engine)

    by_sample = _cells_by_sample(codes, len(regions.p), cells, samples.obs_names)
    effects = region_effects(by_sample, regions, hypotheses)
    confirmed = effects.loc[effects["p_adj"] < schema.ALPHA, "region"].unique()
    outlined = _named(codes, confirmed, cells, samples.var_names)
    shares = by_sample[confirmed].div(by_sample.sum(axis=1), axis=0).set_axis(outlined.by_state.index, axis=1)
    shares = shares.rename_axis(index=schema.SAMPLE, columns=schema.SUBPOPULATION)
    found = {
        tables.SUBPOPULATIONS: _described(outlined).assign(region=confirmed).merge(effects).drop(columns="region"),
        tables.SUBPOPULATION_SHARES: shares.stack().rename("share").reset_index(),
        tables.SUBPOPULATION_MARKERS: _markers(outlined, cells, engine),
    }
    design = hypotheses[0].design()
    facts = SubpopulationFacts(
        n_landmarks=len(landmarks.centres),
        terms=tuple(hypothesis.label for hypothesis in hypotheses),
        n_patients=design.n_patients,
        smallest_p=design.smallest_p,
    )
    labels = CellColumns(cells.atlas.source.cell_names(), cells.keep, {schema.SUBPOPULATION: outlined.labels})
    part = Part(tables=found, cells=labels, facts=Facts(subpopulations=facts))
    return Addition(part, roster.study, options.values(), tuple(notes))


def _testable(hypotheses: Sequence[Hypothesis], notes: list[str]) -> list[Hypothesis]:
    """Those that give a direction, where there are any: a region is cells that change alike."""
    if not hypotheses:
        raise InputError("There is nothing to test: these results have no condition. Give --condition-key or --design.")
    if hypotheses[0].is_circular:
        raise InputError(f"{hypotheses[0].name!r} was learnt from these cells, so they cannot be tested against it.")
    testable, errors = [], []
    for hypothesis in [each for each in hypotheses if each.has_effect] or hypotheses:
        try:
            hypothesis.design()
        except UntestableError as error:
            notes.append(f"No subpopulations for {hypothesis.label}. {error}")
            errors.append(error)
        else:
            testable.append(hypothesis)
    if not testable:
        raise errors[0]
    return testable


def _cells_by_sample(codes: np.ndarray, n_regions: int, cells: Revisited, ids: pd.Index) -> pd.DataFrame:
    """Samples x regions, and last the cells outside all."""
    regions = pd.Categorical.from_codes(np.where(codes == NO_REGION, n_regions, codes), range(n_regions + 1))
    return cross_count(pd.Categorical.from_codes(cells.samples, ids), regions)


def _named(codes: np.ndarray, regions: np.ndarray, cells: Revisited, states: pd.Index) -> Outlined:
    """Each of these regions is called by its rank and its main state, as `P1 (monocytes)`."""
    labels = pd.Categorical.from_codes(codes, range(codes.max() + 1)).set_categories(regions)
    by_state = cross_count(labels, pd.Categorical.from_codes(cells.states, states))
    main_states = states[by_state.to_numpy().argmax(axis=1)]
    names = pd.Index([f"P{rank} ({state})" for rank, state in enumerate(main_states, 1)], dtype=object)
    return Outlined(labels.rename_categories(names), by_state.set_axis(names))


def _described(outlined: Outlined) -> pd.DataFrame:
    by_state = outlined.by_state.to_numpy()
    columns = {
        schema.SUBPOPULATION: outlined.by_state.index,
        schema.STATE: outlined.by_state.columns[outlined.main_states],
        "n_cells": by_state.sum(axis=1),
        "share_in_state": by_state.max(axis=1) / by_state.sum(axis=1),
    }
    return pd.DataFrame(columns)


def _markers(outlined: Outlined, cells: Revisited, engine: Engine) -> pd.DataFrame:
    """Each subpopulation's cells of its main state, against the other cells of that state."""
    n_found, n_states = outlined.by_state.shape
    if not n_found or cells.atlas.expression() is None:
        columns = list(tables.TABLES[tables.SUBPOPULATION_MARKERS].columns)
        return pd.DataFrame(columns=columns).astype(dict.fromkeys(MARKER_VALUES, float))
    codes = outlined.labels.codes
    is_inside = (codes != NO_REGION) & (outlined.main_states[codes] == cells.states)
    groups = np.where(is_inside, codes, n_found + cells.states)
    # The states without a subpopulation need not be read.
    groups[~np.isin(cells.states, outlined.main_states)] = -1
    parents = np.append(outlined.main_states, np.arange(n_states))
    found = find_markers(cells.blocks, cells.expression.scale, groups, len(parents), engine, parents)
    found = found[found["group"] < n_found].reset_index(drop=True)
    names = outlined.by_state.index.rename(schema.SUBPOPULATION)
    return named_markers(found, names, cells.atlas, cells.expression.matrix)
