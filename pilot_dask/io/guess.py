"""What an atlas's columns are likely to mean, from their names and from how they nest."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pilot_dask.io import vocabulary as words
from pilot_dask.io.atlas import FOR_DISPLAY, Atlas
from pilot_dask.io.sources.base import Source
from pilot_dask.labels import as_labels, per_sample
from pilot_dask.options import MAX_SAMPLES, MAX_STATES

HEAD = 2_000
FEWEST_SAMPLES = 3
MAX_CONDITION_LEVELS = 10
USUAL_STATES = 15
NOT_FOR_DISTANCES = ("spatial", "graph", "phate", "diffmap")


def varies_at_once(source: Source, name: str, keep: np.ndarray, samples: pd.Categorical) -> bool:
    """Most cell-level columns give themselves away in the first rows, and need not be read whole."""
    if source.n_cells < 20 * HEAD:
        return False
    head = source.column(name, slice(HEAD))[keep[:HEAD]]
    return len(head) > 0 and per_sample(head, samples[: len(head)]) is None


@dataclass(frozen=True)
class Column:
    """`labels` is None for a column of too many values to be levels. `span` is the range of one of numbers."""

    n_values: int
    n_missing: int
    labels: pd.Categorical | None
    span: tuple[float, float] | None
    is_fractional: bool

    @classmethod
    def of(cls, values: pd.Series) -> "Column":
        codes, distinct = pd.factorize(values)
        is_numeric = values.dtype.kind in "iuf" and len(distinct) > 0
        numbers = np.asarray(distinct, float) if is_numeric else np.zeros(1)
        span = (numbers.min(), numbers.max()) if is_numeric else None
        is_fractional = bool((numbers != numbers.round()).any())
        if len(distinct) > MAX_SAMPLES:
            return cls(len(distinct), int((codes < 0).sum()), None, span, is_fractional)
        labels = as_labels(pd.Categorical.from_codes(codes, pd.Index(list(distinct), dtype=object)))
        return cls(len(labels.categories), int(labels.isna().sum()), labels, span, is_fractional)


class Guess:
    """The roles that the atlas's options leave open. No matrix is read."""

    def __init__(self, atlas: Atlas) -> None:
        self.atlas, self.source = atlas, atlas.source
        self.columns = {name: Column.of(self.source.column(name)) for name in self.source.columns}
        self._labels = {name: column.labels for name, column in self.columns.items() if column.labels is not None}

    @cached_property
    def sample_keys(self) -> list[str]:
        """The likeliest first: by name, then by how many other columns are constant within its levels."""
        possible = self._levelled(FEWEST_SAMPLES, self.source.n_cells // 2)
        ranks = {name: rank for name in possible if (rank := words.rank(name, words.SAMPLE)) is not None}
        if not ranks:
            others = words.CELL_TYPE, words.CONDITION, words.PLACE
            ranks = {name: 0 for name in possible if not words.fits(name, *others) and self._could_name_samples(name)}
        # With fewer levels than there are patients, "sample" is the kind of sample.
        n_patients = min((self.columns[name].n_values for name in ranks if words.fits(name, words.SUBJECT)), default=0)
        return sorted(
            ranks,
            key=lambda name: (self.columns[name].n_values < n_patients, ranks[name], -len(self._constant_within(name))),
        )

    @cached_property
    def sample_key(self) -> str | None:
        return self.atlas.options.sample_key or next(iter(self.sample_keys), None)

    @cached_property
    def per_sample(self) -> dict[str, pd.Series]:
        """The columns that are constant within a sample, with each sample's value."""
        return self._constant_within(self.sample_key) if self.sample_key in self._labels else {}

    @cached_property
    def cell_type_key(self) -> str | None:
        varying = [name for name in self._levelled(2, MAX_STATES) if name not in (*self.per_sample, self.sample_key)]
        varying = [name for name in varying if not words.fits(name, words.BYSTANDER, words.SAMPLE)]
        ranks = {name: rank for name in varying if (rank := words.rank(name, words.CELL_TYPE)) is not None}
        if not ranks and not self.has_features:
            ranks = {name: 0 for name in varying if self.columns[name].span is None}

        def fitness(name: str) -> tuple[bool, int, float]:
            column = self.columns[name]
            is_patchy = column.n_missing > self.source.n_cells / 2
            return is_patchy, ranks[name], abs(math.log(column.n_values / USUAL_STATES))

        return self.atlas.options.cell_type_key or min(ranks, key=fitness, default=None)

    @cached_property
    def condition_key(self) -> str | None:
        """One that varies within samples is taken only if it is evident and there is no other."""
        ranks = {}
        for name in self._levelled(2, MAX_CONDITION_LEVELS):
            levels, rank = self._labels[name].categories, words.rank(name, words.CONDITION)
            has_control, is_constant = self.control_of(name) is not None, name in self.per_sample
            if name in (self.sample_key, self.cell_type_key) or not levels.str.casefold().is_unique:
                continue
            if is_constant and len(levels) == len(self.per_sample[name]):
                continue
            is_named = rank is not None and not words.fits(name, words.BYSTANDER)
            if (is_named or has_control) if is_constant else (is_named and has_control):
                order = rank if rank is not None else len(words.CONDITION)
                ranks[name] = not is_constant, not has_control, order, self.columns[name].n_missing
        return min(ranks, key=lambda name: ranks[name], default=None)

    @cached_property
    def subject_key(self) -> str | None:
        repeated = [
            name
            for name, values in self.per_sample.items()
            if words.fits(name, words.SUBJECT) and name != self.condition_key
            if not values.hasnans and 1 < values.nunique() < len(values)
        ]
        return max(repeated, key=lambda name: self.columns[name].n_values, default=None)

    def control_of(self, name: str) -> str | None:
        """The one level that reads most like a control."""
        levels = self._labels[name].categories
        ranks = {level: rank for level in levels if (rank := words.rank(level, words.CONTROL)) is not None}
        best = [level for level, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    @cached_property
    def embedding(self) -> str | None:
        """What to give as `--embedding`, where `run` would find nothing by itself."""
        if self.atlas.options.embedding or self._has_default_space:
            return self.atlas.options.embedding
        keys = [name.removeprefix("obsm/") for name in self.source.matrices if name.startswith("obsm/")]
        keys = [key for key in keys if not FOR_DISPLAY.search(key) and not any(x in key for x in NOT_FOR_DISTANCES)]
        axes = [name for name, column in self.columns.items() if column.span and words.fits(name, words.COMPONENT)]
        return keys[0] if keys else ",".join(axes) if len(axes) > 1 else None

    @property
    def has_features(self) -> bool:
        return self._has_default_space or self.embedding is not None

    def options(self) -> dict[str, str | int] | None:
        """Options with which `run` works, or None if the atlas lacks samples or anything to tell its cells apart."""
        if self.sample_key is None or not (self.cell_type_key or self.has_features):
            return None
        condition = self.condition_key
        found: dict[str, str | int | None] = {
            "modality": self.atlas.options.modality,
            "sample_key": self.sample_key,
            "split_by": None if condition in self.per_sample else condition,
            "cell_type_key": self.cell_type_key,
            "k": None if self.cell_type_key else min(10, max(2, self.source.n_cells // 20)),
            "embedding": self.embedding,
            "cost": None if self.has_features else "uniform",
            "condition_key": condition,
            "control": condition and self.control_of(condition),
            "subject_key": self.subject_key,
        }
        return {name: value for name, value in found.items() if value is not None}

    @property
    def _has_default_space(self) -> bool:
        return "X" in self.source.matrices or self.atlas.default_obsm() is not None

    def _levelled(self, fewest: int, most: int) -> list[str]:
        whole = [name for name in self._labels if not self.columns[name].is_fractional]
        return [name for name in whole if fewest <= self.columns[name].n_values <= most]

    def _could_name_samples(self, name: str) -> bool:
        """Under an unfamiliar name: other columns follow it, or its cells come in runs as files were joined."""
        codes = self._labels[name].codes
        has_followers = any(values.nunique() > 1 for values in self._constant_within(name).values())
        return has_followers or int((codes[1:] != codes[:-1]).sum()) <= self.columns[name].n_values

    def _constant_within(self, key: str) -> dict[str, pd.Series]:
        samples, found = self._labels[key], {}
        for name, labels in self._labels.items():
            if name != key and per_sample(pd.Series(labels[:HEAD]), samples[:HEAD]) is not None:
                found[name] = per_sample(pd.Series(labels), samples)
        return {name: values for name, values in found.items() if values is not None}
