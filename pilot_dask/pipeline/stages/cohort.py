"""Which cells and samples of an atlas take part, and what is known of each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.guess import varies_at_once
from pilot_dask.io.inspection import missing_sample_key
from pilot_dask.io.tables.ids import match_ids
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_covariate, as_labels, per_sample
from pilot_dask.options import MAX_SAMPLES, StudyOptions, as_list
from pilot_dask.pipeline.stages.coordinates import NOT_FINITE


@dataclass(frozen=True)
class Cohort:
    """`keep` marks the atlas's cells that take part; `samples` and `cell_types` have one value for each of them."""

    keep: np.ndarray
    samples: pd.Categorical
    cell_types: pd.Categorical | None
    covariates: pd.DataFrame
    notes: list[str]


def choose_cells(
    atlas: Atlas,
    notes: list[str],
    required: Sequence[tuple[str, np.ndarray]] = (),
    by_sheet: tuple[pd.DataFrame, pd.Categorical] | None = None,
) -> np.ndarray:
    """The cells that `--subset` and `--exclude` leave and that have each of the `required` things."""
    keep, options = np.ones(atlas.source.n_cells, bool), atlas.options
    for flag, rules in (("--subset", options.subset), ("--exclude", options.exclude)):
        for rule in rules:
            keep &= _matches(atlas, flag, rule, by_sheet) == (flag == "--subset")
    if not keep.any():
        raise InputError("--subset and --exclude leave no cells.")
    for what, has_it in required:
        if not (keep & has_it).any():
            raise InputError(f"Every cell has {what}.")
        if n_lacking := int((keep & ~has_it).sum()):
            notes.append(f"Left out {n_lacking:,} cell{'s' * (n_lacking > 1)} with {what}.")
        keep &= has_it
    return keep


def load_cohort(
    atlas: Atlas, study: StudyOptions, needs_cell_type: bool, is_finite: np.ndarray | None = None, is_bare: bool = False
) -> Cohort:
    """A bare cohort has only the covariates that the study names."""
    options, source = atlas.options, atlas.source
    notes: list[str] = []
    donors, samples = sample_labels(atlas)
    assert options.sample_key is not None
    cell_types = as_labels(source.column(options.cell_type_key)) if options.cell_type_key else None
    levelled = [study.condition_key, study.subject_key]
    sheet = None if study.samples is None else read_sheet(study.samples, options.sample_key, levelled)

    required = [(f"no {options.sample_key!r}", donors.codes >= 0)]
    if options.split_by:
        required.append((f"no {options.split_by!r}", samples.codes >= 0))
    if cell_types is not None and needs_cell_type:
        required.append((f"no {options.cell_type_key!r}", cell_types.codes >= 0))
    if is_finite is not None:
        required.append((NOT_FINITE, is_finite))
    keep = choose_cells(atlas, notes, required, None if sheet is None else (sheet, donors))
    keep = _drop_small(samples, keep, options.min_cells, notes)

    samples = _among(samples, keep)
    _require_samples(len(samples.categories), int(keep.sum()), options.sample_key)
    covariates = _covariates(atlas, keep, samples, study, [] if sheet is None else list(sheet), is_bare)
    donor_of = samples.categories
    if options.split_by:
        donor_of = pd.Index(np.asarray(per_sample(pd.Series(donors[keep]), samples)), dtype=object)
        covariates[options.sample_key] = as_labels(donor_of)
    if sheet is not None:
        joined = join_sheet(sheet, donor_of.unique(), notes, donors.categories).loc[donor_of]
        for name, column in joined.set_axis(covariates.index).items():
            covariates[name] = as_covariate(column)
    return Cohort(keep, samples, None if cell_types is None else _among(cell_types, keep), covariates, notes)


def sample_labels(atlas: Atlas) -> tuple[pd.Categorical, pd.Categorical]:
    """Each cell's sample, before and after `--split-by`."""
    key, parts = atlas.options.sample_key, atlas.options.split_by
    if key is None:
        raise missing_sample_key(atlas)
    donors = as_labels(atlas.source.column(key))
    _require_samples(len(donors.categories), len(donors), key)
    return donors, _split(donors, as_labels(atlas.source.column(parts))) if parts else donors


def _among(labels: pd.Categorical, keep: np.ndarray) -> pd.Categorical:
    return labels if keep.all() else as_labels(labels[keep])


def _require_samples(n_samples: int, n_cells: int, key: str) -> None:
    if n_samples > max(n_cells / 2, 10):
        raise InputError(
            f"--sample-key {key!r} has {n_samples:,} values among {n_cells:,} cells, so it names cells, not "
            "samples. `pilot-dask inspect` lists the likely columns."
        )
    if n_samples > MAX_SAMPLES:
        raise InputError(f"--sample-key {key!r} has {n_samples:,} samples; the limit is {MAX_SAMPLES:,}.")


