"""Which states are more or less common."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from pilot_dask.findings.effects import fold, interval, level_name, rests_on_one
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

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

    @property
    def claimed(self) -> pd.DataFrame:
        return self.rows[(self.rows["p_adj"] < ALPHA) & (self.rows["doubt"] == "")]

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
    overall = _overall(table, rows.iloc[0])
    yield overall
    if overall.verdict is not Verdict.FOUND:
        return
    claimed = table.claimed
    effects = claimed.dropna(subset="log2_fc")
    changed_terms = [term for term in rows["term"].unique() if (effects["term"] == term).any()]
    for term in changed_terms[:MAX_TERMS]:
        yield _changes(table, effects[effects["term"] == term])

    unclaimed = table.rows[(table.rows["p_adj"] < ALPHA) & ~table.rows["state"].isin(claimed["state"])]
    for doubt, doubted in unclaimed.drop_duplicates("state").groupby("doubt"):
        names = table.labels(doubted)
        text = f"No change is claimed for {some(names)}: the evidence {doubt}."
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
    """With the control that a row fails as its `doubt`, whether its change `is_own`, and whether it `is_decisive`."""
    is_joint = rows["log2_fc"].isna()
    is_frail = rests_on_one(rows["log2_fc"], rows["log2_fc_without_one"])
    # A joint test is frail if its evidence lies in single comparisons, and all of those are.
    shows = ~is_joint & (rows["p_adj"] < ALPHA)
    all_frail = is_frail[shows].groupby(rows["state"][shows]).all()
    is_frail |= is_joint & rows["state"].isin(all_frail.index[all_frail])
    doubt = pd.Series("", rows.index)
    doubt[is_frail] = "comes from a single patient"
    doubt[rows["n_cells"] < FEWEST_CELLS] = "comes from a handful of cells"
    doubt[rows["p_adj_by_patient"] >= ALPHA] = "does not hold once each patient counts once (see --subject-key)"

    typical = rows["log2_fc"] - rows["relative_log2_fc"]
    stands_out = (rows["relative_p_adj"] < ALPHA) & (rows["relative_log2_fc"] * rows["log2_fc"] > 0)
    follows_typical = typical / rows["log2_fc"] > SLIGHT

    # The joint test and the trend each ask the whole question, so they share the level. Single levels only explain.
    asks_all = is_joint | (rows["kind"] == "trend") if is_joint.any() else pd.Series(True, rows.index)
    n_questions = rows["term"][asks_all].nunique()
    fails_shuffling = rows["p_shuffled"] >= ALPHA
    is_decisive = asks_all & (rows["p_adj"] * n_questions < ALPHA) & ~fails_shuffling
    judged = rows.assign(doubt=doubt, is_own=stands_out | ~follows_typical, is_decisive=is_decisive)
    return judged.sort_values("p", kind="stable")


def _overall(table: _Table, first: pd.Series) -> Finding:
    """`first` is a row of the overall test."""
    about = first["covariate"] if first["kind"] == "contrast" else first["term"]
    adjusted_for = [name for name in _text(first["adjusted_for"]).split(", ") if name]
    evidence = f"adjusted p < {ALPHA}{_basis(first, adjusted_for)}"
    n_cells = table.rows.loc[table.rows["term"] == first["term"], "n_cells"].sum(min_count=1)
    unclaimed = Finding(
        TOPIC,
        Verdict.NOT_FOUND,
        f"No state's share clearly differs with {about} ({evidence}).",
        tables.ABUNDANCE,
        n_patients=_whole(first["n_patients"]),
        n_cells=_whole(n_cells),
        adjusted_for=adjusted_for,
    )

    claimed = table.claimed
    if claimed["is_decisive"].any():
        text = f"The mix of cells differs with {about} ({evidence})"
        effects = claimed.dropna(subset="log2_fc").sort_values("is_own", ascending=False, kind="stable")
        if effects.empty:
            names = table.labels(claimed)
            text += f", in {some(names)}. No single comparison is significant by itself."
            return replace(unclaimed, verdict=Verdict.FOUND, text=text, names=names)
        best = _with_effect(unclaimed, effects.iloc[0])
        return replace(best, verdict=Verdict.FOUND, text=f"{text}. {_clearest(table, effects.iloc[0])}")

    significant = table.rows[table.rows["p_adj"] < ALPHA]
    doubted = significant[significant["is_decisive"]]
    if len(doubted):
        doubt = doubted["doubt"].iloc[0]
        reason = f"the evidence, for {some(table.labels(doubted[doubted['doubt'] == doubt]))}, {doubt}"
    elif len(significant):
        reason = "single tests do not hold once all the comparisons are allowed for"
        if first["p_shuffled"] >= ALPHA:
            reason = f"the p-values are small, but {first['p_shuffled']:.1%} of shuffles of the samples do as well"
        text = f"No state's share clearly differs with {about}. For {some(table.labels(significant))}, {reason}."
        return replace(unclaimed, text=text, reason=reason)
    elif first["smallest_p"] >= ALPHA:
        reason = (
            f"none is significant, but with {unclaimed.n_patients} patients even a perfect separation would come "
            f"about by chance with p = {first['smallest_p']:.2g}"
        )
    else:
        return unclaimed
    text = f"Whether any state's share differs with {about} cannot be told: {reason}."
    return replace(unclaimed, verdict=Verdict.CANNOT_TELL, text=text, reason=reason)


def _changes(table: _Table, claimed: pd.DataFrame) -> Finding:
    """One term's changes. A state that only gives way to others, or takes their place, is not said to change."""
    own = claimed[claimed["is_own"]]
    carried = claimed[~claimed["is_own"]]
    setting = _setting(claimed.iloc[0])
    opening = setting[0].upper() + setting[1:]
    if own.empty:
        names = table.labels(carried)
        text = f"{opening}, {some(names)} {_follow(carried)}, so it is not clear which states drive the change."
        return Finding(TOPIC, None, text, tables.ABUNDANCE, names=names)

    def listed(rows: pd.DataFrame) -> str:
        return some([f"{table.label(row.state)} ({fold(2**row.log2_fc)}-fold)" for row in rows.itertuples()], MAX_NAMED)

    sides = {"more of": own[own["log2_fc"] > 0], "less of": own[own["log2_fc"] < 0]}
    changes = "; and ".join(f"{words} {listed(rows)}" for words, rows in sides.items() if len(rows))
    text = f"{opening}, there is {changes}."
    if len(carried):
        text += f" Also, {listed(carried)} {_follow(carried)}, which may only be because shares add up to 1."
    elif table.rows["state"].nunique() == 2:
        text += " With only two states, one's gain is the other's loss."
    return _with_effect(Finding(TOPIC, None, text, tables.ABUNDANCE, names=table.labels(own)), own.iloc[0])


