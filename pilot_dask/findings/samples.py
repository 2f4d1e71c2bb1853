"""Single samples: those to be wary of, and where new ones lie."""

from collections.abc import Iterator

from pilot_dask import schema
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import some
from pilot_dask.io.results import Results
from pilot_dask.schema import tables

MAX_PLACED = 5


def findings(results: Results) -> Iterator[Finding]:
    if results.samples is None:
        return
    obs = results.samples.obs
    is_projection = results.command == "project"
    flags = {
        schema.OUTLIER: "Samples outside the cohort" if is_projection else "Samples far from all others",
        schema.FEW_CELLS: "Samples with too few cells to trust",
    }
    for column, heading in flags.items():
        if column in obs and obs[column].any():
            flagged = list(obs.index[obs[column]])
            yield Finding("samples", None, f"{heading}: {some(flagged)}.", tables.SAMPLES, names=flagged)
    if is_projection:
        for name, sample in obs.head(MAX_PLACED).iterrows():
            text = (
                f"{name} lies at pseudotime {sample[schema.PSEUDOTIME]:.2f}, in subgroup {sample[schema.SUBGROUP]}, "
                f"nearest to {sample[schema.NEAREST]}."
            )
            yield Finding("samples", None, text, tables.NEAREST_SAMPLES)
