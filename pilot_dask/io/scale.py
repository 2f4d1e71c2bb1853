"""What an expression matrix holds (counts, logs or something else), and which matrix of an atlas to use."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse

import numpy as np
from scipy import sparse

from pilot_dask.errors import InputError, listing
from pilot_dask.io.sources.base import Scale, Source

# Up to this many features make a panel of markers or measurements, rather than a transcriptome.
NARROW = 100
# No logarithm of expression reaches this: log2 of a million is 20.
LOG_CEILING = 30
# Enough for float32, and for text with four decimals.
TOLERANCE = 0.005
NEARLY_ALL = 0.9
# The variance over the mean, at the lowest tenth of the genes, that counts may have.
DISPERSIONS = (0.5, 5)
MOST_EXAMINED = 6
# How many of a cell's lowest distinct values show whether they are multiples of one number.
FEWEST_LEVELS = 3
MOST_LEVELS = 8

NAMED_COUNTS = re.compile(r"count|umi|soupx|decontx|cellbender|alevin|kallisto", re.IGNORECASE)
NAMED_OTHERWISE = re.compile(
    r"log|norm|scale|[ct]pm|[rf]pkm|cp10k|impute|magic|denois|smooth|resid|spliced|ambiguous|nascent|velocity|"
    r"ambient$|background$|mask|bin(ar|ned|s)|rank|detected",
    re.IGNORECASE,
)
MEANINGS: dict[Scale, str] = {
    "counts": "counts",
    "linear": "values on a linear scale",
    "log": "natural logarithms, log(1 + x)",
    "log2": "logarithms in base 2, log2(1 + x)",
    "as-is": "values to be used as they are",
}


@dataclass(frozen=True)
class Expression:
    """The matrix of genes or features, the scale of its values, and the `reason` for believing so.

    `counts` may be fractional, and still hold each cell's depth. `linear` values need no normalising (CPM, areas,
    intensities). `log` and `log2` are of 1 + x. `as-is` values have no ratios (scaled, arcsinh).
    """

    matrix: str
    scale: Scale
    reason: str = ""

    @property
    def is_counts(self) -> bool:
        return self.scale == "counts"

    @property
    def name(self) -> str:
        """As `--layer` names it."""
        return layer_name(self.matrix)

    @property
    def sentence(self) -> str:
        place = f"the layer {self.name!r}" if self.matrix.startswith("layers/") else self.name
        return (
            f"Expression is read from {place}, as {MEANINGS[self.scale]}: {self.reason}. "
            "--layer and --scale overrule this."
        )


def layer_name(matrix: str) -> str:
    return "raw" if matrix == "raw/X" else matrix.removeprefix("layers/")


def choose_expression(source: Source, matrix: str | None, scale: Scale | None) -> Expression | None:
    """The user's `matrix` and `scale`, with whichever is None decided from the values."""
    matrix = matrix or _best_matrix(source, scale)
    if matrix is None:
        return None
    if scale is None:
        return judge(source, matrix)
    _check_possible(_finite_peek(source, matrix), matrix, scale)
    return Expression(matrix, scale, "--scale says so")


def judge(source: Source, matrix: str) -> Expression:
    """The scale of one matrix. Inputs that were joined must agree on it."""
    found = verdicts(source, matrix)
    first, *_ = found.values()
    scales = {verdict.scale for verdict in found.values()}
    # One input's measurements may happen to have no negative value or, in a panel, no fraction.
    measured = {"as-is", "linear", "counts"} if _is_panel(source, matrix) else {"as-is", "linear"}
    if len(scales) > 1 and scales <= measured:
        widest = "as-is" if "as-is" in scales else "linear"
        return next(verdict for verdict in found.values() if verdict.scale == widest)
    if others := [name for name, verdict in found.items() if verdict.scale != first.scale]:
        alike = [name for name in found if name not in others]
        raise InputError(
            f"{first.name} holds {MEANINGS[first.scale]} in {listing(alike, 3)}, but "
            f"{MEANINGS[found[others[0]].scale]} in {listing(others, 3)}, so they cannot be compared. Name a "
            "matrix that is alike in all with --layer or, if this one is, say what it holds with --scale."
        )
    return first


