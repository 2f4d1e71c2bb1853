"""Differential abundance of states: of their shares, and relative to the typical state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import Design, UntestableError, shuffles_within
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.analysis.moderated import effect_without_one, moderated_test, precision_weights
from pilot_dask.analysis.negative_binomial import negative_binomial_model
from pilot_dask.analysis.p_values import LEAST_P, benjamini_hochberg, two_sided_p, with_p_values
from pilot_dask.analysis.shares import fold_change_curves
from pilot_dask.errors import InputError, listing
from pilot_dask.kernels.thinning import expected_logits

# A sample is near-empty under this share of the median number of cells.
NEAR_EMPTY = 1 / 20
# Drawing more cells than this changes no logit that matters, and would only take longer.
MAX_DRAWN = 1_000_000
# Shares move together, so a few states can seem to vary exactly alike. Their say in each other's variance is limited.
MAX_PRIOR_DF = 8
# Of two states, neither is more typical than the other.
FEWEST_FOR_TYPICAL = 3
# The width of a 95% interval, in standard errors.
INTERVAL_WIDTH = 3.92
MODE_STEPS = 50
# Shuffles check a cohort of up to so many units, if they can give a p-value well under 0.05.
MAX_TO_SHUFFLE, COARSEST_SHUFFLED_P = 100, 0.035
# As many are made as fit in so many numbers.
FEWEST_SHUFFLES, MOST_SHUFFLES, SHUFFLED_SIZE = 199, 999, 2**18
WITHOUT_CELLS = {"low": -np.inf, "high": np.inf, "p": 1.0, "relative_p": 1.0}


@dataclass(frozen=True)
class Abundance:
    """A `table` with one row for each state, the `design` behind it, and `notes` on what was left out."""

    table: pd.DataFrame
    design: Design
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Tested:
    """The `columns` of the states that have cells; and, from a log2 fold change, the p-values against that one."""

    columns: pd.DataFrame
    p_against: Callable[[float], np.ndarray] | None = None


@dataclass(frozen=True)
class _Logits:
    """States x units: each state's logit, had every sample given only `drawn` cells, and its weight."""

    values: np.ndarray
    weights: np.ndarray
    drawn: int


def compare_abundance(counts: pd.DataFrame, hypothesis: Hypothesis, test: str = "moderated") -> Abundance:
    """Test each state of samples x states `counts`."""
    if counts.shape[1] < 2:
        raise UntestableError("Abundance is a share among states, and there is only one.")
    values = counts.to_numpy(float)
    sizes = values.sum(axis=1)
    usable = sizes >= (_fewest_cells(sizes) if test == "moderated" else 1)
    notes = []
    if not usable.all():
        notes.append(f"The abundance test leaves out {listing(counts.index[~usable])}, with too few cells.")
    design = _design(hypothesis, usable, test)

    totals = design.total(values)
    is_seen = totals.any(axis=0)
    if is_seen.sum() < 2:
        raise UntestableError("Abundance is a share among states, and the tested samples have only one.")
    if test == "moderated":
        tested = _moderated(values[:, is_seen], design)
    else:
        tested = _negative_binomial(totals[:, is_seen].T, design, is_quasi=test == "qlf")

    # A state without any cells shows no change, and could hide any.
    found = _with_relative(tested).set_axis(np.flatnonzero(is_seen)).reindex(range(counts.shape[1]))
    for name in found.columns[found.notna().any()]:
        found.loc[~is_seen, name] = WITHOUT_CELLS.get(name, 0.0)
    return Abundance(_table(found, counts.columns, totals, hypothesis, design), design, tuple(notes))


