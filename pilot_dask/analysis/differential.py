"""Differential expression in one pool of cells, with samples or patients as the replicates."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import Design, UntestableError
from pilot_dask.analysis.expression import effective_sizes, linearised_logs, trend_test, voom, without_depth_bias
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.analysis.moderated import effect_without_one, linear_fit, moderated_test, precision_weights
from pilot_dask.analysis.p_values import two_sided_p
from pilot_dask.analysis.pseudobulk import has_enough_counts, require_cells, usable_samples
from pilot_dask.cells.profiles import Profile, Reading
from pilot_dask.schema import ALPHA

PEERS = "its unchanged peers"


@dataclass(frozen=True)
class _Prepared:
    """The `genes` that can be tested; their `values` in each unit, in log2 or as they are; and the values' weights."""

    genes: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None


class Contrasts:
    """Tests hypotheses on one profile. Those of one term on the same units share their normalisation."""

    def __init__(self, profile: Profile, reading: Reading) -> None:
        self.profile = profile
        self.reading = reading
        self._prepared: dict[tuple[str, bytes], _Prepared] = {}
        self._sizes: dict[bytes, np.ndarray] = {}

    def test(self, hypothesis: Hypothesis) -> pd.DataFrame:
        """A row for each gene, whose `feature` is its column. `p` is not yet adjusted."""
        design = hypothesis.design(usable_samples(self.profile, self.reading))
        taking_part = design.is_member
        if hypothesis.compared is not None:
            taking_part &= hypothesis.compared
        n_cells = require_cells(self.profile, taking_part)
        if hypothesis.has_effect and _rests_on_one_patient(design):
            raise UntestableError("One side of the comparison is a single patient.")

        key = hypothesis.name, _units_of(design)
        if key not in self._prepared:
            self._prepared[key] = self._counts(design) if self.reading.is_tallied else self._means(design)
        prepared = self._prepared[key]
        test = moderated_test if self.reading.is_tallied else trend_test
        found = test(prepared.values, design, prepared.weights)

        table = pd.DataFrame(
            {
                "contrast": hypothesis.label,
                "feature": prepared.genes,
                "log2_fc": found["effect"],
                "low": found["low"],
                "high": found["high"],
                "t": found["statistic"],
                "p": found["p"],
                "is_circular": hypothesis.is_circular,
                "p_without_one": _p_without_one(found, prepared.values, design),
                "n_patients": _count_patients(hypothesis, taking_part),
                "n_cells": n_cells,
            }
        )
        if not self.reading.is_tallied:
            table["difference"] = trend_test(design.mean(self.profile.means).T, design, prepared.weights)["effect"]
        return table

    def _counts(self, design: Design) -> _Prepared:
        counts = design.total(self.profile.sums).T
        if not counts.any():
            raise UntestableError("There are no counts.")
        if self.reading.is_relative:
            if _units_of(design) not in self._sizes:
                self._sizes[_units_of(design)] = effective_sizes(counts)
            sizes = self._sizes[_units_of(design)]
        else:
            exposure = design.total(self.profile.exposure)
            sizes = exposure * counts.sum() / exposure.sum()
        is_kept = has_enough_counts(counts.T, sizes)
        if not is_kept.any():
            raise UntestableError("There are too few counts.")
        if self.reading.is_relative:
            sizes = without_depth_bias(sizes, counts[is_kept])
        # The faint genes are fitted too: they show how the variance rises at low counts.
        values, weights = voom(counts, design, sizes)
        return _Prepared(self.profile.genes[is_kept], values[is_kept], None if weights is None else weights[is_kept])

    def _means(self, design: Design) -> _Prepared:
        values = design.mean(self.profile.means).T
        noise = design.mean_variance(self.profile.noise).T
        if self.reading.scale == "linear":
            noise = noise / np.maximum(np.log(2) * values.mean(axis=1, keepdims=True), 1e-100) ** 2
            values = linearised_logs(values, design) / np.log(2)
        return _Prepared(self.profile.genes, values, precision_weights(values, noise, design))


def against_peers(own: Profile, state: str, subjects: pd.Series | None, reading: Reading) -> pd.DataFrame:
    """Paired by sample, or by patient. The clusters were learnt from expression, so this only describes them."""
    peers = own.peers
    assert peers is not None
    both = replace(
        own,
        sizes=np.append(own.sizes, peers.sizes),
        sums=np.vstack([own.sums, peers.sums]),
        exposure=np.append(own.exposure, peers.exposure),
    )
    n_samples = len(own.sizes)
    pairs = np.arange(n_samples) if subjects is None else subjects.array.codes
    is_own = pd.DataFrame(np.repeat([1.0, 0.0], n_samples))
    paired = Adjustment(is_own[[]], pd.Series(pd.Categorical(np.tile(pairs, 2)), name="sample"))
    is_pair = np.tile(usable_samples(own, reading) & usable_samples(peers, reading), 2)
    label = f"state: {state} vs {PEERS}"
    hypothesis = Hypothesis("state", label, "contrast", is_own, is_own[[]], paired, is_pair, is_circular=True)
    return Contrasts(both, reading).test(hypothesis)


def _p_without_one(found: pd.DataFrame, values: np.ndarray, design: Design) -> np.ndarray:
    """Each p-value, once the effect has lost what its most influential patient adds. Its error stays as it is.

    It is 1 for a gene that is not even significant by itself.
    """
    if design.n_tested > 1:
        return np.full(len(found), np.nan)
    p = np.ones(len(found))
    is_low = found["p"].to_numpy() < ALPHA
    if is_low.any():
        effect, statistic, df = found.loc[is_low, ["effect", "statistic", "df"]].to_numpy().T
        added = linear_fit(values[is_low], design).effect - effect_without_one(values[is_low], design)
        share_left = (1 - added / effect).clip(0, 1)
        p[is_low] = two_sided_p(statistic * share_left, df)
    return p


def _units_of(design: Design) -> bytes:
    return design.members.indptr.tobytes() + design.members.indices.tobytes()


def _rests_on_one_patient(design: Design) -> bool:
    """Whether there is a patient without whom the effect could not be estimated at all."""
    return design.n_patients < 2 or not effect_without_one(design.tested.T, design).any()


def _count_patients(hypothesis: Hypothesis, taking_part: np.ndarray) -> int:
    subjects = hypothesis.adjustment.subjects
    return int(taking_part.sum() if subjects is None else subjects[taking_part].nunique())
