"""From the samples' soft counts at landmarks to regions of cells that become more or less common.

Each landmark is tested as a state is. Neighbours that change alike are then joined, and the false discovery rate is
held over those regions: beside one large true region, the few false landmarks would each be a region of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from pilot_dask.analysis.abundance import compare_abundance
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.cells.outlines import NO_REGION
from pilot_dask.schema import ALPHA

# Landmarks are neighbours when their cells' shares have at least this cosine.
LEAST_OVERLAP = 0.05
# A landmark is evidence only if its cells come, in effect, from this many patients; or from most, in a tiny cohort.
FEWEST_PATIENTS = 3.0
SHARE_OF_FEW_PATIENTS = 0.5
# A hit's neighbours join its region at this unadjusted p-value.
JOINING_P = 0.05
EFFECT_COLUMNS = ["term", "log2_fc", "low", "high", "log2_fc_without_one", "n_samples", "n_patients", "p"]


@dataclass(frozen=True)
class LandmarkTests:
    """Landmarks x hypotheses. `change` is relative to the typical landmark's, and NaN in a joint test.

    Where a landmark is no evidence, `p` is 1.
    """

    change: np.ndarray
    p: np.ndarray


@dataclass(frozen=True)
class Regions:
    """Each landmark's region, the strongest first; and regions x hypotheses of p-values."""

    of_landmark: np.ndarray
    p: np.ndarray
    p_adj: np.ndarray


def landmark_tests(counts: pd.DataFrame, hypotheses: Sequence[Hypothesis]) -> LandmarkTests:
    changes, p_values = [], []
    for hypothesis in hypotheses:
        compared = compare_abundance(counts, hypothesis)
        table = compared.table
        p = table["relative_p"].fillna(table["p"]).to_numpy()
        by_patient = pd.DataFrame(compared.design.total(counts.to_numpy())).groupby(compared.design.patients).sum()
        changes.append(table["relative_log2_fc"].to_numpy())
        p_values.append(np.where(_is_shared(by_patient.to_numpy()), p, 1.0))
    return LandmarkTests(np.column_stack(changes), np.column_stack(p_values))


def find_regions(tests: LandmarkTests, shared: np.ndarray) -> Regions:
    """`shared` are landmarks x landmarks of the cells that they have in common."""
    lengths = np.sqrt(np.maximum(shared.diagonal(), 1e-300))
    candidates = _candidates(tests, shared / lengths / lengths[:, None])
    n_tests = tests.p.size
    members = [candidates == each for each in np.unique(candidates[candidates != NO_REGION])]
    members.sort(key=lambda is_member: _simes(tests.p[is_member], n_tests))

    # Benjamini and Hochberg's rule, in which each stronger region counts as one discovery.
    adjusted = np.array([_simes(tests.p[each], n_tests, n_stronger) for n_stronger, each in enumerate(members)])
    n_found = np.flatnonzero(adjusted < ALPHA).max(initial=-1) + 1
    of_landmark = np.full(len(candidates), NO_REGION)
    p = np.empty((n_found, tests.p.shape[1]))
    p_adj = np.empty(p.shape)
    for region, is_member in enumerate(members[:n_found]):
        of_landmark[is_member] = region
        p[region] = tests.p[is_member].min(axis=0)
        p_adj[region] = [_simes(column, n_tests, n_found - 1) for column in tests.p[is_member].T]
        # Its hypotheses together may be surer than any one of them.
        best = p_adj[region].argmin()
        p_adj[region, best] = min(p_adj[region, best], adjusted[region:n_found].min())
    return Regions(of_landmark, p, p_adj)


def region_effects(counts: pd.DataFrame, regions: Regions, hypotheses: Sequence[Hypothesis]) -> pd.DataFrame:
    """A row for each `region` and hypothesis. `counts` are samples x regions of outlined cells, and then the rest.

    The cells were outlined by these very changes, so their own test would be too sure. It must only agree: each
    p-value is the larger of its and the landmarks'.
    """
    n_regions = len(regions.p)
    if (counts.sum() > 0).sum() < 2:
        return pd.DataFrame(columns=["region", *EFFECT_COLUMNS, "p_adj"], dtype=float).astype({"region": int})
    rows = []
    for at, hypothesis in enumerate(hypotheses):
        own = compare_abundance(counts, hypothesis).table[EFFECT_COLUMNS].iloc[:n_regions]
        p_values = {"p": np.maximum(own["p"], regions.p[:, at]), "p_adj": np.maximum(own["p"], regions.p_adj[:, at])}
        rows.append(own.assign(**p_values, region=np.arange(n_regions)))
    return pd.concat(rows).sort_values("region", kind="stable", ignore_index=True)


def _is_shared(by_patient: np.ndarray) -> np.ndarray:
    """Whether each landmark's cells come from enough patients, by the inverse of Simpson's index of their shares."""
    shares = by_patient / np.maximum(by_patient.sum(axis=1, keepdims=True), 1e-300)
    n_effective = shares.sum(axis=0) ** 2 / np.maximum((shares**2).sum(axis=0), 1e-300)
    return n_effective >= min(FEWEST_PATIENTS, SHARE_OF_FEW_PATIENTS * len(by_patient))


def _candidates(tests: LandmarkTests, overlaps: np.ndarray) -> np.ndarray:
    """Each landmark's group of neighbours that all seem to change, and in the same way."""
    seems_to_change = tests.p.min(axis=1) < JOINING_P / tests.p.shape[1]
    change = np.nan_to_num(tests.change)
    is_joined = (overlaps >= LEAST_OVERLAP) & (change @ change.T >= 0) & np.outer(seems_to_change, seems_to_change)
    groups = csgraph.connected_components(is_joined, directed=False)[1]
    return np.where(seems_to_change, groups, NO_REGION)


def _simes(p: np.ndarray, n_tests: int, n_other_discoveries: int = 0) -> float:
    """Simes's p-value of a region's tests, corrected for all that were made."""
    ranks = np.arange(1, p.size + 1) + n_other_discoveries
    return min(float((np.sort(p, axis=None) * n_tests / ranks).min()), 1.0)
