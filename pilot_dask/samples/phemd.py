"""PhEMD: transport between frequencies of states, along a tree through the states."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import pdist, squareform

from pilot_dask.cells.moments import grouped_means
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.options import Options
from pilot_dask.samples.method import EMBEDDING, Cells, Measured, Method
from pilot_dask.samples.pilot import smoothed
from pilot_dask.samples.transport import emd
from pilot_dask.views import View


def measure(cells: Cells, options: Options, engine: Engine, model: Arrays | None) -> Measured:
    if model is None:
        centres, _ = grouped_means(cells.embedding, cells.states, cells.counts.shape[1], engine)
        # SciPy takes a length of zero for no edge, and in a dense matrix any length under 1e-8.
        lengths = sparse.csr_matrix(squareform(pdist(centres) + np.finfo(float).tiny))
        tree = csgraph.minimum_spanning_tree(lengths)
        model = {"cost": csgraph.shortest_path(tree, directed=False)}
    return Measured({"proportions": smoothed(cells.counts)}, model)


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: Options, engine: Engine) -> np.ndarray:
    return emd(left["proportions"], None if right is None else right["proportions"], model["cost"], engine)


PHEMD = Method(
    "the optimal transport cost between their frequencies of states, along the minimum spanning tree of the "
    "states' means, after PhEMD",
    "",
    measure,
    compare,
    options=Options,
    views=frozenset({View.COMPOSITION, View.TRANSPORT}),
    learns_from=EMBEDDING,
)
