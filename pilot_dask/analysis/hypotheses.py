"""From a study to what is tested. Abundance, genes, subpopulations and space all take their hypotheses from here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.design import Design
from pilot_dask.analysis.formula import Factor, Formula, Term, TermColumns, read_formula
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.labels import as_labels, is_categorical
from pilot_dask.study import Study

# Unless a contrast is asked for, only so many levels are compared with the reference, and an interaction with more
# columns is only tested as a whole.
MAX_CONTRASTS = 12

Kind = Literal["contrast", "joint", "slope", "trend", "interaction"]


@dataclass(frozen=True)
class Hypothesis:
    """That the `tested` columns have no effect, given the `held` ones and the `adjustment`.

    Attributes
    ----------
    name
        The column or term.
    label
        What the tables call this test.
    kind
        What the effect is: one level against another, a slope for each unit of a number, a trend for each step
        along ordered levels, or a part of an interaction. A joint test of several columns has no one effect.
    level, reference, compared
        The two levels of a contrast, and which samples have one of them.
    is_circular
        Whether the term was learnt from the data that it is tested on.
    """

    name: str
    label: str
    kind: Kind
    tested: pd.DataFrame
    held: pd.DataFrame
    adjustment: Adjustment
    compared: np.ndarray | None = None
    is_circular: bool = False
    level: str | None = None
    reference: str | None = None

    @property
    def has_effect(self) -> bool:
        return self.kind != "joint"

    @property
    def adjusted_for(self) -> tuple[str, ...]:
        names = [*self.adjustment.other_terms, *self.adjustment.adjust.columns]
        return tuple(name for name in dict.fromkeys(names) if name != self.name)

    def design(self, usable: np.ndarray | None = None) -> Design:
        """The design that makes the most of the `usable` samples: with a random intercept, if that gains anything."""
        among = usable if self.adjustment.is_random else self._compared_among(usable)
        mixed = self.adjustment.mixed_design(self.tested, self.name, among, self.held)
        return mixed or self.exchangeable_design(usable)

    def exchangeable_design(self, usable: np.ndarray | None = None) -> Design:
        """A design without a random intercept, whose units can be permuted."""
        return self.adjustment.design(self.tested, self.name, self._compared_among(usable), self.held)

    def holding(self, columns: pd.DataFrame) -> "Hypothesis":
        """The same hypothesis, given these numbers for each sample too."""
        added = {f"held {name}": values.to_numpy() for name, values in columns.items()}
        return replace(self, held=self.held.assign(**added))

    def _compared_among(self, usable: np.ndarray | None) -> np.ndarray | None:
        """Where patients repeat, two levels are compared alone: a third may be paired in another way."""
        if self.adjustment.subjects is None or self.compared is None:
            return usable
        return self.compared if usable is None else usable & self.compared


def plan_tests(covariates: pd.DataFrame, study: Study, learnt: Collection[str] = ()) -> list[Hypothesis]:
    """What the study asks: first the overall test, then each level against the reference, then the trend.

    `learnt` names the covariates that came from the cells themselves, such as the subgroup.
    """
    adjustment = adjustment_of(covariates, study)
    if study.design is not None:
        formula = read_formula(study.design, covariates)
        term = tested_term(formula, study)
        _require_one_effect(term, formula, study)
        adjustment = _adjustment_beside(term, formula, adjustment, covariates)
        hypotheses = _formula_hypotheses(term, formula, study, adjustment)
    elif study.condition is not None:
        term = (study.condition,)
        _require_condition_is_tested(study)
        hypotheses = _column_hypotheses(covariates[study.condition], study, adjustment)
    else:
        return []
    is_circular = any(name in learnt for name in term)
    return [replace(hypothesis, is_circular=is_circular) for hypothesis in hypotheses]


def tested_term(formula: Formula, study: Study) -> Term:
    """The one that the study names, or else the last."""
    wanted = _named_term(study)
    return formula.terms[-1] if wanted is None else formula.term_called(wanted)


def adjustment_of(covariates: pd.DataFrame, study: Study) -> Adjustment:
    """The study's patients and adjustment, without its formula."""
    names = [require_known(name, covariates.columns, "sample column") for name in study.adjusted_for]
    subjects = None if study.subject is None else _subjects(covariates, study.subject)
    return Adjustment(covariates[names], subjects)


