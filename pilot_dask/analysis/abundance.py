"""Differential abundance of states."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import Adjustment, Design, UntestableError, encode, with_p_values
from pilot_dask.analysis.moderated import moderated_test, precision_weights
from pilot_dask.analysis.negative_binomial import fold_changes, negative_binomial_test
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.kernels.thinning import expected_logits
from pilot_dask.labels import is_categorical

# For fold changes alone: large enough that a big sample does not outweigh the others.
TYPICAL_DISPERSION = 0.25


@dataclass(frozen=True)
class Hypothesis:
    """That the `tested` columns have no effect, given the `held` ones. `name` is the covariate; `label` the row."""

    name: str
    label: str
    tested: pd.DataFrame
    held: pd.DataFrame
    compared: np.ndarray | None = None
    is_circular: bool = False

    def design(self, study: Adjustment, usable: np.ndarray) -> Design:
        """Where patients repeat, two levels are `compared` alone: a third may be paired in another way."""
        if study.subjects is not None and self.compared is not None:
            usable = usable & self.compared
        return study.design(self.tested, self.name, usable, self.held)


def whole_term(column: pd.Series) -> Hypothesis:
    """A slope, or any difference between the levels."""
    if is_categorical(column) and len(column.cat.categories) == 2:
        return level_contrast(column, *column.cat.categories[::-1])
    return Hypothesis(str(column.name), str(column.name), encode(column), column.to_frame()[[]])


def level_contrast(column: pd.Series, level: str, baseline: str) -> Hypothesis:
    for each in (level, baseline):
        require_known(each, column.cat.categories, f"{column.name} level")
    if level == baseline:
        raise InputError(f"The contrast compares {level!r} with itself.")
    levels = encode(column.cat.reorder_categories([baseline, *column.cat.categories.drop(baseline)]))
    return Hypothesis(
        str(column.name),
        f"{column.name}: {level} vs {baseline}",
        levels[[level]],
        levels.drop(columns=level),
        column.isin([level, baseline]).to_numpy(),
    )


def abundance_table(
    counts: pd.DataFrame, hypothesis: Hypothesis, study: Adjustment, test: str, notes: list[str]
) -> pd.DataFrame:
    """One row for each state (column of `counts`). What was left out is added to `notes`."""
    if counts.shape[1] < 2:
        raise UntestableError("Abundance is a share among states, and there is only one.")
    sizes = counts.sum(axis=1).to_numpy(float)
    usable = sizes >= (_common_size(sizes) if test == "moderated" else 1)
    if not usable.all():
        notes.append(f"The abundance test leaves out {listing(counts.index[~usable])}, with too few cells.")
    design = hypothesis.design(study, usable)
    if design.is_partly_confounded:
        raise UntestableError(f"Cannot test {hypothesis.name!r}: some of its levels are confounded with other terms.")

    totals = design.total(counts.to_numpy(float)).T
    is_seen, exposures = totals.any(axis=1), totals.sum(axis=0)
    if test == "moderated":
        logits, drawn = np.zeros(counts.shape), int(sizes[usable].min())
        logits[usable] = expected_logits(np.ascontiguousarray(counts.to_numpy(float)[usable]), drawn)
        values, share = design.mean(logits).T[is_seen], (totals / exposures).mean(axis=1, keepdims=True)[is_seen]
        # Thinning equalises the means but not the noise: the delta method gives what few cells add.
        slope = drawn / (drawn * share + 0.5) + drawn / (drawn * (1 - share) + 0.5)
        sampling = slope**2 * share * (1 - share) * design.mean_variance(1 / np.maximum(sizes, 1)[:, None]).T
        found = moderated_test(values, design, precision_weights(values, sampling, design))
        found["effect"] = fold_changes(totals[is_seen], exposures, TYPICAL_DISPERSION, design)
    else:
        found = negative_binomial_test(totals[is_seen], exposures, design, is_quasi=test == "qlf")
    # A state without any cells shows no change.
    nothing = {"effect": 0 if design.n_tested == 1 else np.nan, "statistic": 0, "p": 1}
    found = found.set_axis(np.flatnonzero(is_seen)).reindex(range(len(totals))).fillna(nothing)
    columns = {
        "state": counts.columns,
        "term": hypothesis.label,
        "log2_fc": found["effect"],
        "statistic": found["statistic"],
    }
    table = with_p_values(pd.DataFrame(columns), found["p"].to_numpy(), hypothesis.is_circular)
    table = table if hypothesis.is_circular else table.drop(columns="p_descriptive")
    return table.assign(
        df=design.n_tested, mean_proportion=(totals / exposures).mean(axis=1), n_samples=design.members.nnz
    )


def _common_size(sizes: np.ndarray) -> float:
    """The fewest cells that a sample may have: half the 10th percentile, not counting near-empty samples."""
    ordinary = sizes[sizes >= np.median(sizes) / 20]
    return max(np.percentile(ordinary, 10) / 2, ordinary.min(), 1)
