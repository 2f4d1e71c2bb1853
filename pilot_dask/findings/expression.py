"""Which genes change with the tested term, and which describe the subgroups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.findings import gene_wording as words
from pilot_dask.findings.confounding import independence_doubt
from pilot_dask.findings.effects import fold, level_name
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.subgroups import subgroups_doubt
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "expression"
TABLE = tables.DIFFERENTIAL_EXPRESSION
N_CONTRASTS = 4
OUTDATED = "these tables are from a release that corrected each state alone, and `genes` should be run again"


@dataclass(frozen=True)
class Comparison:
    """A test in words: genes `verb` `how`. Some are `up` and some `down`, by so much `per` something."""

    verb: str
    how: str
    up: str = "higher"
    down: str = "lower"
    per: str = ""


def findings(results: Results) -> Iterator[Finding]:
    if "genes" not in results.record.additions:
        return
    if results.facts.genes is None:
        text = f"Whether expression differs cannot be told: {OUTDATED}."
        yield Finding(TOPIC, Verdict.CANNOT_TELL, text, tables.SAMPLES, reason=OUTDATED)
        return
    table = results.table(TABLE)
    labels = table["contrast"].unique()
    is_subgroup = table["contrast"].isin([label for label in labels if label.startswith(f"{schema.SUBGROUP}: ")])
    is_peers = table["contrast"].isin([label for label in labels if label.endswith(" vs its unchanged peers")])
    study = results.record.additions["genes"].study
    asked = table[~is_subgroup & ~is_peers]
    if study.design is not None and is_subgroup.any() and (asked["contrast"] == schema.SUBGROUP).all():
        # The design's own term is the subgroup.
        yield from _tested_term(results, table[is_subgroup], subgroups_doubt(results))
    elif study.condition is not None or study.design is not None:
        # The run's doubt does not hold once the patients have been named, or another term is tested.
        is_as_run = (study.subject, study.condition) == (results.study.subject, results.study.condition)
        yield from _tested_term(results, asked, independence_doubt(results) if is_as_run else None)
    yield from _subgroups(results, table[is_subgroup])


def _tested_term(results: Results, table: pd.DataFrame, doubt: str | None) -> Iterator[Finding]:
    noun = words.noun_of(results, results.facts.genes)
    if table["p"].isna().all():
        reason = "the tested term was learnt from these cells" if len(table) else "too few patients or cells"
        shown_in = TABLE if TABLE in results.tables else tables.SAMPLES
        yield Finding(TOPIC, Verdict.CANNOT_TELL, f"No {noun} could be tested: {reason}.", shown_in, reason=reason)
        return

    # A joint test only repeats its parts.
    table = table.dropna(subset="log2_fc") if table["log2_fc"].notna().any() else table
    table = table.assign(firm_p=np.maximum(table["p_adj"], table["p_adj_without_one"].fillna(0)))
    # Whole samples speak for the cells only where they cannot be following the cell types' proportions.
    is_decisive = (table["state"] != schema.ALL_CELLS) | (not words.has_types(results))
    table = table.assign(decisive_p=table["firm_p"].where(is_decisive, 1))
    contrasts = [rows for _, rows in table.groupby("contrast", sort=False)]
    level = ALPHA / len(contrasts)
    contrasts.sort(key=lambda rows: (rows["decisive_p"].min() >= level, -_n_hits(rows)))

    first = contrasts[0]
    if first["decisive_p"].min() >= level or doubt is not None:
        yield _nothing_firm(results, table, level, noun, doubt)
        return
    headline, *details = _contrast(results, first, noun, is_first=True)
    yield replace(headline, verdict=Verdict.FOUND)
    yield from details
    for rows in contrasts[1:N_CONTRASTS]:
        yield from _contrast(results, rows, noun, is_first=False)


def _n_hits(rows: pd.DataFrame) -> int:
    return int((rows["p_adj"] < ALPHA).sum())


def _nothing_firm(results: Results, table: pd.DataFrame, level: float, noun: str, doubt: str | None) -> Finding:
    best = table.loc[table["p_adj"].idxmin()]
    n_contrasts = table["contrast"].nunique()
    rows = table[table["contrast"] == best["contrast"]]
    comparison = _comparison(results, rows)
    names = words.names_of(rows[rows["p_adj"] < ALPHA]).unique()
    largest = words.largest_test(rows)
    evidence = words.evidence(results, TOPIC, TABLE, largest)

    if not len(names):
        how = comparison.how if n_contrasts == 1 else f"in any of the {n_contrasts} comparisons"
        basis = words.basis(results, TABLE, largest, with_cells=False)
        text = f"No {noun} clearly {comparison.verb}s {how}, of {table['feature'].nunique():,} tested ({basis})."
        return replace(evidence, verdict=Verdict.NOT_FOUND, text=text)

    verdict = Verdict.CANNOT_TELL
    if doubt is not None:
        reason = doubt
    elif table["firm_p"].min() < level:
        reason = "that is firm only in whole samples, which also follow the proportions of their cell types"
    elif best["p_adj"] < level:
        reason = f"no {noun} passes without its most influential {words.replicate(results, TABLE)}"
    else:
        verdict = Verdict.NOT_FOUND
        reason = f"chance gives as much in {n_contrasts} comparisons"
    seem = "seems" if len(names) == 1 else "seem"
    text = f"{count(len(names), noun)} {seem} to {comparison.verb} {comparison.how} ({some(names, 3)}), but {reason}."
    return replace(evidence, verdict=verdict, text=text, reason=reason, names=names)


def _contrast(results: Results, rows: pd.DataFrame, noun: str, is_first: bool) -> Iterator[Finding]:
    comparison = _comparison(results, rows)
    hits = rows[rows["p_adj"] < ALPHA]
    firm = hits[hits["firm_p"] < ALPHA]
    if firm.empty:
        yield Finding(TOPIC, None, f"No {noun} clearly {comparison.verb}s {comparison.how}.", TABLE)
        return

    state = words.by_state(results, firm).index[0]
    n_hits = int((hits["state"] == state).sum())
    own = _surest_first(firm[firm["state"] == state])
    top = own.iloc[0]
    how_many = words.agreeing(n_hits, noun, (rows["state"] == state).sum(), comparison.verb)
    text = f"In {words.place(results, state)}, {how_many} {comparison.how} ({words.basis(results, TABLE, top)})."
    if len(own) < n_hits:
        text += f" Without each one's most influential {words.replicate(results, TABLE)}, that is {len(own):,}."
    if pd.isna(top["log2_fc"]):
        text += f" First: {words.first_names(own)}."
    else:
        text += words.leading({comparison.up: own[own["log2_fc"] > 0], comparison.down: own[own["log2_fc"] < 0]})
        text += _size(results, own, comparison)
    yield replace(
        words.evidence(results, TOPIC, TABLE, top), text=text, effect=top["log2_fc"], low=top["low"], high=top["high"]
    )
    if not is_first:
        return

    others = words.by_state(results, hits).drop(state, errors="ignore")
    if len(others):
        text = f"Elsewhere, {noun}s {comparison.verb} too: {words.elsewhere(results, others)}."
        if schema.ALL_CELLS in others.index[: words.N_STATES] and words.has_types(results):
            text += " Whole samples also follow the proportions of their cell types."
        yield Finding(TOPIC, None, text, TABLE, names=list(others.index))
    label = top["contrast"]
    lists = {f"up in {label}": f"the {noun}s {comparison.up}", f"down in {label}": f"the {noun}s {comparison.down}"}
    yield from words.pathways(results, TOPIC, state, lists)


def _surest_first(rows: pd.DataFrame) -> pd.DataFrame:
    """By the end of the interval that is nearer to no change. The smallest p-values are those of abundant genes."""
    least = np.minimum(rows["low"].abs(), rows["high"].abs())
    return rows.loc[least.fillna(0).sort_values(ascending=False, kind="stable").index]


def _size(results: Results, rows: pd.DataFrame, comparison: Comparison) -> str:
    """The first row's effect. Values that are used as they are have differences, and no fold changes."""
    row = rows.iloc[0]
    assert results.facts.genes is not None
    direction = "higher" if row["log2_fc"] > 0 else "lower"
    sizes = np.abs([row["log2_fc"], *sorted([row["low"], row["high"]], key=abs)])
    if results.facts.genes.scale == "as-is":
        size, low, high = map(_number, sizes)
        amount = f"{direction} by {size}"
    else:
        size, low, high = map(fold, 2**sizes)
        amount = f"{size}-fold {direction}"
    return f" {words.names_of(rows).iloc[0]} is {amount}{comparison.per} (95% interval {low} to {high})."


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _comparison(results: Results, rows: pd.DataFrame) -> Comparison:
    label = rows["contrast"].iloc[0]
    if trend := re.fullmatch(r"(.*?): trend over (.*)", label):
        first, *between, last = trend[2].split(" < ")
        how = f"with {trend[1]}, from {first} through {some(between)} to {last}"
        return Comparison("change", how, "rising", "falling", " at each step")
    if contrast := re.fullmatch(r"(.*?): (.*) vs (.*)", label):
        level, reference = (level_name(contrast[1], each) for each in (contrast[2], contrast[3]))
        return Comparison("differ", f"between {level} and {reference}", f"higher in {level}", f"lower in {level}")
    if rows["log2_fc"].isna().all():
        return Comparison("differ", f"by {label}")
    if label in results.study_of(TABLE).numeric:
        return Comparison("change", f"with {label}", "rising", "falling", f" for each unit of {label}")
    return Comparison("differ", f"in the effect of {label}")


