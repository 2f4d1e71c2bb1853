"""The tests of abundance that every run makes."""

import pandas as pd

from pilot_dask.analysis.abundance import compare_abundance
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables


def abundance_tests(counts: pd.DataFrame, roster: Roster, workspace: Workspace) -> Part:
    """Each of the study's hypotheses that the samples allow."""
    if counts.shape[1] < 2:
        return Part()
    found = []
    for hypothesis in plan_tests(roster.covariates, roster.study):
        try:
            compared = compare_abundance(counts, hypothesis)
        except UntestableError as error:
            workspace.note(f"No abundance test of {hypothesis.label}. {error}")
            continue
        workspace.note(*compared.notes)
        found.append(compared.table)
    return Part(tables={tables.ABUNDANCE: pd.concat(found, ignore_index=True)}) if found else Part()
