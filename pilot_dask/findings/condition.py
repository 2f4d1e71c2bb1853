"""Whether the samples differ by the condition, where the difference lies, and what else goes with the distances."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from pilot_dask.facts import ConditionFacts
from pilot_dask.findings.confounding import independence_doubt
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import associations_with, marked_state
from pilot_dask.findings.wording import count, p_value, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.schema import ALL_CELLS, ALPHA, tables
from pilot_dask.verdicts import Verdict
from pilot_dask.views import BETWEEN_STATES, WITHIN_STATES

TOPIC = "condition"
# An effect rests on one patient if less than this share of it is left without them. It is a square, so this is half
# of the difference.
LEAST_KEPT = 0.25
# A kind of difference is most of the effect from this share on.
MOST = 0.6


@dataclass(frozen=True)
class Kind:
    """Views that a biologist reads as one kind of difference."""

    name: str
    meaning: str
    views: frozenset[str]


KINDS = (
    Kind("composition", "how many cells each state has", BETWEEN_STATES),
    Kind("expression", "what the cells of a state are like", WITHIN_STATES),
)


def findings(results: Results) -> Iterator[Finding]:
    facts = results.facts.condition or _from_distances(results)
    if facts is not None:
        first = _overall(results, facts)
        yield first
        if first.verdict == Verdict.FOUND or _is_as_clear_as_can_be(facts):
            yield from _where(results, is_found=first.verdict == Verdict.FOUND)
    yield from _other_covariates(results)


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.condition
    if facts is not None and tables.VIEWS in results.tables:
        views = results.tables[tables.VIEWS]["view"].unique()
        thinning = " Samples were first thinned, so that their numbers of cells did not go with the condition."
        yield (
            f"The condition was tested in the samples' {some(views)} coordinates together, by one test with "
            f"{results.parameters['permutations']:,} permutations, {replicates(results.study)}."
            f"{thinning if facts.is_thinned else ''}"
        )
    if tables.ASSOCIATIONS in results.tables:
        yield (
            "Covariates were tested against the distances by PERMANOVA (Anderson 2001) with up to "
            f"{results.parameters['permutations']:,} permutations, against subgroups by chi-squared tests or ANOVA, "
            f"and against pseudotime by ANOVA or Spearman's correlation, {replicates(results.study)}."
        )


def _from_distances(results: Results) -> ConditionFacts | None:
    """Samples that are known only by their distances have no views, and PERMANOVA answers for them."""
    if results.study.condition is None or tables.ASSOCIATIONS not in results.tables:
        return None
    tests = associations_with(results, "distances")
    if results.study.condition not in tests.index:
        return ConditionFacts(obstacle="It has no replicates, or is confounded with what was adjusted for.")
    row = tests.loc[results.study.condition]
    smallest_p = row["smallest_p"] if pd.notna(row.get("smallest_p")) else 0.0
    n_patients = None if results.study.subject else int(row["n"])
    return ConditionFacts(
        p=row["p"], smallest_p=smallest_p, adjusted_r2=max(row["adjusted_r2"], 0), n_patients=n_patients
    )


def _is_as_clear_as_can_be(facts: ConditionFacts) -> bool:
    """Too few samples for a claim, but no other arrangement of them differs more. Drawn ones come near the least p."""
    return facts.obstacle is None and ALPHA <= facts.smallest_p < 1 and facts.p < 1.5 * facts.smallest_p


def _overall(results: Results, facts: ConditionFacts) -> Finding:
    name = results.study.condition
    table = tables.VIEWS if tables.VIEWS in results.tables else tables.ASSOCIATIONS
    if facts.obstacle is not None:
        text = f"Whether the samples differ by {name} cannot be told. {facts.obstacle}"
        return Finding(TOPIC, Verdict.CANNOT_TELL, text, table, reason=facts.obstacle)

    by = f"by {name}" if is_categorical(results.require_samples().obs[name]) else f"with {name}"
    evidence = _evidence(results, facts)
    reason = _doubt(results, facts)
    if reason is not None:
        verdict = Verdict.CANNOT_TELL
        text = f"Whether the samples differ {by} cannot be told: {reason}. As observed, {name} explains {evidence}."
        if _is_as_clear_as_can_be(facts):
            text += " That is as clear as this design allows."
    elif facts.p < ALPHA:
        verdict = Verdict.FOUND
        text = f"The samples differ {by}, which explains {evidence}."
    else:
        verdict = Verdict.NOT_FOUND
        text = f"The samples do not clearly differ {by}, which explains {evidence}."
    return Finding(
        TOPIC,
        verdict,
        text,
        table,
        effect=facts.adjusted_r2,
        low=facts.low,
        high=facts.high,
        n_patients=facts.n_patients,
        n_cells=facts.n_cells,
        adjusted_for=results.study.adjusted_for,
        reason=reason,
    )


def _evidence(results: Results, facts: ConditionFacts) -> str:
    details = [p_value(facts.p)]
    if facts.low is not None and facts.high is not None:
        details.insert(0, f"95% interval {facts.low:.1%} to {facts.high:.1%}")
    if facts.n_patients is not None:
        details.append(_replicates(results, facts))
    if results.study.adjusted_for:
        details.append(f"adjusted for {some(results.study.adjusted_for)}")
    return f"{facts.adjusted_r2:.1%} of their variation beyond chance ({'; '.join(details)})"


def _replicates(results: Results, facts: ConditionFacts) -> str:
    if facts.n_patients is None:
        return "patients"
    if facts.is_paired:
        return count(facts.n_patients, "paired patient")
    return count(facts.n_patients, "patient" if results.study.subject else "sample")


def _doubt(results: Results, facts: ConditionFacts) -> str | None:
    """Why the p-value settles nothing, as a clause."""
    if facts.smallest_p >= ALPHA:
        units = "so few patients" if facts.n_patients is None else _replicates(results, facts)
        return f"with {units}, no result could have a p-value under {facts.smallest_p:.2g}"
    if facts.p >= ALPHA:
        return None
    if facts.kept_without is not None and facts.kept_without < LEAST_KEPT:
        who = f"the patient of sample {facts.influential}" if results.study.subject else f"sample {facts.influential}"
        return f"most of the difference is gone without {who}"
    return independence_doubt(results)


def _where(results: Results, is_found: bool) -> Iterator[Finding]:
    """A difference that is not `is_found` is only described, and its rows need not be significant."""
    table = results.table(tables.VIEWS)
    if is_found:
        table = table.assign(is_clear=table["p_adj"] < ALPHA)
    else:
        table = table.assign(is_clear=table["share"] >= 1 - MOST)
    named = {view for kind in KINDS for view in kind.views}
    kinds = [*KINDS, *(Kind(view, "", frozenset({view})) for view in table["view"].unique() if view not in named)]
    rows = {kind: table[table["view"].isin(kind.views)] for kind in kinds}
    shares = pd.Series({kind: own.loc[own["state"] == ALL_CELLS, "share"].sum() for kind, own in rows.items()})
    clear = [kind for kind in shares.sort_values(ascending=False, kind="stable").index if rows[kind]["is_clear"].any()]
    if not clear:
        return

    leading = clear[0]
    was_tested = [kind for kind in kinds if len(rows[kind])]
    subject = "The difference" if is_found else "The observed difference"
    what = f"{leading.name} ({leading.meaning})" if leading.meaning else f"the {leading.name} view"
    state = _leading_state(results, rows[leading], is_found)
    if len(was_tested) == 1:
        text = f"{subject} is in {what}{state}. No other kind of difference could be tested here."
    else:
        degree = "mostly" if shares[leading] >= MOST else "partly"
        text = f"{subject} is {degree} {what}{state}. Of the whole effect, {shares[leading]:.0%} is {leading.name}."
        for kind in clear[1:]:
            state = _leading_state(results, rows[kind], is_found)
            text += f" Another {shares[kind]:.0%} is {kind.name}{state}."
    if results.facts.has_computed_states and KINDS[0] in clear:
        text += " The states were clustered here, so cells that changed may count as a state of their own."
    yield Finding(TOPIC, None, text, tables.VIEWS)

    distance = results.facts.distance
    for kind in clear:
        if distance is not None and not kind.views.intersection(distance.views):
            text = (
                f"--method {distance.method} is blind to {kind.name}, so its distances, trajectory and subgroups miss "
                "that difference. The default, --method multiview, sees it."
            )
            yield Finding(TOPIC, None, text, tables.VIEWS)


def _leading_state(results: Results, rows: pd.DataFrame, must_be_clear: bool) -> str:
    """As `, most in B cells`; nothing where no one state stands the test."""
    by_state = rows[rows["state"] != ALL_CELLS].groupby("state").agg({"share": "sum", "is_clear": "any"})
    if by_state.empty:
        return ""
    state = by_state["share"].idxmax()
    if must_be_clear and not by_state.loc[state, "is_clear"]:
        return ""
    return f", most in {marked_state(results, state)}"


def _other_covariates(results: Results) -> Iterator[Finding]:
    tests = associations_with(results, "distances")
    others = tests[(tests["p_adj"] < ALPHA) & (tests.index != results.study.condition)]
    if len(others):
        shares = some(f"{name} ({r2:.1%})" for name, r2 in others["adjusted_r2"].items())
        text = f"Beyond chance, the distances between the samples go with {shares}."
        yield Finding("covariates", None, text, tables.ASSOCIATIONS, names=list(others.index))
