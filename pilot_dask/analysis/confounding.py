"""What else could account for a difference between the conditions, and whose samples are not independent."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.associations import Shuffling, bases, cell_numbers, is_testable
from pilot_dask.analysis.design import Design, UntestableError
from pilot_dask.analysis.geometry import Geometry
from pilot_dask.analysis.hypotheses import Hypothesis, adjustment_of, plan_tests
from pilot_dask.analysis.p_values import benjamini_hochberg
from pilot_dask.analysis.permanova import Permanova
from pilot_dask.concerns import Concern
from pilot_dask.io import vocabulary
from pilot_dask.labels import is_categorical
from pilot_dask.schema import ALPHA
from pilot_dask.study import Study

# A covariate accounts for a difference if less than this share of it is left once the covariate is allowed for.
LEAST_LEFT = 0.5
# Whatever is left, it is too close to tell apart if it explains more than this share of the condition.
CLOSE = 0.5
# A column that is not named like a patient's may still be one if it has this many levels for each of the condition's.
LEVELS_FOR_PATIENTS = 3


@dataclass(frozen=True)
class Confounder:
    """A row of the table.

    Attributes
    ----------
    overlap, overlap_p
        The largest share of a difference between the conditions that the covariate explains, and its p-value.
    r2_before, p_before, r2_after, p_after
        The condition's share of the samples' variation beyond chance, and its p-value: without the covariate, and
        with it, as a covariate or as the patient. Both are on the samples that have a value for it.
    """

    covariate: str
    term: str
    n_levels: int
    n_samples: int
    concern: Concern = Concern.NONE
    overlap: float = np.nan
    overlap_p: float = np.nan
    r2_before: float = np.nan
    p_before: float = np.nan
    r2_after: float = np.nan
    p_after: float = np.nan


@dataclass(frozen=True)
class _Check:
    """The overall test of the study, and what it takes to repeat it with a covariate."""

    hypothesis: Hypothesis
    geometry: Geometry
    shuffling: Shuffling
    n_cells: np.ndarray | None

    def permanova(self, design: Design) -> Permanova:
        return self.geometry.permanova(design, self.shuffling.permutations, self.shuffling.seed, self.n_cells)

    def design_for(self, column: pd.Series) -> Design:
        return self.hypothesis.exchangeable_design(column.notna().to_numpy())

    def before_and_after(self, row: Confounder, column: pd.Series, adjustment: Adjustment) -> Confounder:
        """The row with the test as it is, and as it is under this adjustment, if it can then be made."""
        with suppress(UntestableError):
            before = self.permanova(self.design_for(column))
            row = replace(row, r2_before=before.adjusted_r2, p_before=before.p)
            after = self.permanova(replace(self.hypothesis, adjustment=adjustment).exchangeable_design())
            row = replace(row, r2_after=after.adjusted_r2, p_after=after.p)
        return row


def confounders(
    geometry: Geometry, covariates: pd.DataFrame, study: Study, shuffling: Shuffling, learnt: Collection[str] = ()
) -> pd.DataFrame:
    """One row for each covariate that the study's test does not allow for, the worrying ones first.

    The `learnt` columns are ours, and are passed over.
    """
    hypotheses = plan_tests(covariates, study)
    check = _Check(hypotheses[0], geometry, shuffling, cell_numbers(covariates)) if hypotheses else None
    adjustment = check.hypothesis.adjustment if check else adjustment_of(covariates, study)
    term = check.hypothesis.name if check else ""
    passed_over = {*_in_model(term, adjustment), *learnt, schema.N_CELLS, study.subject}
    patients = unheeded_patients(covariates, term, adjustment)

    rows = []
    for name, column in covariates.items():
        if name in passed_over:
            continue
        row = Confounder(name, term, column.nunique(), int(column.count()))
        if check and not _is_alias(name, term):
            row = _with_overlap(row, column, check)
        if patients is not None and name == patients.name:
            row = replace(row, concern=Concern.REPEATS)
        if row.concern or np.isfinite(row.overlap):
            rows.append(row)

    if check:
        adjusted_p = benjamini_hochberg(np.array([row.overlap_p for row in rows]))
        rows = [_with_effect(row, p < ALPHA, covariates[row.covariate], check) for row, p in zip(rows, adjusted_p)]
    rows.sort(key=lambda row: (list(Concern).index(row.concern), -np.nan_to_num(row.overlap)))
    return _as_table(rows)


def unheeded_patients(covariates: pd.DataFrame, term: str, adjustment: Adjustment) -> pd.Series | None:
    """A column that is called like a patient's, of whose patients the test of `term` takes some for several."""
    subjects = adjustment.subjects
    owners = pd.Series(np.arange(len(covariates)) if subjects is None else subjects.array.codes)
    for name in vocabulary.ranks(covariates.columns.difference(_in_model(term, adjustment)), vocabulary.SUBJECT):
        column = covariates[name]
        # With only two values, a column such as `case` rather says who is ill.
        names_patients = is_categorical(column) and column.nunique() > 2
        if names_patients and (owners.groupby(column.array, observed=True).nunique() > 1).any():
            return column
    return None


