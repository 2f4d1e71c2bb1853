"""A methods paragraph that can be pasted into a paper, and its references."""

from collections.abc import Callable, Iterable

from pilot_dask.findings import (
    abundance,
    condition,
    distance,
    expression,
    prediction,
    spatial,
    states,
    subgroups,
    subpopulations,
    survival,
    trajectory,
    trends,
)
from pilot_dask.findings.references import REFERENCES
from pilot_dask.io.results import Results

# In the order of the analysis. A sentence about a test takes its study from `results.study_of` its table.
WRITERS: tuple[Callable[[Results], Iterable[str]], ...] = (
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


def methods_paragraph(results: Results) -> tuple[str, list[str]]:
    sentences = [f"The analysis used pilot-dask {results.record.version}."]
    for write in WRITERS:
        sentences += write(results)
    if any("p_adj" in table for table in results.tables.values()):
        sentences.append("P-values were corrected by the Benjamini-Hochberg method.")
    text = " ".join(sentences)
    return text, [f"{name}. {details}" for name, details in REFERENCES.items() if name in text]
