"""What goes with the time to the event."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.findings.effects import fold, interval, level_name, rests_on_one
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import marked_state
from pilot_dask.findings.subgroups import subgroups_doubt
from pilot_dask.findings.trajectory import trajectory_doubt
from pilot_dask.findings.wording import count, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "survival"
# With fewer events than this, nothing is claimed either way.
FEWEST_EVENTS = 5
FEW_EVENTS = "there are too few events"
MAX_PREDICTORS = 4
KIND_NAMES = {schema.SUBGROUP: "the subgroup", "features": "the samples' mean features"}


def findings(results: Results) -> Iterator[Finding]:
    table = results.table(tables.SURVIVAL)
    models = table[table["test"] == "cox"].sort_values("p", kind="stable")
    if models.empty:
        return
    n_patients, n_events = int(models["n"].max()), int(models["n_events"].max())
    adjusted_for = results.study_of(tables.SURVIVAL).adjusted_for
    basis = f"{count(n_patients, 'patient')}, {count(n_events, 'event')}"
    if adjusted_for:
        basis += f", allowing for {some(adjusted_for)}"

    def finding(verdict: Verdict | None, text: str, row: pd.Series, reason: str | None = None) -> Finding:
        ratio, low, high = row[["hazard_ratio", "low", "high"]]
        stated = Finding(TOPIC, verdict, text, tables.SURVIVAL, ratio, low, high)
        return replace(stated, n_patients=int(row["n"]), adjusted_for=adjusted_for, reason=reason)

    significant = [row for _, row in models[models["p_adj"] < ALPHA].iterrows()]
    frail = _frail_predictors(table)
    doubts = {row["predictor"]: _doubt(results, row, frail) for row in significant}
    claimed = [row for row in significant if doubts[row["predictor"]] is None]
    doubted = [row for row in significant if doubts[row["predictor"]] is not None]

    for at, row in enumerate(claimed[:MAX_PREDICTORS]):
        effects = _effects(table, row)
        clearest = effects.iloc[0] if len(effects) else row
        if at == 0:
            text = f"Survival goes with {_name(results, row)} (adjusted p = {row['p_adj']:.2g}; {basis})."
        else:
            text = f"Survival also goes with {_name(results, row)} (adjusted p = {row['p_adj']:.2g})."
        text = " ".join(filter(None, [text, _extremes(effects), _direction(results, clearest)]))
        yield finding(Verdict.FOUND if at == 0 else None, text, clearest)
    if rest := [row["predictor"] for row in claimed[MAX_PREDICTORS:]]:
        yield Finding(TOPIC, None, f"It also goes with {some(rest)}.", tables.SURVIVAL, names=rest)

    for at, row in enumerate(doubted[:MAX_PREDICTORS]):
        reason = doubts[row["predictor"]]
        text = f"Whether survival goes with {_name(results, row)} cannot be told: {reason}."
        yield finding(Verdict.CANNOT_TELL if at == 0 and not claimed else None, text, row, reason)
    if significant:
        return

    best = models.iloc[0]
    tested = some([_name(results, row) for _, row in models.iterrows()], last="or")
    if n_events < FEWEST_EVENTS:
        text = f"Whether survival goes with {tested} cannot be told: {FEW_EVENTS} ({basis})."
        yield finding(Verdict.CANNOT_TELL, text, best, FEW_EVENTS)
        return
    closest = f"p = {best['p']:.2g}"
    if len(models) > 1:
        closest = f"{_name(results, best)} is closest, with {closest} and adjusted p = {best['p_adj']:.2g}"
    yield finding(Verdict.NOT_FOUND, f"Survival does not clearly go with {tested} ({basis}; {closest}).", best)


def methods(results: Results) -> Iterator[str]:
    if tables.SURVIVAL in results.tables:
        given = results.record.additions["survival"].parameters
        cohort = " in an outside cohort" if given.get("cohort") else ""
        yield (
            f"Survival{cohort} (time {given['time_key']}, event {given['event_key']}) was compared by Kaplan-Meier "
            "curves, log-rank tests and Cox models with Efron's ties and Wald intervals, "
            f"{replicates(results.study_of(tables.SURVIVAL))}."
        )


def _effects(table: pd.DataFrame, model: pd.Series) -> pd.DataFrame:
    """A predictor's rows with a hazard ratio, the clearest first: its own, or those of its levels."""
    own = table[table["predictor"] == model["predictor"]]
    return own.dropna(subset="hazard_ratio").sort_values("p", kind="stable")


