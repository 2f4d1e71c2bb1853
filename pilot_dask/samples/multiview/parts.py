"""Each sample's cells, dealt into parts once. Halves and resamples are then sums of parts, and read no cell."""

from dataclasses import dataclass, replace

import numpy as np

from pilot_dask.cells.surroundings import N_RINGS, Surroundings
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.options import CostOptions
from pilot_dask.samples.method import Cells
from pilot_dask.samples.multiview.model import Model
from pilot_dask.samples.multiview.tallies import Tallies, tally_in_parts

MOST_PARTS = 16
# A very large cohort gets fewer parts, down to two, so that they hold about this many numbers.
MOST_VALUES = 2**25


@dataclass(frozen=True)
class Parts:
    """Gives measures, as `multiview.measure` does with the cohort's model, of some of each sample's cells."""

    model: Model
    tallies: list[Tallies]
    surroundings: Surroundings | None
    engine: Engine

    def halves(self, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """Two halves that have no cell in common."""
        is_first = rng.permutation(len(self.tallies)) % 2
        # Cells that are dealt by chance would share their neighbours, so in space the halves are inside and outside.
        is_inner = np.arange(N_RINGS) < N_RINGS // 2
        return self._measured(is_first, is_inner), self._measured(1 - is_first, ~is_inner)

    def resample(self, rng: np.random.Generator) -> Arrays:
        """A bootstrap sample of the parts."""
        return self._measured(_redrawn(len(self.tallies), rng), _redrawn(N_RINGS, rng))

    def thinned(self, shares: np.ndarray) -> Arrays:
        """About this share of each sample's cells, and at least one part."""
        return self._measured(_first_few(len(self.tallies), shares), _first_few(N_RINGS, shares))

    def _measured(self, copies: np.ndarray, copies_of_rings: np.ndarray) -> Arrays:
        """`copies` says how often each part counts: in all samples alike, or as parts x samples."""
        totals = {name: np.zeros(values.shape) for name, values in vars(self.tallies[0]).items()}
        for part, times in zip(self.tallies, copies):
            if times.any():
                for name, values in vars(part).items():
                    totals[name] += (values.T * times).T
        surroundings = self.surroundings and self.surroundings.total(copies_of_rings)
        return {"coordinates": self.model.coordinates(Tallies(**totals), surroundings, self.engine)}


def split_samples(cells: Cells, options: CostOptions, engine: Engine, model: Arrays) -> Parts:
    """One pass over the cells, with the model that `multiview.measure` learnt of them."""
    known = Model.from_arrays(model)
    n_pairs = MOST_VALUES // max(2 * len(cells.counts) * len(known.scaling.view), 1)
    n_parts = int(np.clip(2 * n_pairs, 2, MOST_PARTS))
    if known.readers.landmarks is None:
        tallies = [Tallies.of_counts(part) for part in _dealt(cells.counts.to_numpy(), n_parts)]
    else:
        tallies = tally_in_parts(cells, known.readers.landmarks, n_parts, engine)
    return Parts(known, tallies, cells.surroundings, replace(engine, show_progress=False))


def _redrawn(n_parts: int, rng: np.random.Generator) -> np.ndarray:
    return np.bincount(rng.integers(n_parts, size=n_parts), minlength=n_parts)


def _first_few(n_parts: int, shares: np.ndarray) -> np.ndarray:
    return np.arange(n_parts)[:, None] < np.maximum(np.round(n_parts * shares), 1)


def _dealt(counts: np.ndarray, n_parts: int) -> np.ndarray:
    """Parts x samples x states. The samples take turns in the order of their counts, so their names do not matter."""
    order = np.lexsort(counts.T)
    parts = np.random.default_rng(0).multinomial(counts[order].astype(np.int64), np.full(n_parts, 1 / n_parts))
    return np.moveaxis(parts[np.argsort(order)], 2, 0)
