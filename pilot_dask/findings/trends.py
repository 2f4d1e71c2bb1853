"""Which genes or features change along the trajectory."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from pilot_dask.curves import units
from pilot_dask.facts import ExpressionFacts
from pilot_dask.findings import gene_wording as words
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.trajectory import trajectory_doubt
from pilot_dask.findings.wording import replicates, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "trends"
MOVES = {"up": "rising", "down": "falling", "peak": "highest midway", "dip": "lowest midway"}
ORDERINGS = {"composition": "the proportions of the cell types alone", "other genes": "the other genes"}
# An ordering that agrees less with the pseudotime is another trajectory, and cannot vouch for this one.
LEAST_AGREEMENT = 0.5
# Losing its best patient weakens any trend, and clipping has already bounded what one can add. So this bar is lower.
WITHOUT_ONE = 0.15
# With fewer, finding nothing says nothing.
FEWEST_PATIENTS = 6


def findings(results: Results) -> Iterator[Finding]:
    name, facts = _source(results)
    was_asked = "genes" in results.record.additions and results.facts.trajectory is not None
    if name not in results.tables and not was_asked:
        return
    noun = words.noun_of(results, facts)
    table = results.table(name).dropna(subset="p")
    hits = table[table["p_adj"] < ALPHA]
    firm = hits[hits["p_adj_without_one"] < WITHOUT_ONE]

    reason = trajectory_doubt(results)
    if name not in results.tables:
        name = tables.SAMPLES
        reason = reason or "too few samples along it have enough cells"
    reason = reason or _why_untested(table, hits, facts, noun)
    if reason is None and len(hits) and firm.empty:
        names = some(words.names_of(hits).unique(), 3)
        reason = f"what seems to ({names}) does not pass without its most influential {words.replicate(results, name)}"
    if reason is not None:
        text = f"Whether any {noun} changes along the trajectory cannot be told: {reason}."
        yield Finding(TOPIC, Verdict.CANNOT_TELL, text, name, reason=reason)
        return
    if hits.empty:
        largest = words.largest_test(table)
        text = (
            f"No {noun} clearly changes along the trajectory, of {table['feature'].nunique():,} tested "
            f"({words.basis(results, name, largest, with_cells=False)})."
        )
        yield replace(words.evidence(results, TOPIC, name, largest), verdict=Verdict.NOT_FOUND, text=text)
        return

    state = words.by_state(results, firm).index[0]
    n_hits = int((hits["state"] == state).sum())
    own = firm[firm["state"] == state]
    top = own.iloc[0]
    how_many = words.agreeing(n_hits, noun, (table["state"] == state).sum(), "change")
    text = f"In {words.place(results, state)}, {how_many} along the trajectory ({words.basis(results, name, top)})."
    if len(own) < n_hits:
        text += f" Of those, {n_hits - len(own):,} may rest on one {words.replicate(results, name)}."
    text += words.leading({move: own[own["pattern"] == pattern] for pattern, move in MOVES.items()})
    yield replace(words.evidence(results, TOPIC, name, top), verdict=Verdict.FOUND, text=text, effect=top["change"])

    others = words.by_state(results, hits).drop(state, errors="ignore")
    if len(others):
        text = f"Elsewhere, {noun}s change along it too: {words.elsewhere(results, others)}."
        yield Finding(TOPIC, None, text, name, names=list(others.index))
    modules = results.table(tables.MODULES)
    lists = {
        f"module {row.module} ({row.shape})": f"the genes of module {row.module} ({MOVES.get(row.shape, row.shape)})"
        for row in modules[modules["state"] == state].itertuples()
    }
    yield from words.pathways(results, TOPIC, state, lists)


def _source(results: Results) -> tuple[str, ExpressionFacts | None]:
    if tables.GENE_TRENDS in results.tables or tables.FEATURE_TRENDS not in results.tables:
        return tables.GENE_TRENDS, results.facts.genes
    # Format 1 has no facts on a panel.
    return tables.FEATURE_TRENDS, results.facts.features or ExpressionFacts("as-is", is_wide=False)


def _why_untested(table: pd.DataFrame, hits: pd.DataFrame, facts: ExpressionFacts | None, noun: str) -> str | None:
    if table.empty:
        return f"it was learnt from the same {noun}s, so their curves only describe it"
    if len(hits):
        return None
    if table["n_patients"].max() < FEWEST_PATIENTS:
        return f"{table['n_patients'].max():.0f} patients are too few for a trend to show"
    if facts is not None and facts.ordering in ORDERINGS and facts.agreement < LEAST_AGREEMENT:
        return (
            f"it was learnt from the same {noun}s, and {ORDERINGS[facts.ordering]} order the samples differently "
            f"(Spearman {facts.agreement:.2f})"
        )
    return None


def methods(results: Results) -> Iterator[str]:
    name, facts = _source(results)
    if name in results.tables or tables.STATE_TRENDS in results.tables:
        yield "Trends were linear or quadratic Huber regressions of the samples' values, with one F test of both terms."
    if name not in results.tables:
        return
    noun = words.noun_of(results, facts)
    yield f"The {noun}s' trends were tested {replicates(results.study_of(name))}."
    if facts is not None and units(facts.scale, facts.is_wide) != "mean":
        yield (
            f"Their values were {units(facts.scale, facts.is_wide)} of each sample's pseudobulk, in expectation at "
            "the depth of the smallest library."
        )
    if results.tables[name]["p"].isna().all():
        yield f"Their p-values are descriptive, since the same {noun}s shaped the pseudotime."
    elif facts is not None and facts.ordering in ORDERINGS:
        yield (
            f"Since the {noun}s shaped the pseudotime, each was also tested against an ordering from "
            f"{ORDERINGS[facts.ordering]} (Spearman {facts.agreement:.2f} with the pseudotime), and the larger "
            "p-value was kept."
        )
    if name == tables.GENE_TRENDS and results.record.additions["genes"].parameters.get("level") == "cell":
        yield "The curves were then fitted to single cells."
    if tables.GENE_MODULES in results.tables:
        yield f"Modules were complete-linkage clusters of the significant {noun}s' scaled curves."