def shuffled_p(counts: pd.DataFrame, design: Design) -> float:
    """How often shuffling the samples gives some state as small an adjusted p-value. It assumes no distribution.

    NaN where the units cannot be shuffled, are too few for that to show anything, or too many to need it.
    """
    if design.random is not None or design.n_units > MAX_TO_SHUFFLE or design.smallest_p > COARSEST_SHUFFLED_P:
        return np.nan
    values = counts.to_numpy(float)
    logits = _logits(values[:, design.total(values).any(axis=0)], design)
    n_shuffles = int(np.clip(SHUFFLED_SIZE // logits.values.size, FEWEST_SHUFFLES, MOST_SHUFFLES))
    orders = np.vstack(
        [np.arange(design.n_units), shuffles_within(design.groups, n_shuffles, np.random.default_rng(0))]
    )

    # All shuffles are tested at once, as if they were further states.
    residuals = design.residuals(logits.values.T).T
    shuffled, weights = (each[:, orders].reshape(-1, design.n_units) for each in (residuals, logits.weights))
    p = moderated_test(shuffled, design, weights, max_prior_df=MAX_PRIOR_DF)["p"].to_numpy().reshape(-1, len(orders))
    least_adjusted = (np.sort(p, axis=0) / np.arange(1, len(p) + 1)[:, None]).min(axis=0)
    return float((least_adjusted <= least_adjusted[0] * (1 + 1e-9)).mean())


def _table(
    found: pd.DataFrame, states: pd.Index, totals: np.ndarray, hypothesis: Hypothesis, design: Design
) -> pd.DataFrame:
    names = pd.DataFrame({"state": states, "term": hypothesis.label})
    table = names.join(found[["log2_fc", "low", "high", "statistic"]])
    table = with_p_values(table, found["p"].to_numpy(), hypothesis.is_circular)
    if not hypothesis.is_circular:
        table = table.drop(columns="p_descriptive")
    relative_p = found["relative_p"].where(np.full(len(found), not hypothesis.is_circular))
    return table.assign(
        relative_log2_fc=found["relative_log2_fc"],
        relative_p=relative_p,
        relative_p_adj=benjamini_hochberg(relative_p),
        log2_fc_without_one=found["log2_fc_without_one"],
        df=design.n_tested,
        mean_proportion=(totals / totals.sum(axis=1, keepdims=True)).mean(axis=0),
        n_samples=design.n_samples,
        n_patients=design.n_patients,
        n_cells=totals.sum(axis=0).round().astype(np.int64),
        smallest_p=design.smallest_p,
        covariate=hypothesis.name,
        kind=hypothesis.kind,
        level=_text(hypothesis.level, table),
        reference=_text(hypothesis.reference, table),
        adjusted_for=_text(", ".join(hypothesis.adjusted_for), table),
        model=_model_of(design),
    )


def _text(value: str | None, table: pd.DataFrame) -> pd.Series:
    """A column of text that is missing where it would be empty, as it reads back from a file."""
    return pd.Series(value or np.nan, table.index, dtype=object)


def _model_of(design: Design) -> str:
    if design.random is not None:
        return "mixed"
    return "paired" if design.n_groups > 1 else "independent"


def _fewest_cells(sizes: np.ndarray) -> float:
    """The fewest cells that a sample may have: half the 10th percentile, not counting near-empty samples."""
    ordinary = sizes[sizes >= NEAR_EMPTY * np.median(sizes)]
    return max(np.percentile(ordinary, 10) / 2, ordinary.min(), 1)


def _design(hypothesis: Hypothesis, usable: np.ndarray, test: str) -> Design:
    if test != "moderated" and hypothesis.adjustment.is_random:
        raise InputError(f"--test {test} cannot fit a random intercept. Use the default test, or --subject-key.")
    design = hypothesis.design(usable) if test == "moderated" else hypothesis.exchangeable_design(usable)
    # An interaction may well lack some combinations of levels.
    if design.is_partly_confounded and hypothesis.label == hypothesis.name:
        raise UntestableError(f"Cannot test {hypothesis.name!r}: some of its levels are confounded with other terms.")
    return design


def _logits(counts: np.ndarray, design: Design) -> _Logits:
    sizes = counts.sum(axis=1)
    used = design.members.indices
    # Soft counts add up to a whole number only to within rounding.
    drawn = int(np.clip(sizes[used].min().round(6), 1, MAX_DRAWN))
    by_sample = np.zeros(counts.shape)
    by_sample[used] = expected_logits(np.ascontiguousarray(counts[used]), drawn)
    values = design.mean(by_sample).T

    # Thinning equalises the means but not the noise: the delta method gives what few cells add.
    share = (counts[used] / sizes[used, None]).mean(axis=0)[:, None]
    slope = drawn / (drawn * share + 0.5) + drawn / (drawn * (1 - share) + 0.5)
    sampling = slope**2 * share * (1 - share) * design.mean_variance(1 / np.maximum(sizes, 1)[:, None]).T
    return _Logits(values, precision_weights(values, sampling, design), drawn)


def _moderated(counts: np.ndarray, design: Design) -> _Tested:
    logits = _logits(counts, design)
    found = moderated_test(logits.values, design, logits.weights, max_prior_df=MAX_PRIOR_DF)
    if design.n_tested > 1:
        return _Tested(found[["statistic", "p"]])

    curves = fold_change_curves(counts, logits.values, logits.drawn, design)
    effect, se, df = (found[name].to_numpy() for name in ("effect", "se", "df"))
    columns = found[["statistic", "p"]].assign(
        log2_fc=curves.log2_fc(effect),
        low=curves.log2_fc(found["low"].to_numpy()),
        high=curves.log2_fc(found["high"].to_numpy()),
        log2_fc_without_one=curves.log2_fc(effect_without_one(logits.values, design)),
    )

    def p_against(log2_fc: float) -> np.ndarray:
        return two_sided_p((effect - curves.effect(log2_fc)) / np.maximum(se, 1e-100), df)

    return _Tested(columns, p_against)


def _negative_binomial(totals: np.ndarray, design: Design, is_quasi: bool) -> _Tested:
    sizes = totals.sum(axis=0)
    model = negative_binomial_model(totals, sizes, design, is_quasi)
    statistic, p = model.test()
    columns = pd.DataFrame({"statistic": statistic, "p": p})
    if design.n_tested > 1:
        return _Tested(columns)
    log2_fc = model.log2_fc()
    low, high = model.interval(log2_fc)
    without_one = effect_without_one(np.log2((totals + 0.5) / sizes), design)
    columns = columns.assign(log2_fc=log2_fc, low=low, high=high, log2_fc_without_one=without_one)
    return _Tested(columns, lambda typical: model.test(typical)[1])


def _with_relative(tested: _Tested) -> pd.DataFrame:
    """When one state expands, all others lose share. So test each change against the typical one, as LinDA does."""
    names = ["log2_fc", "low", "high", "statistic", "p", "relative_log2_fc", "relative_p", "log2_fc_without_one"]
    columns = tested.columns.reindex(columns=names)
    if tested.p_against is None or len(columns) < FEWEST_FOR_TYPICAL:
        return columns
    errors = (columns["high"] - columns["low"]).to_numpy() / INTERVAL_WIDTH
    typical = _mode(columns["log2_fc"].to_numpy(), errors)
    p = np.maximum(tested.p_against(typical), LEAST_P)
    return columns.assign(relative_log2_fc=columns["log2_fc"] - typical, relative_p=p)


def _mode(values: np.ndarray, errors: np.ndarray) -> float:
    """The peak of a kernel density in which a value with a larger error is spread more widely."""
    errors = errors.clip(1e-9, 1e9)
    # Silverman's rule, but never finer than the values are known.
    spread = np.median(np.abs(values - np.median(values))) / special.ndtri(0.75)
    bandwidth = max(0.9 * spread * len(values) ** -0.2, np.median(errors))
    widths = np.hypot(bandwidth, errors)

    def heights(at: np.ndarray | float) -> np.ndarray:
        return np.exp(-0.5 * ((values - at) / widths) ** 2) / widths

    peak = values[heights(values[:, None]).sum(axis=1).argmax()]
    for _ in range(MODE_STEPS):
        peak = np.average(values, weights=heights(peak) / widths**2)
    return float(peak)
