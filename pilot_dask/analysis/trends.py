"""Trends along pseudotime of anything that has one value in each sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.adjustment import Adjustment
from pilot_dask.analysis.design import Design, UntestableError
from pilot_dask.analysis.pseudobulk import Values
from pilot_dask.curves import COEFFICIENTS, WIDEST_STEP, patterns_of, powers
from pilot_dask.kernels.trends import fit_trends

MODELS = np.array(["linear", "quadratic", "linear_quadratic"], dtype=object)
N_TERMS = np.array([1, 1, 2])
MIN_RESIDUAL_DF = 2
# The share of the trajectory that the samples must span, even without the one at either end.
SHORTEST_SPAN = 0.1
# A parabola needs this many samples in each third of their span.
FEWEST_IN_THIRD = 2
# Values that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-10
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Course:
    """The design of a trend, and the pseudotime of the samples that take part in it, which are its `rows`."""

    design: Design
    rows: np.ndarray
    times: np.ndarray

    @property
    def start(self) -> float:
        return float(self.times.min())

    @property
    def end(self) -> float:
        return float(self.times.max())

    @property
    def null(self) -> np.ndarray:
        """The columns of the model without a trend, as rows."""
        return self.design.columns[: self.design.nuisance.shape[1]]

    @property
    def models(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of the `MODELS`. Where only a line is allowed, all three are the line."""
        full = self.design.columns
        n_nuisance = self.design.nuisance.shape[1]
        if self.design.n_tested == 1:
            return full, full, full
        return full[:-1], np.delete(full, n_nuisance, axis=0), full


def course_of(pseudotime: pd.Series, adjustment: Adjustment, usable: np.ndarray | None = None) -> Course:
    """A line and a parabola; only a line if the samples leave a gap, in which a parabola could turn unseen."""
    terms = pd.DataFrame({"t": pseudotime, "t2": pseudotime**2})
    design = adjustment.design(terms[["t"]], "pseudotime", usable)
    times = np.sort(design.tested[:, 0])
    if design.residual_df < MIN_RESIDUAL_DF:
        raise UntestableError(f"Cannot fit a trend to {design.n_units} independent samples.")
    if min(times[-1] - times[1], times[-2] - times[0]) < SHORTEST_SPAN * (pseudotime.max() - pseudotime.min()):
        raise UntestableError("Cannot fit a trend: all samples, or all but one, lie at nearly the same pseudotime.")

    has_gap = np.diff(times).max() > WIDEST_STEP * np.ptp(times)
    is_covered = not has_gap and np.histogram(times, 3)[0].min() >= FEWEST_IN_THIRD
    if is_covered and design.residual_df > MIN_RESIDUAL_DF:
        curved = adjustment.design(terms, "pseudotime", design.is_member)
        if curved.residual_df >= MIN_RESIDUAL_DF:
            design = curved
    rows = np.sort(design.members.indices)
    return Course(design, rows, pseudotime.to_numpy(float)[rows])


def trends(values: Values, course: Course, bounds: tuple[float, float] = UNBOUNDED) -> pd.DataFrame:
    """For each column: the best Huber curve within the `bounds`, and one F test of any linear or quadratic trend.

    `r2` is the share of the samples' variance that lies along the curve, as a plot of both shows it.
    """
    test, losses, curves = _fit(values, course, with_curves=True)
    # Schwarz's criterion chooses the model.
    n = course.design.n_units
    best = (n * np.log(np.maximum(losses, 1e-14)) + np.log(n) * N_TERMS).argmin(axis=1)
    coefficients = within_bounds(curves[np.arange(len(best)), best], MODELS[best], course, bounds)

    points = values.values[course.rows]
    unexplained = ((points - powers(course.times) @ coefficients.T) ** 2).mean(axis=0)
    variance = points.var(axis=0)
    r2 = 1 - np.divide(unexplained, variance, out=np.ones(len(best)), where=variance > 0)
    return describe_curves(MODELS[best], r2, coefficients, course).join(test).assign(n_samples=len(course.rows))


def trend_statistics(values: Values, course: Course) -> pd.DataFrame:
    """The test of `trends`, without the curves: `statistic`, `df`, `p` and `p_without_one` patient."""
    return _fit(values, course, with_curves=False)[0]


