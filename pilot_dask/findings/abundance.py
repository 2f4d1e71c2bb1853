"""Which states are more or less common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.findings.confounding import independence_doubt
from pilot_dask.findings.effects import fold, interval, level_name, rests_on_one
from pilot_dask.findings.finding import Finding, Verdict
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import ALPHA, tables

TOPIC = "abundance"
# Nothing is claimed of a state with fewer cells than this in all tested samples together.
FEWEST_CELLS = 20
# A change is a state's own, without further proof, if the typical state's is under this share of it.
SLIGHT = 0.25
MAX_TERMS = 6
MAX_NAMED = 4
ABUNDANCE_TESTS = {
    "moderated": "a moderated t or F test (Smyth 2004) of each state's expected logit after drawing a common number "
    "of cells from every sample",
    "lrt": "a negative binomial likelihood-ratio test (McCarthy et al. 2012)",
    "qlf": "a negative binomial quasi-likelihood F test (McCarthy et al. 2012)",
}


@dataclass(frozen=True)
class _Table:
    """The abundance table, the strongest rows first, with what the controls say of each row."""

    rows: pd.DataFrame
    markers: pd.DataFrame | None

    def label(self, state: object) -> str:
        return state_label(self.markers, state)

    def labels(self, rows: pd.DataFrame) -> list[str]:
        return [self.label(state) for state in rows["state"].unique()]


def findings(results: Results) -> Iterator[Finding]:
    rows = results.table(tables.ABUNDANCE)
    if rows.empty:
        return
    if rows["p"].isna().all():
        reason = "that was learnt from these cells"
        text = f"Abundance by {rows['term'].iloc[0]} is only described, not tested: {reason}."
        yield Finding(TOPIC, Verdict.CANNOT_TELL, text, tables.ABUNDANCE, reason=reason)
        return

    table = _Table(_judged(rows), results.tables.get(tables.MARKERS))
    overall = _overall(table, rows.iloc[0], independence_doubt(results))
    yield overall
    if overall.verdict is not Verdict.FOUND:
        return
    claimed = table.rows[table.rows["is_claimed"] & table.rows["log2_fc"].notna()]
    terms = [term for term in rows["term"].unique() if (claimed["term"] == term).any()]
    for term in terms[:MAX_TERMS]:
        yield from _changes(table, claimed[claimed["term"] == term])
    frail = table.rows[table.rows["is_significant"] & ~table.rows["state"].isin(claimed["state"])]
    frail = frail[~frail["is_claimed"]]
    if len(frail):
        names = table.labels(frail)
        text = f"No change is claimed for {some(names)}, whose small p-values come from one patient or a few cells."
        yield Finding(TOPIC, None, text, tables.ABUNDANCE, names=names)


def methods(results: Results) -> Iterator[str]:
    if tables.ABUNDANCE not in results.tables:
        return
    table = results.table(tables.ABUNDANCE)
    test = ABUNDANCE_TESTS[results.parameters.get("test", "moderated")]
    study = results.study_of(tables.ABUNDANCE)
    yield f"Differential abundance was tested by {test}{design(study)}, {replicates(study)}."
    if (table["model"] == "mixed").any():
        yield "Patients had a random intercept, fitted by REML, with the errors of Kenward and Roger 1997."
    if table["relative_p"].notna().any():
        yield "Each state was also tested against the mode of all states' fold changes (Zhou et al. 2022)."


def _judged(rows: pd.DataFrame) -> pd.DataFrame:
    """With `is_significant`; `is_claimed`, if it passes the controls; `is_own`; and `is_decisive` for the verdict."""
    is_significant = rows["p_adj"] < ALPHA
    is_joint = rows["log2_fc"].isna()
    is_frail = rests_on_one(rows["log2_fc"], rows["log2_fc_without_one"])
    # A joint test is frail if every single comparison that shows something is.
    shows = ~is_joint & (rows["p"] < ALPHA)
    all_frail = is_frail[shows].groupby(rows["state"][shows]).all()
    is_frail |= is_joint & rows["state"].isin(all_frail.index[all_frail])

    typical = rows["log2_fc"] - rows["relative_log2_fc"]
    stands_out = (rows["relative_p_adj"] < ALPHA) & (rows["relative_log2_fc"] * rows["log2_fc"] > 0)
    is_own = stands_out | ~(typical / rows["log2_fc"] > SLIGHT)

    # The joint test and the trend each ask the whole question, so they share the level. Single levels only explain.
    asks_all = is_joint | (rows["kind"] == "trend") if is_joint.any() else pd.Series(True, rows.index)
    is_decisive = asks_all & (rows["p_adj"] * rows["term"][asks_all].nunique() < ALPHA)
    is_claimed = is_significant & ~is_frail & ~(rows["n_cells"] < FEWEST_CELLS)
    judged = rows.assign(is_significant=is_significant, is_claimed=is_claimed, is_own=is_own, is_decisive=is_decisive)
    return judged.sort_values("p", kind="stable")


def _overall(table: _Table, first: pd.Series, doubt: str | None) -> Finding:
    rows = table.rows
    about = first["covariate"] if pd.notna(first["covariate"]) else first["term"]
    if first["kind"] in ("interaction", "joint"):
        about = first["term"]
    adjusted_for = first["adjusted_for"].split(", ") if isinstance(first["adjusted_for"], str) else []
    adjusted_for = [name for name in adjusted_for if name]
    n_patients = None if pd.isna(first["n_patients"]) else int(first["n_patients"])
    basis = _basis(first, adjusted_for)

    def finding(verdict: Verdict, text: str, row: Any = None, reason: str | None = None) -> Finding:
        cells = rows.loc[rows["term"] == first["term"], "n_cells"].sum() if row is None else row["n_cells"]
        effect = [None] * 3 if row is None else [row[name] for name in ("log2_fc", "low", "high")]
        n_cells = int(cells) if cells > 0 else None
        return Finding(TOPIC, verdict, text, tables.ABUNDANCE, *effect, n_patients, n_cells, adjusted_for, reason)

    decisive = rows[rows["is_decisive"]]
    if decisive["is_claimed"].any() and doubt is None:
        claimed = rows[rows["is_claimed"]]
        n_changed = claimed["state"].nunique()
        text = f"The shares of {n_changed:,} of {count(rows['state'].nunique(), 'state')} differ with {about}"
        if n_changed == 1:
            text = f"The share of 1 of {count(rows['state'].nunique(), 'state')} differs with {about}"
        text += f" (adjusted p < {ALPHA}{basis})"
        effects = claimed.dropna(subset="log2_fc").sort_values("is_own", ascending=False, kind="stable")
        if effects.empty:
            return finding(Verdict.FOUND, f"{text}: {some(table.labels(claimed))}. No single comparison stands out.")
        return finding(Verdict.FOUND, f"{text}. {_clearest(table, effects.iloc[0])}", effects.iloc[0])

    opening = f"Whether any state's share differs with {about} cannot be told"
    if len(decisive):
        is_few = (decisive["n_cells"] < FEWEST_CELLS).all()
        frailty = "a handful of cells" if is_few else "a single patient"
        reason = doubt or f"the evidence, for {some(table.labels(decisive))}, comes from {frailty}"
        return finding(Verdict.CANNOT_TELL, f"{opening}: {reason}.", reason=reason)
    if first["smallest_p"] >= ALPHA:
        reason = (
            f"none is significant, but {n_patients} patients are so few that even a perfect separation would come "
            f"about by chance with p = {first['smallest_p']:.2g}"
        )
        return finding(Verdict.CANNOT_TELL, f"{opening}: {reason}.", reason=reason)

    text = f"No state's share clearly differs with {about} (adjusted p < {ALPHA}{basis})."
    if rows["is_significant"].any():
        hinted = some(table.labels(rows[rows["is_significant"]]))
        reason = "single tests do not hold once all the comparisons are allowed for"
        text = f"No state's share clearly differs with {about}. For {hinted}, {reason}."
        return finding(Verdict.NOT_FOUND, text, reason=reason)
    return finding(Verdict.NOT_FOUND, text)


def _basis(row: pd.Series, adjusted_for: list[str]) -> str:
    """Who was compared, to end a parenthesis."""
    if pd.isna(row["n_patients"]):
        return ""
    units = count(int(row["n_samples"]), "sample")
    if row["n_patients"] < row["n_samples"]:
        units += f" from {count(int(row['n_patients']), 'patient')}"
    return f"; {units}, allowing for {some(adjusted_for)}" if adjusted_for else f"; {units}"


def _clearest(table: _Table, row: pd.Series) -> str:
    state = table.label(row["state"])
    ratio = 2 ** row["log2_fc"]
    limits = "" if pd.isna(row["low"]) else f" ({interval(2 ** row['low'], 2 ** row['high'])})"
    if row["kind"] == "contrast":
        level, reference = (level_name(row["covariate"], row[name]) for name in ("level", "reference"))
        return f"The clearest is {state}: its share in {level} is {fold(ratio)} times that in {reference}{limits}."
    return f"The clearest is {state}, by a factor of {fold(ratio)}{limits} {_per(row)}."


def _per(row: pd.Series) -> str:
    """What a fold change is for."""
    if row["kind"] == "slope":
        return f"for each unit of {row['covariate']}"
    if row["kind"] == "trend":
        return "for each step along " + row["term"].removeprefix(f"{row['covariate']}: trend over ")
    if row["kind"] == "contrast":
        level, reference = (level_name(row["covariate"], row[name]) for name in ("level", "reference"))
        return f"in {level} than in {reference}"
    return f"with {row['term']}"


def _changes(table: _Table, claimed: pd.DataFrame) -> Iterator[Finding]:
    """One term's changes. A state that only gives way to others, or takes their place, is not said to change."""
    first = claimed.iloc[0]
    own = claimed[claimed["is_own"]]
    if own.empty:
        names = table.labels(claimed)
        text = (
            f"For {first['term']}, the shares of {some(names)} shift, but none more than the typical state's, so it "
            "is not clear which states drive the change."
        )
        yield Finding(TOPIC, None, text, tables.ABUNDANCE, names=names)
        return

    def listed(rows: pd.DataFrame) -> str:
        return some([f"{table.label(row.state)} (x{fold(2**row.log2_fc)})" for row in rows.itertuples()], MAX_NAMED)

    sides = {"more of": own[own["log2_fc"] > 0], "less of": own[own["log2_fc"] < 0]}
    changes = ", and ".join(f"{words} {listed(rows)}" for words, rows in sides.items() if len(rows))
    per = _per(first)
    if first["kind"] == "contrast":
        level, reference = (level_name(first["covariate"], first[name]) for name in ("level", "reference"))
        per = f"in {level}, compared with {reference}"
    text = f"{per[0].upper()}{per[1:]}, there is {changes}."

    if n_carried := len(claimed) - len(own):
        carried = claimed[~claimed["is_own"]]
        typical = np.median(carried["log2_fc"] - carried["relative_log2_fc"])
        text += (
            f" The shift in {count(n_carried, 'other state')} may only follow from that: shares add up to 1, and the "
            f"typical state's is x{fold(2**typical)}."
        )
    elif table.rows["state"].nunique() == 2:
        text += " With only two states, one's gain is the other's loss."
    best = own.iloc[0]
    effect = [best[name] for name in ("log2_fc", "low", "high")]
    behind = [None if pd.isna(best[name]) else int(best[name]) for name in ("n_patients", "n_cells")]
    yield Finding(TOPIC, None, text, tables.ABUNDANCE, *effect, *behind, names=table.labels(own))
