"""From the tables of tested genes to their modules, and the gene sets that those are rich in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.modules import gene_modules
from pilot_dask.analysis.p_values import benjamini_hochberg

Tables = dict[str, pd.DataFrame]
ENRICHMENT_COLUMNS = ["state", "genes", "gene_set", "overlap", "set_size", "expected", "p", "p_adj", "members"]


@dataclass(frozen=True)
class _GeneList:
    """The `chosen` columns of the matrix, and those that were tested with them."""

    state: str
    name: str
    chosen: pd.Series
    background: pd.Series


def module_tables(trends: pd.DataFrame, sample_times: Mapping[str, np.ndarray]) -> Tables:
    """`sample_times` has the pseudotime of each state's samples."""
    hits = _significant(trends).query("pattern != 'flat'")
    # Where they are only described, trends over all cells mostly repeat those of the proportions.
    if trends["state"].nunique() > 1:
        hits = hits[(hits["state"] != schema.ALL_CELLS) | hits["p"].notna()]
    found = [gene_modules(rows, sample_times[state]) for state, rows in hits.groupby("state", sort=False)]
    if not found:
        return {}
    members, summaries = zip(*found)
    return {"gene_modules": pd.concat(members, ignore_index=True), "modules": pd.concat(summaries, ignore_index=True)}


def enrichment_table(tables: Tables, sets: GeneSets, keys: np.ndarray) -> pd.DataFrame:
    """`keys` names the matrix's columns as the sets do."""
    found = [
        sets.enrichment(keys[each.chosen], keys[each.background]).assign(state=each.state, genes=each.name)
        for each in _gene_lists(tables)
    ]
    table = pd.concat(found)[ENRICHMENT_COLUMNS] if found else pd.DataFrame(columns=ENRICHMENT_COLUMNS)
    return table.sort_values("p", kind="stable", ignore_index=True)


def _significant(rows: pd.DataFrame) -> pd.DataFrame:
    """Descriptive values also pick genes out, though they prove nothing."""
    described = pd.Series(benjamini_hochberg(rows["p_descriptive"]), rows.index)
    return rows[rows["p_adj"].fillna(described) < schema.ALPHA]


def _gene_lists(tables: Tables) -> Iterator[_GeneList]:
    if "gene_modules" in tables:
        tested = tables["gene_trends"].groupby("state")["feature"]
        for (state, module, shape), rows in tables["gene_modules"].groupby(["state", "module", "shape"], sort=False):
            yield _GeneList(state, f"module {module} ({shape})", rows["feature"], tested.get_group(state))
    if "differential_expression" in tables:
        directed = tables["differential_expression"].dropna(subset="log2_fc")
        for contrast, rows in directed.groupby("contrast", sort=False):
            tested = rows.groupby("state")["feature"]
            hits = _significant(rows)
            sides = np.where(hits["log2_fc"] > 0, "up", "down")
            for (state, side), chosen in hits["feature"].groupby([hits["state"], sides], sort=False):
                yield _GeneList(state, f"{side} in {contrast}", chosen, tested.get_group(state))
