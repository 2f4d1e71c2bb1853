"""The tests of abundance, as every run makes them and as `abundance` does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.abundance import compare_abundance, shuffled_p
from pilot_dask.analysis.confounding import unheeded_patients
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import Hypothesis, plan_tests
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import ALPHA, tables


def abundance_tests(counts: pd.DataFrame, roster: Roster, workspace: Workspace) -> Part:
    """A run goes on without them if the samples allow none."""
    hypotheses = plan_tests(roster.covariates, roster.study)
    if counts.shape[1] < 2 or not hypotheses:
        return Part()
    notes: list[str] = []
    try:
        table = abundance_table(counts, hypotheses, "moderated", notes, roster.covariates)
    except UntestableError:
        return Part()
    finally:
        workspace.note(*notes)
    return Part(tables={tables.ABUNDANCE: table})


def abundance_table(
    counts: pd.DataFrame,
    hypotheses: Sequence[Hypothesis],
    test: str,
    notes: list[str],
    covariates: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The rows of each hypothesis that the samples allow. If they allow none, the first one's error is raised.

    What is significant is checked: against shuffles, and with the patients as replicates if one of the `covariates`
    names patients whom the study does not heed.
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
        table = compared.table.assign(p_adj_by_patient=np.nan, p_shuffled=np.nan)
        if (table["p_adj"] < ALPHA).any():
            if patients is not None:
                table["p_adj_by_patient"] = _by_patient(counts, hypothesis, test, patients)
            if hypothesis is first or hypothesis.kind == "trend":
                table["p_shuffled"] = shuffled_p(counts, compared.design)
        found.append(table)
    if not found:
        raise errors[0]
    return pd.concat(found, ignore_index=True)


def _by_patient(counts: pd.DataFrame, hypothesis: Hypothesis, test: str, patients: pd.Series) -> pd.Series | float:
    adjustment = replace(hypothesis.adjustment, subjects=patients, is_random=False)
    try:
        return compare_abundance(counts, replace(hypothesis, adjustment=adjustment), test).table["p_adj"]
    except UntestableError:
        return 1.0
