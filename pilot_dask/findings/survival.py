"""What goes with the time to the event."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.findings.effects import fold, interval, level_name, rests_on_one
from pilot_dask.findings.finding import Finding, Verdict
from pilot_dask.findings.wording import count, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import ALPHA, tables

TOPIC = "survival"
# With fewer events than this, nothing is claimed either way.
FEWEST_EVENTS = 5
MAX_PREDICTORS = 4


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
        ratio = [row[name] for name in ("hazard_ratio", "low", "high")]
        return Finding(TOPIC, verdict, text, tables.SURVIVAL, *ratio, int(row["n"]), None, adjusted_for, reason)

    significant = [row for _, row in models[models["p_adj"] < ALPHA].iterrows()]
    doubts = [_doubt(results, row, _clearest(table, row)) for row in significant]
    claimed = [row for row, doubt in zip(significant, doubts) if doubt is None]
    best = models.iloc[0]
    if claimed:
        for at, row in enumerate(claimed[:MAX_PREDICTORS]):
            clearest = _clearest(table, row)
            evidence = f"adjusted p = {row['p_adj']:.2g}" + ("" if at else f"; {basis}")
            text = f"Survival {'also ' if at else ''}goes with {_name(results, row)} ({evidence})."
            yield finding(None if at else Verdict.FOUND, f"{text} {_direction(results, clearest)}".strip(), clearest)
        if rest := [row["predictor"] for row in claimed[MAX_PREDICTORS:]]:
            yield Finding(TOPIC, None, f"It also goes with {some(rest)}.", tables.SURVIVAL, names=rest)
    elif significant or n_events < FEWEST_EVENTS:
        reason = doubts[0] if doubts else _doubt(results, best, best)
        text = f"Whether survival goes with {_name(results, best)} cannot be told: {reason} ({basis})."
        yield finding(Verdict.CANNOT_TELL, text, best, reason)
    else:
        tested = some([_name(results, row) for _, row in models.iterrows()], last="or")
        closest = f"p = {best['p']:.2g}"
        if len(models) > 1:
            closest = f"the closest has {closest}, or {best['p_adj']:.2g} adjusted for trying {len(models):,}"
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


def _clearest(table: pd.DataFrame, model: pd.Series) -> pd.Series:
    """The row with a hazard ratio that says most of a predictor: its own, or that of one of its levels."""
    rows = table[(table["predictor"] == model["predictor"]) & table["hazard_ratio"].notna()]
    return model if rows.empty else rows.loc[rows["p"].idxmin()]


def _doubt(results: Results, model: pd.Series, clearest: pd.Series) -> str | None:
    """Why a small p-value is not to be believed."""
    if model["n_events"] < FEWEST_EVENTS:
        return "there are too few events"
    with np.errstate(divide="ignore"):
        logs = np.log(clearest[["hazard_ratio", "hazard_ratio_without_one"]].astype(float))
    if rests_on_one(logs["hazard_ratio"], logs["hazard_ratio_without_one"]):
        return "most of the effect comes from a single patient"
    return None


def _name(results: Results, row: pd.Series) -> str:
    if row["kind"] == "state":
        return (
            f"the share of {state_label(results.tables.get(tables.MARKERS), row['predictor'].removeprefix('state '))}"
        )
    return {schema.SUBGROUP: "the subgroup", "features": "the samples' mean features"}.get(
        row["kind"], row["predictor"]
    )


def _direction(results: Results, row: pd.Series) -> str:
    ratio = row["hazard_ratio"]
    if pd.isna(ratio):
        return ""
    when = "sooner" if ratio > 1 else "later"
    if isinstance(row["level"], str) and row["level"]:
        level, reference = (_group(row, row[name]) for name in ("level", "reference"))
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
    unit = past_half["time_unit"].fillna("").iloc[0]
    unit = unit or f"({results.record.additions['survival'].parameters['time_key']})"
    return f" The median times are {medians.iloc[0]:,.4g} and {medians.iloc[1]:,.4g} {unit}."