def verdicts(source: Source, matrix: str) -> dict[str, Expression]:
    """The scale in each input. Of many that look alike at a glance, only the first few are examined."""
    found = {}
    n_examined: Counter[bool] = Counter()
    for name, part in source.inputs.items():
        values = _finite_peek(part, matrix)
        is_small = bool(values.max(initial=0) < LOG_CEILING)
        if (values < 0).any():
            found[name] = Expression(matrix, "as-is", "some are negative")
        elif (values == values.round()).all():
            found[name] = Expression(matrix, "counts", "they are whole numbers")
        elif n_examined[is_small] < MOST_EXAMINED:
            n_examined[is_small] += 1
            found[name] = _examine(part, matrix, is_small)
    return found


def _best_matrix(source: Source, scale: Scale | None) -> str | None:
    """Counts if there are any. Else X, unless it is scaled or cut down and another matrix is not."""
    usual = [name for name in ("layers/counts", "X", "raw/X") if name in source.matrices]
    layers = [name for name in source.matrices if name.startswith("layers/") and name not in usual]
    if scale in (None, "counts"):
        for name in chain(usual, _likely_counts(source, layers)):
            if _holds(source, name, "counts"):
                return name
    if scale == "counts" and "layers/counts" in usual:
        return "layers/counts"
    if "X" not in source.matrices:
        return next(iter([*usual, *layers]), None)
    if scale in ("counts", "as-is"):
        return "X"

    is_scaled = (source.peek("X") < 0).any()
    is_raw_fuller = "raw/X" in usual and source.matrices["raw/X"].n_features > source.matrices["X"].n_features
    # The raw matrix of a panel is fuller by the channels that the user has dropped.
    if is_raw_fuller and not _is_panel(source, "raw/X") and not (source.peek("raw/X") < 0).any():
        return "raw/X"
    if is_scaled:
        return next((name for name in (*usual, *layers) if _holds(source, name, "log", "log2")), "X")
    return "X"


def _likely_counts(source: Source, layers: list[str]) -> Iterator[str]:
    plausible = [name for name in layers if not NAMED_OTHERWISE.search(name)]
    yield from filter(NAMED_COUNTS.search, plausible)
    for name in filterfalse(NAMED_COUNTS.search, plausible):
        # Beside a panel of markers, whole numbers are an instrument's intensities.
        is_of_genes = not _is_panel(source, name) or "X" not in source.matrices or _holds(source, "X", "log", "log2")
        is_mask = _finite_peek(source, name).max(initial=0) <= 1
        if is_of_genes and not is_mask:
            yield name


def _holds(source: Source, matrix: str, *scales: Scale) -> bool:
    return all(verdict.scale in scales for verdict in verdicts(source, matrix).values())


def _is_panel(source: Source, matrix: str) -> bool:
    return source.matrices[matrix].n_features <= NARROW


def _finite_peek(source: Source, matrix: str) -> np.ndarray:
    values = source.peek(matrix).astype(float)
    return values[np.isfinite(values)]


def _check_possible(values: np.ndarray, matrix: str, scale: Scale) -> None:
    if scale == "counts" and (values < 0).any():
        raise InputError(f"--scale counts cannot be: {layer_name(matrix)} has negative values. Check --layer.")
    if scale in ("log", "log2") and (values > 2 * LOG_CEILING).any():
        raise InputError(
            f"--scale {scale} cannot be: {layer_name(matrix)} has values up to {values.max():,.0f}, which are no "
            "logarithms. Check --layer."
        )


