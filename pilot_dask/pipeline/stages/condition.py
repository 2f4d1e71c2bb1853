"""The tests of abundance, as every run makes them and as `abundance` does."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from pilot_dask.analysis.abundance import compare_abundance
from pilot_dask.analysis.confounding import unheeded_patients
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
        part = Part(
            tables={tables.ABUNDANCE: abundance_table(counts, hypotheses, "moderated", notes, roster.covariates)}
        )
    except UntestableError:
        part = Part()
    workspace.note(*notes)
    return part


def abundance_table(
    counts: pd.DataFrame,
    hypotheses: Sequence[Hypothesis],
    test: str,
    notes: list[str],
    covariates: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The rows of each hypothesis that the samples allow. If they allow none, the first one's error is raised.

    If one of the `covariates` names patients whom the study does not heed, the test is also made with them.
    """
    first = hypotheses[0]
    patients = None if covariates is None else unheeded_patients(covariates, first.name, first.adjustment)
    found, errors = [], []
    for hypothesis in hypotheses:
        try:
            compared = compare_abundance(counts, hypothesis, test)
        except UntestableError as error:
            notes.append(f"No abundance test of {hypothesis.label}. {error}")
            errors.append(error)
            continue
        notes += compared.notes
        found.append(compared.table.assign(p_adj_by_patient=_by_patient(counts, hypothesis, test, patients)))
    if not found:
        raise errors[0]
    return pd.concat(found, ignore_index=True)


def _by_patient(
    counts: pd.DataFrame, hypothesis: Hypothesis, test: str, patients: pd.Series | None
) -> pd.Series | float:
    if patients is None:
        return float("nan")
    adjustment = replace(hypothesis.adjustment, subjects=patients, is_random=False)
    try:
        return compare_abundance(counts, replace(hypothesis, adjustment=adjustment), test).table["p_adj"]
    except UntestableError:
        return 1.0
