"""Whether two states are neighbours more or less often, beyond what their abundance and the images explain.

A pair's value in a sample is the log of its observed over its expected contacts. In tissue with any structure that
still follows how common the two states are, and how many cells an image has. So wherever one of those three goes with
the tested term, the pair's test adjusts for it. That is not enough for the images' size: to crop or thin an image
changes its values by more than patients with small images show. So there a change must also exceed what size can do.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.analysis.moderated import effect_without_one, moderated_test, precision_weights
from pilot_dask.analysis.p_values import with_p_values
from pilot_dask.cells.surroundings import HALF, usual_ratios
from pilot_dask.schema import ALPHA

# A sample tells of a pair if, at the cohort's usual ratio, it would have this many contacts.
FEWEST_CONTACTS = 5
# A covariate goes with the tested term under this p-value. To adjust in vain costs little.
GOES_WITH = 0.1
# In lung and breast tumours, half the cells change a pair's log2 ratio by up to about this share of its usual size.
PER_HALVING = 0.5
EFFECT_COLUMNS = ["log2_fc", "low", "high", "statistic", "p", "log2_fc_without_one", "n_samples", "n_patients"]


@dataclass(frozen=True)
class Contacts:
    """`observed` and `expected` are samples x pairs; a pair is the states `first[i]` and `second[i]`.

    `counts` are samples x states of the cells that have neighbours, and `image_sizes` the mean size of their images.
    """

    observed: np.ndarray
    expected: np.ndarray
    first: np.ndarray
    second: np.ndarray
    counts: pd.DataFrame
    image_sizes: np.ndarray

    @property
    def usual(self) -> np.ndarray:
        """The contacts that each sample would have at the cohort's ratio of observed to expected."""
        return self.expected * usual_ratios(self.observed, self.expected)

    @property
    def log2_ratios(self) -> np.ndarray:
        """NaN where a sample has too few cells of the pair."""
        # A pair that avoids each other has few contacts, however many it might have.
        is_told = np.maximum(self.usual, self.expected / FEWEST_CONTACTS) >= FEWEST_CONTACTS
        return np.log2((self.observed + HALF) / np.where(is_told, self.expected, np.nan))

    def pairs(self) -> pd.DataFrame:
        states = self.counts.columns
        return pd.DataFrame({"state": states[self.first], "neighbour": states[self.second]})


def compare_contacts(contacts: Contacts, hypothesis: Hypothesis) -> pd.DataFrame:
    """One row for each pair that enough samples have."""
    counts = contacts.counts.to_numpy(float)
    has_cells = counts.any(axis=1)
    shares = (counts + HALF) / (counts.sum(axis=1, keepdims=True) + 1)
    # One for each state, and last that of the images.
    covariates = np.log(np.column_stack([shares / (1 - shares), np.maximum(contacts.image_sizes, 1)]))
    goes_with = np.zeros(covariates.shape[1], bool)
    with suppress(UntestableError):
        design = hypothesis.design(has_cells)
        goes_with = moderated_test(design.mean(covariates).T, design)["p"].to_numpy() < GOES_WITH

    ratios, usual = contacts.log2_ratios, contacts.usual
    log_sizes = covariates[:, -1]
    size_goes_with = goes_with[-1]
    rows: dict[int, pd.Series] = {}
    for pair, states in enumerate(zip(contacts.first, contacts.second)):
        held = [at for at in sorted(set(states)) if goes_with[at]]
        adjusted = hypothesis.holding(pd.DataFrame(covariates[:, held]))
        with suppress(UntestableError):
            # A pair that only the adjustment makes untestable keeps its row, without values.
            hypothesis.design(np.isfinite(ratios[:, pair]))
            rows[pair] = pd.Series(np.nan, EFFECT_COLUMNS)
            if size_goes_with:
                rows[pair] = _test_beyond_size(ratios[:, pair], usual[:, pair], adjusted, log_sizes)
            else:
                rows[pair] = _test(ratios[:, pair], usual[:, pair], adjusted)
    found = pd.DataFrame(list(rows.values()), list(rows), EFFECT_COLUMNS, dtype=float)
    if not hypothesis.has_effect:
        # Where only two of the levels have a pair, its joint test gives an effect that the term does not name.
        found[["log2_fc", "low", "high", "log2_fc_without_one"]] = np.nan
    table = contacts.pairs().assign(term=hypothesis.label).join(found, how="inner")
    return with_p_values(table, table["p"].to_numpy()).drop(columns="p_descriptive")


def _test_beyond_size(
    ratios: np.ndarray, usual: np.ndarray, hypothesis: Hypothesis, log_sizes: np.ndarray
) -> pd.Series:
    """Adjusted for size; and a significant p-value is the largest that any plausible slope on size leaves."""
    from scipy.optimize import minimize_scalar

    row = _test(ratios, usual, hypothesis.holding(pd.DataFrame({"size": log_sizes})))
    if row["p"] < ALPHA:
        steepest = PER_HALVING * np.sqrt(np.nanmean(ratios**2)) / np.log(2)

        def evidence(slope: float) -> float:
            return -np.log(_test(ratios - slope * steepest * log_sizes, usual, hypothesis)["p"] + 1e-300)

        weakest = minimize_scalar(evidence, bounds=(-1, 1), method="bounded", options={"xatol": 0.02})
        row["p"] = max(row["p"], np.exp(-weakest.fun))
    return row


def _test(ratios: np.ndarray, usual: np.ndarray, hypothesis: Hypothesis) -> pd.Series:
    design = hypothesis.design(np.isfinite(ratios))
    values = design.mean(np.nan_to_num(ratios)[:, None]).T
    sampling = design.mean_variance(1 / (usual[:, None] + HALF)).T / np.log(2) ** 2
    test = moderated_test(values, design, precision_weights(values, sampling, design)).iloc[0]
    without_one = effect_without_one(values, design)[0] if design.n_tested == 1 else np.nan
    tested = test[["effect", "low", "high", "statistic", "p"]]
    return pd.Series([*tested, without_one, design.n_samples, design.n_patients], EFFECT_COLUMNS)
