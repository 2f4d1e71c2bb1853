"""Over-representation of gene sets, by Fisher's exact test."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.analysis.design import with_p_values

SMALLEST_SET = 3


class GeneSets:
    def __init__(self, sets: Mapping[str, set[str]]) -> None:
        self.names, self.genes = np.array(list(sets), object), pd.Index(sorted(set().union(*sets.values())))
        columns = self.genes.get_indexer([gene for genes in sets.values() for gene in genes])
        rows = np.repeat(np.arange(len(sets)), [len(genes) for genes in sets.values()])
        self.members = sparse.csr_matrix((np.ones(len(rows), int), (rows, columns)))

    def enrichment(self, chosen: Collection[str], background: Collection[str]) -> pd.DataFrame:
        """The sets that hold any chosen gene. `p_adj` counts all sets with enough genes in the background."""
        from scipy.stats import hypergeom

        chosen, background = set(chosen), set(background)
        is_chosen = self.genes.isin(chosen)
        sizes, overlaps = self.members @ self.genes.isin(background), self.members @ is_chosen
        rows = np.flatnonzero(sizes >= SMALLEST_SET)
        expected = sizes[rows] * len(chosen) / len(background)
        columns = {
            "gene_set": self.names[rows],
            "overlap": overlaps[rows],
            "set_size": sizes[rows],
            "expected": expected,
        }
        # Many sets share their two counts, and SciPy's tail is slow.
        pairs, which = np.unique(np.column_stack([overlaps[rows], sizes[rows]]), axis=0, return_inverse=True)
        p = hypergeom.sf(pairs[:, 0] - 1, len(background), pairs[:, 1], len(chosen))[which.ravel()]
        table = with_p_values(pd.DataFrame(columns), p).drop(columns="p_descriptive")[overlaps[rows] > 0]
        hits = self.members[rows[table.index]][:, is_chosen].tolil().rows
        names = self.genes[is_chosen].to_numpy()
        return table.assign(members=[" ".join(names[hit]) for hit in hits])