def _subgroups(results: Results, table: pd.DataFrame) -> Iterator[Finding]:
    """A description, and only of subgroups that passed their control."""
    if table.empty or subgroups_doubt(results) is not None:
        return
    noun = words.noun_of(results, results.facts.genes)
    p = table["p"].fillna(table["p_descriptive"])
    strong = table[p < ALPHA / len(table)]
    for label, hits in list(strong.groupby("contrast"))[:N_CONTRASTS]:
        level, reference = str(label).partition(": ")[2].split(" vs ")
        against = "the others" if reference == "rest" else f"subgroup {reference}"
        state = words.by_state(results, hits).index[0]
        own = _surest_first(hits[hits["state"] == state])
        sides = {"more": own[own["log2_fc"] > 0], "less": own[own["log2_fc"] < 0]}
        changes = ", and ".join(f"{side} {words.first_names(rows)}" for side, rows in sides.items() if len(rows))
        text = f"In {words.place(results, state)}, subgroup {level} has {changes} than {against}."
        if own["p"].isna().all():
            text += f" That is a description: these {noun}s helped to make the subgroups."
        yield Finding("subgroups", None, text, TABLE)


def methods(results: Results) -> Iterator[str]:
    if TABLE in results.tables:
        study = results.study_of(TABLE)
        yield (
            f"Differential expression was tested on each sample's pseudobulk of {_pools(results)} by moderated t-tests "
            f"(Smyth 2004){design(study)}, {replicates(study)}."
        )
        facts = results.facts.genes
        if facts is not None:
            yield _treatment(facts.scale, facts.is_wide)
            yield "Each comparison was corrected once, over all states together."
    if tables.ENRICHMENT in results.tables:
        paths = results.record.additions["genes"].parameters["gene_sets"]
        files = some((PurePath(path).name for path in paths), len(paths))
        yield (
            f"The gene sets of {files} were tested by Fisher's exact test, with the tested genes as the background "
            "and one correction for each list of genes."
        )


def _pools(results: Results) -> str:
    tested = set(results.tables[TABLE]["state"])
    states = set(results.require_samples().var_names) - {schema.ALL_CELLS}
    kinds = {
        "all its cells": schema.ALL_CELLS in tested,
        "each state": bool(tested & states),
        "each annotated type": bool(tested - states - {schema.ALL_CELLS}),
    }
    return some(kind for kind, was_tested in kinds.items() if was_tested)


def _treatment(scale: str, is_wide: bool) -> str:
    if scale == "as-is":
        return "Values were used as they are, so effects are differences of means."
    if scale == "linear" and not is_wide:
        return "Effects are log2 ratios of means."
    values = {"counts": "Counts", "linear": "Values"}.get(scale, "Values, with their logarithm undone,")
    normalised = "normalised by TMM and " if scale == "counts" or is_wide else ""
    return f"{values} were summed over at least 10 cells, {normalised}weighted by voom (Law et al. 2014)."