def shared_filters(atlas: Atlas, parameters: Mapping[str, Any], samples: pd.Categorical) -> dict[str, Any]:
    """Another run's `--subset` and `--exclude` of cells, as far as they part this atlas's samples within."""
    filters: dict[str, dict[str, list[str]]] = {"subset": {}, "exclude": {}}
    for kind, found in filters.items():
        for name, text in (_split_rule(rule, atlas.source.columns) for rule in parameters[kind]):
            if name in atlas.source.columns and per_sample(column := atlas.source.column(name), samples) is None:
                present = as_labels(column).categories.intersection([text, *as_list(text)])
                found[name] = [*found.get(name, []), *present]
    return filters


def _split_rule(rule: str, columns: Sequence[str]) -> tuple[str, str]:
    """The column, whose name may hold an equals sign itself, and the text of the levels."""
    name = max((name for name in columns if rule.startswith(f"{name}=")), key=len, default=rule.partition("=")[0])
    return name, rule[len(name) + 1 :]


def _matches(atlas: Atlas, flag: str, rule: str, by_sheet: tuple[pd.DataFrame, pd.Categorical] | None) -> np.ndarray:
    columns = [*atlas.source.columns, *(by_sheet[0] if by_sheet else [])]
    name, text = _split_rule(rule, columns)
    if "=" not in rule:
        raise InputError(f"{flag} takes COLUMN=LEVEL,LEVEL, not {rule!r}.")
    require_known(name, columns, "column")
    if by_sheet and name in by_sheet[0]:
        sheet, samples = by_sheet
        rows = np.append(match_ids(samples.categories, sheet.index), -1)[samples.codes]
        values = as_labels(sheet[name]).take(rows, allow_fill=True)
    else:
        values = as_labels(atlas.source.column(name))
    levels = [text] if text in values.categories else as_list(text)
    return values.isin([require_known(level, values.categories, f"{name} level") for level in levels])


def _split(samples: pd.Categorical, parts: pd.Categorical) -> pd.Categorical:
    width = len(parts.categories)
    pairs = np.where((samples.codes < 0) | (parts.codes < 0), -1, samples.codes.astype(np.int64) * width + parts.codes)
    codes, present = pd.factorize(pairs)
    names = [f"{samples.categories[at // width]}_{parts.categories[at % width]}" if at >= 0 else "" for at in present]
    if len(set(names)) < len(names):
        raise InputError("--split-by would give two samples the same name. Add a column with the ids that you want.")
    return as_labels(pd.Categorical.from_codes(codes, pd.Index(names, dtype=object)))


def _drop_small(samples: pd.Categorical, keep: np.ndarray, min_cells: int, notes: list[str]) -> np.ndarray:
    if not min_cells:
        return keep
    sizes = np.bincount(samples.codes[keep], minlength=len(samples.categories))
    if sizes.max() < min_cells:
        raise InputError(f"--min-cells {min_cells:,} leaves no sample: the largest has {sizes.max():,} cells.")
    small = samples.categories[(sizes > 0) & (sizes < min_cells)]
    if not len(small):
        return keep
    notes.append(f"Left out {len(small):,} samples with fewer than {min_cells:,} cells: {listing(small)}.")
    return keep & (sizes >= min_cells)[samples.codes]


def _covariates(
    atlas: Atlas, keep: np.ndarray, samples: pd.Categorical, study: StudyOptions, in_sheet: list[str], is_bare: bool
) -> pd.DataFrame:
    """The cell columns that are constant within every sample."""
    source, options = atlas.source, atlas.options
    named = {study.condition_key, study.subject_key, *(study.adjust or ())} - {None, *in_sheet}
    for name in sorted(map(str, named)):
        require_known(name, [*source.columns, *in_sheet], "column")
    covariates = pd.DataFrame(index=samples.categories)
    for name in source.columns:
        is_skipped = is_bare or name in (*in_sheet, options.sample_key, options.cell_type_key)
        if name not in named and (is_skipped or varies_at_once(source, name, keep, samples)):
            continue
        column = source.column(name)[keep]
        values = per_sample(column, samples)
        if values is not None:
            covariates[name] = as_covariate(values)
        elif name in named:
            mixed = column.groupby(samples, observed=True).nunique().loc[lambda counts: counts > 1]
            raise InputError(
                f"{name!r} varies within {len(mixed):,} samples ({listing(mixed.index, 3)}), "
                f"but must have one value in each. To make each part a sample of its own, add --split-by {name}."
            )
    return covariates
