"""Measuring the samples again from some of their cells, with the model that the whole cohort gave."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.engine import Blocks, Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.options import Options
from pilot_dask.samples.method import Cells, Method
from pilot_dask.samples.multiview import Parts, split_samples

# Multiview splits up to this many samples twice: that is nearly free, and the mean depends less on the seed.
MOST_SPLIT_TWICE = 200


@dataclass(frozen=True)
class Resampler:
    method: Method[Any]
    options: Options
    cells: Cells
    model: Arrays
    engine: Engine

    def compare(self, left: Arrays, right: Arrays | None = None) -> np.ndarray:
        return self.method.compare(left, right, self.model, self.options, self._quiet)

    def halves(self, rows: np.ndarray, rng: np.random.Generator) -> list[tuple[Arrays, Arrays]]:
        """For each split: the measures of the samples `rows` from half of their cells, and from the other half."""
        if self.method.adapts:
            n_splits = 2 if len(rows) <= MOST_SPLIT_TWICE else 1
            splits = (self.parts.halves(rng) for _ in range(n_splits))
            return [(of_samples(first, rows), of_samples(second, rows)) for first, second in splits]
        if self.method.only_counts:
            counts = self._whole_counts[rows]
            thinned = rng.binomial(counts, 0.5)
            return [(self._of_counts(thinned), self._of_counts(counts - thinned))]
        first, second = _dealt_in_two(self.cells.samples, rows, self.method.fewest_cells, rng)
        return [(self._of_cells(first, rows), self._of_cells(second, rows))]

    def resample(self, order: np.ndarray, rng: np.random.Generator) -> Arrays:
        """All samples' measures from their cells drawn with replacement. Counts are drawn in this `order`."""
        if self.method.adapts:
            return self.parts.resample(rng)
        if self.method.only_counts:
            counts = self.cells.counts.to_numpy()[order]
            sizes = counts.sum(axis=1)
            drawn = rng.multinomial(np.ceil(sizes).astype(int), counts / sizes[:, None])
            return self._of_counts(drawn[np.argsort(order)])
        return self._of_cells(_redrawn(self.cells.samples, rng), np.arange(len(order)))

    @cached_property
    def _quiet(self) -> Engine:
        return replace(self.engine, show_progress=False)

    @cached_property
    def parts(self) -> Parts:
        return split_samples(self.cells, self.options, self.engine, self.model)  # type: ignore[arg-type]

    @property
    def _whole_counts(self) -> np.ndarray:
        return self.cells.counts.to_numpy().round().astype(np.int64)

    def _of_counts(self, counts: np.ndarray) -> Arrays:
        return self._measured(replace(self.cells, counts=pd.DataFrame(counts, columns=self.cells.counts.columns)))

    def _of_cells(self, copies: np.ndarray, rows: np.ndarray) -> Arrays:
        """The samples `rows`, in that order, with each of their cells as often as `copies` says."""
        cells = self.cells

        def open_expression() -> tuple[Blocks, np.ndarray, bool]:
            blocks, genes, is_counts = cells.open_expression()
            return blocks.select(copies), genes, is_counts

        counts = np.bincount(cells.groups, copies, cells.counts.size).astype(int).reshape(cells.counts.shape)
        places = np.zeros(len(counts), cells.samples.dtype)
        places[rows] = np.arange(len(rows))
        chosen = replace(
            cells,
            counts=pd.DataFrame(counts[rows], cells.counts.index[rows], cells.counts.columns),
            samples=places[cells.samples.repeat(copies)],
            states=cells.states.repeat(copies),
            open_embedding=lambda: cells.embedding.select(copies),
            open_expression=open_expression,
        )
        return self._measured(chosen)

    def _measured(self, cells: Cells) -> Arrays:
        return self.method.measure(cells, self.options, self._quiet, self.model).samples


def lengths_of(method: Method[Any], measures: Arrays) -> np.ndarray | None:
    """The samples' lengths, if the method compares only their directions."""
    return np.linalg.norm(measures["coordinates"], axis=1) if method.adapts else None


def of_samples(measures: Arrays, rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in measures.items()}


def _dealt_in_two(
    samples: np.ndarray, rows: np.ndarray, fewest_cells: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's copies in either half of the samples `rows`. A sample too small to halve is whole in both."""
    shuffled = rng.permutation(np.flatnonzero(np.isin(samples, rows)))
    by_sample = shuffled[np.argsort(samples[shuffled], kind="stable")]
    in_both = by_sample[np.bincount(samples)[samples[by_sample]] < 2 * fewest_cells]
    first = np.bincount(np.union1d(by_sample[0::2], in_both), minlength=len(samples))
    second = np.bincount(np.union1d(by_sample[1::2], in_both), minlength=len(samples))
    return first, second


def _redrawn(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each cell's copies in a bootstrap of its sample."""
    # With the cells in order of their sample, each draws one of its own sample's places.
    by_sample = np.argsort(samples, kind="stable")
    sizes = np.bincount(samples)
    first_place = np.repeat(sizes.cumsum() - sizes, sizes)
    drawn = by_sample[first_place + rng.integers(np.repeat(sizes, sizes))]
    return np.bincount(drawn, minlength=len(samples))
