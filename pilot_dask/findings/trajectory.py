"""The ordering of the samples, and what goes with it."""

from collections.abc import Iterator

from pilot_dask import schema
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import p_value, states
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables

MOVES = {"up": "rise in", "down": "fall in", "peak": "passing rise in", "dip": "passing fall in"}

ROOT_RULES = {
    "controls": "the leaf nearest the control samples",
    "sample": "the leaf nearest sample {root}",
    "crowd": "the end of the tree's longest path that is nearer to the samples on average, as no control was named",
}


def findings(results: Results) -> Iterator[Finding]:
    table = results.table(tables.ASSOCIATIONS)
    condition = results.study.condition
    tests = table[(table["against"] == schema.PSEUDOTIME) & (table["covariate"] == condition)]
    for p in tests["p"]:
        verb = "goes with" if p < ALPHA else "does not clearly go with"
        yield Finding("trajectory", None, f"Pseudotime {verb} {condition} ({p_value(p)}).", tables.ASSOCIATIONS)
    if tables.STATE_TRENDS in results.tables:
        trends = results.tables[tables.STATE_TRENDS]
        strong = trends[(trends["r2"] > 0.2) & (trends["p_descriptive"] < ALPHA)].nlargest(6, "r2")
        moves = [f"a {MOVES[shape]} {states(rows['state'])}" for shape, rows in strong.groupby("pattern", sort=False)]
        if moves:
            yield Finding("trajectory", None, f"The trajectory is marked by {'; '.join(moves)}.", tables.STATE_TRENDS)


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.trajectory
    if facts is None:
        return
    root = ROOT_RULES[facts.root_rule].format(root=results.parameters["root"])
    yield (
        "Pseudotime was the distance along an elastic principal tree (Albergante et al. 2020) in a diffusion map "
        f"(Coifman and Lafon 2006), from {root}."
    )
    if results.facts.n_resamples:
        yield (
            f"Intervals (90%) and subgroup stability came from {results.facts.n_resamples} resamples of each "
            "sample's cells."
        )
