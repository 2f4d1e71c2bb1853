"""The ordering of the samples, and what goes with it."""

from collections.abc import Iterator

import pandas as pd

from pilot_dask import schema
from pilot_dask.facts import TrajectoryFacts
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import associations_with, marked_state
from pilot_dask.findings.wording import p_value, some
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import TrajectoryCheck, Verdict

TOPIC = "trajectory"
# A state marks the trajectory if its curve explains this share of its variation.
MARKING_R2 = 0.2
MOST_MARKING = 6
MOST_LEVELS = 6

MOVES = {"up": "rise in", "down": "fall in", "peak": "passing rise in", "dip": "passing fall in"}
ROOT_RULES = {
    "controls": "the end nearest the control samples",
    "sample": "the end nearest sample {root}",
    "crowd": "the end that is nearer to the samples on average, as no control was named",
}
REASONS = {
    "few": "there are too few patients or samples to resample",
    "noise": "two halves of each sample's cells give different orderings (correlation {check.halves:.2f}), so "
    "it may be sampling noise",
    "yield": "the ordering follows the samples' numbers of cells, which alone can make one",
    "unstable": "resampling the patients reorders the samples (mean Spearman correlation {check.resampled:.2f})",
    "one patient": "the ordering rests on one patient: without that of sample {check.pivotal_sample}, the others keep "
    "a Spearman correlation of only {check.without_one:.2f}",
    "no cells": "the ordering survives resampling the patients (mean Spearman correlation {check.resampled:.2f}), but "
    "so would sampling noise, and excluding that takes each sample's cells",
}
UNCHECKED = "the ordering was not checked by resampling, which a new run would do"


def trajectory_doubt(results: Results) -> str | None:
    """Why nothing may be claimed along pseudotime, as a clause; None if the ordering passed its control."""
    facts = results.facts.trajectory
    if facts is None or facts.check is None:
        return UNCHECKED
    return None if facts.check.failure is None else REASONS[facts.check.failure].format(check=facts.check)


def findings(results: Results) -> Iterator[Finding]:
    facts = results.facts.trajectory
    if facts is None:
        return
    headline = _reproducibility(results, facts)
    yield headline
    # A test against a covariate is valid whatever the ordering is made of, but says little of one that failed.
    if headline.verdict is not Verdict.NOT_FOUND:
        yield from _against_condition(results)
    if headline.verdict is Verdict.FOUND:
        yield from _marking_states(results)


def _reproducibility(results: Results, facts: TrajectoryFacts) -> Finding:
    reason = trajectory_doubt(results)
    check = facts.check
    if check is None or check.verdict == Verdict.CANNOT_TELL:
        text = f"Whether the trajectory is reproducible cannot be told: {reason}."
    elif reason is not None:
        text = f"The samples have no reproducible trajectory: {reason}."
    else:
        text = f"The samples lie in a reproducible order, along {_course(facts)}: {_evidence(check)}."
    if check is None:
        return Finding(TOPIC, Verdict.CANNOT_TELL, text, tables.SAMPLES, reason=reason)
    return Finding(
        TOPIC,
        check.verdict,
        text,
        tables.SAMPLES,
        effect=check.resampled,
        low=check.resampled_low,
        high=check.resampled_high,
        n_patients=check.n_patients,
        n_cells=results.facts.n_cells,
        adjusted_for=[results.study.removed] if results.study.removed else [],
        reason=reason,
    )


def _course(facts: TrajectoryFacts) -> str:
    if facts.shape == "line":
        return "a line"
    return "a curve" if facts.n_leaves == 2 else f"a tree with {facts.n_leaves} ends"


def _evidence(check: TrajectoryCheck) -> str:
    resampling = f"it survives resampling the patients (mean Spearman correlation {check.resampled:.2f})"
    if check.halves is None:
        return f"{resampling}, and follows the reproducible order of one modality"
    return f"{resampling} and splitting each sample's cells in two (correlation {check.halves:.2f})"


def _against_condition(results: Results) -> Iterator[Finding]:
    condition = results.study.condition
    tests = associations_with(results, schema.PSEUDOTIME).dropna(subset="p")
    if condition not in tests.index:
        return
    p = tests.loc[condition, "p"]
    obs = results.require_samples().obs
    time = obs[schema.PSEUDOTIME]
    if is_categorical(obs[condition]):
        text = _by_level(time, obs[condition], p)
    else:
        known = obs[condition].notna()
        rho = time[known].rank().corr(obs.loc[known, condition].rank())
        verb = "goes" if p < ALPHA else "is not shown to go"
        text = f"Pseudotime {verb} with {condition} ({p_value(p)}; Spearman correlation over the samples {rho:.2f})."
    yield Finding(TOPIC, None, text, tables.ASSOCIATIONS, adjusted_for=results.study.adjusted_for)


def _by_level(time: pd.Series, condition: pd.Series, p: float) -> str:
    spans = time.groupby(condition, observed=True).agg(["min", "median", "max"])
    medians = some((f"{median:.2f} in {level}" for level, median in spans["median"].items()), MOST_LEVELS)
    spans = spans.sort_values("median", kind="stable")
    are_apart = (spans["max"].to_numpy()[:-1] < spans["min"].to_numpy()[1:]).all()
    if p < ALPHA:
        claim = f"differs by {condition.name}"
    elif are_apart:
        claim = f"separates the levels of {condition.name} fully, though with so few patients chance can do that"
    else:
        claim = f"is not shown to differ by {condition.name}"
    return f"Pseudotime {claim} ({p_value(p)}): its median is {medians}."


def _marking_states(results: Results) -> Iterator[Finding]:
    if tables.STATE_TRENDS not in results.tables:
        return
    trends = results.tables[tables.STATE_TRENDS]
    strong = trends[(trends["r2"] > MARKING_R2) & (trends["p_descriptive"] < ALPHA)].nlargest(MOST_MARKING, "r2")
    moves = [
        f"a {MOVES[pattern]} {some((marked_state(results, state) for state in rows['state']), MOST_MARKING)}"
        for pattern, rows in strong.groupby("pattern", sort=False, observed=True)
    ]
    if moves:
        yield Finding(TOPIC, None, f"The trajectory is marked by {'; '.join(moves)}.", tables.STATE_TRENDS)


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.trajectory
    if facts is None:
        return
    root = ROOT_RULES[facts.root_rule].format(root=results.parameters.get("root"))
    if facts.shape == "tree":
        yield (
            "Pseudotime was the distance along an elastic principal tree (Albergante et al. 2020) in a diffusion map "
            f"(Coifman and Lafon 2006), from {root}."
        )
    else:
        yield f"Pseudotime was the position along the samples' first robust principal coordinate, from {root}."
    if facts.check is not None and facts.check.resampled is not None:
        halves = "" if facts.check.halves is None else ", and to two random halves of each sample's cells"
        yield f"Its reproducibility was checked by refitting it to resampled patients{halves}."
    if results.facts.n_resamples:
        refitting = "" if facts.check is None else ", placed on trajectories refitted to resampled patients"
        yield (
            f"Intervals (90%) and subgroup stability came from {results.facts.n_resamples} resamples of each "
            f"sample's cells{refitting}."
        )