def _examine(source: Source, matrix: str, looks_small: bool) -> Expression:
    """What fractional values that are not negative are, from the surest evidence to the least sure."""
    found = partial(Expression, matrix)
    cells = source.some_cells(matrix)
    is_named = bool(NAMED_COUNTS.search(matrix)) and not NAMED_OTHERWISE.search(matrix)
    could_be_logs = looks_small and cells.data.max(initial=0) < LOG_CEILING
    if _have_one_total(cells):
        return found("linear", "every cell has the same total")
    for scale, undo in _logarithms() if could_be_logs else ():
        unlogged = sparse.csr_matrix((undo(cells.data), cells.indices, cells.indptr), cells.shape)
        if _have_one_total(unlogged):
            return found(scale, "with the logarithm undone, every cell has the same total")
        if len(_units(unlogged)):
            return found(scale, "with the logarithm undone, each cell's values are multiples of one number")
    if len(units := _units(cells)):
        # Removing ambient RNA may shrink all of a cell's counts by one factor, but never enlarges them.
        if is_named or 0.5 < units.min() <= units.max() <= 1 + TOLERANCE:
            return found("counts", "they are whole numbers, times a correction for each cell")
        return found("linear", "each cell's counts have been divided by a factor of its own")

    declared = source.scales.get(matrix)
    if declared and not is_named and (could_be_logs or declared not in ("log", "log2")):
        return found(declared, "the file says so")
    is_wide = cells.shape[1] > NARROW
    signs = {
        "its name says so": is_named,
        "they gather at whole numbers": _gather_at_whole_numbers(cells.data),
        "the weak genes vary as counts do": not could_be_logs and _vary_as_counts(cells),
    }
    # Among markers and measurements, one sign is not enough: imaging software calls its intensities "counts".
    seen = [sign for sign, is_seen in signs.items() if is_seen]
    if len(seen) >= (1 if is_wide else 2):
        return found("counts", "they are fractional, but " + " and ".join(seen))
    if could_be_logs and is_wide:
        return found("log", f"they are fractional and under {LOG_CEILING}; the base is assumed")
    return found("linear", "they are fractional, and show no sign of being counts or logarithms")


def _logarithms() -> list[tuple[Scale, Callable[[np.ndarray], np.ndarray]]]:
    """Each with its inverse. No scale stands for base 10, so those are compared as they are."""
    return [("log", np.expm1), ("log2", lambda logs: 2**logs - 1), ("as-is", lambda logs: 10**logs - 1)]


def _have_one_total(cells: sparse.csr_matrix) -> bool:
    totals = np.asarray(cells.sum(axis=1)).ravel()
    totals = totals[totals > 0]
    if len(totals) < 2 or cells.shape[1] < 2:
        return False
    is_usual = np.abs(totals / np.median(totals) - 1) < TOLERANCE
    return bool(is_usual.mean() > NEARLY_ALL)


def _units(cells: sparse.csr_matrix) -> np.ndarray:
    """What one count has become in each cell, if most cells' lowest values are multiples of one number.

    Dividing by a cell's depth leaves this trace, even after most genes have been dropped.
    """
    n_judged = 0
    units = []
    for values in np.split(cells.data, cells.indptr[1:-1]):
        levels = np.unique(values[values > 0])[:MOST_LEVELS]
        if len(levels) < FEWEST_LEVELS:
            continue
        n_judged += 1
        unit = np.diff(levels, prepend=0).min()
        multiples = levels / unit
        if (np.abs(multiples - multiples.round()) < 4 * TOLERANCE).all():
            units.append(unit)
    return np.array(units if len(units) > n_judged / 2 else [])


def _gather_at_whole_numbers(values: np.ndarray) -> bool:
    """Whether most values near each of 1, 2 and 3 are within a quarter of it, as corrected or estimated counts are."""
    for whole in (1, 2, 3):
        offsets = np.abs(values - whole)
        n_near = np.count_nonzero(offsets < 0.5)
        n_nearer = np.count_nonzero(offsets < 0.25)
        # Half would be there by chance. It takes 60%, and two standard errors more.
        if n_nearer <= 0.6 * n_near + np.sqrt(n_near):
            return False
    return True


def _vary_as_counts(cells: sparse.csr_matrix) -> bool:
    """A count's variance is its mean or, with biology, more. In other units the two have nothing to do with it."""
    means = np.asarray(cells.mean(axis=0)).ravel()
    variances = np.asarray(cells.power(2).mean(axis=0)).ravel() - means**2
    is_seen = means > 0
    least, most = DISPERSIONS
    return bool(is_seen.any() and least < np.quantile(variances[is_seen] / means[is_seen], 0.1) < most)
