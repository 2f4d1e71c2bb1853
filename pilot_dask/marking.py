"""Naming a state by what marks it."""

import re

import pandas as pd

N_NAMED = 3
# A marker differs from the other cells by at least this many standard deviations.
LEAST_SCORE = 0.5
# Names such as "7", "cluster 7" and "C7" say nothing of the cells.
NUMBERED = re.compile(r"(state|cluster|meta|leiden|louvain|c)?[ _.-]?\d+", re.IGNORECASE)


def state_label(markers: pd.DataFrame | None, state: object) -> str:
    """ "state 7 (high CD3, CD8)" for a state that is only numbered. One with a name keeps that."""
    name = str(state)
    if not NUMBERED.fullmatch(name):
        return name
    label = f"state {name}" if name.isdigit() else name
    marks = "" if markers is None else marks_of(markers[markers["state"] == name])
    return f"{label} ({marks})" if marks else label


def marks_of(rows: pd.DataFrame) -> str:
    """ "high CD3, CD8" from one group's rows of a table of markers; what it lacks, if nothing is high."""
    for side, scores in (("high", rows["score"]), ("low", -rows["score"])):
        best = scores[scores >= LEAST_SCORE].nlargest(N_NAMED)
        if len(best):
            return f"{side} {', '.join(rows.loc[best.index, 'symbol'])}"
    return ""
