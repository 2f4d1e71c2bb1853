"""An even draw of cells from the samples, which follows from the cells' values and not from their order or names."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pilot_dask.cells.grouped import group_sizes
from pilot_dask.engine import Blocks, Engine
from pilot_dask.kernels.chance import row_keys


@dataclass(frozen=True)
class Drawn:
    """Some cells, by state. A state's cells are in order of `turns`, so its first few are an even draw too."""

    rows: np.ndarray
    values: np.ndarray
    samples: np.ndarray
    states: np.ndarray
    turns: np.ndarray

    def by_state(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut any values of these cells into one piece for each state."""
        return np.split(values, np.flatnonzero(np.diff(self.states)) + 1)

    def take(self, chosen: np.ndarray) -> "Drawn":
        return Drawn(*(values[chosen] for values in vars(self).values()))


def draw_cells(blocks: Blocks, samples: np.ndarray, states: np.ndarray | None, size: int, engine: Engine) -> Drawn:
    """About `size` cells in one pass: of each state, equally many from each sample, as far as it has them.

    A state's part of the draw grows with the root of its mean proportion, so that rare states are described too.
    Without `states`, all cells are of state 0.
    """
    if states is None:
        states = np.zeros(len(samples), np.int8)
    n_samples, n_states = int(samples.max()) + 1, int(states.max()) + 1
    counts = group_sizes(pair_codes(samples, states, n_samples, n_states), n_samples * n_states)
    counts = counts.reshape(n_samples, n_states)
    roots = np.sqrt(mean_proportions(counts))
    quotas = np.ceil(size * roots / roots.sum()) if len(samples) > size else counts.sum(axis=0)

    lanes = [
        part.lane(_draw, rows.start, counts, quotas, per_row=[samples[rows], states[rows]])
        for rows, part in blocks.densified().split(engine.n_lanes)
    ]
    return _first_in_turn(engine.compute(lanes, "Drawing cells"), quotas)


def pair_codes(samples: np.ndarray, states: np.ndarray, n_samples: int, n_states: int) -> np.ndarray:
    """Each cell's place in a flattened table of samples x states, in as few bytes as that takes."""
    codes = samples.astype(np.min_scalar_type(-n_samples * n_states - 1))
    codes *= n_states
    codes += states
    return codes


def mean_proportions(counts: np.ndarray) -> np.ndarray:
    """Each state's share of a sample, on average over the samples."""
    return (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).mean(axis=0)


def _draw(parts: Iterator[tuple[np.ndarray, ...]], first_row: int, counts: np.ndarray, quotas: np.ndarray) -> Drawn:
    drawn: list[Drawn] = []
    last_turns = np.full(len(quotas), np.inf)
    for block, samples, states in parts:
        # The turns of n cells spread from 0 to n, so every sample has about as many before any given turn.
        turns = row_keys(block) * counts[samples, states]
        cells = Drawn(first_row + np.arange(len(block)), block, samples, states, turns)
        first_row += len(block)
        drawn.append(cells.take(np.flatnonzero(turns <= last_turns[states])))
        # Sorting them out after every small block would take longer than reading it.
        if sum(len(each.rows) for each in drawn) > 2 * quotas.sum():
            drawn = [_first_in_turn(drawn, quotas)]
            # Once a state's quota is full, a cell with a later turn has no chance.
            sizes = np.bincount(drawn[0].states, minlength=len(quotas))
            last_turns = np.where(sizes >= quotas, drawn[0].turns[sizes.cumsum() - 1], np.inf)
    return _first_in_turn(drawn, quotas)


def _first_in_turn(draws: list[Drawn], quotas: np.ndarray) -> Drawn:
    cells = Drawn(*map(np.concatenate, zip(*(vars(each).values() for each in draws))))
    # Two cells may have the same turn. Then the smaller one comes first, wherever it lay.
    order = np.lexsort([cells.values[:, -1], cells.turns, cells.states])
    states = cells.states[order]
    ranks = np.arange(len(order)) - np.searchsorted(states, states)
    return cells.take(order[ranks < quotas[states]])
