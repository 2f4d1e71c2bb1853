"""Trends of the genes or features of one pool of cells, and how far they are its own."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import Adjustment, UntestableError
from pilot_dask.analysis.orderings import Orderings
from pilot_dask.analysis.pseudobulk import Values, deviations, has_enough_counts, require_cells, usable_samples
from pilot_dask.analysis.trends import UNBOUNDED, Course, course_of, trend_statistics, trends
from pilot_dask.cells.profiles import Profile, Reading

# A gene that fewer samples have at all would follow pseudotime wherever one of them happens to lie.
FEWEST_WITH_COUNTS = 3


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
        independent = np.ones(len(table))
        for times, is_in_fold in self.orderings.each(table["feature"].to_numpy()):
            with suppress(UntestableError):
                course = course_of(times, self.adjustment, values.usable)
                independent[is_in_fold] = trend_statistics(values.of_genes(is_in_fold), course)["p"]
        return table.assign(p=np.maximum(table["p"], independent), is_circular=False)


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
    inside, outside = (deviations(each, reading, usable).of_genes(is_tested) for each in (own, own.others))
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
    if not is_tested.any():
        raise UntestableError("There are too few counts.")
    return is_tested
