"""Design formulas such as `~ batch + group * time + (1|patient)`. Nothing in them is ever evaluated as code.

formulaic parses the user's text, and only column names are taken from it. It then builds the matrix from a formula
that we write, in which every column and every level goes by a number.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.labels import as_labels, is_categorical

MAX_LENGTH = 2_000
AS_LEVELS = re.compile(r"(?:C|factor)\(\s*(?:`([^`]+)`|([^()`,]+?))\s*\)")
RANDOM_INTERCEPT = re.compile(r"\(\s*1\s*\|\s*(?:`([^`]+)`|([^()`|+*:/]+?))\s*\)")
QUOTED = re.compile(r"`[^`]*`")
# How formulaic names one factor of a column: `x0` for a number, `x0[2]` in a level, `x0[T.2]` against the reference.
FACTOR = re.compile(r"x(?P<column>\d+)(?:\[(?P<against>T\.)?(?P<level>\d+)\])?")

# The names of the columns that a term multiplies.
Term = tuple[str, ...]


@dataclass(frozen=True)
class FormulaColumns:
    """The `names` of all columns in a formula; those wrapped in `C()`; and the one with a random intercept."""

    names: tuple[str, ...]
    as_levels: tuple[str, ...]
    random: str | None


@dataclass(frozen=True)
class Factor:
    """One covariate's part in a column of the matrix: a number, a `level`, or a level against its `reference`."""

    name: str
    level: str | None = None
    reference: str | None = None


@dataclass(frozen=True)
class TermColumns:
    """Samples x columns, NaN where a sample misses a value; and the factors whose product each column is."""

    values: pd.DataFrame
    factors: list[tuple[Factor, ...]]


@dataclass(frozen=True)
class Formula:
    """The `terms` in their written order, the `covariates` that they name, and the column with a `random` intercept."""

    terms: list[Term]
    covariates: pd.DataFrame
    random: str | None

    def term_called(self, text: str) -> Term:
        """The term that the user means, in whatever order and case they wrote its factors."""
        by_name = {":".join(term): term for term in self.terms}
        if text in by_name:
            return by_name[text]
        wanted = {_unwrapped(part.strip()).casefold() for part in text.split(":")}
        for term in self.terms:
            if {name.casefold() for name in term} == wanted:
                return term
        return by_name[require_known(text, by_name, "term")]

    def matrix(self) -> dict[Term, TermColumns]:
        """Each term's columns, coded so that all of them and an intercept span what R's formula spans."""
        from formulaic import model_matrix

        stand_in = {name: f"x{at}" for at, name in enumerate(self.covariates)}
        is_complete = self.covariates.notna().all(axis=1).to_numpy()
        numbered = pd.DataFrame({stand_in[name]: _numbered(column) for name, column in self.covariates.items()})
        text = " + ".join(":".join(stand_in[name] for name in term) for term in self.terms)
        built = model_matrix(text, numbered[is_complete], context={})
        values = built.reindex(numbered.index).set_axis(self.covariates.index).astype(float)

        positions = {
            frozenset(factor.expr for factor in term.factors): list(indices)
            for term, indices in built.model_spec.term_indices.items()
        }
        matrix = {}
        for term in self.terms:
            columns = values.iloc[:, positions[frozenset(stand_in[name] for name in term)]]
            matrix[term] = TermColumns(columns, [self._factors(label) for label in columns])
        return matrix

    def _factors(self, label: str) -> tuple[Factor, ...]:
        factors = []
        for match in FACTOR.finditer(label):
            column = self.covariates.iloc[:, int(match["column"])]
            level = None if match["level"] is None else column.cat.categories[int(match["level"])]
            reference = column.cat.categories[0] if match["against"] else None
            factors.append(Factor(str(column.name), level, reference))
        return tuple(factors)


def formula_columns(formula: str) -> FormulaColumns:
    """The columns that a formula names, as it spells them.

    Examples
    --------
    >>> formula_columns("~ C(batch) + group * time + (1|patient)")
    FormulaColumns(names=('batch', 'group', 'time', 'patient'), as_levels=('batch',), random='patient')
    """
    return _parse(formula)[1]