def describe_curves(models: np.ndarray, r2: np.ndarray, coefficients: np.ndarray, course: Course) -> pd.DataFrame:
    """The `pattern` and the `change` are those from the first sample to the last."""
    _, heights = _at_ends_and_turn(coefficients, course)
    first, last, _ = heights.T
    pattern = patterns_of(first, heights.min(axis=1), heights.max(axis=1), last)
    summary = {"model": models, "r2": r2.clip(0, 1), "pattern": pattern, "change": last - first}
    span = {"start": course.start, "end": course.end}
    return pd.DataFrame({**summary, **dict(zip(COEFFICIENTS, coefficients.T)), **span})


def within_bounds(
    coefficients: np.ndarray, models: np.ndarray, course: Course, bounds: tuple[float, float]
) -> np.ndarray:
    """Curves that leave the `bounds` among the samples are moved back, as little as can be at those samples."""
    coefficients = coefficients.copy()
    for model, terms in zip(MODELS, ([0, 1], [0, 2], [0, 1, 2])):
        inverse = np.zeros((3, 3))
        columns = np.linalg.pinv(powers(course.times)[:, terms])
        inverse[np.ix_(terms, terms)] = columns @ columns.T
        rows = np.flatnonzero(models == model)
        # Moving the worst point onto the bound shifts a parabola's turn, so this takes a few steps.
        for _ in range(4):
            times, heights = _at_ends_and_turn(coefficients[rows], course)
            excess = heights - heights.clip(*bounds)
            is_out = excess.any(axis=1)
            worst = is_out, np.abs(excess[is_out]).argmax(axis=1)
            at = powers(times[worst])
            direction = at @ inverse
            rows = rows[is_out]
            coefficients[rows] -= direction * (excess[worst] / (direction * at).sum(axis=1))[:, None]

    # What is still out is flattened towards the curve's mean.
    heights = _at_ends_and_turn(coefficients, course)[1]
    mean = heights.mean(axis=1, keepdims=True)
    level = mean.clip(*bounds)
    is_out = heights != heights.clip(*bounds)
    room = np.divide(heights.clip(*bounds) - level, heights - mean + 1e-300, out=np.ones(heights.shape), where=is_out)
    kept = np.where(is_out.any(axis=1), (1 - ROUNDING) * room.min(axis=1).clip(0, 1), 1)
    coefficients *= kept[:, None]
    coefficients[:, 0] += level[:, 0] - kept * mean[:, 0]
    return coefficients


def _at_ends_and_turn(coefficients: np.ndarray, course: Course) -> tuple[np.ndarray, np.ndarray]:
    """Each curve's start, end and turn, and its heights there. Its lowest and its highest point are among them."""
    _, linear, quadratic = coefficients.T
    turn = np.divide(-linear, 2 * quadratic, out=np.zeros(len(linear)), where=quadratic != 0)
    times = np.column_stack(np.broadcast_arrays(course.start, course.end, turn.clip(course.start, course.end)))
    return times, (powers(times) * coefficients[:, None]).sum(axis=2)


def _fit(values: Values, course: Course, with_curves: bool) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The tests; and for each of the `MODELS`, the share of the loss that it leaves and its coefficients."""
    design = course.design
    y = design.mean(values.values).T
    noise = design.mean_variance(values.noise).T
    # The kernel works on a unit scale, and a feature that the nuisance explains whole has no trend.
    centre = y.mean(axis=1, keepdims=True)
    scale = design.residuals(y.T).std(axis=0)[:, None]
    varies = scale[:, 0] > ROUNDING * np.abs(y).max(axis=1)

    statistic = np.zeros((len(y), 2))
    losses = np.ones((len(y), len(MODELS)))
    curves = np.zeros((len(y), len(MODELS), len(COEFFICIENTS)))
    statistic[varies], losses[varies], curves[varies] = fit_trends(
        np.ascontiguousarray((y - centre)[varies] / scale[varies]),
        np.ascontiguousarray(noise[varies] / scale[varies] ** 2),
        design.groups,
        course.null,
        course.models,
        design.residual_df,
        with_curves,
    )
    if design.n_tested == 1:
        losses[:, 1:] = np.inf
    curves *= scale[:, None]
    curves[:, :, 0] += centre
    p, p_without_one = special.fdtrc(design.n_tested, design.residual_df, statistic).T
    tests = {"statistic": statistic[:, 0], "df": design.n_tested, "p": p, "p_without_one": p_without_one}
    return pd.DataFrame(tests), losses, curves
