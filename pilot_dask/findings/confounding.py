"""Whether something else could account for the condition's effect, and whether the samples are independent."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pilot_dask.concerns import Concern
from pilot_dask.findings.finding import Finding, Verdict
from pilot_dask.findings.wording import p_value, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables

TOPIC = "confounding"
MAX_SENTENCES = 3


def findings(results: Results) -> Iterator[Finding]:
    if tables.CONFOUNDERS not in results.tables:
        return
    table = results.table(tables.CONFOUNDERS)
    worrying = _worrying(results)
    adjusted_for = results.study.adjusted_for
    if worrying.empty:
        if len(table):
            names = list(table["covariate"])
            text = f"Nothing recorded of the samples ({some(names)}) could account for an effect of {table['term'][0]}."
            yield Finding(TOPIC, Verdict.NOT_FOUND, text, tables.CONFOUNDERS, adjusted_for=adjusted_for, names=names)
        return

    is_found = _is_found(worrying)
    rows = list(worrying.iloc[(~is_found).to_numpy().argsort(kind="stable")].itertuples())
    verdict = Verdict.FOUND if is_found.any() else Verdict.CANNOT_TELL
    reason = None if is_found.any() else "the distances show no clear difference to account for"
    yield Finding(
        TOPIC,
        verdict,
        _sentence(rows[0]),
        tables.CONFOUNDERS,
        _effect(rows[0]),
        adjusted_for=adjusted_for,
        reason=reason,
    )
    for row in rows[1:MAX_SENTENCES]:
        yield Finding(TOPIC, None, _sentence(row), tables.CONFOUNDERS, _effect(row))
    if rest := [row.covariate for row in rows[MAX_SENTENCES:]]:
        yield Finding(TOPIC, None, f"The same doubt comes from {some(rest)}.", tables.CONFOUNDERS, names=rest)


def independence_doubt(results: Results) -> str | None:
    """Why no effect of the tested term may be claimed, as a clause: it fails once patients are the replicates."""
    worrying = _worrying(results)
    failed = worrying[(worrying["concern"] == Concern.REPEATS) & (worrying["p_before"] < ALPHA)]
    failed = failed[~(failed["p_after"] < ALPHA)]
    if failed.empty:
        return None
    name = failed["covariate"].iloc[0]
    return (
        f"samples of one {name} are counted as independent, and with --subject-key {name} the difference is not clear"
    )


def _worrying(results: Results) -> pd.DataFrame:
    table = results.table(tables.CONFOUNDERS)
    return table[table["concern"].fillna(Concern.NONE.value) != Concern.NONE]


def _is_found(worrying: pd.DataFrame) -> pd.Series:
    """Repeats are a fault in any case. A covariate matters only if there is a difference to account for."""
    return (worrying["concern"] == Concern.REPEATS) | (worrying["p_before"] < ALPHA)


def _effect(row: Any) -> float | None:
    return None if pd.isna(row.overlap) else row.overlap


def _sentence(row: Any) -> str:
    name, term = row.covariate, row.term
    harmless = f"That is no concern if {name} is only another measure of {term}, or follows from it"
    if row.concern == Concern.REPEATS:
        return (
            f"The tests count {row.n_samples:,} samples as independent, but they come from {row.n_levels:,} patients "
            f"({name}). Add --subject-key {name}{_by_patient(row)}."
        )
    if row.concern == Concern.CLUSTERS:
        return (
            f"Samples that share one of the {row.n_levels:,} values of {name} are alike, and have the same {term}, yet "
            f"the tests count them as independent. If those are patients or batches, add --subject-key {name}"
            f"{_by_patient(row)}."
        )
    if row.concern == Concern.IDENTICAL:
        return (
            f"{term} is confounded with {name}: the two divide the samples in the same way, so any difference could "
            f"be due to {name}, and no adjustment can tell. {harmless}."
        )
    if row.concern == Concern.NESTED:
        return (
            f"{term} is confounded with {name}: samples with the same {name} all have the same {term}, so any "
            f"difference could be due to {name}, and no adjustment can tell. {harmless}."
        )
    text = f"{term} is partly confounded with {name}, which predicts up to {row.overlap:.0%} of it."
    if pd.notna(row.p_after):
        text += (
            f" Allowing for {name} takes the variation that {term} explains beyond chance from "
            f"{max(row.r2_before, 0):.1%} to {max(row.r2_after, 0):.1%} ({p_value(row.p_after)})."
        )
    return f"{text} {harmless}; otherwise add --adjust {name}."


def _by_patient(row: Any) -> str:
    if pd.isna(row.p_after):
        return ""
    return f": the distances then give {p_value(row.p_after)} for {row.term}, where they now give {row.p_before:.2g}"
