"""How well patients are predicted, what that rests on, and what is predicted of new samples."""

from collections.abc import Iterator

import pandas as pd

from pilot_dask import schema
from pilot_dask.facts import PredictionFacts
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import marked_state
from pilot_dask.findings.wording import count, p_value, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "prediction"
METRICS = {"auc": "AUC", "r2": "R\N{SUPERSCRIPT TWO}", "concordance": "concordance"}
CHANCE = {"auc": "0.5 is chance", "r2": "0 is no better than the mean", "concordance": "0.5 is chance"}
MAX_NEW_SAMPLES = 5


def findings(results: Results) -> Iterator[Finding]:
    facts = results.facts.prediction
    if facts is None:
        return
    if tables.PREDICTION in results.tables:
        row = results.tables[tables.PREDICTION].iloc[0]
        headline = _headline(row, facts, results)
        yield headline
        if pd.notna(row.get("gain")):
            yield _gain(row, results)
        if headline.verdict is Verdict.FOUND and tables.IMPORTANCE in results.tables:
            yield from _basis(results)
    if results.command == "project":
        yield from _new_samples(results.tables[tables.PREDICTIONS], facts)


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.prediction
    if facts is None:
        return
    if results.command == "project":
        yield f"Their {facts.target} was predicted by the cohort's stored model."
        return
    given = results.parameters
    target = facts.target
    if given["target"] is None:
        target = f"survival (time {given['time_key']}, event {given['event_key']}), as martingale residuals,"
    if given["hold_out"]:
        folds = f"each level of {given['hold_out']} held out in turn"
    else:
        folds = f"{facts.n_folds} stratified folds of patients, dealt {count(facts.n_repeats, 'time')}"
    yield (
        f"Kernel ridge regression on a Gaussian kernel of the distances predicted {target} with {folds}. The distances "
        "were computed from all samples, without labels; the penalty and the calibration came from leaving out one "
        f"patient at a time within each training fold. The p-value came from {given['permutations']:,} shuffles of the "
        "labels among patients, each refitted, and the interval from resampling the patients."
    )


def _headline(row: pd.Series, facts: PredictionFacts, results: Results) -> Finding:
    who = f"{count(facts.n_patients, 'patient')} whom the model had not seen"
    if results.parameters.get("hold_out"):
        who += f", from a held-out {results.parameters['hold_out']}"
    evidence = (
        f"{METRICS[row['metric']]} {row['value']:.2f} (95% interval {row['low']:.2f} to {row['high']:.2f}; "
        f"{CHANCE[row['metric']]}; {p_value(row['p'])})"
    )
    reason = None
    if facts.smallest_p >= ALPHA:
        verdict = Verdict.CANNOT_TELL
        reason = f"so few patients cannot give a p-value under {facts.smallest_p:.2g}"
        text = f"Whether the cells predict {facts.target} cannot be told, as {reason}: {evidence} in {who}."
    elif facts.beats_chance:
        verdict = Verdict.FOUND
        text = f"The cells predict {facts.target} in {who}: {evidence}."
    else:
        verdict = Verdict.NOT_FOUND
        text = f"The cells do not predict {facts.target} clearly better than chance: {evidence} in {who}."
    estimate = row["value"], row["low"], row["high"]
    return Finding(TOPIC, verdict, text, tables.PREDICTION, *estimate, facts.n_patients, reason=reason)


def _gain(row: pd.Series, results: Results) -> Finding:
    covariates = some(results.study.adjust)
    verb = "add to" if row["gain_low"] > 0 else "do not clearly add to"
    text = (
        f"The cells {verb} {covariates}: {METRICS[row['metric']]} {row['covariates_alone']:.2f} without the cells, and "
        f"{row['covariates_and_cells']:.2f} with them (a gain of {row['gain']:.2f}, 95% interval "
        f"{row['gain_low']:.2f} to {row['gain_high']:.2f})."
    )
    estimate = row["gain"], row["gain_low"], row["gain_high"]
    return Finding(TOPIC, None, text, tables.PREDICTION, *estimate, adjusted_for=results.study.adjust)


def _basis(results: Results) -> Iterator[Finding]:
    table = results.tables[tables.IMPORTANCE]
    helping = table[table["importance"] > 0]
    views = helping[helping["state"] == schema.ALL_CELLS]
    states = helping[helping["view"] == schema.ALL_CELLS]
    if views.empty:
        return
    text = f"The prediction loses most without the {views['view'].iloc[0]} view"
    if len(states):
        text += f" and, among the states, without {marked_state(results, states['state'].iloc[0])}"
    yield Finding(TOPIC, None, f"{text}.", tables.IMPORTANCE)


def _new_samples(predictions: pd.DataFrame, facts: PredictionFacts) -> Iterator[Finding]:
    for _, row in predictions.head(MAX_NEW_SAMPLES).iterrows():
        if facts.levels:
            chance = row[f"probability_{row['predicted']}"]
            what = f"{facts.target} is predicted as {row['predicted']}, with a probability of {min(chance, 0.99):.2f}"
            what += " or more" if chance > 0.99 else ""
        elif "event" in predictions:
            what = f"the predicted risk is {row['predicted']:+.1f} standard deviations from the cohort's mean"
        else:
            what = f"{facts.target} is predicted as {row['predicted']:.3g}"
        doubts = []
        if row[schema.OUTLIER]:
            doubts.append("it is unlike the cohort")
        if not facts.is_predictive:
            doubts.append("the model was no better than chance in its own cohort")
        doubt = f" Do not rely on that: {some(doubts)}." if doubts else ""
        yield Finding(TOPIC, None, f"For {row[schema.SAMPLE]}, {what}.{doubt}", tables.PREDICTIONS)