def whole_term(column: pd.Series, adjustment: Adjustment) -> Hypothesis:
    """A slope, or any difference between the levels."""
    if is_categorical(column) and len(column.cat.categories) == 2:
        reference, level = column.cat.categories
        return level_contrast(column, level, reference, adjustment)
    name = str(column.name)
    kind: Kind = "joint" if is_categorical(column) else "slope"
    return Hypothesis(name, name, kind, encode(column), _no_columns(column), adjustment)


def level_hypotheses(column: pd.Series, adjustment: Adjustment) -> list[Hypothesis]:
    """Each level against the first."""
    reference, *levels = column.cat.categories
    return [level_contrast(column, level, reference, adjustment) for level in levels[:MAX_CONTRASTS]]


def level_contrast(column: pd.Series, level: str, baseline: str, adjustment: Adjustment) -> Hypothesis:
    name = str(column.name)
    require_known(level, column.cat.categories, f"{name} level")
    if level == baseline:
        raise InputError(f"The contrast compares {level!r} with itself.")
    indicators = encode(_with_reference(column, baseline))
    return Hypothesis(
        name,
        f"{name}: {level} vs {baseline}",
        "contrast",
        indicators[[level]],
        indicators.drop(columns=level),
        adjustment,
        compared=column.isin([level, baseline]).to_numpy(),
        level=level,
        reference=baseline,
    )


def trend_over(column: pd.Series, order: Sequence[str], adjustment: Adjustment) -> Hypothesis:
    """A slope over the levels, one step apart in their `order`. Samples of any other level take no part."""
    name = str(column.name)
    steps = column.astype(object).map({level: float(step) for step, level in enumerate(order)}).astype(float)
    label = f"{name}: trend over {' < '.join(order)}"
    return Hypothesis(name, label, "trend", steps.to_frame(), _no_columns(column), adjustment)


def _named_term(study: Study) -> str | None:
    """What `--contrast` or `--term` asks to have tested."""
    return study.contrast[0] if study.contrast else study.term


def _column_hypotheses(column: pd.Series, study: Study, adjustment: Adjustment) -> list[Hypothesis]:
    if study.contrast:
        _, level, baseline = study.contrast
        return [level_contrast(_as_levels(column), level, baseline, adjustment)]
    hypotheses = [whole_term(column, adjustment)]
    if hypotheses[0].kind == "joint":
        hypotheses += level_hypotheses(column, adjustment)
        if study.order and column.name == study.condition:
            hypotheses.append(trend_over(column, study.order, adjustment))
    return hypotheses


def _require_condition_is_tested(study: Study) -> None:
    wanted = _named_term(study)
    if wanted is not None and wanted.casefold() != str(study.condition).casefold():
        raise InputError(
            f"Without --design only the condition {study.condition!r} is tested, not {wanted!r}. "
            f"Give --design '~ {wanted}'."
        )


def _require_one_effect(term: Term, formula: Formula, study: Study) -> None:
    containing = [":".join(other) for other in formula.terms if set(term) < set(other)]
    if containing:
        raise InputError(
            f"{':'.join(term)!r} is part of the interaction {containing[0]!r}, so it has no one effect. "
            "Test that, or drop it."
        )
    if study.contrast and len(term) > 1:
        raise InputError("--contrast compares two levels of one column. For an interaction, give --term.")


