"""The one way to load a cohort: which cells and samples of an atlas take part, and what is known of each sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.formula import formula_columns
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.guess import varies_at_once
from pilot_dask.io.inspection import missing_sample_key
from pilot_dask.labels import as_covariate, as_labels, cross_count, per_sample
from pilot_dask.options import MAX_SAMPLES, CovariateOptions, StudyOptions
from pilot_dask.pipeline.stages.selection import Requirement, SheetOfCells, choose_cells
from pilot_dask.pipeline.study import Roster, load_sheet, make_roster, with_sheet, with_stored_names
from pilot_dask.pipeline.study.placeholders import unassigned_samples

# A few samples may have one cell each. Beyond that, a column with a value for every other cell names cells.
ALWAYS_SAMPLES = 10


@dataclass(frozen=True)
class Cohort:
    """`keep` marks the atlas's cells that take part; `samples` and `cell_types` have one value for each of those."""

    atlas: Atlas
    keep: np.ndarray
    samples: pd.Categorical
    cell_types: pd.Categorical | None
    roster: Roster

    def count(self, states: pd.Categorical) -> pd.DataFrame:
        """Samples x states. The "cells" of a count table are its entries, each of which counts for its number."""
        weights = self.atlas.source.weights
        return cross_count(self.samples, states, None if weights is None else weights[self.keep])


@dataclass(frozen=True)
class SampleLabels:
    """Each cell's sample: `whole` as `--sample-key` gives it, and `split` after `--split-by`."""

    whole: pd.Categorical
    split: pd.Categorical


@dataclass(frozen=True)
class CohortChoice:
    """What a command wants of its cohort.

    Attributes
    ----------
    needs_cell_type
        Whether a cell without an annotation is left out.
    remove
        The covariate to take out of the distances.
    named
        Further sample columns that the command needs.
    is_bare
        Whether only the columns that the options name are read.
    """

    options: CovariateOptions
    needs_cell_type: bool = False
    remove: str | None = None
    named: tuple[str, ...] = ()
    is_bare: bool = False


def load_cohort(atlas: Atlas, choice: CohortChoice, requirements: Sequence[Requirement] = ()) -> Cohort:
    """It reads no matrix. What a pass over one finds out about the cells comes back as `requirements`."""
    notes = list(atlas.source.notes)
    labels = sample_labels(atlas)
    key = str(atlas.options.sample_key)
    cell_types = _cell_types(atlas)
    sheet = load_sheet(choice.options, key, notes, named=(choice.remove, *choice.named))

    needed = _labels_needed(atlas, labels, cell_types if choice.needs_cell_type else None, sheet)
    by_sheet = None if sheet is None else SheetOfCells(sheet, labels.whole)
    keep = choose_cells(atlas, [*needed, *requirements], notes, by_sheet)
    keep = _without_small_samples(atlas, labels.split, keep, notes)
    samples = _among(labels.split, keep)
    _require_sample_column(len(samples.categories), atlas.source.count_cells(keep), key)

    in_sheet = [] if sheet is None else list(sheet)
    covariates = _constant_columns(atlas, keep, samples, choice, in_sheet)
    options = choice.options
    sheet_ids = samples.categories
    if atlas.options.split_by:
        # The parts of a split sample share its row of the sheet, and are one patient's.
        sheet_ids = pd.Index(np.asarray(per_sample(pd.Series(labels.whole[keep]), samples)), dtype=object)
        covariates[key] = as_labels(sheet_ids)
        options = replace(options, subject_key=options.subject_key or key)
    covariates = with_sheet(covariates, sheet, notes, sheet_ids, labels.whole.categories)
    roster = make_roster(with_stored_names(covariates), options, notes, remove=choice.remove)
    return Cohort(atlas, keep, samples, None if cell_types is None else _among(cell_types, keep), roster)


def sample_labels(atlas: Atlas) -> SampleLabels:
    key = atlas.options.sample_key
    if key is None:
        raise missing_sample_key(atlas)
    whole = as_labels(atlas.source.column(key))
    _require_sample_column(len(whole.categories), atlas.source.count_cells(np.ones(len(whole), bool)), key)
    if not atlas.options.split_by:
        return SampleLabels(whole, whole)
    return SampleLabels(whole, _split(whole, as_labels(atlas.source.column(atlas.options.split_by))))


def cell_types_of(atlas: Atlas, keep: np.ndarray) -> pd.Categorical | None:
    """Of the cells that `keep` marks. None without an annotation."""
    cell_types = _cell_types(atlas)
    return None if cell_types is None else _among(cell_types, keep)


def _cell_types(atlas: Atlas) -> pd.Categorical | None:
    key = atlas.options.cell_type_key
    return as_labels(atlas.source.column(key)) if key else None


def require_samples(ids: pd.Index, fewest: int) -> None:
    if len(ids) < 2:
        raise InputError(f"There is only one sample, {ids[0]!r}, and nothing to compare it with. Check --sample-key.")
    if len(ids) < fewest:
        raise InputError(
            f"A trajectory needs {fewest} samples or more. For {listing(ids)}, use `pilot-dask distances`."
        )


