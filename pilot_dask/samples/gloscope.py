"""GloScope: the symmetrised Kullback-Leibler divergence between the samples' densities."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from pilot_dask.cells.per_sample import map_samples
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError, listing
from pilot_dask.kernels.mixture import Columns, Mixture, as_columns, log_density, log_joint
from pilot_dask.options import GloscopeOptions
from pilot_dask.samples.gaussians import fit_samples, one_mixture
from pilot_dask.samples.method import EMBEDDING, OF_CELLS, Cells, Measured, Method
from pilot_dask.samples.units import in_common_units

FEWEST_CELLS = 2
N_COMPONENTS = 9
N_DRAWS = 2_000
N_NEIGHBOURS = 50
# Neighbours are sought among at most MAX_CELLS of a sample, for at most MAX_QUERIES of another's.
MAX_CELLS, MAX_QUERIES = 2_000, 500
ENTRIES_AT_ONCE = 2**18
# In single precision, a squared distance under this share of the squared length is rounding.
ROUNDING = 1e-6
# Rough costs on one core, which only set the size of the tiles.
SECONDS_PER_PRODUCT, SECONDS_PER_DENSITY, SECONDS_PER_NEIGHBOUR, SECONDS_PER_CALL = 1e-11, 1e-8, 1e-9, 2.5e-5


@dataclass(frozen=True)
class Densities:
    """Some samples' densities, points from all of them in runs of these `sizes`, and each one's mean log density at
    its own points."""

    models: list[Mixture] | list[np.ndarray]
    points: Columns
    sizes: np.ndarray
    own: np.ndarray

    def mean_log_density(self, model: Mixture | np.ndarray) -> np.ndarray:
        """Of another model, at each sample's points."""
        if isinstance(model, Mixture):
            logs = log_density(log_joint(self.points, model))
        else:
            logs = _neighbour_log_density(self.points, model)
        return np.add.reduceat(logs, self.sizes.cumsum() - self.sizes, dtype=float) / self.sizes

    def divergences_to(self, others: "Densities") -> np.ndarray:
        return self.own[:, None] - np.column_stack([self.mean_log_density(model) for model in others.models])


@in_common_units
def measure(cells: Cells, options: GloscopeOptions, engine: Engine, model: Arrays | None) -> Measured:
    sizes = cells.counts.sum(axis=1)
    too_small = sizes.index[sizes < FEWEST_CELLS]
    if len(too_small):
        raise InputError(f"A density needs two cells or more, unlike {listing(too_small)}. Use --min-cells.")
    if options.estimator == "gmm":
        return Measured(fit_samples(one_mixture, cells, options.k or N_COMPONENTS, options, engine), {})
    n_kept = min(sizes.max(), MAX_CELLS)
    points = map_samples(_some_cells, cells.embedding, cells.samples, cells.states, n_kept, options.seed, engine=engine)
    return Measured({"points": np.stack(points), "sizes": np.minimum(sizes.to_numpy(), n_kept)}, {})


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: GloscopeOptions, engine: Engine) -> np.ndarray:
    if options.estimator == "gmm":
        _, n_components, width = left["means"].shape
        seconds = N_DRAWS * n_components * (SECONDS_PER_PRODUCT * width**2 + SECONDS_PER_DENSITY)
        prepare = partial(_mixture_densities, seed=options.seed)
        return all_pairs(_tile, left, right, engine=engine, pair_seconds=seconds, prepare=prepare)
    _, n_cells, width = left["points"].shape
    n_distances = n_cells * min(n_cells, MAX_QUERIES)
    seconds = n_distances * (SECONDS_PER_PRODUCT * width + SECONDS_PER_NEIGHBOUR) + SECONDS_PER_CALL
    return all_pairs(_tile, left, right, engine=engine, pair_seconds=seconds, prepare=_neighbour_densities)


def _some_cells(cells: np.ndarray, states: np.ndarray, n_kept: int, seed: int) -> np.ndarray:
    chosen = cells[np.random.default_rng(seed).permutation(len(cells))[:n_kept]]
    return np.pad(chosen, [(0, n_kept - len(chosen)), (0, 0)])


