"""A seeded atlas of any size with known truth."""

import os
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from pilot_dask.engine import Blocks, ClientLike, Step, share
from pilot_dask.engine.blocks import even_spans, regular_offsets
from pilot_dask.engine.needs import Need, engine_within_memory, need_to_write_atlas
from pilot_dask.errors import InputError
from pilot_dask.io.writer import new_atlas, write_element, write_in_pieces, write_matrix
from pilot_dask.options import SimulationOptions, with_keywords

LEVELS = ("healthy", "mild", "severe")
N_BATCHES = 3
# The table of cells is written in pieces, since their names take far more room than their codes, shuffled or not.
ROWS_PER_PIECE, CODE_BYTES = 2**20, 24
N_COLUMNS = 8
# Each block has its own seed, so this is part of what a seed means.
VALUES_PER_DRAW = 2**22
GENE_TRENDS = ("up", "down", "u-shaped", "opposite")


@dataclass(frozen=True)
class Truth:
    """What the cells are drawn from. Samples, states and genes are tables; the rest is indexed by them."""

    samples: pd.DataFrame
    states: pd.DataFrame
    genes: pd.DataFrame
    proportions: np.ndarray
    centres: np.ndarray
    sample_shifts: np.ndarray
    log_rates: np.ndarray


@with_keywords
def simulate(
    output: str | os.PathLike[str], *, overwrite: bool = False, client: ClientLike = None, size: SimulationOptions
) -> Path:
    """Write a simulated atlas, streaming it block by block.

    A disease gradient, which splits into two subtypes, moves some states and some genes. Everything also varies
    from patient to patient. ``obs`` has `sample`, `cell_type`, `condition`, `subject`, `batch`, `age`, `time`
    and `event`; ``uns`` has the planted truth.

    Examples
    --------
    >>> simulate("small.zarr", cells=500, samples=10, genes=0, seed=1).name
    'small.zarr'
    """
    need = need_to_write_atlas(min(size.cells, ROWS_PER_PIECE), N_COLUMNS)
    codes = Need(held=CODE_BYTES * size.cells)
    engine = engine_within_memory(client, replace(need, work=f"Simulating {size.cells:,} cells").plus(codes))
    if size.cells < size.samples:
        raise InputError(f"{size.cells:,} cells cannot fill {size.samples:,} samples. Raise --cells.")
    rng = np.random.default_rng(size.seed)
    truth = plant_truth(size, rng)
    sample_codes, state_codes = _draw_cells(truth, size, rng)
    shared_truth = share(truth)

    def blocks(draw: Any, n_features: int, n_values: int) -> Blocks:
        offsets = regular_offsets(size.cells, max(1, VALUES_PER_DRAW // n_values))
        steps = [
            Step(draw, shared_truth, size, sample_codes[start:stop], state_codes[start:stop], int(start))
            for start, stop in pairwise(offsets)
        ]
        return Blocks(steps, offsets, n_features, draw is _draw_counts)

    with new_atlas(os.fspath(output), overwrite) as root:
        spans = even_spans(size.cells, ROWS_PER_PIECE)
        write_in_pieces(root, "obs", (_cell_table(truth, sample_codes, state_codes, rows) for rows in spans))
        write_element(root, "var", truth.genes[[]])
        for name in ("samples", "states", "genes"):
            write_element(root, f"uns/true_{name}", getattr(truth, name))
        write_element(root, "uns/true_proportions", truth.proportions)
        embedding = blocks(_draw_embedding, size.dimensions, size.dimensions)
        write_matrix(root, "obsm/X_pca", embedding, np.dtype(np.float32), engine)
        if size.genes:
            write_matrix(root, "X", blocks(_draw_counts, size.genes, size.depth), np.dtype(np.float32), engine)
    return Path(output)


def plant_truth(size: SimulationOptions, rng: np.random.Generator) -> Truth:
    samples = _plant_samples(size, rng)
    gradient = samples["gradient"].to_numpy()[:, None]
    subject, batch = (samples[name].cat.codes.to_numpy() for name in ("subject", "batch"))

    def patient_noise(scale: float, width: int) -> np.ndarray:
        """Partly the patient's and partly the sample's own; the squares of the two weights add to 1."""
        shape = size.samples, width
        return scale * (0.8 * rng.normal(size=shape)[subject] + 0.6 * rng.normal(size=shape))

    # How each state's share changes: with the gradient, in one subtype only, or with the batch.
    roles = np.resize(["up", "down", "none", "subtype A", "subtype B", "batch", "none", "none"], size.states)
    direction = np.select([roles == "up", roles == "down"], [1, -1], 0)
    is_own_subtype = samples["subgroup"].to_numpy(str)[:, None] == roles
    disease = 3 * (gradient - 0.5) * direction + np.where(is_own_subtype, 2 * gradient, 0)
    logits = rng.normal(0, 0.4, size.states) + size.effect * disease + patient_noise(0.2, size.states)
    logits += np.where(roles == "batch", size.batch_effect * (batch[:, None] - 1), 0)
    states = pd.DataFrame({"change": roles}, _names("type", size.states))

    # Every tenth gene has a trend, and they take the kinds in turn.
    trends = np.where(np.arange(size.genes) % 10 == 0, np.resize(np.repeat(GENE_TRENDS, 10), size.genes), "none")
    genes = pd.DataFrame({"trend": trends}, _names("gene", size.genes))
    is_marker = rng.random((size.states, size.genes)) < 0.1
    log_rates = rng.normal(0, 1, size.genes) + np.where(is_marker, rng.normal(2, 0.5, is_marker.shape), 0)
    # Trending genes are not among the most abundant, or every other gene's share would follow them.
    log_rates[:, trends != "none"] = -0.5
    centres = rng.normal(0, 2, (size.states, size.dimensions)) / np.arange(1, size.dimensions + 1) ** 0.25
    shifts = patient_noise(0.15, size.dimensions)
    return Truth(samples, states, genes, special.softmax(logits, axis=1), centres, shifts, log_rates)


def _names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}_{at + 1}" for at in range(count)], dtype=object)


def _plant_samples(size: SimulationOptions, rng: np.random.Generator) -> pd.DataFrame:
    subject = np.arange(size.samples) // size.samples_per_subject
    n_subjects = subject[-1] + 1
    gradient = (rng.permutation(n_subjects) + rng.random(n_subjects)) / n_subjects
    subtype = np.where(gradient < 0.5, "early", rng.choice(["subtype A", "subtype B"], n_subjects))
    death = rng.exponential(1500 / np.exp(3 * size.effect * (gradient - 0.5)))
    last_visit = rng.uniform(500, 4000, n_subjects)
    subjects = pd.DataFrame(
        {
            "subject": pd.Categorical.from_codes(np.arange(n_subjects), _names("patient", n_subjects)),
            "condition": pd.Categorical.from_codes((gradient * len(LEVELS)).astype(int), LEVELS),
            "age": rng.integers(25, 85, n_subjects).astype(np.int8),
            "time": np.ceil(np.minimum(death, last_visit)).astype(np.int16),
            "event": (death <= last_visit).astype(np.int8),
            "gradient": gradient,
            "subgroup": pd.Categorical(subtype),
        }
    )
    batch = pd.Categorical.from_codes(rng.permutation(size.samples) % N_BATCHES, _names("batch", N_BATCHES))
    return subjects.iloc[subject].set_axis(_names("sample", size.samples)).assign(batch=batch)


def _draw_cells(truth: Truth, size: SimulationOptions, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    is_healthy = truth.samples["condition"].to_numpy() == LEVELS[0]
    yields = rng.lognormal(0, 0.4, size.samples) * np.where(is_healthy, 1, size.yield_ratio)
    n_cells = 1 + rng.multinomial(size.cells - size.samples, yields / yields.sum())
    samples = np.repeat(np.arange(size.samples, dtype=np.int32), n_cells)
    states = np.concatenate(
        [rng.choice(size.states, n, p=p).astype(np.int32) for n, p in zip(n_cells, truth.proportions)]
    )
    order = rng.permutation(size.cells) if size.shuffle else slice(None)
    return samples[order], states[order]


def _cell_table(truth: Truth, samples: np.ndarray, states: np.ndarray, rows: slice) -> pd.DataFrame:
    samples, states = samples[rows], states[rows]
    table = truth.samples.drop(columns=["gradient", "subgroup"]).reset_index(drop=True).iloc[samples]
    table.insert(0, "sample", pd.Categorical.from_codes(samples, truth.samples.index))
    table.insert(1, "cell_type", pd.Categorical.from_codes(states, truth.states.index))
    return table.set_axis(pd.RangeIndex(rows.start, rows.stop))


def _draw_embedding(
    truth: Truth, size: SimulationOptions, samples: np.ndarray, states: np.ndarray, first_row: int
) -> np.ndarray:
    noise = np.random.default_rng([size.seed, 1, first_row]).standard_normal(
        (len(samples), size.dimensions), np.float32
    )
    return noise + truth.centres.astype(np.float32)[states] + truth.sample_shifts.astype(np.float32)[samples]


def _draw_counts(
    truth: Truth, size: SimulationOptions, samples: np.ndarray, states: np.ndarray, first_row: int
) -> sparse.csr_matrix:
    """Poisson counts, drawn a molecule at a time, so that the cost follows the depth and not the genes."""
    rng = np.random.default_rng([size.seed, 2, first_row])
    # This mean of the logs makes the mean of the factors 1.
    depths = size.depth * rng.lognormal(-0.045, 0.3, len(samples))
    cells, genes = [], []
    for sample, rows in pd.Series(states).groupby(samples):
        rates = _expression(truth, size, int(sample))
        for state, members in rows.groupby(rows).groups.items():
            molecules = rng.poisson(depths[members])
            totals = rng.multinomial(molecules.sum(), rates[state])
            cells.append(np.repeat(members.to_numpy(np.int32), molecules))
            genes.append(rng.permutation(np.repeat(np.arange(size.genes, dtype=np.int32), totals)))
    places = np.concatenate(cells), np.concatenate(genes)
    return sparse.csr_matrix((np.ones(len(places[0]), np.float32), places), (len(samples), size.genes))


def _expression(truth: Truth, size: SimulationOptions, sample: int) -> np.ndarray:
    """Each gene's share of the molecules in each state of one sample."""
    subject, batch = (int(truth.samples[name].array.codes[sample]) for name in ("subject", "batch"))
    position = 2 * truth.samples["gradient"].iloc[sample] - 1
    trend = truth.genes["trend"].to_numpy()
    direction = np.select([trend == "up", trend == "down", trend == "opposite"], [1.0, -1.0, -1.0], 0.0)
    slope = np.tile(direction, (size.states, 1))
    # An opposite gene rises in the first state, and falls in all others.
    slope[0, trend == "opposite"] = 1
    disease = 0.8 * (slope * position + np.where(trend == "u-shaped", 2 * position**2 - 2 / 3, 0))

    def noise(kind: int, index: int, *shape: int) -> np.ndarray:
        return np.random.default_rng([size.seed, kind, index]).normal(size=(*shape, size.genes))

    patient = 0.2 * noise(3, subject) + 0.1 * noise(4, sample) + 0.1 * noise(5, sample, size.states)
    effect = size.effect if size.gene_effect is None else size.gene_effect
    technical = 0.2 * size.batch_effect * noise(6, batch)
    return special.softmax(truth.log_rates + effect * disease + patient + technical, axis=1)