def _follow(carried: pd.DataFrame) -> str:
    """What these states do, all of which move as the typical one does."""
    row = carried.iloc[0]
    verb = "gain" if row["log2_fc"] > 0 else "lose"
    ending = "s" if len(carried) == 1 else ""
    typical = 2 ** (row["log2_fc"] - row["relative_log2_fc"])
    return f"{verb}{ending} share, but not clearly more than the typical state does ({fold(typical)}-fold)"


def _clearest(table: _Table, row: pd.Series) -> str:
    ratio = fold(2 ** row["log2_fc"])
    limits = "" if pd.isna(row["low"]) else f" ({interval(2 ** row['low'], 2 ** row['high'])})"
    if row["kind"] == "contrast":
        level, reference = _levels(row)
        change = f"its share in {level} is {ratio} times that in {reference}"
    else:
        change = f"its share changes {ratio}-fold {_setting(row)}"
    return f"The clearest is {table.label(row['state'])}: {change}{limits}."


def _setting(row: pd.Series) -> str:
    """What a fold change is for."""
    if row["kind"] == "slope":
        return f"for each unit of {row['covariate']}"
    if row["kind"] == "trend":
        return "for each step along " + row["term"].removeprefix(f"{row['covariate']}: trend over ")
    if row["kind"] == "contrast":
        return "in {}, compared with {}".format(*_levels(row))
    return f"with {row['term']}"


def _levels(row: pd.Series) -> tuple[str, str]:
    return level_name(row["covariate"], row["level"]), level_name(row["covariate"], row["reference"])


def _basis(row: pd.Series, adjusted_for: list[str]) -> str:
    """Who was compared, to end a parenthesis."""
    if pd.isna(row["n_patients"]):
        return ""
    units = count(int(row["n_samples"]), "sample")
    if row["n_patients"] < row["n_samples"]:
        units += f" from {count(int(row['n_patients']), 'patient')}"
    return f"; {units}, allowing for {some(adjusted_for)}" if adjusted_for else f"; {units}"


def _with_effect(finding: Finding, row: pd.Series) -> Finding:
    behind = replace(finding, n_patients=_whole(row["n_patients"]), n_cells=_whole(row["n_cells"]))
    return replace(behind, effect=row["log2_fc"], low=row["low"], high=row["high"])


def _whole(number: float) -> int | None:
    """The tables of format 1 lack some columns."""
    return None if pd.isna(number) else int(number)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
