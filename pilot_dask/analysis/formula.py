"""Design formulas such as `~ batch + condition`. They are parsed, and nothing in them is ever evaluated."""

import re
from collections.abc import Sequence
from functools import reduce

import pandas as pd

from pilot_dask.analysis.design import encode
from pilot_dask.errors import InputError, require_known
from pilot_dask.labels import as_labels

AS_LEVELS = re.compile(r"(?:C|factor)\(\s*`?([^()`,]+?)`?\s*\)")
MAX_LENGTH = 2_000


def parse_formula(formula: str, samples: pd.DataFrame) -> tuple[list[tuple[str, ...]], pd.DataFrame]:
    """The terms in their written order, each a tuple of column names; and those columns, `C(x)` as levels."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    text = formula.strip()
    if "~" in text[1:] or "|" in text or len(text) > MAX_LENGTH:
        raise InputError(
            f"A design has only a right side, as '~ batch + condition', unlike {formula!r}. "
            "For pairs, add the patient as a term."
        )
    try:
        parsed = Formula(text.removeprefix("~"), _ordering="none")
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"Cannot read the design {formula!r}: {str(error).splitlines()[0]}") from None
    terms, columns = [], dict[str, object]()
    for term in parsed:
        names = []
        for factor in (each for each in term.factors if each.expr != "1"):
            as_levels = AS_LEVELS.fullmatch(factor.expr)
            if not as_levels and factor.eval_method.value != "lookup":
                raise InputError(
                    f"The design may only name columns, or C(column), not {factor.expr!r}. "
                    "Add that as a column of the sheet."
                )
            name = _spelling(as_levels[1] if as_levels else factor.expr, list(samples.columns))
            columns[name] = as_labels(samples[name]) if as_levels else columns.get(name, samples[name].array)
            names.append(name)
        terms += [tuple(names)] if names else []
    if not terms:
        raise InputError(f"The design {formula!r} has no term to test.")
    return terms, pd.DataFrame(columns, samples.index)


def term_columns(term: Sequence[str], samples: pd.DataFrame) -> pd.DataFrame:
    """A term's columns. Those of an interaction are all products of its factors' columns."""

    def cross(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({f"{a}:{b}": left[a] * right[b] for a in left for b in right}, samples.index)

    return reduce(cross, (encode(samples[name]) for name in term))


def _spelling(name: str, columns: list[str]) -> str:
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else require_known(name, columns, "sample column")
