"""The tests of abundance, as every run makes them and as `abundance` does."""

from collections.abc import Sequence

import pandas as pd

from pilot_dask.analysis.abundance import compare_abundance
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import Hypothesis, plan_tests
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables


def abundance_tests(counts: pd.DataFrame, roster: Roster, workspace: Workspace) -> Part:
    """A run goes on without them if the samples allow none."""
    hypotheses = plan_tests(roster.covariates, roster.study)
    if counts.shape[1] < 2 or not hypotheses:
        return Part()
    notes: list[str] = []
    try:
        part = Part(tables={tables.ABUNDANCE: abundance_table(counts, hypotheses, "moderated", notes)})
    except UntestableError:
        part = Part()
    workspace.note(*notes)
    return part


def abundance_table(
    counts: pd.DataFrame, hypotheses: Sequence[Hypothesis], test: str, notes: list[str]
) -> pd.DataFrame:
    """The rows of each hypothesis that the samples allow. If they allow none, the first one's error is raised."""
    found, errors = [], []
    for hypothesis in hypotheses:
        try:
            compared = compare_abundance(counts, hypothesis, test)
        except UntestableError as error:
            notes.append(f"No abundance test of {hypothesis.label}. {error}")
            errors.append(error)
            continue
        notes += compared.notes
        found.append(compared.table)
    if not found:
        raise errors[0]
    return pd.concat(found, ignore_index=True)
