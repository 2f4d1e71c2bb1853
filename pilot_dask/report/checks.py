"""The numbers behind the findings that no table holds."""

from collections.abc import Iterator
from typing import TypeAlias

from pilot_dask import schema
from pilot_dask.findings.condition import KINDS
from pilot_dask.io.results import Results
from pilot_dask.report.reading import samples_of
from pilot_dask.schema import tables

# Each with what it means
Numbers: TypeAlias = Iterator[tuple[str, object]]


def checks_of(results: Results) -> dict[str, dict[str, str]]:
    """By the topics of the findings."""
    readers = {"condition": _condition, "trajectory": _trajectory, "subgroups": _subgroups}
    checks = {
        topic: {meaning: _as_text(value) for meaning, value in read(results) if value is not None}
        for topic, read in readers.items()
    }
    return {topic: numbers for topic, numbers in checks.items() if numbers}


def _condition(results: Results) -> Numbers:
    facts = results.facts.condition
    if facts is None or facts.obstacle is not None:
        return
    yield "Patients", facts.n_patients
    yield "Share of the variation explained beyond chance, in all views together", facts.adjusted_r2
    yield "Its 95% interval", _range(facts.low, facts.high)
    yield "p, by permutation", facts.p
    yield "The smallest p that the design can give", facts.smallest_p or None
    yield "Share of the effect that is left without the patient on whom it rests most", facts.kept_without
    views = results.table(tables.VIEWS)
    shares = views[views["state"] == schema.ALL_CELLS].set_index("view")["share"]
    for kind in KINDS:
        if own := sorted(kind.views.intersection(shares.index)):
            yield f"Share of the effect that is {kind.name} (views: {', '.join(own)})", shares[own].sum()


def _trajectory(results: Results) -> Numbers:
    facts = results.facts.trajectory
    if facts is None or facts.check is None:
        return
    check = facts.check
    yield "Patients", check.n_patients
    yield "Mean Spearman correlation with the pseudotime of resampled patients", check.resampled
    yield "The range of 95% of those correlations", _range(check.resampled_low, check.resampled_high)
    yield "Correlation between the pseudotimes from two halves of each sample's cells", check.halves
    yield "The lowest Spearman correlation without one patient", check.without_one


def _subgroups(results: Results) -> Numbers:
    facts = results.facts.subgroups
    if facts is None:
        return
    sizes = samples_of(results)[schema.SUBGROUP].value_counts(sort=False)
    if len(sizes) > 1:
        yield "Samples in each subgroup", ", ".join(map(str, sizes))
        yield "Mean silhouette", facts.silhouette
    if facts.check is not None:
        yield "p: the share of continuous clouds with as deep a gap", facts.check.p


def _range(low: float | None, high: float | None) -> str | None:
    return None if low is None or high is None else f"{low:.3g} to {high:.3g}"


def _as_text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
