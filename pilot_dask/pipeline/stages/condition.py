"""The test of the condition's abundance that every run makes."""

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.abundance import Hypothesis, abundance_table, level_contrast, whole_term
from pilot_dask.analysis.design import UntestableError
from pilot_dask.io.results import Results
from pilot_dask.pipeline.stages.study import study_of
from pilot_dask.pipeline.workspace import Workspace

MAX_CONTRASTS = 12


def condition_abundance(results: Results, workspace: Workspace) -> Results:
    """The default test of the condition: of all its levels together, and of each against the first."""
    samples, name = results.require_samples(), workspace.facts["condition"]
    if name is None or samples.n_vars < 2:
        return results
    tables, notes = [], list[str]()
    for hypothesis in condition_hypotheses(samples.obs[name], is_joint_too=True):
        try:
            study = study_of(samples.obs, workspace.facts)
            tables.append(abundance_table(samples.to_df(schema.COUNTS), hypothesis, study, "moderated", notes))
        except UntestableError as error:
            notes.append(f"No abundance test of {hypothesis.label}. {error}")
    workspace.note(*notes)
    return results.with_tables(abundance=pd.concat(tables, ignore_index=True)) if tables else results


def condition_hypotheses(condition: pd.Series, is_joint_too: bool = False) -> list[Hypothesis]:
    baseline, *levels = condition.cat.categories
    joint = [whole_term(condition)] if is_joint_too and len(levels) > 1 else []
    return joint + [level_contrast(condition, level, baseline) for level in levels[:MAX_CONTRASTS]]
