"""Over-representation of gene sets, by Fisher's exact test."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.analysis.p_values import LEAST_P, benjamini_hochberg

SMALLEST_SET = 3


class GeneSets:
    def __init__(self, sets: Mapping[str, set[str]]) -> None:
        self.names = np.array(list(sets), object)
        self.genes = pd.Index(sorted(set().union(*sets.values())))
        columns = self.genes.get_indexer([gene for genes in sets.values() for gene in genes])
        rows = np.repeat(np.arange(len(sets)), [len(genes) for genes in sets.values()])
        self.members = sparse.csr_matrix((np.ones(len(rows), int), (rows, columns)), (len(sets), len(self.genes)))

    def enrichment(self, chosen: Collection[str], background: Collection[str]) -> pd.DataFrame:
        """The sets that hold any chosen gene. `p_adj` counts all sets with enough genes in the background."""
        from scipy.stats import hypergeom

        chosen = set(chosen)
        background = set(background)
        is_chosen = self.genes.isin(chosen)
        sizes = self.members @ self.genes.isin(background)
        tested = np.flatnonzero(sizes >= SMALLEST_SET)
        table = pd.DataFrame({"gene_set": self.names, "overlap": self.members @ is_chosen, "set_size": sizes})
        table = table.iloc[tested].assign(expected=sizes[tested] * len(chosen) / len(background))

        # Many sets share their two counts, and SciPy's tail is slow.
        pairs, which = np.unique(table[["overlap", "set_size"]].to_numpy(), axis=0, return_inverse=True)
        p = hypergeom.sf(pairs[:, 0] - 1, len(background), pairs[:, 1], len(chosen))[which.ravel()]
        p = np.maximum(p, LEAST_P)
        table = table.assign(p=p, p_adj=benjamini_hochberg(p))[table["overlap"] > 0]

        hits = self.members[table.index][:, is_chosen].tolil().rows
        names = self.genes[is_chosen].to_numpy()
        return table.assign(members=[" ".join(names[hit]) for hit in hits])
