"""What the findings on expression and on trends share."""

import re
from collections.abc import Iterator, Mapping

import pandas as pd

from pilot_dask import schema
from pilot_dask.facts import ExpressionFacts
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.reading import marked_state
from pilot_dask.findings.wording import count, some
from pilot_dask.io.results import Results
from pilot_dask.schema import tables

N_LEADING = 4
N_STATES = 4
PROTEINS = re.compile(r"adt|prot|antibod|cite", re.IGNORECASE)


def noun_of(results: Results, facts: ExpressionFacts | None) -> str:
    """A panel may hold proteins or measurements, and only a transcriptome is sure to hold genes."""
    if PROTEINS.search(results.parameters.get("modality") or ""):
        return "protein"
    return "gene" if facts is None or facts.is_wide else "feature"


def has_types(results: Results) -> bool:
    """Whether several cell types were annotated, so that whole samples follow their proportions."""
    states = results.facts.states
    if states is not None and states.are_computed:
        return results.table(tables.STATE_TYPES)["cell_type"].nunique() > 1
    return results.require_samples().n_vars > 1


def place(results: Results, state: str) -> str:
    if state == schema.ALL_CELLS:
        return "whole samples"
    if state not in results.require_samples().var_names:
        return f"cell type {state}" if state.isdigit() else state
    return marked_state(results, state)


def by_state(results: Results, hits: pd.DataFrame) -> pd.Series:
    """The number of hits in each state, most first. A cell type goes before the whole samples that it is part of."""
    sizes = hits.groupby("state", sort=False).size()
    sizes = sizes.sort_values(ascending=False, kind="stable")
    parts = sizes.drop(schema.ALL_CELLS, errors="ignore")
    if has_types(results):
        return sizes[[*parts.index, *sizes.index.difference(parts.index)]]
    # A single annotated type is the whole samples over again.
    return sizes if parts.index.isin(results.require_samples().var_names).all() else parts


def elsewhere(results: Results, sizes: pd.Series) -> str:
    """As `12 in B cells, 5 in T cells and 3 more states`."""
    parts = [f"{size:,} in {place(results, state)}" for state, size in sizes.head(N_STATES).items()]
    if len(sizes) > N_STATES:
        parts.append(f"some in {count(len(sizes) - N_STATES, 'more state')}")
    return some(parts, len(parts))


def agreeing(n: int, noun: str, of: int, verb: str) -> str:
    """As `3 of 900 genes differ`."""
    return f"{n:,} of {count(of, noun)} {verb}s" if n == 1 else f"{n:,} of {count(of, noun)} {verb}"


def replicate(results: Results, table: str) -> str:
    return "patient" if results.study_of(table).subject else "sample"


def evidence(results: Results, topic: str, table: str, row: pd.Series) -> Finding:
    """A finding that still lacks its verdict and its text, with what lies behind the test in this row."""
    sizes = {"n_patients": row["n_patients"], "n_cells": row["n_cells"]}
    return Finding(topic, None, "", table, **sizes, adjusted_for=results.study_of(table).adjusted_for)


def largest_test(rows: pd.DataFrame) -> pd.Series:
    return rows.loc[rows["n_cells"].fillna(0).idxmax()]


def basis(results: Results, table: str, row: pd.Series, with_cells: bool = True) -> str:
    """As `adjusted p < 0.05; 8 patients, 2,573 cells`, of the test in this row."""
    study = results.study_of(table)
    parts = [f"adjusted p < {schema.ALPHA}"]
    if pd.notna(row["n_cells"]):
        units = count(int(row["n_patients"]), replicate(results, table))
        parts.append(f"{units}, {count(int(row['n_cells']), 'cell')}" if with_cells else units)
    if study.adjusted_for:
        parts.append(f"allowing for {some(study.adjusted_for)}")
    return "; ".join(parts)


def names_of(rows: pd.DataFrame) -> pd.Series:
    return rows["symbol"].fillna(rows["feature"]) if "symbol" in rows else rows["feature"]


def first_names(rows: pd.DataFrame) -> str:
    return some(names_of(rows.head(N_LEADING)))


def leading(groups: Mapping[str, pd.DataFrame]) -> str:
    """A further sentence, as ` Higher: A, B and C; lower: D.`, from the groups that have any rows."""
    text = "; ".join(f"{words}: {first_names(rows)}" for words, rows in groups.items() if len(rows))
    return f" {text[0].upper()}{text[1:]}." if text else ""


def pathways(results: Results, topic: str, state: str, lists: Mapping[str, str]) -> Iterator[Finding]:
    """The leading gene set of each list of genes. `lists` has their words, by their name in the table."""
    if tables.ENRICHMENT not in results.tables:
        return
    rich = results.tables[tables.ENRICHMENT]
    rich = rich[(rich["state"] == state) & (rich["p_adj"] < schema.ALPHA) & rich["genes"].isin(list(lists))]
    for row in rich.sort_values("p", kind="stable").drop_duplicates("genes").head(2).itertuples():
        text = (
            f"The leading gene set among {lists[row.genes]} is {row.gene_set}: {row.overlap:,} of its "
            f"{row.set_size:,} tested genes, where chance gives {row.expected:.1f}."
        )
        yield Finding(topic, None, text, tables.ENRICHMENT)
