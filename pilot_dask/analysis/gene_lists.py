"""From the tables of tested genes to their modules, and the gene sets that those are rich in."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import benjamini_hochberg
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.modules import gene_modules

Tables = dict[str, pd.DataFrame]


def module_tables(tables: Tables) -> Tables:
    if "gene_trends" not in tables:
        return {}
    hits = _significant(tables["gene_trends"]).query("pattern != 'flat'")
    # Trends over all cells mostly repeat those of the proportions.
    hits = hits[(hits["state"] != schema.ALL_CELLS) | (tables["gene_trends"]["state"].nunique() == 1)]
    found = [gene_modules(rows) for _, rows in hits.groupby("state", sort=False)]
    return {name: pd.concat(parts, ignore_index=True) for name, parts in zip(("gene_modules", "modules"), zip(*found))}


def enrichment_tables(tables: Tables, sets: GeneSets, keys: np.ndarray) -> Tables:
    found = [
        sets.enrichment(keys[chosen], keys[background]).assign(state=state, genes=name)
        for state, name, chosen, background in _gene_lists(tables)
    ]
    columns = ["state", "genes", "gene_set", "overlap", "set_size", "expected", "p", "p_adj", "members"]
    table = pd.concat(found)[columns] if found else pd.DataFrame(columns=columns)
    return {"enrichment": table.sort_values("p", kind="stable", ignore_index=True)}


def _significant(rows: pd.DataFrame) -> pd.DataFrame:
    """Descriptive values also pick genes out, though they prove nothing."""
    return rows[rows["p_adj"].fillna(pd.Series(benjamini_hochberg(rows["p_descriptive"]), rows.index)) < schema.ALPHA]


def _gene_lists(tables: Tables) -> Iterator[tuple[str, str, Sequence[int], Sequence[int]]]:
    """The state, a name, the genes, and the genes that were tested with them."""
    if "gene_modules" in tables:
        tested = tables["gene_trends"].groupby("state")["feature"]
        for (state, module, shape), rows in tables["gene_modules"].groupby(["state", "module", "shape"], sort=False):
            yield state, f"module {module} ({shape})", rows["feature"], tested.get_group(state)
    if "differential_expression" in tables:
        for (state, contrast), rows in tables["differential_expression"].groupby(["state", "contrast"], sort=False):
            hits = _significant(rows)
            for is_up, side in hits.groupby(hits["log2_fc"] > 0):
                yield state, f"{'up' if is_up else 'down'} in {contrast}", side["feature"], rows["feature"]
