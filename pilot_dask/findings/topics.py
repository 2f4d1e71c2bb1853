"""Who writes the findings and the methods paragraph, and in which order. A new topic is added here."""

from collections.abc import Callable, Iterable

from pilot_dask.findings import (
    abundance,
    condition,
    confounding,
    distance,
    expression,
    prediction,
    samples,
    scores,
    spatial,
    states,
    subgroups,
    subpopulations,
    survival,
    trajectory,
    trends,
)
from pilot_dask.findings.finding import Finding
from pilot_dask.io.results import Results

# In the order in which they are read. Each says nothing of results that lack its table.
FINDING_WRITERS: tuple[Callable[[Results], Iterable[Finding]], ...] = (
    prediction.findings,
    condition.findings,
    confounding.findings,
    trajectory.findings,
    abundance.findings,
    subpopulations.findings,
    spatial.findings,
    subgroups.findings,
    samples.findings,
    states.findings,
    expression.findings,
    trends.findings,
    survival.findings,
    scores.findings,
)

# In the order of the analysis. A sentence about a test takes its study from `results.study_of` its table.
METHODS_WRITERS: tuple[Callable[[Results], Iterable[str]], ...] = (
    states.methods,
    distance.methods,
    subgroups.methods,
    trajectory.methods,
    condition.methods,
    abundance.methods,
    subpopulations.methods,
    spatial.methods,
    expression.methods,
    trends.methods,
    survival.methods,
    prediction.methods,
)
