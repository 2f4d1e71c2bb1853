"""How the samples were compared."""

from collections.abc import Iterator

from pilot_dask.facts import DistanceFacts
from pilot_dask.io.results import Results


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.distance
    if facts is not None:
        yield f"The distance between two samples was {facts.description}{_details(facts, results)}."
    if results.command == "combine":
        yield "The distances of the modalities were scaled to the same mean and summed."
    if results.command == "project":
        yield "New samples were placed on the finished cohort with its states, cost, prior and trajectory frozen."
    if results.parameters.get("remove") and results.study.removed:
        yield f"The effect of {results.study.removed} was regressed out of the samples' principal coordinates."


def _details(facts: DistanceFacts, results: Results) -> str:
    given = results.parameters
    settings = [f"{name} {given[name]}" for name in facts.options if given.get(name) is not None]
    if facts.embedding is not None:
        settings.append(f"embedding {facts.embedding}")
    details = [part for part in (facts.citation, ", ".join(settings)) if part]
    return f" ({'; '.join(details)})" if details else ""
