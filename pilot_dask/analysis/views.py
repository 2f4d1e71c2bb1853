"""Whether the samples differ by a condition in any view, and where: in which view, and in which state.

A row of the table is a set of the coordinates' columns: a whole view, or one state's part of it. All rows are tested on
the same permutations. The test of the whole adds the surprise of the most extreme row to that of the average view. So a
difference in one view or one state is not drowned by the others, and one in all views is the more convincing.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from pilot_dask.analysis.design import NEGLIGIBLE, Design, UntestableError, shuffles_within
from pilot_dask.analysis.hypotheses import Hypothesis
from pilot_dask.analysis.p_values import LEAST_P, benjamini_hochberg
from pilot_dask.schema import ALL_CELLS
from pilot_dask.views import NO_STATE, Views

# A batch of permutations holds about this many numbers.
BATCH_SIZE = 2**21
# The interval comes from leaving out each of at most so many groups of patients in turn.
MAX_FOLDS = 20
FEWEST_FOR_INTERVAL = 5
CONFIDENCE = 0.95
# Up to this ratio between the groups' numbers of cells, what small samples do to the views is negligible.
UNEVEN_YIELD = 1.5


@dataclass(frozen=True)
class ViewsTest:
    """The test of all views together.

    Attributes
    ----------
    table
        For each view, and each state in it: `r2`, the share of its variation that goes with the condition;
        `adjusted_r2`, the same less what chance explains; `share`, its part of the whole effect; `p` and `p_adj`.
    adjusted_r2, low, high
        That of all views, with its 95% interval.
    influential
        A sample of the patient on whom the most extreme row rests most.
    kept_without
        The share of that row's `adjusted_r2` that is left without this patient. NaN if the others allow no test.
    """

    table: pd.DataFrame
    p: float
    adjusted_r2: float
    low: float
    high: float
    influential: int
    kept_without: float


@dataclass(frozen=True)
class _Squares:
    """Each column's sums of squares: in all, explained by the tested term, and explained beyond chance."""

    total: np.ndarray
    explained: np.ndarray
    excess: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray, design: Design) -> "_Squares":
        means = design.mean(coordinates)
        free = design.residuals(means)
        explained = np.square(design.tested_basis().T @ free).sum(axis=0)
        unexplained = np.einsum("ij,ij->j", free, free) - explained
        by_chance = unexplained * design.n_tested / design.residual_df
        return cls(means.var(axis=0) * len(means), explained, explained - by_chance)

    @property
    def adjusted_r2(self) -> float:
        return float(_ratio(self.excess.sum(), self.total.sum()))


def compare_views(
    views: Views, states: Sequence[str] | pd.Index, hypothesis: Hypothesis, permutations: int, seed: int
) -> ViewsTest:
    """Raises `UntestableError` if the design has no replicates, or is confounded."""
    design = hypothesis.exchangeable_design()
    table, members = _rows(views, states)
    is_whole = (table["state"] == ALL_CELLS).to_numpy()

    squares = _Squares.of(views.coordinates, design)
    total, explained, excess = (each @ members for each in (squares.total, squares.explained, squares.excess))
    table["r2"] = _ratio(explained, total)
    table["adjusted_r2"] = _ratio(excess, total)
    table["share"] = _shares(excess, table["view"], is_whole)

    statistics = _permuted_statistics(design.mean(views.coordinates), members, design, permutations, seed)
    table["p"] = _p_values(statistics, design)
    table["p_adj"] = table.groupby(is_whole)["p"].transform(benjamini_hochberg)
    surprises = _surprises(statistics, is_whole)
    overall = surprises.max(axis=1) + surprises[:, is_whole].mean(axis=1)

    leading_columns = members[:, [surprises[0].argmax()]].toarray().ravel() > 0
    influential, kept = _without_most_influential(views.coordinates[:, leading_columns], hypothesis, design)
    margin = _jackknife_margin(views.coordinates, hypothesis, design)
    low, high = np.clip([squares.adjusted_r2 - margin, squares.adjusted_r2 + margin], 0, 1)
    return ViewsTest(
        table=table,
        p=float(_p_values(overall, design)),
        adjusted_r2=max(squares.adjusted_r2, 0),
        low=float(low),
        high=float(high),
        influential=influential,
        kept_without=kept,
    )


def even_shares(n_cells: np.ndarray, design: Design) -> np.ndarray | None:
    """The share of each sample's cells to keep so that their number no longer goes with the tested term.

    None if it hardly does. The views allow for a sample's size, but only to first order, and a test of hundreds of
    samples would find what is left.
    """
    basis = design.tested_basis()
    logs = design.mean(np.log(n_cells)[:, None])
    fitted = (basis @ (basis.T @ logs)).ravel()
    if np.ptp(fitted) < np.log(UNEVEN_YIELD):
        return None
    return np.exp(-(design.members.T @ (fitted - fitted.min())))


def _rows(views: Views, states: Sequence[str] | pd.Index) -> tuple[pd.DataFrame, sparse.csc_matrix]:
    """Each row's view and state, and columns x rows: which columns make up each."""
    labels, columns = [], []
    for name in views.names:
        own = np.flatnonzero(views.view == name)
        labels.append((name, ALL_CELLS))
        columns.append(own)
        # The only state is the whole view.
        if len(states) > 1:
            for state in np.setdiff1d(views.state[own], [NO_STATE]):
                labels.append((name, states[state]))
                columns.append(own[views.state[own] == state])
    starts = np.cumsum([0, *map(len, columns)])
    members = sparse.csc_matrix((np.ones(starts[-1]), np.concatenate(columns), starts), (len(views.view), len(labels)))
    return pd.DataFrame(labels, columns=["view", "state"]), members