def _as_table(rows: list[Confounder]) -> pd.DataFrame:
    table = pd.DataFrame([asdict(row) for row in rows], columns=[field.name for field in fields(Confounder)])
    # Empty text is missing, as it reads back from a file.
    table["concern"] = pd.Series([row.concern.value or np.nan for row in rows], dtype=object)
    table["term"] = pd.Series([row.term or np.nan for row in rows], dtype=object)
    return table


def _in_model(term: str, adjustment: Adjustment) -> list[str]:
    factors = [part for name in (term, *adjustment.other_terms) for part in (name, *name.split(":"))]
    return [*factors, *adjustment.adjust.columns]


def _is_alias(name: str, term: str) -> bool:
    """`disease_ontology_term_id` only spells `disease` in another way, and `age_group` is made from `age`."""
    shorter, longer = sorted([vocabulary.as_words(name), vocabulary.as_words(term)], key=len)
    return longer.startswith(f"{shorter}_")


def _with_overlap(row: Confounder, column: pd.Series, check: _Check) -> Confounder:
    """With how far the covariate goes with the condition, and the concern if it leaves nothing of that."""
    try:
        design = check.design_for(column)
    except UntestableError:
        return row
    if not is_testable(column.iloc[design.members.indices]):
        return row
    condition, covariate = bases(design, np.nan_to_num(encode(column).to_numpy()))
    if not 0 < covariate.shape[1] < design.total_df:
        return row

    # The squared canonical correlations: how much of each difference between the levels the covariate explains.
    explained = np.linalg.svd(condition.T @ covariate, compute_uv=False) ** 2
    row = replace(row, overlap=min(explained.max(), 1), overlap_p=check.shuffling.p(design, covariate))
    if (explained > 1 - 1e-9).sum() < design.n_tested:
        return row
    if covariate.shape[1] == design.n_tested:
        return replace(row, concern=Concern.IDENTICAL)
    has_many_levels = row.n_levels >= LEVELS_FOR_PATIENTS * (design.n_tested + 1)
    return replace(row, concern=Concern.CLUSTERS if has_many_levels and _are_alike(column, check) else Concern.NESTED)


def _are_alike(column: pd.Series, check: _Check) -> bool:
    """Whether samples of one condition are more alike when they also share a level of the column."""
    hypothesis = check.hypothesis
    held = pd.concat([hypothesis.held, hypothesis.tested], axis=1)
    try:
        design = hypothesis.adjustment.design(encode(column), str(column.name), held=held)
    except UntestableError:
        return False
    return check.permanova(design).p < ALPHA


def _with_effect(row: Confounder, is_related: bool, column: pd.Series, check: _Check) -> Confounder:
    """With what allowing for the covariate does to the test. One that is unrelated to the condition can do little."""
    adjustment = check.hypothesis.adjustment
    if row.concern in (Concern.REPEATS, Concern.CLUSTERS):
        return check.before_and_after(row, column, replace(adjustment, subjects=column))
    if not (row.concern or is_related):
        return row

    adjusted = replace(adjustment, adjust=pd.concat([adjustment.adjust, column], axis=1))
    row = check.before_and_after(row, column, adjusted)
    is_lost = row.r2_after < LEAST_LEFT * row.r2_before or row.p_before < ALPHA <= row.p_after
    if not row.concern and (is_lost or row.overlap > CLOSE):
        return replace(row, concern=Concern.CLOSE)
    return row
