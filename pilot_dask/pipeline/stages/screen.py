"""The stage that finds which cells and features of a matrix can be used."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pilot_dask.cells.moments import finite_rows
from pilot_dask.cells.normalize import without_features
from pilot_dask.cells.screening import Tally, absent_features, count_up, empty_droplets
from pilot_dask.cells.space import Usable, feature_names
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import FROM_COLUMNS, Atlas
from pilot_dask.io.features import chosen_features
from pilot_dask.io.sources.base import SPATIAL
from pilot_dask.labels import as_labels
from pilot_dask.pipeline.stages.selection import Requirement, choose_cells, split_rule
from pilot_dask.pipeline.workspace import Workspace

# With less than this share of the features left, the samples have too little in common to be compared.
LEAST_SHARED = 0.1


@dataclass(frozen=True)
class Seen:
    """What the pass found: the places of the cells with missing values, and of the features that whole samples lack.

    A matrix of counts also gives each cell's total and, if they are whole, their tally.
    """

    not_finite: np.ndarray
    absent: np.ndarray
    totals: np.ndarray | None = None
    tally: Tally | None = None


@dataclass(frozen=True)
class Screened:
    """A matrix after its first pass. `seen` speaks only of the cells that `looked_at` marks."""

    atlas: Atlas
    matrix: str
    looked_at: np.ndarray
    seen: Seen

    def requirements(self) -> list[Requirement]:
        """Only those that some cell fails."""
        failures = [self._missing_values(), *self._empty_barcodes()]
        return [self._requirement(lack, fails) for lack, fails in failures if fails.any()]

    def notes(self) -> list[str]:
        if not len(self.seen.absent):
            return []
        names = feature_names(self.atlas, self.matrix)[self.seen.absent]
        return [
            f"Cells are compared without {len(names):,} features that are missing (NaN) in whole samples: "
            f"{listing(names, 5)}."
        ]

    def totals(self, keep: np.ndarray) -> np.ndarray | None:
        """The total count of each cell that is kept."""
        return None if self.seen.totals is None else self.seen.totals[keep[self.looked_at]]

    def usable(self, keep: np.ndarray) -> Usable:
        # The tally still holds if no cell that has been left out since had a count.
        left_out = self.totals(~keep)
        is_tally_right = left_out is not None and not left_out.any()
        return Usable(keep, self.seen.absent, self.seen.tally if is_tally_right else None)

    @cached_property
    def _samples(self) -> pd.Categorical:
        return _samples_of(self.atlas, self.looked_at)

    def _missing_values(self) -> tuple[str, np.ndarray]:
        fails = np.zeros(np.count_nonzero(self.looked_at), bool)
        fails[self.seen.not_finite] = True
        return "a missing or infinite coordinate", fails

    def _empty_barcodes(self) -> list[tuple[str, np.ndarray]]:
        # Whatever has been given a cell type is a cell, though it may have none of a panel's genes.
        options = self.atlas.options
        if self.seen.totals is None or options.cell_type_key or options.embedding == self.matrix:
            return []
        failures = [("no counts", self.seen.totals == 0)]
        # Cells with positions were outlined in an image, so there are no droplets among them.
        if SPATIAL not in self.atlas.source.matrices and not options.spatial:
            is_empty = empty_droplets(self.seen.totals, self._samples.codes)
            unfiltered = f" of {listing(self._samples[is_empty].unique())}" if options.sample_key else ""
            lack = (
                "under a tenth of the counts of their sample's fullest cells. They are taken as empty droplets in the "
                f"unfiltered input{unfiltered}; a filtered matrix would keep faint cells better"
            )
            failures.append((lack, is_empty))
        return failures

    def _requirement(self, lack: str, fails: np.ndarray) -> Requirement:
        is_met = np.ones(len(self.looked_at), bool)
        is_met[self.looked_at] = ~fails
        lost = self._samples.categories.difference(self._samples[~fails].unique(), sort=False)
        if len(lost) and not fails.all():
            lack += f", and with them the samples {listing(lost)}"
        return Requirement(lack, is_met)


def screen_matrix(atlas: Atlas, matrix: str, workspace: Workspace) -> Screened:
    looked_at = _cells_in_question(atlas)
    has_features = not matrix.startswith(("obsm/", FROM_COLUMNS))
    is_counts = has_features and atlas.scale_of(matrix) == "counts"
    samples = partial(_samples_of, atlas, looked_at)

    def look() -> Seen:
        # Every matrix is read several times, but only these cost more to read than to work on.
        is_dear = is_counts or (has_features and atlas.source.is_dear_to_read)
        if is_dear and looked_at.mean() > 1 / 2:
            atlas.keep_if_small(matrix, workspace.engine)
        blocks = atlas.blocks(matrix).select(looked_at)
        if has_features and not is_counts and atlas.options.features:
            # The other features matter only to counts, which are divided by the total of all.
            chosen = chosen_features(atlas.source.features(matrix), atlas.options.features)
            blocks = without_features(blocks, np.setdiff1d(np.arange(blocks.n_features), chosen))
        seen = _look_at(blocks, np.zeros(0, int), is_counts, workspace.engine)
        if not has_features or not len(seen.not_finite):
            return seen
        is_finite = np.isin(np.arange(blocks.n_rows), seen.not_finite, invert=True)
        absent = absent_features(blocks, samples().codes, is_finite, workspace.engine)
        if blocks.n_features - len(absent) < LEAST_SHARED * blocks.n_features:
            raise InputError(
                f"{len(absent):,} of the {blocks.n_features:,} features are missing (NaN) in whole samples, among "
                f"{listing(samples()[~is_finite].unique())}. Too few are left to compare. Leave samples out with "
                "--exclude, or give an --embedding."
            )
        return _look_at(blocks, absent, is_counts, workspace.engine) if len(absent) else seen

    version = partial(atlas.version, matrix, workspace.engine)
    depends = [version, is_counts, np.packbits(looked_at), lambda: has_features and samples().codes]
    return Screened(atlas, matrix, looked_at, workspace.stage("finite", depends, Seen, look).value)


def _look_at(blocks: Blocks, absent: np.ndarray, is_counts: bool, engine: Engine) -> Seen:
    blocks = without_features(blocks, absent)
    if not is_counts:
        return Seen(np.flatnonzero(~finite_rows(blocks, engine)), absent)
    totals, tally = count_up(blocks, engine)
    return Seen(np.flatnonzero(~np.isfinite(totals)), absent, totals, tally)


def _cells_in_question(atlas: Atlas) -> np.ndarray:
    """Those that the filters on cell columns leave. Filters on a sample sheet's columns come later."""

    def on_cells(rules: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(rule for rule in rules if split_rule(rule, atlas.source.columns)[0] in atlas.source.columns)

    options = replace(atlas.options, subset=on_cells(atlas.options.subset), exclude=on_cells(atlas.options.exclude))
    return choose_cells(Atlas(atlas.source, options), [], [])


def _samples_of(atlas: Atlas, cells: np.ndarray) -> pd.Categorical:
    """The cells without a sample, which may be all, count as one more."""
    key = atlas.options.sample_key
    if key is None:
        return pd.Categorical.from_codes(np.zeros(np.count_nonzero(cells), np.int8), ["all"])
    labels = as_labels(atlas.source.column(key)[cells])
    return labels.add_categories("").fillna("") if labels.isna().any() else labels