def _mixture_densities(strip: Arrays, seed: int) -> Densities:
    mixtures = [
        Mixture(*(strip[name][at, weights > 0] for name in Mixture._fields))
        for at, weights in enumerate(strip["weights"])
    ]
    # Mirrored draws take much of the noise out of the estimate.
    half = np.random.default_rng(seed).standard_normal((N_DRAWS // 2, strip["means"].shape[2]))
    noise = np.stack([half, -half], axis=1).reshape(N_DRAWS, -1)
    points = [_draws(mixture, noise) for mixture in mixtures]
    own = [log_density(log_joint(as_columns(x), mixture)).mean(dtype=float) for x, mixture in zip(points, mixtures)]
    return Densities(mixtures, as_columns(np.concatenate(points)), np.full(len(points), N_DRAWS), np.array(own))


def _draws(mixture: Mixture, noise: np.ndarray) -> np.ndarray:
    """Points of the mixture from standard normal ones, of which each component gets exactly its share."""
    parts = np.split(noise, (len(noise) * mixture.weights.cumsum()[:-1]).round().astype(int))
    roots = np.linalg.cholesky(mixture.covariances)
    draws = [mean + part @ root.T for part, mean, root in zip(parts, mixture.means, roots)]
    return np.concatenate(draws).astype(np.float32)


def _neighbour_densities(strip: Arrays) -> Densities:
    cells = [points[:size] for points, size in zip(strip["points"], strip["sizes"])]
    queries = [each[:MAX_QUERIES] for each in cells]
    own = [_neighbour_log_density(as_columns(x), each, n_own=1).mean() for x, each in zip(queries, cells)]
    return Densities(cells, as_columns(np.concatenate(queries)), np.minimum(strip["sizes"], MAX_QUERIES), np.array(own))


def _neighbour_log_density(queries: Columns, cells: np.ndarray, n_own: int = 0) -> np.ndarray:
    """Kozachenko and Leonenko's estimate, less a constant. `n_own` is 1 if the queries are among the cells."""
    n_others = len(cells) - n_own
    k = int(np.clip(n_others // 2, 1, N_NEIGHBOURS))
    squared_radii = _squared_radii(queries, cells, k + n_own - 1)
    return special.digamma(k) - np.log(n_others) - cells.shape[1] / 2 * np.log(squared_radii, dtype=float)


def _squared_radii(queries: Columns, cells: np.ndarray, rank: int) -> np.ndarray:
    """Each query's squared distance to the cell of this rank, counted from 0."""
    centre = cells.mean(axis=0)
    centred = (cells - centre).astype(np.float32)
    # With the queries' row of ones, one product gives |cell|^2 - 2 query.cell.
    terms = np.vstack([-2 * centred.T, np.einsum("ij,ij->i", centred, centred)])
    shift = np.append(centre - queries.centre, 0)[:, None]
    step = max(1, ENTRIES_AT_ONCE // len(cells))
    radii = []
    for start in range(0, queries.values.shape[1], step):
        some = (queries.values[:, start : start + step] - shift).astype(np.float32)
        lengths = np.einsum("ji,ji->i", some[:-1], some[:-1])
        squares = some.T @ terms
        squares.partition(rank, axis=1)
        radii.append(np.maximum(squares[:, rank] + lengths, ROUNDING * lengths + 1e-30))
    return np.concatenate(radii)


def _tile(left: Densities, right: Densities, upper: bool) -> np.ndarray:
    forth = left.divergences_to(right)
    back = forth if upper else right.divergences_to(left)
    return np.maximum(forth + back.T, 0)


GLOSCOPE = Method(
    "the symmetrised Kullback-Leibler divergence between their densities of cells, as in GloScope",
    "",
    measure,
    compare,
    options=GloscopeOptions,
    views=OF_CELLS,
    measures=EMBEDDING,
    states="optional",
    fewest_cells=FEWEST_CELLS,
)
