"""How the samples were compared."""

from collections.abc import Iterator

from pilot_dask.facts import DistanceFacts
from pilot_dask.findings.wording import some
from pilot_dask.io.results import Results
from pilot_dask.views import View

COORDINATES = {
    View.COMPOSITION: "the centred log-ratios of the states' proportions",
    View.TRANSPORT: "the principal coordinates of the optimal transport between them (Joodaki et al. 2024)",
    View.EXPRESSION: "each state's whitened mean",
    View.DENSITY: "each state's soft counts at k-means landmarks",
    View.SPATIAL: "the contacts between states and the log-ratios of the niches",
}


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.distance
    if facts is not None:
        yield f"The distance between two samples was {facts.description}{_details(facts, results)}."
        if facts.method == "multiview" and facts.views:
            joined = some(COORDINATES[View(view)] for view in facts.views)
            yield f"Those coordinates joined {joined}, each shrunk toward the cohort where cells were few."
        if facts.is_standardised:
            yield "The features' spreads differed more than 30-fold, so they were standardised and clipped at 5."
    if results.command == "combine":
        yield "The distances of the modalities were scaled to the same mean and summed."
    if results.command == "project":
        yield "New samples were placed on the finished cohort with its states, cost, prior and trajectory frozen."
    if results.parameters.get("remove") and results.study.removed:
        yield f"The effect of {results.study.removed} was regressed out of the samples' principal coordinates."


def _details(facts: DistanceFacts, results: Results) -> str:
    given = dict(results.parameters)
    if facts.cost is not None:
        given["cost"] = facts.cost
    settings = [f"{name} {given[name]}" for name in facts.options if given.get(name) is not None]
    if facts.embedding is not None:
        settings.append(f"embedding {facts.embedding}")
    details = [part for part in (facts.citation, ", ".join(settings)) if part]
    return f" ({'; '.join(details)})" if details else ""
