"""`pilot-dask abundance`: differential abundance under any design."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.associations import Shuffling
from pilot_dask.analysis.confounding import confounders
from pilot_dask.analysis.geometry import geometry_of_counts
from pilot_dask.analysis.hypotheses import Hypothesis, plan_tests
from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.engine.blocks import in_memory
from pilot_dask.engine.needs import Need, engine_within_memory
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts
from pilot_dask.io.digest import digest
from pilot_dask.io.record import Input
from pilot_dask.io.results import Results, open_results
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.options import AbundanceOptions, AnalysisOptions, PriorOptions, with_keywords
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.condition import abundance_table
from pilot_dask.pipeline.stages.counts import Counted, samples_of
from pilot_dask.pipeline.stages.memory import need_to_add_to
from pilot_dask.pipeline.study import Roster, load_sheet, make_roster, revised_roster, with_sheet, with_stored_names
from pilot_dask.pipeline.workspace import Output, location_of, log, open_workspace
from pilot_dask.schema import tables

# The stored table always has these columns. A table on its own has them only if they hold something.
WHERE_THEY_APPLY = ("level", "reference", "adjusted_for", "p_adj_by_patient", "p_shuffled")


@with_keywords
def differential_abundance(
    counts: Any, samples: TableLike, design: str, *, client: ClientLike = None, options: AbundanceOptions
) -> pd.DataFrame:
    """Test each state's abundance, with samples as the replicates.

    Parameters
    ----------
    counts
        Cells by sample (rows) and state (columns): a table with ids, or an array in the order of `samples`.
    samples
        Their covariates, matched by id.
    design
        A formula over those, as ``"~ donor + condition"``. It is never evaluated as code.

    Returns
    -------
    DataFrame
        A row for each `state`, with `log2_fc` and its 95% interval from `low` to `high`, `p` and `p_adj`, and the
        same relative to the typical state. A joint test of several levels has no fold change: ask for a `contrast`.
        With `condition_order`, each level and the trend follow the joint test, each under its own `term`.

    Examples
    --------
    >>> counts = pd.DataFrame({"T": [90, 80, 85, 30, 20, 25], "B": [10, 20, 15, 70, 80, 75]})
    >>> samples = pd.DataFrame({"disease": ["no"] * 3 + ["yes"] * 3})
    >>> table = differential_abundance(counts, samples, "~ disease")
    >>> table.loc[table["log2_fc"] > 0, ["state", "term"]].values.tolist()
    [['B', 'disease: yes vs no']]
    """
    table, roster = _counts_with_sheet(counts, options, engine_for(client))
    notes = list(roster.notes)
    hypotheses = _hypotheses(roster)
    asked = hypotheses if roster.study.order else hypotheses[:1]
    found = abundance_table(table, asked, options.test, notes, roster.covariates)
    for note in dict.fromkeys(notes):
        log.warning(note)
    return found.drop(columns=[name for name in WHERE_THEY_APPLY if found[name].isna().all()])


@with_keywords
def abundance(
    source: str, *, output: Output, overwrite: bool = False, client: ClientLike = None, options: AbundanceOptions
) -> Results:
    """`pilot-dask abundance`, on a results folder or a count table."""
    is_results = Path(source).is_dir()
    engine = engine_within_memory(client, need_to_add_to(source) if is_results else Need("Testing abundance"))
    if is_results:
        earlier = open_results(source)
        counts = earlier.require_samples(schema.N_CELLS).to_df(schema.COUNTS)
        roster = revised_roster(earlier, options)
        notes = list(roster.notes)
        hypotheses = _hypotheses(roster, schema.LEARNT_COLUMNS)
        table = abundance_table(counts, hypotheses, options.test, notes, roster.covariates)
        parts = [_inherited(earlier), _confounders(counts, roster, learnt=schema.SAMPLE_COLUMNS)]
    else:
        counts, roster = _counts_with_sheet(source, options, engine)
        notes = list(roster.notes)
        table = abundance_table(counts, _hypotheses(roster), options.test, notes, roster.covariates)
        parts = [_confounders(counts, roster)]
        roster = replace(roster, covariates=with_stored_names(roster.covariates))

    counted = Counted.of(counts, PriorOptions.prior)
    parts += [counted.part, Part(tables={tables.ABUNDANCE: table})]
    origin = Input(location_of(source), digest(counts), {"term": table["term"].iloc[0]})
    with open_workspace("abundance", origin, options.values(), output, overwrite, engine) as workspace:
        workspace.note(*notes)
        return workspace.publish(samples_of(roster, counted), roster.study, parts)


def _counts_with_sheet(counts: Any, options: AbundanceOptions, engine: Engine) -> tuple[pd.DataFrame, Roster]:
    notes: list[str] = []
    sheet = load_sheet(options, options.sample_key, notes)
    if sheet is None:
        raise InputError("A count table needs --samples, the sheet with the design's columns.")
    if not isinstance(counts, pd.DataFrame | str | os.PathLike):
        values = in_memory(counts, engine)
        if values.ndim != 2 or len(values) != len(sheet):
            raise InputError(f"The counts have shape {values.shape}, but the sheet has {len(sheet):,} samples.")
        counts = pd.DataFrame(values, sheet.index)
    table = read_counts(counts, notes)
    return table, make_roster(with_sheet(pd.DataFrame(index=table.index), sheet, notes), options, notes)


def _hypotheses(roster: Roster, learnt: Collection[str] = ()) -> list[Hypothesis]:
    """The `learnt` columns came from the counts themselves."""
    hypotheses = plan_tests(roster.covariates, roster.study, learnt)
    if not hypotheses:
        raise InputError("--design is missing. Give a formula such as '~ condition' or '~ donor + condition'.")
    return hypotheses


def _confounders(counts: pd.DataFrame, roster: Roster, learnt: Collection[str] = ()) -> Part:
    geometry = geometry_of_counts(counts.to_numpy(float))
    covariates = roster.covariates.assign(**{schema.N_CELLS: counts.sum(axis=1)})
    shuffling = Shuffling(AnalysisOptions.permutations, seed=0)
    return Part(tables={tables.CONFOUNDERS: confounders(geometry, covariates, roster.study, shuffling, learnt)})


def _inherited(earlier: Results) -> Part:
    """What shows the states, and says what marks them."""
    kept = {name: earlier.tables[name] for name in (tables.CELL_MAP, tables.MARKERS) if name in earlier.tables}
    return Part(tables=kept, facts=Facts(cell_map_axes=earlier.facts.cell_map_axes))
