"""Is there a gap between groups of samples, deeper than one continuous cloud would show?

Any clustering cuts a continuum into tidy pieces, so tidiness proves nothing. What a continuum lacks is a thinly
populated stretch between two crowded ones. Its depth is compared with what the same search finds in clouds of the
cohort's own shape, as in SigClust (Liu et al. 2008). Those clouds are evenly filled rather than Gaussian: of all
clouds with one peak, flat ones show the deepest gaps by chance, and a steady gradient of disease is flat.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.cluster import hierarchy

from pilot_dask.analysis.design import standardised
from pilot_dask.analysis.distances import correlation

# A group needs this many patients, and this share of the cohort's.
FEWEST_PATIENTS = 3
SMALLEST_SHARE = 0.02
# A gap is at most a third as crowded as either side. Milder dips come from a cloud's curvature, too.
DEEPEST_DIP = 1 / 3
# The search looks at this many of the topmost splits, in this many principal coordinates.
N_SPLITS = 7
N_AXES = 10
# Half the usual level, as no real continuum is quite as smooth as the null clouds.
LEVEL = 0.025
# Small groups cannot give much evidence. In a cohort known to have groups, two also count as parted at this milder
# level, if their centres lie this many of their standard deviations, added up, apart. A cut continuum has under 2.
MILD_LEVEL = 0.5
FAR_APART = 3.0
N_NULL_CLOUDS = 199
# Once this many null clouds have shown a gap as deep, more would not change the verdict (Besag and Clifford 1991).
ENOUGH_DEEPER = 15
# Spacings under this share of the range are ties, which must not count as infinitely crowded.
TIED = 1e-4
# An arc of no angle at all would have no extent.
LEAST_BEND = 0.01
# A half circle's standard deviation across, over that along.
HALF_CIRCLE_WIDTH = 0.435


@dataclass(frozen=True)
class GapTest:
    """`p` is that of the cohort's deepest gap. The limits are the evidence that a gap needs at either level."""

    p: float
    limit: float = np.inf
    mild_limit: float = np.inf


@dataclass(frozen=True)
class Scatter:
    """Samples in their leading principal coordinates, with their patients numbered from 0."""

    points: np.ndarray
    patients: np.ndarray

    def is_group(self, rows: np.ndarray) -> bool:
        fewest = max(FEWEST_PATIENTS, SMALLEST_SHARE * (self.patients.max() + 1))
        return bool(np.count_nonzero(np.bincount(self.patients[rows])) >= fewest)

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        """The evidence for a gap between two sets of samples."""
        if not (self.is_group(first) and self.is_group(second)):
            return 0.0
        return gap_evidence(*self._along_centres(first, second))

    def are_parted(self, first: np.ndarray, second: np.ndarray, test: GapTest) -> bool:
        evidence = self.gap(first, second)
        lower, upper = self._along_centres(first, second)
        are_far_apart = upper.mean() - lower.mean() > FAR_APART * (lower.std() + upper.std())
        return bool(evidence > (test.mild_limit if are_far_apart else test.limit))

    def sides_of_gap(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both sets, with any sample that lies across the empty stretch between them given to the other."""
        positions = self._positions(first, second)
        both = np.concatenate([first, second])
        both = both[np.argsort(positions[both], kind="stable")]
        start, stop = len(first) // 2, len(both) - len(second) // 2
        if stop - start < 2:
            return first, second
        cut = start + 1 + np.diff(positions[both[start:stop]]).argmax()
        sides = both[:cut], both[cut:]
        is_tighter = self._squares_within(*sides) < self._squares_within(first, second)
        return sides if is_tighter and self.gap(*sides) > 0 else (first, second)

    def _squares_within(self, *groups: np.ndarray) -> float:
        return sum(len(rows) * float(self.points[rows].var(axis=0).sum()) for rows in groups)

    def _positions(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of all samples, on the line through the centres of both sets."""
        return self.points @ (self.points[second].mean(axis=0) - self.points[first].mean(axis=0))

    def _along_centres(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = self._positions(first, second)
        return self._by_patient(positions, first), self._by_patient(positions, second)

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


@dataclass(frozen=True)
class EvenCloud:
    """One evenly filled cloud, of a cohort's shape.

    Attributes
    ----------
    spreads
        The standard deviation along each axis.
    shared
        For each axis, the share of the variance that the samples of a patient have in common.
    bend
        The share of the second axis that is a parabola in the first: 0 for a straight cloud, 1 for a half circle.
    """

    patients: np.ndarray
    spreads: np.ndarray
    shared: np.ndarray
    bend: float

    @classmethod
    def like(cls, scatter: Scatter) -> Self:
        first, second = scatter.points.T[:2]
        square = first**2
        curved = square - first * (first @ square) / (first @ first)
        bend = min(correlation(curved, second) ** 2, 1)
        return cls(scatter.patients, scatter.points.std(axis=0), _patient_shares(scatter), bend)

    def draw(self, rng: np.random.Generator) -> Scatter:
        of_patient = rng.standard_normal((self.patients.max() + 1, len(self.spreads)))[self.patients]
        of_sample = rng.standard_normal(of_patient.shape)
        even = special.ndtr(np.sqrt(self.shared) * of_patient + np.sqrt(1 - self.shared) * of_sample)
        # A cloud that is narrower than a half circle cannot turn as far as one.
        width = min(self.spreads[1] / self.spreads[0] / HALF_CIRCLE_WIDTH, 1)
        angles = max(np.sqrt(self.bend) * width, LEAST_BEND) * np.pi * (even[:, 0] - 0.5)
        arc = standardised(np.column_stack([np.sin(angles), np.cos(angles)]))
        points = standardised(even)
        points[:, 0] = arc[:, 0]
        points[:, 1] = np.sqrt(self.bend) * arc[:, 1] + np.sqrt(1 - self.bend) * points[:, 1]
        return Scatter(points * self.spreads, self.patients)


def _patient_shares(scatter: Scatter) -> np.ndarray:
    points, patients = scatter.points, scatter.patients
    sizes = np.bincount(patients)
    if sizes.max() == 1:
        return np.zeros(points.shape[1])
    means = np.column_stack([np.bincount(patients, axis) / sizes for axis in points.T])
    within = ((points - means[patients]) ** 2).sum(axis=0) / (len(points) - len(sizes))
    total = points.var(axis=0, ddof=1)
    return 1 - np.divide(within, total, out=np.ones(len(total)), where=total > 0).clip(0, 1)


def compare_with_one_cloud(scatter: Scatter, rng: np.random.Generator) -> GapTest:
    observed = scatter.deepest_gap()
    if observed == 0:
        return GapTest(1.0)
    cloud = EvenCloud.like(scatter)
    null: list[float] = []
    n_deeper = 0
    while len(null) < N_NULL_CLOUDS:
        null.append(cloud.draw(rng).deepest_gap())
        if null[-1] >= observed:
            n_deeper += 1
        if n_deeper == ENOUGH_DEEPER:
            return GapTest(n_deeper / len(null))
    limit, mild_limit = np.quantile(null, [1 - LEVEL, 1 - MILD_LEVEL])
    return GapTest((n_deeper + 1) / (N_NULL_CLOUDS + 1), limit, mild_limit)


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
