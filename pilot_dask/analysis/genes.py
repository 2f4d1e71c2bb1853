"""Every test of one state's genes, from its profile."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.analysis.abundance import Hypothesis
from pilot_dask.analysis.design import Adjustment, UntestableError, with_p_values
from pilot_dask.analysis.expression import effective_sizes, trend_test, voom_test, without_depth_bias
from pilot_dask.analysis.moderated import precision_weights
from pilot_dask.analysis.trends import top_points, trend_design, trend_statistics, trends_of_means
from pilot_dask.cells.profiles import Profile

# A pseudobulk of fewer cells is mostly zeros, whose logarithm depends on the library size alone.
FEWEST_CELLS = 10
# For the same reason a gene must reach this mean count in the smaller libraries.
FEWEST_COUNTS = 2.0
# The effective library sizes of each set of units, which most contrasts share.
Libraries = dict[tuple[bytes, bytes], np.ndarray]


@dataclass(frozen=True)
class GeneStudy:
    """`scale` says what the values are: `counts`, `logs`, `linear` (positive) or `signed`."""

    ids: pd.Index
    pseudotime: pd.Series | None
    study: Adjustment
    contrasts: Sequence[Hypothesis]
    scale: str


def analyse_state(
    profile: Profile, state: str, is_all: bool, about: GeneStudy
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Tables whose `feature` is still a column number; and what could not be tested."""
    tables, skipped, names = {}, [], {"state": state, "feature": profile.genes}
    if not len(profile.genes):
        return {}, ["genes"]
    if about.pseudotime is not None:
        try:
            trends = trends_of_means(profile.means, profile.sizes, profile.spread, about.pseudotime, about.study)
            tables["gene_trends"] = trends.assign(**names)
            tables["gene_trend_points"] = top_points(tables["gene_trends"], profile.means, profile.sizes, about.ids)
            if profile.others is not None:
                found = specificity(profile, profile.others, about.pseudotime, about.study)
                tables["gene_specificity"] = pd.DataFrame(names).join(found)
        except UntestableError:
            skipped.append("trends")

    contrasts, libraries = [], Libraries()
    # A sum over all cells would only repeat the changes in proportions.
    for hypothesis in [] if is_all else about.contrasts:
        try:
            contrasts.append(_contrast(profile, hypothesis, about.study, state, about.scale, libraries))
        except UntestableError:
            skipped.append(hypothesis.label)
    if profile.peers is not None:
        with suppress(UntestableError):
            contrasts.append(_against_peers(profile, profile.peers, state, about))
    if contrasts:
        tables["differential_expression"] = pd.concat(contrasts)
    return tables, skipped


def specificity(own: Profile, others: Profile, pseudotime: pd.Series, study: Adjustment) -> pd.DataFrame:
    """The Wald test, as an F, that the difference between a state and the other cells of its sample has a trend."""
    design = trend_design(pseudotime, study, (own.sizes > 0) & (others.sizes > 0))
    noise = sum(each.spread / np.maximum(each.sizes, 1)[:, None] for each in (own, others))
    return trend_statistics(own.means - others.means, np.asarray(noise), design)


def _is_large(profile: Profile) -> np.ndarray:
    return profile.sizes >= (1 if profile.counts is None else FEWEST_CELLS)


def _contrast(
    profile: Profile, hypothesis: Hypothesis, study: Adjustment, state: str, scale: str, libraries: Libraries
) -> pd.DataFrame:
    design = hypothesis.design(study, _is_large(profile))
    genes, more = profile.genes, {}
    if profile.counts is None:
        means = design.mean(profile.means).T
        sampling = design.mean_variance(profile.spread / np.maximum(profile.sizes, 1)[:, None]).T
        found = trend_test(means, design, precision_weights(means, sampling, design))
        more, effect = {"difference": found["effect"].to_numpy()}, found["effect"].to_numpy()
        if scale == "linear":
            is_baseline = (hypothesis.tested == 0).all(axis=1) & (hypothesis.held == 0).all(axis=1)
            level = profile.means[is_baseline.to_numpy() & (profile.sizes > 0)].mean(axis=0)
            least = 1e-3 * means.mean(axis=1) + 1e-300
            effect = np.log2(np.maximum(level + effect, least) / np.maximum(level, least))
        found = found.assign(effect=effect / np.log(2) if scale == "logs" else effect)
    else:
        counts = design.total(profile.counts).T
        if not counts.any():
            raise UntestableError("There are no counts.")
        units = design.members.indices.tobytes(), design.members.indptr.tobytes()
        if units not in libraries:
            libraries[units] = effective_sizes(counts)
        sizes = libraries[units]
        is_kept = counts.sum(axis=1) / sizes.sum() * np.quantile(sizes, 0.1) >= FEWEST_COUNTS
        if not is_kept.any():
            raise UntestableError("There are too few counts.")
        # The faint genes still show how the variance rises at low counts.
        found, genes = voom_test(counts, design, without_depth_bias(sizes, counts[is_kept]))[is_kept], genes[is_kept]
    columns = {
        "state": state,
        "contrast": hypothesis.label,
        "feature": genes,
        "log2_fc": found["effect"],
        "t": found["statistic"],
    }
    return with_p_values(pd.DataFrame(columns), found["p"].to_numpy(), hypothesis.is_circular).assign(**more)


def _against_peers(own: Profile, peers: Profile, state: str, about: GeneStudy) -> pd.DataFrame:
    """Paired by sample, or by patient. The clusters were learnt from expression, so this only describes them."""
    n = len(own.sizes)
    counts = None if own.counts is None or peers.counts is None else np.vstack([own.counts, peers.counts])
    both = Profile(
        own.genes, np.append(own.sizes, peers.sizes), np.vstack([own.means, peers.means]), own.spread, counts
    )
    pairs = np.arange(n) if about.study.subjects is None else about.study.subjects.array.codes
    paired = Adjustment(pd.DataFrame(index=range(2 * n)), pd.Series(pd.Categorical(np.tile(pairs, 2)), name="sample"))
    is_own = pd.DataFrame(np.repeat([1.0, 0.0], n))
    label, is_pair = f"state: {state} vs its unchanged peers", np.tile(_is_large(own) & _is_large(peers), 2)
    hypothesis = Hypothesis("state", label, is_own, is_own[[]], is_pair, True)
    return _contrast(both, hypothesis, paired, state, about.scale, {})
