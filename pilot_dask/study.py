"""The study: which of the samples' columns has which role in the tests."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Study:
    """Made once by a command, inherited by those that follow it, and recorded with each table that used it.

    Columns are named as they stand in `samples.obs`. There each is either a categorical or plain numbers, so no test
    has to guess how to read one.

    Attributes
    ----------
    condition
        What is compared: levels with the reference first, or a number.
    control
        The condition's level where the trajectory starts, if the user named one.
    order
        The condition's levels by severity, if the user ordered them.
    subject
        The patient, when one gives several samples.
    adjust
        The covariates that every test adjusts for.
    removed
        The covariate that was taken out of the distances. Tests adjust for it too, whatever `adjust` says.
    design
        A formula, which then replaces the condition in the tests of abundance and expression.
    term, contrast
        What of the formula is tested: one term, or a term with a level and its baseline.
    numeric, categorical
        How the columns with a role are read, and any others that the user named.
    guessed
        The columns of numbers whose reading was our decision. A later command may give one another role, and then
        decides again.
    """

    condition: str | None = None
    control: str | None = None
    order: tuple[str, ...] = ()
    subject: str | None = None
    adjust: tuple[str, ...] = ()
    removed: str | None = None
    design: str | None = None
    term: str | None = None
    contrast: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    guessed: tuple[str, ...] = ()

    @property
    def adjusted_for(self) -> tuple[str, ...]:
        """The tests must also pay for the degrees of freedom that `removed` took out."""
        if self.removed is None or self.removed in self.adjust:
            return self.adjust
        return (*self.adjust, self.removed)

    def without_formula(self) -> Self:
        return replace(self, design=None, term=None, contrast=())
