"""Whether the samples fall into groups."""

from collections.abc import Iterator

from pilot_dask import schema
from pilot_dask.findings.finding import Finding, Verdict
from pilot_dask.findings.wording import some
from pilot_dask.io.results import Results
from pilot_dask.schema import tables


def findings(results: Results) -> Iterator[Finding]:
    if results.facts.subgroups is None:
        return
    sizes = results.require_samples().obs[schema.SUBGROUP].value_counts()
    if len(sizes) == 1:
        yield Finding("subgroups", Verdict.NOT_FOUND, "The samples form no subgroups.", tables.SAMPLES)
        return
    silhouette = results.facts.subgroups.silhouette
    text = f"The {len(sizes)} subgroups, of {some(sizes, 8)} samples, have a mean silhouette of {silhouette:.2f}."
    yield Finding("subgroups", None, text, tables.SAMPLES, silhouette)


def methods(results: Results) -> Iterator[str]:
    if results.facts.subgroups is None:
        return
    wanted = results.parameters["n_subgroups"]
    choice = f"{wanted} groups" if wanted else "the best silhouette"
    yield (
        "Subgroups came from Leiden clustering (Traag et al. 2019) of a nearest-neighbour graph, at the "
        f"resolution with {choice}."
    )
