"""Is there a gap between groups of samples, deeper than one continuous cloud would show?

Any clustering cuts a continuum into tidy pieces, so tidiness proves nothing. What a continuum lacks is a thinly
populated stretch between two crowded ones. Its depth is compared with what the same search finds in clouds of the
cohort's own shape, as in SigClust (Liu et al. 2008). Those clouds are evenly filled rather than Gaussian: of all
clouds with one peak, flat ones show the deepest gaps by chance, and a steady gradient of disease is flat.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.cluster import hierarchy

# A group needs this many patients, and this share of the cohort's.
FEWEST_PATIENTS = 3
SMALLEST_SHARE = 0.02
# A gap is at most half as crowded as either side. Milder dips come from a cloud's curvature, too.
DEEPEST_DIP = 0.5
# The search looks at this many of the topmost splits, in this many principal coordinates.
N_SPLITS = 7
N_AXES = 10
# Half the usual level: a curved or lumpy continuum shows somewhat deeper gaps than the straight null clouds.
LEVEL = 0.025
N_NULL_CLOUDS = 199
# Once this many null clouds have shown a gap as deep, more would not change the verdict (Besag and Clifford 1991).
ENOUGH_DEEPER = 15
# Spacings under this share of the range are ties, which must not count as infinitely crowded.
TIED = 1e-4


@dataclass(frozen=True)
class GapTest:
    """`p` is that of the cohort's deepest gap. A gap beyond `threshold` is significant."""

    p: float
    threshold: float


@dataclass(frozen=True)
class Scatter:
    """Samples in their leading principal coordinates, with their patients numbered from 0."""

    points: np.ndarray
    patients: np.ndarray

    def is_group(self, rows: np.ndarray) -> bool:
        fewest = max(FEWEST_PATIENTS, SMALLEST_SHARE * (self.patients.max() + 1))
        return np.count_nonzero(np.bincount(self.patients[rows])) >= fewest

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        """The evidence for a gap between two sets of samples, on the line through their centres."""
        if not (self.is_group(first) and self.is_group(second)):
            return 0.0
        direction = self.points[second].mean(axis=0) - self.points[first].mean(axis=0)
        positions = self.points @ direction
        return gap_evidence(self._by_patient(positions, first), self._by_patient(positions, second))

    def _by_patient(self, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A patient's samples crowd together anyway, so within a group they count once."""
        sizes = np.bincount(self.patients[rows])
        sums = np.bincount(self.patients[rows], positions[rows])
        return sums[sizes > 0] / sizes[sizes > 0]

    def deepest_gap(self) -> float:
        """Over the topmost splits of Ward's clustering, which is quick enough to repeat on every null cloud."""
        n = len(self.points)
        merges = hierarchy.linkage(self.points, "ward")[:, :2].astype(int).tolist()
        members = [[at] for at in range(n)]
        for left, right in merges:
            members.append(members[left] + members[right])
        return max(self.gap(np.array(members[left]), np.array(members[right])) for left, right in merges[-N_SPLITS:])

    def patient_shares(self) -> np.ndarray:
        """For each axis, the share of the variance that the samples of a patient have in common."""
        sizes = np.bincount(self.patients)
        if sizes.max() == 1:
            return np.zeros(self.points.shape[1])
        means = np.column_stack([np.bincount(self.patients, axis) / sizes for axis in self.points.T])
        within = ((self.points - means[self.patients]) ** 2).sum(axis=0) / (len(self.points) - len(sizes))
        total = self.points.var(axis=0, ddof=1)
        return 1 - np.divide(within, total, out=np.ones(len(total)), where=total > 0).clip(0, 1)


def compare_with_one_cloud(scatter: Scatter, rng: np.random.Generator) -> GapTest:
    observed = scatter.deepest_gap()
    if observed == 0:
        return GapTest(1.0, np.inf)
    spreads = scatter.points.std(axis=0)
    shared = scatter.patient_shares()
    null = []
    n_deeper = 0
    while len(null) < N_NULL_CLOUDS:
        null.append(_even_cloud(spreads, shared, scatter.patients, rng).deepest_gap())
        if null[-1] >= observed:
            n_deeper += 1
        if n_deeper == ENOUGH_DEEPER:
            return GapTest(n_deeper / len(null), np.inf)
    threshold = np.quantile(null, 1 - LEVEL, method="higher")
    return GapTest((n_deeper + 1) / (N_NULL_CLOUDS + 1), float(threshold))


def _even_cloud(spreads: np.ndarray, shared: np.ndarray, patients: np.ndarray, rng: np.random.Generator) -> Scatter:
    """Uniform along each axis, in proportion to its spread, with a patient's samples as alike as they really are."""
    of_patient = rng.standard_normal((patients.max() + 1, len(spreads)))[patients]
    of_sample = rng.standard_normal((len(patients), len(spreads)))
    normal = np.sqrt(shared) * of_patient + np.sqrt(1 - shared) * of_sample
    return Scatter(special.ndtr(normal) * spreads, patients)


def gap_evidence(lower: np.ndarray, upper: np.ndarray) -> float:
    """The log likelihood ratio that some stretch between two groups' medians is emptier than both its sides.

    Among evenly spread points the spacings between neighbours are exponential, with one rate. A stretch is compared
    with each side, out to that group's far quartile, and the side that differs less decides.
    """
    values = np.sort(np.concatenate([lower, upper]))
    last = len(values) - 1
    extent = values[last] - values[0]
    if extent == 0:
        return 0.0
    values = values / extent + TIED * np.arange(last + 1) / last
    left_end = len(lower) // 4
    right_end = last - len(upper) // 4
    left_median = len(lower) // 2
    right_median = last - len(upper) // 2

    # Stretches of 1, 2, 4... spacings, starting everywhere between the medians.
    widths = 2 ** np.arange((right_median - left_median).bit_length())
    starts = np.arange(left_median, right_median)[:, None]
    stops = np.minimum(starts + widths, right_median)
    n_inside = stops - starts
    inside = values[stops] - values[starts]
    left = _emptier(n_inside, inside, starts - left_end, values[starts] - values[left_end])
    right = _emptier(n_inside, inside, right_end - stops, values[right_end] - values[stops])
    return float(np.minimum(left, right).max())


def _emptier(n_inside: np.ndarray, inside: np.ndarray, n_beside: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of two rates against one, from the number of spacings and their total length."""
    spacing_inside = inside / n_inside
    spacing_beside = beside / n_beside
    pooled = (inside + beside) / (n_inside + n_beside)
    ratio = n_inside * np.log(pooled / spacing_inside) + n_beside * np.log(pooled / spacing_beside)
    return np.where(spacing_beside <= DEEPEST_DIP * spacing_inside, ratio, 0)
