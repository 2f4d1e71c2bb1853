"""Whether the samples fall into groups."""

from collections.abc import Iterator

import pandas as pd

from pilot_dask import schema
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import associations_with
from pilot_dask.findings.wording import count, p_value, some
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "subgroups"
MOST_LISTED = 8
# A subgroup is said to be of one level if this share of its samples are.
MOSTLY = 0.8

REASONS = {
    "few": "a subgroup needs three patients, and there are too few to make two",
    "continuum": "no gap parts the samples more clearly than in one continuous cloud",
    "patient": "each patient's samples lie together, but no gap parts larger groups",
    "noise": "the gaps between the samples come from which cells were caught, and do not show in both halves of them",
    "yield": "the groups that a gap parts also differ in their numbers of cells, which alone can part them",
    "asked": "gaps do not part all the groups that were asked for",
}
UNCHECKED = "the subgroups were not compared with a continuum, which a new run would do"


def subgroups_doubt(results: Results) -> str | None:
    """Why nothing may be claimed of the subgroups, as a clause; None if they passed their control."""
    facts = results.facts.subgroups
    if facts is None or facts.check is None:
        return UNCHECKED
    return None if facts.check.failure is None else REASONS[facts.check.failure]


def findings(results: Results) -> Iterator[Finding]:
    facts = results.facts.subgroups
    if facts is None:
        return
    subgroup = results.require_samples().obs[schema.SUBGROUP]
    sizes = subgroup.value_counts()
    groups = f"{count(len(sizes), 'subgroup')}, of {some(sizes, MOST_LISTED)} samples"
    verdict = Verdict.CANNOT_TELL if facts.check is None else facts.check.verdict
    reason = subgroups_doubt(results)

    if reason is None:
        assert facts.check is not None and facts.check.p is not None
        text = (
            f"The samples fall into {groups}, parted by gaps that one continuous cloud would not show "
            f"({p_value(facts.check.p)}; mean silhouette {facts.silhouette:.2f})."
        )
    elif len(sizes) > 1:
        text = f"The {groups}, may be mere cuts through the cohort: {reason}."
    elif verdict is Verdict.CANNOT_TELL:
        text = f"Whether the samples form subgroups cannot be told: {reason}."
    else:
        text = f"The samples form no subgroups: {reason}."
    yield Finding(
        TOPIC,
        verdict,
        text,
        tables.SAMPLES,
        effect=facts.silhouette if len(sizes) > 1 else None,
        n_patients=facts.check.n_patients if facts.check else None,
        n_cells=results.facts.n_cells,
        adjusted_for=[results.study.removed] if results.study.removed else [],
        reason=reason,
    )
    if reason is None:
        yield from _what_they_follow(results, subgroup)


def _what_they_follow(results: Results, subgroup: pd.Series) -> Iterator[Finding]:
    tests = associations_with(results, schema.SUBGROUP)
    condition = results.study.condition
    if condition in tests.index and tests.loc[condition, "p"] < ALPHA:
        makeup = _makeup(subgroup, results.require_samples().obs[condition])
        text = f"The subgroups go with {condition} ({p_value(tests.loc[condition, 'p'])}){makeup}."
        yield Finding(TOPIC, None, text, tables.ASSOCIATIONS, adjusted_for=results.study.adjusted_for)
    others = tests.index[(tests["p_adj"] < ALPHA) & (tests.index != condition)]
    if len(others):
        text = f"The subgroups differ in {some(others)} (adjusted p < {ALPHA})."
        yield Finding(TOPIC, None, text, tables.ASSOCIATIONS, adjusted_for=results.study.adjusted_for, names=others)


def _makeup(subgroup: pd.Series, condition: pd.Series) -> str:
    """Ends a sentence with the subgroups that are mostly of one level."""
    if not is_categorical(condition):
        return ""
    clauses = [
        f"subgroup {name} is {levels.idxmax()} in {levels.max()} of {levels.sum()} samples"
        for name, levels in pd.crosstab(subgroup, condition).iterrows()
        if levels.max() >= MOSTLY * levels.sum() > 0
    ]
    return f": {some(clauses)}" if clauses else ""


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.subgroups
    if facts is None:
        return
    wanted = results.parameters.get("n_subgroups")
    if facts.check is None:
        choice = f"{wanted} groups" if wanted else "the best silhouette"
        yield (
            "Subgroups came from Leiden clustering (Traag et al. 2019) of a nearest-neighbour graph, at the "
            f"resolution with {choice}."
        )
        return
    if facts.check.p is not None:
        yield (
            "To test for subgroups, the deepest gap between groups of samples was compared with those in simulated "
            "continuous clouds of the same shape, after Liu et al. 2008."
        )
    if results.require_samples().obs[schema.SUBGROUP].nunique() > 1:
        end = f"{wanted} were left" if wanted else "a significant gap parted every two"
        yield (
            "Subgroups were the consensus of repeated Leiden clusterings (Traag et al. 2019) of a nearest-neighbour "
            f"graph, joined until {end}."
        )
