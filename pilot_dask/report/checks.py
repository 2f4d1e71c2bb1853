"""The numbers behind the findings that no table holds."""

from collections.abc import Iterator

from pilot_dask import schema
from pilot_dask.io.results import Results


def checks_of(results: Results) -> dict[str, str]:
    """Each number by what it means."""
    known = {meaning: value for meaning, value in _numbers(results) if value is not None}
    return {meaning: f"{value:.3g}" if isinstance(value, float) else str(value) for meaning, value in known.items()}


def _numbers(results: Results) -> Iterator[tuple[str, object]]:
    trajectory, subgroups = results.facts.trajectory, results.facts.subgroups
    if trajectory is not None and (check := trajectory.check) is not None:
        yield "Patients", check.n_patients
        yield "Pseudotime against that of resampled patients: mean Spearman correlation", check.resampled
        if check.resampled_low is not None and check.resampled_high is not None:
            yield "The range of 95% of those correlations", f"{check.resampled_low:.3g} to {check.resampled_high:.3g}"
        yield "Pseudotime from one half of each sample's cells against the other: correlation", check.halves
        yield "The lowest Spearman correlation without one patient", check.without_one
    if subgroups is not None:
        sizes = results.require_samples().obs[schema.SUBGROUP].value_counts(sort=False)
        if len(sizes) > 1:
            yield "Samples in each subgroup", ", ".join(f"{size:,}" for size in sizes)
            yield "Mean silhouette of the subgroups", subgroups.silhouette
        if subgroups.check is not None:
            yield "p of the gap between subgroups, against one continuous cloud", subgroups.check.p
