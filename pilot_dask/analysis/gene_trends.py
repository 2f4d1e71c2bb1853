"""Trends of the genes or features of one pool of cells, and how far they are its own."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.orderings import Orderings
from pilot_dask.analysis.pseudobulk import Values, deviations, has_enough_counts, require_cells, usable_samples
from pilot_dask.analysis.trends import UNBOUNDED, Course, course_of, trend_statistics, trends
from pilot_dask.cells.profiles import Profile, Reading

# A gene that fewer samples have at all would follow pseudotime wherever one of them happens to lie.
FEWEST_WITH_COUNTS = 3
# As in the PILOT paper, a gene of a transcriptome has a trend only if this share of the cells have it.
MIN_DETECTED = 0.05
# A p-value above this claims nothing, and a second test could only raise it.
WORTH_CONFIRMING = 0.25


@dataclass(frozen=True)
class TrendTest:
    """The pseudotime that curves follow, and the `orderings` that make their p-values real, if there are any."""

    pseudotime: pd.Series
    adjustment: Adjustment
    orderings: Orderings | None

    def confirmed(self, table: pd.DataFrame, values: Values) -> pd.DataFrame:
        """The table of the `values`' trends, where a gene must also follow an ordering that it did not shape.

        Its p-value is the larger of the two. Without such an ordering the test `is_circular`.
        """
        if self.orderings is None or self.orderings.source == "pseudotime":
            return table.assign(is_circular=self.orderings is None)
        columns = ["p", "p_without_one"]
        p = table[columns].to_numpy(copy=True)
        promising = np.flatnonzero(table["p"] < WORTH_CONFIRMING)
        for times, is_in_fold in self.orderings.each(table["feature"].to_numpy()[promising]):
            rows = promising[is_in_fold]
            try:
                course = course_of(times, self.adjustment, values.usable)
            except UntestableError:
                p[rows] = 1
            else:
                p[rows] = np.maximum(p[rows], trend_statistics(values.of_genes(rows), course)[columns].to_numpy())
        return table.assign(**dict(zip(columns, p.T)), is_circular=False)


def pool_trends(profile: Profile, levels: Values, reading: Reading, test: TrendTest) -> pd.DataFrame:
    """A row for each gene, whose `feature` is its column. `p` is not yet adjusted."""
    course = course_of(test.pseudotime, test.adjustment, levels.usable)
    n_cells = require_cells(profile, course.rows)
    is_tested = _can_be_tested(profile, reading, course)
    values = levels.of_genes(is_tested)
    table = trends(values, course, bounds_of(reading))
    subjects = test.adjustment.subjects
    n_patients = len(course.rows) if subjects is None else subjects.iloc[course.rows].nunique()
    table = table.assign(feature=profile.genes[is_tested], n_patients=n_patients, n_cells=n_cells)
    return test.confirmed(table, values)


def specificity(own: Profile, reading: Reading, test: TrendTest) -> pd.DataFrame:
    """The test that the difference between a state and the other cells of its sample has a trend."""
    assert own.others is not None
    usable = usable_samples(own, reading) & usable_samples(own.others, reading)
    course = course_of(test.pseudotime, test.adjustment, usable)
    require_cells(own, course.rows)
    is_tested = _can_be_tested(own, reading, course)
    inside, outside = (deviations(each.of_genes(is_tested), reading, usable) for each in (own, own.others))
    difference = replace(inside, values=inside.values - outside.values, noise=inside.noise + outside.noise)
    return test.confirmed(trend_statistics(difference, course).assign(feature=own.genes[is_tested]), difference)


def bounds_of(reading: Reading) -> tuple[float, float]:
    return UNBOUNDED if reading.scale == "as-is" else (0, np.inf)


def _can_be_tested(profile: Profile, reading: Reading, course: Course) -> np.ndarray:
    is_tested = np.ones(len(profile.genes), bool)
    if reading.is_tallied:
        counts = course.design.total(profile.sums)
        is_tested = has_enough_counts(counts, course.design.total(profile.exposure))
        is_tested &= np.count_nonzero(counts, axis=0) >= FEWEST_WITH_COUNTS
    if reading.is_wide:
        # A gene that is switched on in some samples is judged by those.
        upper_quartile = np.quantile(profile.means[course.rows], 0.75, axis=0)
        excess = upper_quartile / np.maximum(profile.overall, 1e-100) if reading.is_tallied else 1
        is_tested &= profile.detected * np.maximum(excess, 1) >= MIN_DETECTED
    if not is_tested.any():
        raise UntestableError("There are too few counts.")
    return is_tested