def _frail_predictors(table: pd.DataFrame) -> set[str]:
    """Those whose significant effects all rest on one patient. An outside cohort can have thousands of predictors."""
    shown = table[table["hazard_ratio"].notna() & (table["p"] < ALPHA)]
    with np.errstate(divide="ignore"):
        is_frail = rests_on_one(np.log(shown["hazard_ratio"]), np.log(shown["hazard_ratio_without_one"]))
    return set(shown["predictor"][is_frail]) - set(shown["predictor"][~is_frail])


def _doubt(results: Results, model: pd.Series, frail: set[str]) -> str | None:
    """Why a small p-value makes no claim."""
    if model["n_events"] < FEWEST_EVENTS:
        return FEW_EVENTS
    trajectory, subgroups = results.facts.trajectory, results.facts.subgroups
    order_failed = trajectory and trajectory.check and trajectory.check.verdict == Verdict.NOT_FOUND
    if model["kind"] == schema.PSEUDOTIME and order_failed:
        return trajectory_doubt(results)
    groups_unproven = subgroups and subgroups.check and subgroups.check.verdict != Verdict.FOUND
    if model["kind"] == schema.SUBGROUP and groups_unproven:
        return subgroups_doubt(results)
    return "most of the effect comes from a single patient" if model["predictor"] in frail else None


def _extremes(effects: pd.DataFrame) -> str:
    """Of three levels or more, the two that differ most need not include the reference."""
    if len(effects) < 2:
        return ""
    first = effects.iloc[0]
    ratios = pd.Series([1.0, *effects["hazard_ratio"]], [first["reference"], *effects["level"]])
    return f"It is shortest in {_group(first, ratios.idxmax())} and longest in {_group(first, ratios.idxmin())}."


def _name(results: Results, row: pd.Series) -> str:
    if row["kind"] == "state":
        return f"the share of {marked_state(results, row['predictor'].removeprefix('state '))}"
    return KIND_NAMES.get(row["kind"], row["predictor"])


def _direction(results: Results, row: pd.Series) -> str:
    ratio = row["hazard_ratio"]
    if pd.isna(ratio):
        return ""
    when = "sooner" if ratio > 1 else "later"
    if pd.notna(row["level"]):
        level, reference = (_group(row, row[name]) for name in ("level", "reference"))
        if row["p"] >= ALPHA:
            return f"No level clearly differs from the reference, {reference}."
        text, scale = f"The event comes {when} in {level} than in {reference}", ""
    elif row["kind"] == schema.PSEUDOTIME:
        text, scale = f"The further along the trajectory, the {when} the event", " from its start to its end"
    elif pd.notna(row["low"]):
        text, scale = f"The higher it is, the {when} the event", " for each unit"
    else:
        return f"The hazard ratio is {fold(ratio)}."

    if ratio in (0, np.inf):
        return f"{text}, without exception, so the hazard ratio has no finite estimate.{_medians(results, row)}"
    limits = "" if pd.isna(row["low"]) else f" ({interval(row['low'], row['high'])})"
    return f"{text}: the hazard ratio{scale} is {fold(ratio)}{limits}.{_medians(results, row)}"


def _group(row: pd.Series, level: str) -> str:
    return f"the {level}" if row["kind"] in ("gene", "state") else level_name(row["predictor"], level)


def _medians(results: Results, row: pd.Series) -> str:
    """When half of each compared group has had the event, if both get there."""
    curves = results.table(tables.KAPLAN_MEIER)
    past_half = curves[(curves["predictor"] == row["predictor"]) & (curves["survival"] <= 0.5)]
    medians = past_half.groupby("group")["time"].min().reindex([row["level"], row["reference"]])
    if medians.isna().any():
        return ""
    unit = past_half["time_unit"].iloc[0]
    if pd.isna(unit):
        unit = f"({results.record.additions['survival'].parameters['time_key']})"
    return f" The median times are {medians.iloc[0]:,.4g} and {medians.iloc[1]:,.4g} {unit}."
