"""Methods that describe each sample as a mixture of Gaussians, and transport one mixture to another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pilot_dask.cells.grouped import group_members
from pilot_dask.cells.moments import grouped_means, grouped_scatter
from pilot_dask.cells.per_sample import map_samples
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.kernels.em import fit_mixture
from pilot_dask.kernels.mixture import Mixture
from pilot_dask.options import MixtureOptions
from pilot_dask.samples.method import EMBEDDING, OF_CELLS, Cells, Measured, Method
from pilot_dask.samples.mixture_transport import mixture_distances
from pilot_dask.samples.units import in_common_units

PAPER_RIDGE = 1e-4
RELATIVE_RIDGE = 1e-6
CELLS_PER_COMPONENT = 10


@in_common_units
def measure_states(cells: Cells, options: MixtureOptions, engine: Engine, model: Arrays | None) -> Measured:
    """One Gaussian for each sample and state, drawn toward the state's pooled one where cells are few."""
    blocks = cells.embedding
    sizes = cells.counts.to_numpy()
    means, _ = grouped_means(blocks, cells.groups, sizes.size, engine)
    scatter = grouped_scatter(blocks, cells.groups, means, engine).reshape(*sizes.shape, blocks.n_features, -1)
    means = means.reshape(*sizes.shape, -1)
    model = model or _pooled(sizes, means, scatter, engine)

    n_cells = sizes[..., None]
    strength = _strength_of(options, blocks.n_features)
    if strength:
        means = (n_cells * means + strength * model["means"]) / (n_cells + strength)
        scatter += strength * model["covariances"]
        scatter /= (np.maximum(n_cells - 1, 0) + strength)[..., None]
    else:
        scatter /= np.maximum(n_cells - 1, 1)[..., None]
        scatter += PAPER_RIDGE * np.eye(blocks.n_features)
    weights = sizes / sizes.sum(axis=1, keepdims=True)
    return Measured({"weights": weights, "means": means, "covariances": scatter}, model)


@in_common_units
def measure_by_em(cells: Cells, options: MixtureOptions, engine: Engine, model: Arrays | None) -> Measured:
    model = model or {"k": np.array(options.k or cells.counts.shape[1])}
    return Measured(fit_samples(one_mixture, cells, int(model["k"]), options, engine), model)


@in_common_units
def measure_qot(cells: Cells, options: MixtureOptions, engine: Engine, model: Arrays | None) -> Measured:
    return Measured(fit_samples(_two_per_state, cells, 2 * cells.counts.shape[1], options, engine), {})


def fit_samples(fit: Callable[..., Mixture], cells: Cells, k: int, options: MixtureOptions, engine: Engine) -> Arrays:
    """`fit(a sample's cells, their states, k, strength of the prior, seed)` for every sample."""
    width = cells.embedding.n_features
    strength = _strength_of(options, width)
    mixtures = map_samples(fit, cells.embedding, cells.samples, cells.states, k, strength, options.seed, engine=engine)
    return {name: np.stack([getattr(mixture, name) for mixture in mixtures]) for name in Mixture._fields}


def one_mixture(cells: np.ndarray, states: Any, k: int, strength: float, seed: int) -> Mixture:
    """Up to `k` components, as many as the cells can support; the rest weigh 0."""
    n_used = int(np.clip(len(cells) // CELLS_PER_COMPONENT, 1, k))
    variance = cells.var(axis=0).mean()
    ridge = RELATIVE_RIDGE * variance if strength and variance else PAPER_RIDGE
    fitted = fit_mixture(cells, n_used, np.random.default_rng(seed), ridge, strength)
    return Mixture(*(np.concatenate([part, np.zeros((k - n_used, *part.shape[1:]))]) for part in fitted))


def _two_per_state(cells: np.ndarray, states: np.ndarray, k: int, strength: float, seed: int) -> Mixture:
    width = cells.shape[1]
    whole = Mixture(np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width)))
    for state, rows in group_members(states):
        pair = one_mixture(cells[rows], None, 2, strength, seed)
        slots = slice(2 * state, 2 * state + 2)
        whole.weights[slots] = pair.weights * len(rows) / len(cells)
        whole.means[slots] = pair.means
        whole.covariances[slots] = pair.covariances
    return whole


def _strength_of(options: MixtureOptions, n_features: int) -> float:
    return n_features if options.shrinkage is None else options.shrinkage


def _pooled(sizes: np.ndarray, means: np.ndarray, scatter: np.ndarray, engine: Engine) -> Arrays:
    """Each state's Gaussian over all samples, and the cost between those."""
    totals = sizes.sum(axis=0)
    centres = np.einsum("lk,lkd->kd", sizes, means) / totals[:, None]
    spread = ((means - centres) * np.sqrt(sizes)[..., None]).transpose(1, 0, 2)
    covariances = (scatter.sum(axis=0) + spread.mT @ spread) / np.maximum(totals - 1, 1)[:, None, None]
    alone = {"weights": np.ones((len(totals), 1)), "means": centres[:, None], "covariances": covariances[:, None]}
    return {"means": centres, "covariances": covariances, "cost": mixture_distances(alone, None, engine)}


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: MixtureOptions, engine: Engine) -> np.ndarray:
    return mixture_distances(left, right, engine)


def compare_squared(
    left: Arrays, right: Arrays | None, model: Arrays, options: MixtureOptions, engine: Engine
) -> np.ndarray:
    return mixture_distances(left, right, engine, is_squared=True)


BURES = Method(
    "the optimal transport cost, with Bures-Wasserstein ground costs, between their mixtures of one Gaussian per state",
    "Joodaki et al. 2025",
    measure_states,
    compare,
    options=MixtureOptions,
    views=OF_CELLS,
    measures=EMBEDDING,
)
PILOT_GM_VAE = replace(BURES, states="gmvae")
PILOT_GM = replace(
    BURES,
    description="the optimal transport cost, with Bures-Wasserstein ground costs, between Gaussian mixtures fitted "
    "to each by EM",
    measure=measure_by_em,
    states="counted",
)
QOT = replace(
    BURES,
    description="the optimal transport cost, with squared Bures-Wasserstein ground costs, between their mixtures of "
    "two Gaussians per state, as in QOT",
    citation="",
    measure=measure_qot,
    compare=compare_squared,
)
