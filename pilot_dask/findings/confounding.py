"""Whether something else could account for the condition's effect, and whether the samples are independent."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.concerns import Concern
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import associations_with
from pilot_dask.findings.wording import p_value, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "confounding"
MAX_SENTENCES = 3


def findings(results: Results) -> Iterator[Finding]:
    if tables.CONFOUNDERS not in results.tables:
        return
    worrying = _worrying(results)
    if len(worrying):
        yield from _concerns(worrying, results.study.adjusted_for)
    elif results.study.condition or results.study.design:
        yield _no_concern(results)
    yield from _stronger_covariates(results)


def _no_concern(results: Results) -> Finding:
    table = results.table(tables.CONFOUNDERS)
    names = list(table["covariate"])
    text = "No other covariate is recorded that could be confounded with what is tested."
    if names:
        text = f"No other covariate ({some(names, last='or')}) is confounded with {table['term'].iloc[0]}."
    adjusted_for = results.study.adjusted_for
    return Finding(TOPIC, Verdict.NOT_FOUND, text, tables.CONFOUNDERS, adjusted_for=adjusted_for, names=names)


def _concerns(worrying: pd.DataFrame, adjusted_for: tuple[str, ...]) -> Iterator[Finding]:
    # Repeats are a fault in any case. A covariate matters only if there is a difference to account for.
    matters = (worrying["concern"] == Concern.REPEATS) | (worrying["p_before"] < ALPHA)
    rows = list(pd.concat([worrying[matters], worrying[~matters]]).itertuples())
    first, *others = [
        Finding(TOPIC, None, _sentence(row), tables.CONFOUNDERS, row.overlap, adjusted_for=adjusted_for)
        for row in rows[:MAX_SENTENCES]
    ]
    if matters.any():
        yield replace(first, verdict=Verdict.FOUND)
    else:
        yield replace(first, verdict=Verdict.CANNOT_TELL, reason="there is no clear difference to account for")
    yield from others
    if rest := [row.covariate for row in rows[MAX_SENTENCES:]]:
        yield Finding(TOPIC, None, f"Such a doubt also comes from {some(rest)}.", tables.CONFOUNDERS, names=rest)


def _stronger_covariates(results: Results) -> Iterator[Finding]:
    """Those that explain more than the condition does, even once what their levels give by chance is taken off."""
    tests = associations_with(results, "distances")
    condition = results.study.condition
    if condition not in tests.index:
        return
    own = tests.loc[condition]
    is_stronger = tests["adjusted_r2"].round(3) > round(own["r2"], 3)
    # What is confounded with the condition has been named already, and cannot be removed.
    stronger = tests[is_stronger & (tests["p_adj"] < ALPHA) & ~tests.index.isin(_worrying(results)["covariate"])]
    if len(stronger):
        shares = some(f"{name} ({r2:.1%})" for name, r2 in stronger["adjusted_r2"].items())
        text = (
            f"More of the variation goes with {shares} than with {condition} ({max(own['adjusted_r2'], 0):.1%}), "
            "beyond chance. If that is technical, --remove takes it out of the distances."
        )
        yield Finding(
            TOPIC, None, text, tables.ASSOCIATIONS, stronger["adjusted_r2"].iloc[0], names=list(stronger.index)
        )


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
    return table.dropna(subset="concern")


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
    text = f"{term} is partly confounded with {name} (correlation {row.overlap**0.5:.2f})."
    if np.isclose(row.overlap, 1):
        text = f"{term} is partly confounded with {name}, which alone tells some of its levels from the others."
    if pd.notna(row.p_after):
        text += (
            f" Allowing for {name} takes the variation that {term} explains beyond chance from "
            f"{max(row.r2_before, 0):.1%} to {max(row.r2_after, 0):.1%} ({p_value(row.p_after)})."
        )
    return f"{text} {harmless}; otherwise add --adjust {name}."


def _by_patient(row: Any) -> str:
    """What heeding the patients does, if it turns the result."""
    if pd.isna(row.p_after) or (row.p_after < ALPHA) == (row.p_before < ALPHA):
        return ""
    return f": the distances then give {p_value(row.p_after)} for {row.term}, where they now give {row.p_before:.2g}"
