"""What an atlas's columns are likely to mean, from their names and from how they nest."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.io import vocabulary as words
from pilot_dask.io.atlas import NO_EMBEDDING, Atlas
from pilot_dask.io.sources.base import Source
from pilot_dask.labels import as_labels, per_sample
from pilot_dask.options import MAX_SAMPLES, MAX_STATES

HEAD = 2_000
FEWEST_SAMPLES = 3
MAX_CONDITION_LEVELS = 10
USUAL_STATES = 15
# In an atlas of fewer cells, reading a column whole costs no more than reading its head first.
FEWEST_CELLS_FOR_HEAD = 20 * HEAD
# Images that together cover more than their samples' extent lie on top of each other, each with its own origin.
OVERLAP = 1.02


def varies_at_once(source: Source, name: str, keep: np.ndarray, samples: pd.Categorical) -> bool:
    """Most cell-level columns give themselves away in the first rows, and need not be read whole."""
    if source.n_cells < FEWEST_CELLS_FOR_HEAD:
        return False
    head = source.column(name, slice(HEAD))[keep[:HEAD]]
    return len(head) > 0 and per_sample(head, samples[: len(head)]) is None


def lie_on_each_other(positions: pd.DataFrame, samples: pd.Categorical, images: pd.Categorical) -> bool:
    def area(groups: list[pd.Categorical]) -> float:
        grouped = positions.groupby([each.codes for each in groups])
        return (grouped.max() - grouped.min()).prod(axis=1).sum()

    return area([samples, images]) > OVERLAP * area([samples])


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
        self.atlas = atlas
        self.source = atlas.source
        self.columns = {name: Column.of(self.source.column(name)) for name in self.source.columns}
        self._labels = {name: column.labels for name, column in self.columns.items() if column.labels is not None}

    @cached_property
    def sample_keys(self) -> list[str]:
        """The likeliest first: by name, then by how many other columns are constant within its levels."""
        possible = self._levelled(FEWEST_SAMPLES, self.source.n_cells // 2)
        ranks = words.ranks(possible, words.SAMPLE)
        if not ranks:
            unfamiliar = [
                name for name in possible if not words.fits(name, words.CELL_TYPE, words.CONDITION, words.PLACE)
            ]
            ranks = dict.fromkeys(filter(self._could_name_samples, unfamiliar), 0)
        # With fewer levels than there are patients, "sample" is the kind of sample.
        n_patients = min((self.columns[name].n_values for name in ranks if words.fits(name, words.SUBJECT)), default=0)
        return sorted(
            ranks,
            key=lambda name: (self.columns[name].n_values < n_patients, ranks[name], -len(self._constant_within(name))),
        )

    @cached_property
    def sample_key(self) -> str | None:
        key = self.atlas.options.sample_key
        if key is not None and key == self.source.sample_key and self.columns[key].n_values == 1:
            return None  # one file or section of a study
        return key or next(iter(self.sample_keys), None)

    @cached_property
    def per_sample(self) -> dict[str, pd.Series]:
        """The columns that are constant within a sample, with each sample's value."""
        return self._constant_within(self.sample_key) if self.sample_key in self._labels else {}

    @cached_property
    def cell_type_key(self) -> str | None:
        varying = [name for name in self._levelled(2, MAX_STATES) if name not in (*self.per_sample, self.sample_key)]
        varying = [name for name in varying if not words.fits(name, words.BYSTANDER, words.SAMPLE)]
        ranks = words.ranks(varying, words.CELL_TYPE)
        if self.has_features:
            # Cells without a type are left out, so clustering serves better than a type for a few.
            ranks = {name: rank for name, rank in ranks.items() if not self._is_patchy(name)}
        elif not ranks:
            ranks = {name: 0 for name in varying if self.columns[name].span is None}
        if not ranks:
            # An atlas of one sorted or selected type.
            ranks = words.ranks(
                [name for name in self._levelled(1, 1) if not self.columns[name].n_missing], words.ANNOTATION
            )

        def fitness(name: str) -> tuple[bool, int, float]:
            return self._is_patchy(name), ranks[name], abs(math.log(self.columns[name].n_values / USUAL_STATES))

        return self.atlas.options.cell_type_key or min(ranks, key=fitness, default=None)

    @cached_property
    def condition_key(self) -> str | None:
        """One that varies within samples is taken only if it is evident and there is no other."""
        ranks = {}
        for name in self._levelled(2, MAX_CONDITION_LEVELS):
            levels = self._labels[name].categories
            is_constant = name in self.per_sample
            names_samples = is_constant and len(levels) == len(self.per_sample[name])
            has_role = name in (self.sample_key, self.cell_type_key, *(self.survival_keys or ()))
            if has_role or names_samples or not levels.str.casefold().is_unique:
                continue
            rank = words.rank(name, words.CONDITION)
            is_named = rank is not None and not words.fits(name, words.BYSTANDER)
            has_control = self.control_of(name) is not None
            is_evident = is_named and has_control
            if is_evident or (is_constant and (is_named or has_control)):
                order = len(words.CONDITION) if rank is None else rank
                ranks[name] = (not is_constant, not has_control, order, self.columns[name].n_missing)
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

    @cached_property
    def survival_keys(self) -> tuple[str, str] | None:
        """The samples' time and event."""
        times = words.ranks([name for name in self._numeric if name in self.per_sample], words.FOLLOW_UP)
        events = [name for name in words.ranks(self.per_sample, words.EVENT) if self.columns[name].span == (0, 1)]
        return (next(iter(times)), events[0]) if times and events else None

    def control_of(self, name: str) -> str | None:
        """The one level that reads most like a control."""
        ranks = words.ranks(self._labels[name].categories, words.CONTROL)
        best = [level for level, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    @cached_property
    def embedding(self) -> str | None:
        """What to give as `--embedding`, where `run` would find nothing by itself."""
        if self.atlas.options.embedding or self._has_default_space:
            return self.atlas.options.embedding
        for key in self.source.obsm_keys:
            if not NO_EMBEDDING.search(key) and not words.fits(key, words.POSITIONS, words.OTHER_MATRIX):
                return key
        axes = [name for name in self._numeric if words.fits(name, words.COMPONENT)]
        return ",".join(axes) if len(axes) > 1 else None

    @cached_property
    def spatial(self) -> str | None:
        """The cells' positions, as `--spatial` takes them."""
        if self.atlas.options.spatial:
            return self.atlas.options.spatial
        keys = words.ranks(self.source.obsm_keys, words.POSITIONS)
        planes = [key for key in keys if self.source.matrices[f"obsm/{key}"].n_features in (2, 3)]
        if planes:
            return planes[0]
        axes = words.position_columns(self._numeric)
        return ",".join(axes) if axes else None

    @cached_property
    def image_key(self) -> str | None:
        """A column that parts samples into images, each with positions of its own."""
        if self.atlas.options.image_key or self.spatial is None or self.sample_key not in self._labels:
            return self.atlas.options.image_key
        varying = [name for name in self._levelled(2, MAX_SAMPLES) if name not in (*self.per_sample, self.sample_key)]
        return next(filter(self._has_own_origins, words.ranks(varying, words.IMAGE)), None)

    @property
    def has_features(self) -> bool:
        return self._has_default_space or self.embedding is not None

    def options(self) -> dict[str, Any] | None:
        """Options with which `run` works, or None if the atlas lacks samples or anything to tell its cells apart."""
        if self.sample_key is None or not (self.cell_type_key or self.has_features):
            return None
        condition = self.condition_key
        guessed = {
            "sample_key": self.sample_key,
            "split_by": None if condition in self.per_sample else condition,
            "cell_type_key": self.cell_type_key,
            "embedding": self.embedding,
            "condition_key": condition,
            "control": condition and self.control_of(condition),
            "subject_key": self.subject_key,
            "spatial": self.spatial,
            "image_key": self.image_key,
        }
        return self.atlas.options.changed() | {name: value for name, value in guessed.items() if value is not None}

    @property
    def _numeric(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.span]

    def _has_own_origins(self, image_key: str) -> bool:
        """Fields of view may share the slide's frame, and then cells are neighbours across their edges."""
        axes = words.position_columns(self._numeric)
        if axes is None:
            return not words.fits(image_key, words.FIELD)
        positions = pd.DataFrame({axis: self.source.column(axis) for axis in axes})
        return lie_on_each_other(positions, self._labels[str(self.sample_key)], self._labels[image_key])

    @property
    def _has_default_space(self) -> bool:
        return "X" in self.source.matrices or self.atlas.default_obsm() is not None

    def _is_patchy(self, name: str) -> bool:
        return self.columns[name].n_missing > self.source.n_cells / 2

    def _levelled(self, fewest: int, most: int) -> list[str]:
        whole = [name for name in self._labels if not self.columns[name].is_fractional]
        return [name for name in whole if fewest <= self.columns[name].n_values <= most]

    def _could_name_samples(self, name: str) -> bool:
        """Under an unfamiliar name: other columns follow it, or its cells come in runs as files were joined."""
        codes = self._labels[name].codes
        has_followers = any(values.nunique() > 1 for values in self._constant_within(name).values())
        return has_followers or int((codes[1:] != codes[:-1]).sum()) <= self.columns[name].n_values

    def _constant_within(self, key: str) -> dict[str, pd.Series]:
        samples = self._labels[key]
        found = {}
        for name, labels in self._labels.items():
            if name != key and per_sample(pd.Series(labels[:HEAD]), samples[:HEAD]) is not None:
                found[name] = per_sample(pd.Series(labels), samples)
        return {name: values for name, values in found.items() if values is not None}