def read_formula(formula: str, samples: pd.DataFrame) -> Formula:
    """The formula over the samples' covariates, whose names it may spell in another case."""
    terms, named = _parse(formula)
    spelling = {name: _spelling(name, list(samples.columns)) for name in named.names}
    spelt_terms = _distinct(tuple(dict.fromkeys(spelling[name] for name in term)) for term in terms)
    covariates = samples[list(dict.fromkeys(name for term in spelt_terms for name in term))].copy()
    for name in (spelling[name] for name in named.as_levels):
        if not is_categorical(covariates[name]):
            covariates[name] = as_labels(covariates[name])
    if not covariates.notna().all(axis=1).any():
        raise InputError(f"No sample has a value for all of {listing(covariates.columns)}, which the design names.")
    return Formula(spelt_terms, covariates, spelling[named.random] if named.random else None)


def _parse(formula: str) -> tuple[list[Term], FormulaColumns]:
    import formulaic
    from formulaic.errors import FormulaicError

    fixed, random = _split_random(formula)
    try:
        parsed = formulaic.Formula(fixed, _ordering="none")
    except (FormulaicError, SyntaxError, RecursionError) as error:
        raise InputError(f"Cannot read the design {formula!r}: {str(error).splitlines()[0]}") from None

    terms, as_levels = [], []
    for term in parsed:
        names = []
        for factor in term.factors:
            if factor.eval_method.value == "lookup":
                names.append(factor.expr)
            elif AS_LEVELS.fullmatch(factor.expr):
                names.append(_unwrapped(factor.expr))
                as_levels.append(names[-1])
            elif factor.expr != "1":
                raise InputError(
                    f"The design may only name columns, or C(column), not {factor.expr!r}. "
                    "Add that as a column of the sheet."
                )
        if names:
            terms.append(tuple(names))
    if not terms:
        raise InputError(f"The design {formula!r} has no term to test.")

    named = [name for term in terms for name in term]
    if random in named:
        raise InputError(f"The design has {random!r} both as a term and as (1|{random}). Keep one of the two.")
    if random is not None:
        named.append(random)
    return terms, FormulaColumns(tuple(dict.fromkeys(named)), tuple(dict.fromkeys(as_levels)), random)


def _split_random(formula: str) -> tuple[str, str | None]:
    """The formula without its random intercept, and that one's column."""
    if len(formula) > MAX_LENGTH:
        raise InputError(f"The design is longer than {MAX_LENGTH:,} characters.")
    text = formula.strip().removeprefix("~")
    randoms = [quoted or plain for quoted, plain in RANDOM_INTERCEPT.findall(text)]
    fixed = RANDOM_INTERCEPT.sub("1", text)
    operators = QUOTED.sub("", fixed)
    if "~" in operators:
        raise InputError(f"A design has only a right side, as '~ batch + condition', unlike {formula!r}.")
    if "|" in operators or len(randoms) > 1:
        raise InputError(
            f"A design may hold one random intercept, written as (1|patient), unlike {formula!r}. "
            "Write batches and the like as ordinary terms."
        )
    return fixed, randoms[0] if randoms else None


def _unwrapped(factor: str) -> str:
    """The column's name, without `C()` or backticks."""
    wrapped = AS_LEVELS.fullmatch(factor)
    if wrapped is None:
        return factor.strip("`")
    quoted, plain = wrapped.groups()
    return quoted or plain


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """`a:b` and `b:a` are one term."""
    by_factors: dict[frozenset[str], Term] = {}
    for term in terms:
        by_factors.setdefault(frozenset(term), term)
    return list(by_factors.values())


def _numbered(column: pd.Series) -> pd.Categorical | np.ndarray:
    if is_categorical(column):
        return column.array.rename_categories(range(len(column.cat.categories))).as_unordered()
    return column.to_numpy(float)


def _spelling(name: str, columns: Sequence[str]) -> str:
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else require_known(name, columns, "sample column")
