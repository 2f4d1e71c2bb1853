"""Which method agrees best with the condition."""

from collections.abc import Iterator

from pilot_dask.findings.finding import Finding
from pilot_dask.io.results import Results
from pilot_dask.schema import tables


def findings(results: Results) -> Iterator[Finding]:
    if tables.SCORES not in results.tables:
        return
    for dataset, rows in results.tables[tables.SCORES].dropna(subset="silhouette").groupby("dataset", sort=False):
        best = rows.loc[rows["silhouette"].idxmax()]
        text = f"In {dataset}, {best['method']} separates the conditions best (silhouette {best['silhouette']:.2f})."
        yield Finding("methods", None, text, tables.SCORES)
