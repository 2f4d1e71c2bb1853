"""What goes with the time to the event."""

from collections.abc import Iterator

from pilot_dask.findings.finding import Finding, verdict_of
from pilot_dask.findings.wording import p_value, replicates
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables


def findings(results: Results) -> Iterator[Finding]:
    table = results.table(tables.SURVIVAL)
    for row in table[table["test"] == "cox"].head(4).itertuples():
        verb = "goes with" if row.p < ALPHA else "does not clearly go with"
        text = f"Survival {verb} {row.predictor} (Cox {p_value(row.p)})."
        yield Finding("survival", verdict_of(row.p < ALPHA), text, tables.SURVIVAL)


def methods(results: Results) -> Iterator[str]:
    if tables.SURVIVAL in results.tables:
        given = results.record.additions["survival"].parameters
        yield (
            f"Survival (time {given['time_key']}, event {given['event_key']}) was compared by Kaplan-Meier curves, "
            f"log-rank tests and Cox models with Efron's ties, {replicates(results.study_of(tables.SURVIVAL))}."
        )
