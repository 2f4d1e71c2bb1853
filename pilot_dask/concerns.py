"""The ways in which a covariate can undermine the test of the condition."""

from enum import StrEnum


class Concern(StrEnum):
    """The values of the `concern` column of the table of confounders, the gravest first."""

    # It names the patients, and the tests take a patient's samples as independent.
    REPEATS = "repeats"
    # It divides the samples just as the condition does.
    IDENTICAL = "identical"
    # It has many levels, each of one condition, and the samples of a level are alike, as those of a patient are.
    CLUSTERS = "clusters"
    # Each of its levels has only one condition.
    NESTED = "nested"
    # It goes with the condition, closely or so that little of the difference is left beside it.
    CLOSE = "close"
    NONE = ""
