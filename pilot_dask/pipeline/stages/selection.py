"""Which cells `--subset` and `--exclude` leave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.tables.ids import match_samples
from pilot_dask.labels import NO_LABEL, as_labels, per_sample
from pilot_dask.options import as_list
from pilot_dask.options.base import as_filter


@dataclass(frozen=True)
class Requirement:
    """Something that a cell must have to take part. `lack` completes "Left out 3 cells with ..."."""

    lack: str
    is_met: np.ndarray


@dataclass(frozen=True)
class SheetOfCells:
    """A sample sheet, and each cell's sample by the name that it has there."""

    sheet: pd.DataFrame
    samples: pd.Categorical

    def column(self, name: str) -> pd.Categorical:
        row_of_sample = match_samples(self.samples.categories, self.sheet.index)
        # A cell without a sample has the code -1, which picks the -1 at the end: no row.
        rows = np.append(row_of_sample, -1)[self.samples.codes]
        return as_labels(self.sheet[name]).take(rows, allow_fill=True)


def choose_cells(
    atlas: Atlas, requirements: Sequence[Requirement], notes: list[str], by_sheet: SheetOfCells | None = None
) -> np.ndarray:
    """A mask of the cells that the options leave and that meet every requirement."""
    keep = np.ones(atlas.source.n_cells, bool)
    for rule in atlas.options.subset:
        keep &= _matches(atlas, "--subset", rule, by_sheet)
    for rule in atlas.options.exclude:
        keep &= ~_matches(atlas, "--exclude", rule, by_sheet)
    if not keep.any():
        raise InputError("--subset and --exclude leave no cells.")

    for requirement in requirements:
        n_lacking = atlas.source.count_cells(keep & ~requirement.is_met)
        keep &= requirement.is_met
        if not keep.any():
            raise InputError(f"Every cell has {requirement.lack}.")
        if n_lacking:
            cells = "cell" if n_lacking == 1 else "cells"
            notes.append(f"Left out {n_lacking:,} {cells} with {requirement.lack}.")
    return keep


def with_filters_of(parameters: Mapping[str, Any], atlas: Atlas, samples: pd.Categorical) -> Atlas:
    """The atlas with another run's `--subset` and `--exclude` too, as far as those choose cells within samples."""
    subset = atlas.options.subset + _rules_within_samples(parameters["subset"], atlas, samples)
    exclude = atlas.options.exclude + _rules_within_samples(parameters["exclude"], atlas, samples)
    return Atlas(atlas.source, replace(atlas.options, subset=subset, exclude=exclude))


def _rules_within_samples(rules: Sequence[str], atlas: Atlas, samples: pd.Categorical) -> tuple[str, ...]:
    """Each without the levels that this atlas lacks, which would be refused as unknown."""
    kept = []
    for rule in rules:
        name, text = split_rule(rule, atlas.source.columns)
        if name not in atlas.source.columns:
            continue
        column = atlas.source.column(name)
        if per_sample(column, samples) is None:
            present = as_labels(column).categories
            levels = [level for level in _levels_in(text, present) if level in present or level in NO_LABEL]
            kept.append(as_filter(name, levels))
    return tuple(kept)


def _levels_in(text: str, known: pd.Index) -> tuple[str, ...]:
    # A level may hold a comma itself.
    return (text,) if text in known else as_list(text)


def split_rule(rule: str, columns: Sequence[str]) -> tuple[str, str]:
    """The column, whose name may hold an equals sign itself, and the text of the levels."""
    fitting = [name for name in columns if rule.startswith(f"{name}=")]
    name = max(fitting, key=len, default=rule.partition("=")[0])
    return name, rule.removeprefix(f"{name}=")


def _matches(atlas: Atlas, flag: str, rule: str, by_sheet: SheetOfCells | None) -> np.ndarray:
    if "=" not in rule:
        raise InputError(f"{flag} takes COLUMN=LEVEL,LEVEL, not {rule!r}.")
    in_sheet = [] if by_sheet is None else list(by_sheet.sheet)
    columns = [*atlas.source.columns, *in_sheet]
    name, text = split_rule(rule, columns)
    require_known(name, columns, "column")
    values = by_sheet.column(name) if by_sheet and name in in_sheet else as_labels(atlas.source.column(name))
    levels = _levels_in(text, values.categories)
    known = [require_known(level, values.categories, f"{name} level") for level in levels if level not in NO_LABEL]
    names_gaps = len(known) < len(levels)
    return values.isin(known) | (values.isna() & names_gaps)
