"""As much of each table as a page can hold that is still small enough to mail."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.curves import COEFFICIENTS
from pilot_dask.io.results import Results
from pilot_dask.report.expression import SampleValues
from pilot_dask.report.packing import Precise, pack
from pilot_dask.report.reading import has_table, p_values, stored_table, strongest_first
from pilot_dask.schema import tables

# In values, each of which takes about two bytes of the page
TABLE_BUDGET, GENE_BUDGET = 150_000, 4_000_000
GENE_TABLES = (tables.DIFFERENTIAL_EXPRESSION, tables.GENE_TRENDS, tables.GENE_SPECIFICITY, tables.GENE_MODULES)
TABLES_OF_SHARES = (tables.ABUNDANCE, tables.SUBPOPULATIONS, tables.CONTACTS, tables.NICHE_ABUNDANCE)
FOLD_CHANGES = "This page adds the columns with fold: 2 to the power of the log2 values, as the findings give them."
# Their figures show them.
POINTS_OF_FIGURES = (
    tables.DISTANCES,
    tables.COHORT_DISTANCES,
    tables.CELL_MAP,
    tables.FEATURE_TREND_POINTS,
    tables.GENE_TREND_POINTS,
    tables.TYPICAL_IMAGES,
)
SHOWN_DIGITS, CURVE_DIGITS, SMALL_TABLE_DIGITS = 3, 5, 7


@dataclass(frozen=True)
class HeldTable:
    """`rows` are those that the page holds, and `left_out` tells of the others."""

    name: str
    n_rows: int
    rows: pd.DataFrame | None
    left_out: str = ""

    @property
    def meaning(self) -> str:
        meaning = tables.TABLES[self.name].meaning if self.name in tables.TABLES else ""
        return f"{meaning} {FOLD_CHANGES}" if self.name in TABLES_OF_SHARES else meaning

    def packed(self) -> str:
        assert self.rows is not None
        is_large = self.name in GENE_TABLES and self.rows.size > TABLE_BUDGET
        rows = _with_fold_changes(self.rows) if self.name in TABLES_OF_SHARES and self.n_rows else self.rows
        columns = [
            # The terms of a curve can nearly cancel.
            (str(name), Precise(column, CURVE_DIGITS) if is_large and name in COEFFICIENTS else column)
            for name, column in rows.items()
            if column.notna().any()
        ]
        return pack([columns, self.left_out], SHOWN_DIGITS if is_large else SMALL_TABLE_DIGITS)


def _with_fold_changes(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy()
    after = rows.columns.get_loc("high" if "high" in rows else "log2_fc") + 1
    for log, name in (("high", "fold_high"), ("low", "fold_low"), ("log2_fc", "fold")):
        if log in rows:
            with np.errstate(over="ignore"):
                rows.insert(after, name, np.exp2(rows[log].astype(float)))
    return rows


def held_genes(results: Results, values: SampleValues) -> tuple[pd.Index, pd.Index]:
    """All genes, the strongest first, and those of them that fit the page. A gene is held in all states or in none."""
    parts = [stored_table(results, name) for name in GENE_TABLES if has_table(results, name)]
    if not parts:
        return pd.Index([]), pd.Index([])
    best = [p_values(table).groupby(table["feature"], observed=True).min() for table in parts if "p" in table]
    genes = pd.concat(best, axis=1).min(axis=1).sort_values(kind="stable").index
    costs = [table["feature"].value_counts() * table.notna().any().sum() for table in parts]
    costs.append(values.rows.get_level_values(1).value_counts() * values.values.shape[1])
    total = np.sum([cost.reindex(genes, fill_value=0) for cost in costs], axis=0)
    return genes, genes[total.cumsum() <= GENE_BUDGET]


def held_tables(results: Results, genes: pd.Index, held: pd.Index) -> Iterator[HeldTable]:
    cited = set(results.table(tables.FINDINGS)["table"])
    for name in results.tables:
        table = stored_table(results, name)
        # A finding that nothing was found links to its empty table.
        if table.empty and name not in cited:
            continue
        rest = f"The rest is in tables/{name}.csv."
        most_rows = max(TABLE_BUDGET // max(table.shape[1], 1), 1)
        if name in POINTS_OF_FIGURES:
            yield HeldTable(name, len(table), None, "Left to the file.")
        elif name in GENE_TABLES and len(held) < len(genes):
            left_out = f"This page holds the {len(held):,} strongest of {len(genes):,} genes. {rest}"
            yield HeldTable(name, len(table), table[table["feature"].isin(held)], left_out)
        elif name in (*GENE_TABLES, tables.SAMPLES) or len(table) <= most_rows:
            yield HeldTable(name, len(table), table)
        else:
            # Of a table of tests, the strongest.
            rows = table.iloc[strongest_first(table)] if "p" in table else table
            left_out = f"This page holds {most_rows:,} of {len(table):,} rows. {rest}"
            yield HeldTable(name, len(table), rows.head(most_rows), left_out)