def _labels_needed(
    atlas: Atlas, labels: SampleLabels, cell_types: pd.Categorical | None, sheet: pd.DataFrame | None
) -> list[Requirement]:
    options = atlas.options
    needed = [Requirement(f"no {options.sample_key!r}", labels.whole.codes >= 0)]
    # To name a sample in --subset is to say that it is one.
    is_chosen_by_name = any(rule.startswith(f"{options.sample_key}=") for rule in options.subset)
    names = labels.whole.categories
    listed = () if sheet is None else sheet.index
    is_count_table = atlas.source.weights is not None
    unassigned = [] if is_chosen_by_name else unassigned_samples(names, names if is_count_table else listed)
    if unassigned:
        lack = f"{listing(unassigned)} as {options.sample_key!r}, which names no sample"
        needed.append(Requirement(lack, ~labels.whole.isin(unassigned)))
    if options.split_by:
        needed.append(Requirement(f"no {options.split_by!r}", labels.split.codes >= 0))
    if cell_types is not None:
        needed.append(Requirement(f"no {options.cell_type_key!r}", cell_types.codes >= 0))
    return needed


def _among(labels: pd.Categorical, keep: np.ndarray) -> pd.Categorical:
    return labels if keep.all() else as_labels(labels[keep])


def _require_sample_column(n_samples: int, n_cells: int, key: str) -> None:
    if n_samples > max(n_cells / 2, ALWAYS_SAMPLES):
        raise InputError(
            f"--sample-key {key!r} has {n_samples:,} values among {n_cells:,} cells, so it names cells, not "
            "samples. `pilot-dask inspect` lists the likely columns."
        )
    if n_samples > MAX_SAMPLES:
        raise InputError(f"--sample-key {key!r} has {n_samples:,} samples; the limit is {MAX_SAMPLES:,}.")


def _split(samples: pd.Categorical, parts: pd.Categorical) -> pd.Categorical:
    """A sample for each pair of a sample and a part that occurs, named SAMPLE_PART."""
    n_parts = len(parts.categories)
    is_missing = (samples.codes < 0) | (parts.codes < 0)
    pairs = np.where(is_missing, -1, samples.codes.astype(np.int64) * n_parts + parts.codes)
    codes, distinct = pd.factorize(pairs)

    def name_of(pair: int) -> str:
        sample, part = divmod(pair, n_parts)
        return f"{samples.categories[sample]}_{parts.categories[part]}"

    # `as_labels` takes the blank name as missing.
    names = pd.Index([name_of(pair) if pair >= 0 else "" for pair in distinct], dtype=object)
    if not names.is_unique:
        raise InputError("--split-by would give two samples the same name. Add a column with the ids that you want.")
    return as_labels(pd.Categorical.from_codes(codes, names))


def _without_small_samples(atlas: Atlas, samples: pd.Categorical, keep: np.ndarray, notes: list[str]) -> np.ndarray:
    min_cells = atlas.options.min_cells
    if not min_cells:
        return keep
    weights = None if atlas.source.weights is None else atlas.source.weights[keep]
    sizes = np.bincount(samples.codes[keep], weights, len(samples.categories)).astype(np.int64)
    if sizes.max() < min_cells:
        raise InputError(f"--min-cells {min_cells:,} leaves no sample: the largest has {sizes.max():,} cells.")
    small = samples.categories[(sizes > 0) & (sizes < min_cells)]
    if len(small):
        notes.append(f"Left out {len(small):,} samples with fewer than {min_cells:,} cells: {listing(small)}.")
    return keep & (sizes >= min_cells)[samples.codes]


def _constant_columns(
    atlas: Atlas, keep: np.ndarray, samples: pd.Categorical, choice: CohortChoice, in_sheet: list[str]
) -> pd.DataFrame:
    """The cell columns that have one value in every sample. One that the options name must be such a column."""
    source = atlas.source
    required = [name for name in _named_columns(choice) if name not in in_sheet]
    for name in required:
        require_known(name, [*source.columns, *in_sheet], "column")
    if design := StudyOptions.taken_from(choice.options).design:
        required += [name for name in formula_columns(design).names if name not in in_sheet]
    passed_over = {*in_sheet, atlas.options.sample_key, atlas.options.cell_type_key}

    covariates = {}
    for name in source.columns:
        if name not in required and (
            choice.is_bare or name in passed_over or varies_at_once(source, name, keep, samples)
        ):
            continue
        column = source.column(name)[keep]
        values = per_sample(column, samples)
        if values is not None:
            covariates[name] = as_covariate(values)
        elif name in required:
            raise _varies_within_samples(name, column, samples)
    return pd.DataFrame(covariates, samples.categories)


def _named_columns(choice: CohortChoice) -> list[str]:
    options = StudyOptions.taken_from(choice.options)
    names = [options.condition_key, options.subject_key, choice.remove, *choice.named]
    names += [*(options.adjust or ()), *options.numeric, *options.categorical]
    return [name for name in names if name]


def _varies_within_samples(name: str, column: pd.Series, samples: pd.Categorical) -> InputError:
    n_values = column.groupby(samples, observed=True).nunique()
    mixed = n_values.index[n_values > 1]
    return InputError(
        f"{name!r} varies within {len(mixed):,} samples ({listing(mixed, 3)}), "
        f"but must have one value in each. To make each part a sample of its own, add --split-by {name}."
    )
