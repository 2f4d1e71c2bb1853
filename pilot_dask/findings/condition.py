"""Whether the samples differ by the condition, and by anything else."""

from collections.abc import Iterator

from pilot_dask.findings.finding import Finding, verdict_of
from pilot_dask.findings.wording import p_value, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables


def findings(results: Results) -> Iterator[Finding]:
    table = results.table(tables.ASSOCIATIONS)
    tests = table[table["against"] == "distances"].set_index("covariate")
    condition = results.study.condition
    others = tests[(tests["p_adj"] < ALPHA) & (tests.index != condition)]
    if condition in tests.index:
        own = tests.loc[condition]
        verb = "separates" if own["p"] < ALPHA else "does not clearly separate"
        text = f"{condition} {verb} the samples: it explains {own['r2']:.1%} of their variation ({p_value(own['p'])})."
        yield Finding("condition", verdict_of(own["p"] < ALPHA), text, tables.ASSOCIATIONS, own["r2"])
    if len(others):
        shares = some(f"{name} ({r2:.1%})" for name, r2 in others["r2"].items())
        yield Finding("covariates", None, f"The variation between samples goes with {shares}.", tables.ASSOCIATIONS)


def methods(results: Results) -> Iterator[str]:
    if tables.ASSOCIATIONS in results.tables:
        yield (
            "Covariates were tested against the distances by PERMANOVA (Anderson 2001) with up to "
            f"{results.parameters['permutations']:,} permutations, against subgroups by chi-squared tests or ANOVA, "
            f"and against pseudotime by ANOVA or Spearman's correlation, {replicates(results.study)}."
        )
