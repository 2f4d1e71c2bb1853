"""Which cells, inside and across the states, become more or less common."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from pilot_dask.facts import SubpopulationFacts
from pilot_dask.findings.confounding import independence_doubt
from pilot_dask.findings.effects import fold, interval, rests_on_one
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import marked_state
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.marking import marks_of
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "subpopulations"
MAX_DESCRIBED = 4
# With less of its cells in one state, a subpopulation is said to reach across states.
MOSTLY = 0.8


def findings(results: Results) -> Iterator[Finding]:
    facts = results.facts.subpopulations
    if facts is None:
        return
    table = results.tables[tables.SUBPOPULATIONS]
    best = table[table["p_adj"] < ALPHA].sort_values("p_adj", kind="stable").drop_duplicates("subpopulation")
    claimed = best[~rests_on_one(best["log2_fc"], best["log2_fc_without_one"])]
    study = results.study_of(tables.SUBPOPULATIONS)
    doubt = independence_doubt(results) if study.subject is None else None
    if claimed.empty or doubt:
        yield _nothing_claimed(facts, doubt if len(claimed) else None, has_frail=len(best) > 0)
        return

    n_cells = int(claimed["n_cells"].sum())
    verb = "changes" if len(claimed) == 1 else "change"
    text = (
        f"{count(len(claimed), 'subpopulation')} of {count(n_cells, 'cell')} in all {verb} in share (false discovery "
        f"rate {ALPHA:.0%}; {count(facts.n_patients, 'patient')}). Each was outlined where the change is largest, so a "
        "new cohort will show less."
    )
    described = [_described(row, results) for _, row in claimed.head(MAX_DESCRIBED).iterrows()]
    names = list(claimed["subpopulation"])
    yield replace(described[0], verdict=Verdict.FOUND, text=text, n_cells=n_cells, names=names)
    yield from described


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.subpopulations
    if facts is not None:
        study = results.study_of(tables.SUBPOPULATIONS)
        yield (
            f"For subpopulations, each cell was shared among its nearest of {facts.n_landmarks} k-means landmarks, "
            f"whose soft counts were tested as the states' were, against the typical landmark's change{design(study)}, "
            f"{replicates(study)}. Neighbouring landmarks that changed alike were joined, and the false discovery rate "
            "was held over those regions."
        )


def _nothing_claimed(facts: SubpopulationFacts, doubt: str | None, has_frail: bool) -> Finding:
    terms = some(facts.terms, 3)
    reason = doubt
    if reason is None and has_frail:
        reason = "the evidence comes from a single patient"
    if reason is None and facts.smallest_p >= ALPHA:
        reason = f"none is significant, but {facts.n_patients} patients are too few to rule one out"
    if reason is None:
        text = f"No subpopulation clearly changes in share ({terms}; {facts.n_landmarks} neighbourhoods tested)."
        return Finding(TOPIC, Verdict.NOT_FOUND, text, tables.SUBPOPULATIONS, n_patients=facts.n_patients)
    text = f"Whether any subpopulation changes in share ({terms}) cannot be told: {reason}."
    return Finding(TOPIC, Verdict.CANNOT_TELL, text, tables.SUBPOPULATIONS, n_patients=facts.n_patients, reason=reason)


def _described(row: pd.Series, results: Results) -> Finding:
    state = marked_state(results, row["state"])
    where = (
        f"in {state}" if row["share_in_state"] >= MOSTLY else f"across states, {row['share_in_state']:.0%} in {state}"
    )
    text = f"{row['subpopulation']} is {count(int(row['n_cells']), 'cell')} {where}"
    markers = results.tables[tables.SUBPOPULATION_MARKERS]
    if marks := marks_of(markers[markers["subpopulation"] == row["subpopulation"]]):
        text += f", with {marks} against the rest of that state"
    if pd.isna(row["log2_fc"]):
        text += f". Its share differs with {row['term']}."
    else:
        limits = interval(2 ** row["low"], 2 ** row["high"])
        text += f". Its share changes by a factor of {fold(2 ** row['log2_fc'])} ({row['term']}; {limits})."
    return Finding(
        TOPIC,
        None,
        text,
        tables.SUBPOPULATIONS,
        effect=row["log2_fc"],
        low=row["low"],
        high=row["high"],
        n_patients=int(row["n_patients"]),
        n_cells=int(row["n_cells"]),
        adjusted_for=results.study_of(tables.SUBPOPULATIONS).adjusted_for,
    )