def _adjustment_beside(term: Term, formula: Formula, adjustment: Adjustment, covariates: pd.DataFrame) -> Adjustment:
    """The study's adjustment, with what the formula adds to it."""
    adjustment = replace(
        adjustment,
        # What the formula names enters as the formula says.
        adjust=adjustment.adjust.drop(columns=formula.covariates.columns, errors="ignore"),
        other_terms=tuple(":".join(other) for other in formula.terms if other != term),
    )
    if formula.random is None:
        return adjustment

    random = _subjects(covariates, formula.random)
    subjects = adjustment.subjects
    if subjects is not None and (random.groupby(subjects.array, observed=True).nunique() > 1).any():
        raise InputError(
            f"With (1|{formula.random}), the samples of one {subjects.name!r} would count as independent. "
            f"Write {listing([formula.random])} as an ordinary term, and (1|{subjects.name})."
        )
    return replace(adjustment, subjects=random, is_random=True)


def _formula_hypotheses(term: Term, formula: Formula, study: Study, adjustment: Adjustment) -> list[Hypothesis]:
    if len(term) == 1:
        column = formula.covariates[term[0]]
        hypotheses = _column_hypotheses(column, study, adjustment)
        matrix = formula.matrix()
    else:
        matrix = _with_control(formula, term, study).matrix()
        hypotheses = _interaction_hypotheses(term, matrix[term], adjustment)
    for other in formula.terms:
        if other != term:
            hypotheses = [hypothesis.holding(matrix[other].values) for hypothesis in hypotheses]
    return hypotheses


def _with_control(formula: Formula, term: Term, study: Study) -> Formula:
    """The formula, with the control as the reference of whichever of the term's factors has that level."""
    covariates = formula.covariates.copy()
    for name in term:
        if is_categorical(covariates[name]) and study.control in covariates[name].cat.categories:
            covariates[name] = _with_reference(covariates[name], str(study.control))
    return replace(formula, covariates=covariates)


def _interaction_hypotheses(term: Term, columns: TermColumns, adjustment: Adjustment) -> list[Hypothesis]:
    """The interaction as a whole, and each of its columns that can be put in words."""
    name = ":".join(term)
    values = columns.values
    parts = [
        Hypothesis(name, _in_words(factors), "interaction", values[[label]], values.drop(columns=label), adjustment)
        for label, factors in zip(values.columns, columns.factors)
        if len(factors) == len(term) and any(_is_change(factor) for factor in factors)
    ]
    if len(parts) == len(values.columns) == 1:
        return parts
    joint = Hypothesis(name, " by ".join(reversed(term)), "joint", values, values[[]], adjustment)
    return [joint, *parts] if len(parts) <= MAX_CONTRASTS else [joint]


def _is_change(factor: Factor) -> bool:
    """Whether the factor compares, rather than picks the samples of one level."""
    return factor.level is None or factor.reference is not None


def _in_words(factors: Sequence[Factor]) -> str:
    """As `time (late vs early) in group treated vs in group placebo`, for one column of `group * time`."""
    changes = [factor for factor in factors if _is_change(factor)]
    # A slope is easiest to read as the effect, and the levels as where it differs.
    effect = next((factor for factor in reversed(changes) if factor.level is None), changes[-1])
    words = effect.name if effect.level is None else f"{effect.name} ({effect.level} vs {effect.reference})"

    qualifiers = []
    for factor in factors:
        if factor is effect:
            continue
        if factor.level is None:
            qualifiers.append(f"for each unit of {factor.name}")
        elif factor.reference is None:
            qualifiers.append(f"in {factor.name} {factor.level}")
        else:
            qualifiers.append(f"in {factor.name} {factor.level} vs in {factor.name} {factor.reference}")
    return f"{words} {', '.join(qualifiers)}"


def _subjects(covariates: pd.DataFrame, name: str) -> pd.Series:
    return _as_levels(covariates[require_known(name, covariates.columns, "sample column")])


def _as_levels(column: pd.Series) -> pd.Series:
    """For a column whose role makes it levels."""
    return column if is_categorical(column) else pd.Series(as_labels(column), column.index, name=column.name)


def _with_reference(column: pd.Series, reference: str) -> pd.Series:
    require_known(reference, column.cat.categories, f"{column.name} level")
    return column.cat.reorder_categories([reference, *column.cat.categories.drop(reference)])


def _no_columns(column: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(index=column.index)