def _shares(excess: np.ndarray, view: pd.Series, is_whole: np.ndarray) -> np.ndarray:
    """The views divide the effect between them, and the states of a view divide its part."""
    gains = pd.Series(np.maximum(excess, 0))
    of_view = (gains.where(is_whole, 0).groupby(view).transform("sum") / gains[is_whole].sum()).fillna(0)
    within_view = (gains / gains.groupby([view, is_whole]).transform("sum")).fillna(0)
    return (of_view * within_view).to_numpy()


def _permuted_statistics(
    means: np.ndarray, members: sparse.csc_matrix, design: Design, permutations: int, seed: int
) -> np.ndarray:
    """(1 + permutations) x rows, the observed first: the sum of squares explained, over what these units' own
    scatter would give. So a group that only scatters more, as small samples do, does not count as different."""
    free = design.residuals(means)
    scatter = np.square(free) @ members
    is_varying = scatter.sum(axis=0) > NEGLIGIBLE**2 * design.n_units

    # The permutations are drawn with the units in an order of their own, so that their names change no p-value.
    order = np.argsort(np.square(means).sum(axis=1), kind="stable")
    groups = pd.factorize(design.groups[order])[0]
    rng = np.random.default_rng(seed)
    batch = max(BATCH_SIZE // (max(free.shape) * design.n_tested), 1)
    statistics = []
    for start in range(0, permutations + 1, batch):
        shuffles = shuffles_within(groups, min(batch, permutations + 1 - start), rng)
        orders = order[shuffles][:, order.argsort()]
        if start == 0:
            orders[0] = np.arange(design.n_units)
        bases = _permuted_bases(design, orders)
        loadings = (bases.reshape(-1, design.n_units) @ free).reshape(len(orders), design.n_tested, -1)
        leverages = np.square(bases).sum(axis=1)
        statistics.append(_ratio(np.square(loadings).sum(axis=1) @ members, leverages @ scatter) * is_varying)
    return np.concatenate(statistics)


def _permuted_bases(design: Design, orders: np.ndarray) -> np.ndarray:
    """Permutations x tested columns x units: orthonormal rows that span each permuted term, free of the nuisance."""
    rows = design.permuted_tested(orders).mT
    squares, axes = np.linalg.eigh(rows @ rows.mT)
    # A permutation may happen to repeat a nuisance column. That direction then explains nothing.
    lengths = np.sqrt(np.where(squares > NEGLIGIBLE * design.n_units, squares, np.inf))
    return axes.mT @ rows / lengths[:, :, None]


def _p_values(statistics: np.ndarray, design: Design) -> np.ndarray:
    """The share of the arrangements, along the first axis, that reach the first one."""
    observed = statistics[0]
    reaches = statistics >= observed - NEGLIGIBLE * np.abs(observed)
    return np.maximum(reaches.mean(axis=0), design.smallest_p)


def _surprises(statistics: np.ndarray, is_whole: np.ndarray) -> np.ndarray:
    """The statistics on one scale: minus the log of a tail probability, corrected for the rows of their kind.

    A row of few columns has a far longer tail than one of many, which a gamma distribution with the permutations' mean
    and variance allows for. It only weighs the rows: the p-value comes from the permutations again.
    """
    means, variances = statistics.mean(axis=0), statistics.var(axis=0)
    varies = variances > NEGLIGIBLE**2
    rates = means[varies] / variances[varies]
    tails = np.ones(statistics.shape)
    tails[:, varies] = special.gammaincc(means[varies] * rates, statistics[:, varies] * rates)
    n_alike = np.where(is_whole, is_whole.sum(), (~is_whole).sum())
    return -np.log(np.maximum(tails, LEAST_P) * n_alike)


def _without_most_influential(coordinates: np.ndarray, hypothesis: Hypothesis, design: Design) -> tuple[int, float]:
    """A sample of the patient who adds most to the effect, and the share of the effect that the others show."""
    basis = design.tested_basis()
    free = design.residuals(design.mean(coordinates))
    fitted = basis @ (basis.T @ free)
    patient = np.bincount(design.patients, (fitted * free).sum(axis=1)).argmax()
    is_left_out = design.patients == patient
    effect = _Squares.of(coordinates, design).adjusted_r2
    without = _adjusted_r2_without(is_left_out, coordinates, hypothesis, design)
    return int(design.members[is_left_out].indices[0]), without / effect if effect > 0 else np.nan


def _jackknife_margin(coordinates: np.ndarray, hypothesis: Hypothesis, design: Design) -> float:
    """Half the width of the interval of the adjusted r2. NaN if the patients are too few."""
    if design.n_patients < FEWEST_FOR_INTERVAL:
        return np.nan
    n_folds = min(design.n_patients, MAX_FOLDS)
    lengths = np.bincount(design.patients, np.square(design.mean(coordinates)).sum(axis=1))
    folds = (lengths.argsort(kind="stable").argsort() % n_folds)[design.patients]
    values = [_adjusted_r2_without(folds == fold, coordinates, hypothesis, design) for fold in range(n_folds)]
    return float(special.stdtrit(n_folds - 1, (1 + CONFIDENCE) / 2) * np.sqrt((n_folds - 1) * np.var(values)))


def _adjusted_r2_without(
    is_left_out: np.ndarray, coordinates: np.ndarray, hypothesis: Hypothesis, design: Design
) -> float:
    usable = (design.members.T @ ~is_left_out) > 0
    with suppress(UntestableError):
        return _Squares.of(coordinates, hypothesis.exchangeable_design(usable)).adjusted_r2
    return np.nan


def _ratio(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide."""
    return parts / np.where(wholes > 0, wholes, np.inf)
