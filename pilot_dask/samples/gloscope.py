"""GloScope: the symmetrised Kullback-Leibler divergence between the samples' densities."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from pilot_dask.cells.per_sample import map_samples
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError, listing
from pilot_dask.kernels.mixture import Mixture, log_joint, posterior
from pilot_dask.options import Settings
from pilot_dask.samples.gaussians import fit_samples, one_mixture
from pilot_dask.samples.method import Cells, Measured, Method

COMPONENTS, N_DRAWS = 9, 2_000
# Neighbours are sought among at most MAX_CELLS of a sample, for at most MAX_QUERIES of another's.
NEIGHBOURS, MAX_CELLS, MAX_QUERIES = 50, 2_000, 500


@dataclass(frozen=True)
class Densities:
    """Some samples' densities, points from each, and each one's mean log density at its own points."""

    models: list[Mixture] | list[np.ndarray]
    points: list[np.ndarray]
    own: np.ndarray


def measure(cells: Cells, settings: Settings, engine: Engine, model: Arrays | None) -> Measured:
    sizes = cells.counts.sum(axis=1)
    if (sizes < 2).any():
        raise InputError(
            f"A density needs two cells or more, unlike {listing(sizes.index[sizes < 2])}. Use --min-cells."
        )
    if settings.estimator == "gmm":
        return Measured(fit_samples(one_mixture, cells, settings.k or COMPONENTS, settings, engine), {})
    width = min(sizes.max(), MAX_CELLS)
    points = map_samples(_some_cells, cells.embedding, cells.samples, cells.states, width, settings.seed, engine=engine)
    return Measured({"points": np.stack(points), "sizes": np.minimum(sizes.to_numpy(), width)}, {})


def compare(left: Arrays, right: Arrays | None, model: Arrays, settings: Settings, engine: Engine) -> np.ndarray:
    if settings.estimator == "gmm":
        prepare, (_, k, width) = partial(_mixture_densities, seed=settings.seed), left["means"].shape
        seconds = 2 * N_DRAWS * k * (2e-11 * width**2 + 2e-8)
    else:
        prepare, (_, n, width) = partial(_neighbour_densities), left["points"].shape
        seconds = 2 * n * min(n, MAX_QUERIES) * (2e-11 * width + 2e-9) + 1e-4
    return all_pairs(_tile, left, right, engine=engine, pair_seconds=seconds / 4, prepare=prepare)


def _some_cells(x: np.ndarray, states: np.ndarray, width: int, seed: int) -> np.ndarray:
    chosen = x[np.random.default_rng(seed).permutation(len(x))[:width]]
    return np.pad(chosen, [(0, width - len(chosen)), (0, 0)])


def _mixture_densities(strip: Arrays, seed: int) -> Densities:
    mixtures, points = [Mixture(*parts) for parts in zip(*(strip[name] for name in Mixture._fields))], []
    # Mirrored draws, spread evenly over the components, take much of the noise out of the estimate.
    half = np.random.default_rng(seed).standard_normal((N_DRAWS // 2, strip["means"].shape[2]))
    noise = np.stack([half, -half], axis=1).reshape(N_DRAWS, -1)
    for weights, means, covariances in mixtures:
        parts = np.split(noise, (N_DRAWS * weights.cumsum()[:-1]).round().astype(int))
        draws = [
            mean + part @ np.linalg.cholesky(cov).T for part, mean, cov in zip(parts, means, covariances) if len(part)
        ]
        points.append(np.concatenate(draws).astype(np.float32))
    return Densities(
        mixtures, points, np.array([_log_density(*each)[0] for each in zip(mixtures, ([p] for p in points))])
    )


def _neighbour_densities(strip: Arrays) -> Densities:
    cells = [points[:size] for points, size in zip(strip["points"], strip["sizes"])]
    own = [_neighbour_log_density(each, each[:MAX_QUERIES], n_own=1).mean() for each in cells]
    return Densities(cells, [each[:MAX_QUERIES] for each in cells], np.array(own))


def _neighbour_log_density(cells: np.ndarray, queries: np.ndarray, n_own: int = 0) -> np.ndarray:
    """Kozachenko and Leonenko's estimate, less a constant. `n_own` is 1 if the queries are among the cells."""
    n, centre = len(cells) - n_own, cells.mean(axis=0)
    k, (x, y) = min(NEIGHBOURS, max(n // 2, 1)), ((each - centre).astype(np.float32) for each in (queries, cells))
    squared = (-2 * x) @ y.T
    squared += np.einsum("ij,ij->i", y, y)
    squared.partition(k + n_own - 1, axis=1)
    norms = np.einsum("ij,ij->i", x, x)
    radii = np.maximum(squared[:, k + n_own - 1] + norms, 1e-6 * norms + 1e-30).astype(float)
    return special.digamma(k) - np.log(n) - cells.shape[1] / 2 * np.log(radii)


def _log_density(model: Mixture | np.ndarray, points: list[np.ndarray]) -> np.ndarray:
    """The mean log density at each set of points."""
    if isinstance(model, np.ndarray):
        return np.array([_neighbour_log_density(model, each).mean() for each in points])
    return posterior(log_joint(np.concatenate(points), model))[1].reshape(len(points), -1).mean(axis=1)


def _tile(left: Densities, right: Densities, upper: bool) -> np.ndarray:
    def divergences(source: Densities, target: Densities) -> np.ndarray:
        return source.own[:, None] - np.column_stack([_log_density(model, source.points) for model in target.models])

    forth = divergences(left, right)
    return np.maximum(forth + (forth if upper else divergences(right, left)).T, 0)


GLOSCOPE = Method(
    "the symmetrised Kullback-Leibler divergence between their densities of cells, as in GloScope",
    "",
    measure,
    compare,
    reads="embedding",
    states="optional",
    options=("estimator",),
)
