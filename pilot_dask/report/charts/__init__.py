"""Each figure's data, prepared once for the page and for `pilot_dask.pl`. One module for each topic."""

from pilot_dask.report.charts import (
    abundance,
    differences,
    genes,
    prediction,
    samples,
    scores,
    space,
    states,
    subpopulations,
    survival,
    trends,
)

__all__ = [
    "abundance",
    "differences",
    "genes",
    "prediction",
    "samples",
    "scores",
    "space",
    "states",
    "subpopulations",
    "survival",
    "trends",
]
