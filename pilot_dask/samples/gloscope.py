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

COMPONENTS, N_DRAWS = 9, 2_000
# Neighbours are sought among at most MAX_CELLS of a sample, for at most MAX_QUERIES of another's.
NEIGHBOURS, MAX_CELLS, MAX_QUERIES = 50, 2_000, 500
ENTRIES_AT_ONCE = 2**18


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


def measure(cells: Cells, options: GloscopeOptions, engine: Engine, model: Arrays | None) -> Measured:
    sizes = cells.counts.sum(axis=1)
    if (sizes < 2).any():
        raise InputError(
            f"A density needs two cells or more, unlike {listing(sizes.index[sizes < 2])}. Use --min-cells."
        )
    if options.estimator == "gmm":
        return Measured(fit_samples(one_mixture, cells, options.k or COMPONENTS, options, engine), {})
    width = min(sizes.max(), MAX_CELLS)
    points = map_samples(_some_cells, cells.embedding, cells.samples, cells.states, width, options.seed, engine=engine)
    return Measured({"points": np.stack(points), "sizes": np.minimum(sizes.to_numpy(), width)}, {})


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: GloscopeOptions, engine: Engine) -> np.ndarray:
    if options.estimator == "gmm":
        prepare, (_, k, width) = partial(_mixture_densities, seed=options.seed), left["means"].shape
        seconds = 2 * N_DRAWS * k * (2e-11 * width**2 + 2e-8)
    else:
        prepare, (_, n, width) = partial(_neighbour_densities), left["points"].shape
        seconds = 2 * n * min(n, MAX_QUERIES) * (2e-11 * width + 2e-9) + 1e-4
    return all_pairs(_tile, left, right, engine=engine, pair_seconds=seconds / 4, prepare=prepare)


def _some_cells(x: np.ndarray, states: np.ndarray, width: int, seed: int) -> np.ndarray:
    chosen = x[np.random.default_rng(seed).permutation(len(x))[:width]]
    return np.pad(chosen, [(0, width - len(chosen)), (0, 0)])


def _mixture_densities(strip: Arrays, seed: int) -> Densities:
    mixtures = [
        Mixture(*(strip[name][at, weights > 0] for name in Mixture._fields))
        for at, weights in enumerate(strip["weights"])
    ]
    # Mirrored draws, spread evenly over the components, take much of the noise out of the estimate.
    half = np.random.default_rng(seed).standard_normal((N_DRAWS // 2, strip["means"].shape[2]))
    noise, points = np.stack([half, -half], axis=1).reshape(N_DRAWS, -1), []
    for weights, means, covariances in mixtures:
        parts = np.split(noise, (N_DRAWS * weights.cumsum()[:-1]).round().astype(int))
        draws = [mean + part @ root.T for part, mean, root in zip(parts, means, np.linalg.cholesky(covariances))]
        points.append(np.concatenate(draws).astype(np.float32))
    own = [log_density(log_joint(as_columns(x), mixture)).mean(dtype=float) for x, mixture in zip(points, mixtures)]
    return Densities(mixtures, as_columns(np.concatenate(points)), np.full(len(points), N_DRAWS), np.array(own))


def _neighbour_densities(strip: Arrays) -> Densities:
    cells = [points[:size] for points, size in zip(strip["points"], strip["sizes"])]
    queries = [each[:MAX_QUERIES] for each in cells]
    own = [_neighbour_log_density(as_columns(x), each, n_own=1).mean() for x, each in zip(queries, cells)]
    return Densities(cells, as_columns(np.concatenate(queries)), np.minimum(strip["sizes"], MAX_QUERIES), np.array(own))


def _neighbour_log_density(queries: Columns, cells: np.ndarray, n_own: int = 0) -> np.ndarray:
    """Kozachenko and Leonenko's estimate, less a constant. `n_own` is 1 if the queries are among the cells."""
    n, centre, step, radii = len(cells) - n_own, cells.mean(axis=0), max(1, ENTRIES_AT_ONCE // len(cells)), []
    k, y = min(NEIGHBOURS, max(n // 2, 1)), (cells - centre).astype(np.float32)
    # With the queries' row of ones, one product gives |y|^2 - 2 x.y.
    y, shift = np.vstack([-2 * y.T, np.einsum("ij,ij->i", y, y)]), np.append(centre - queries.centre, 0)[:, None]
    for start in range(0, queries.values.shape[1], step):
        x = (queries.values[:, start : start + step] - shift).astype(np.float32)
        squared, norms = x.T @ y, np.einsum("ji,ji->i", x[:-1], x[:-1])
        squared.partition(k + n_own - 1, axis=1)
        radii.append(np.maximum(squared[:, k + n_own - 1] + norms, 1e-6 * norms + 1e-30))
    return special.digamma(k) - np.log(n) - cells.shape[1] / 2 * np.log(np.concatenate(radii), dtype=float)


def _tile(left: Densities, right: Densities, upper: bool) -> np.ndarray:
    def divergences(source: Densities, target: Densities) -> np.ndarray:
        return source.own[:, None] - np.column_stack([source.mean_log_density(model) for model in target.models])

    forth = divergences(left, right)
    return np.maximum(forth + (forth if upper else divergences(right, left)).T, 0)


GLOSCOPE = Method(
    "the symmetrised Kullback-Leibler divergence between their densities of cells, as in GloScope",
    "",
    measure,
    compare,
    options=GloscopeOptions,
    views=OF_CELLS,
    measures=EMBEDDING,
    states="optional",
)
