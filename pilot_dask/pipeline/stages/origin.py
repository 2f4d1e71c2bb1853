"""What is known of the distances besides their matrix, which decides what their controls can check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.cloud import Cloud, straightened
from pilot_dask.analysis.halves import MAX_CHECKED, Halves
from pilot_dask.analysis.removal import Removal, plan_removal, without_covariate
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.io.results import Results
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.study import Roster
from pilot_dask.samples.registry import METHODS
from pilot_dask.samples.resampling import Resampler, lengths_of, of_samples
from pilot_dask.schema import models
from pilot_dask.verdicts import Verdict

# Comparing the halves costs twice what comparing the samples did, so dearer methods split fewer of them.
MAX_SPLIT_SLOWLY = 150


@dataclass(frozen=True)
class Origin:
    """Where the distances came from.

    Attributes
    ----------
    raw
        The samples before any covariate is removed.
    removed
        That covariate.
    resampler, measures
        Where there are cells: how to measure the samples again, and what was measured.
    reproducible
        Where modalities were combined: the pseudotimes of those whose own trajectory passed its control.
    """

    raw: Cloud
    removed: pd.Series | None
    seed: int
    resampler: Resampler | None = None
    measures: Arrays | None = None
    reproducible: tuple[np.ndarray, ...] = ()

    @classmethod
    def of_matrix(cls, distances: np.ndarray, roster: Roster, seed: int) -> Self:
        return cls(Cloud(distances, roster.ids, subjects=_subject_codes(roster.patients)), roster.removed, seed)

    @classmethod
    def of_cells(cls, comparison: Comparison, engine: Engine) -> Self:
        request = comparison.request
        measured = comparison.measured.value
        bare = cls.of_matrix(comparison.distances.value.matrix, comparison.cohort.roster, request.settings.seed)
        n_cells = comparison.cells.counts.to_numpy().sum(axis=1)
        return replace(
            bare,
            raw=replace(bare.raw, lengths=lengths_of(request.method, measured.samples), n_cells=n_cells),
            resampler=Resampler(request.method, request.method_options, comparison.cells, measured.model, engine),
            measures=measured.samples,
        )

    @classmethod
    def of_modalities(cls, modalities: Sequence[Results], roster: Roster, seed: int) -> Self:
        """The sum of their straight distances, each scaled to a mean of 1."""
        total = np.zeros((len(roster.ids),) * 2)
        reproducible = []
        for modality in modalities:
            obs = modality.require_samples().obs
            rows = obs.index.get_indexer(roster.ids)
            straight = stored_cloud(modality).among(rows)
            total += straight / (straight.mean() or 1)
            facts = modality.facts.trajectory
            if facts and facts.check and facts.check.verdict == Verdict.FOUND:
                reproducible.append(obs[schema.PSEUDOTIME].to_numpy()[rows])
        return replace(cls.of_matrix(total, roster, seed), reproducible=tuple(reproducible))

    @property
    def depends(self) -> list[object]:
        """What the controls depend on, besides the distances."""
        return [self.raw.subjects, self.seed, list(self.reproducible)]

    @cached_property
    def cloud(self) -> Cloud:
        """The samples that are ordered and grouped."""
        if self.removed is None:
            return self.raw
        return replace(self.raw, distances=without_covariate(self._straight, self.removed), lengths=None)

    @cached_property
    def splits(self) -> list[Halves]:
        """Empty where there are no cells, or most samples have but one."""
        if self.resampler is None or self.raw.n_cells is None or np.median(self.raw.n_cells) < 2:
            return []
        is_quick = self.resampler.method.only_counts or self.raw.lengths is not None
        rows = self.cloud.representatives(MAX_CHECKED if is_quick else MAX_SPLIT_SLOWLY)
        pairs = self.resampler.halves(rows, np.random.default_rng(self.seed))
        return [Halves(rows, self._among(first, rows), self._among(second, rows)) for first, second in pairs]

    def resampled_distances(self, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The straight distances from every sample, with its cells drawn again, to the cohort's samples `columns`."""
        assert self.resampler is not None and self.measures is not None
        again = self.resampler.resample(self.cloud.order, rng)
        if self.removed is None:
            return self._between(again, of_samples(self.measures, columns))
        everyone = np.arange(len(self.raw))
        return self._removal.apply(self._between(again, self.measures), everyone)[:, columns]

    @property
    def _straight(self) -> np.ndarray:
        return self.raw.distances if self.raw.lengths is None else self.raw.among(np.arange(len(self.raw)))

    @cached_property
    def _removal(self) -> Removal:
        return plan_removal(self._straight, self.removed)

    def _among(self, measures: Arrays, rows: np.ndarray) -> np.ndarray:
        distances = self._between(measures, None)
        return distances if self.removed is None else without_covariate(distances, self.removed.iloc[rows])

    def _between(self, left: Arrays, right: Arrays | None) -> np.ndarray:
        assert self.resampler is not None
        distances = self.resampler.compare(left, right)
        row_lengths = lengths_of(self.resampler.method, left)
        column_lengths = lengths_of(self.resampler.method, right or left)
        if row_lengths is None or column_lengths is None:
            return distances
        return straightened(distances, row_lengths, column_lengths)


def _subject_codes(patients: pd.Series | None) -> np.ndarray | None:
    """A sample whose patient is unknown counts as a patient of its own."""
    if patients is None:
        return None
    codes = pd.factorize(patients)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def stored_cloud(results: Results) -> Cloud:
    """The samples of finished results. Chords can be straightened only if no covariate was taken out of them."""
    distance = results.facts.distance
    lengths = None
    if distance is not None and results.study.removed is None:
        lengths = lengths_of(METHODS[distance.method], models.MEASURES.read(results.model))
    return Cloud(results.distances.to_numpy(), results.distances.index, lengths)
