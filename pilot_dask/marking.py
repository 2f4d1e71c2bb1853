"""Naming a state by what marks it."""

import re

import pandas as pd

N_NAMED = 3
# Fewer are named where their names are so long that they would bury the sentence.
MOST_LETTERS = 30
# A marker differs from the other cells by at least this many standard deviations.
LEAST_SCORE = 0.5
# Names such as "7", "cluster 7" and "C7" say nothing of the cells. A computed state may add its main type.
NUMBERED = re.compile(
    r"(?P<number>(state|cluster|meta|leiden|louvain|c)?[ _.-]?\d+)( \((?P<cell_type>.*)\))?", re.IGNORECASE
)


def state_label(markers: pd.DataFrame | None, state: object) -> str:
    """As `state 7 (high CD3, CD8)`, for a state that is only numbered. One with a name keeps that."""
    name = str(state)
    numbered = NUMBERED.fullmatch(name)
    if numbered is None:
        return name
    label = f"state {numbered['number']}" if numbered["number"].isdigit() else numbered["number"]
    marks = "" if markers is None else marks_of(markers[markers["state"] == name])
    details = "; ".join(filter(None, [numbered["cell_type"], marks]))
    return f"{label} ({details})" if details else label


def marks_of(rows: pd.DataFrame) -> str:
    """As `high CD3, CD8`, from one group's rows of a table of markers; what it lacks, if nothing is high."""
    for side, scores in (("high", rows["score"]), ("low", -rows["score"])):
        best = scores[scores >= LEAST_SCORE].nlargest(N_NAMED)
        if len(best):
            names = list(rows.loc[best.index, "symbol"])
            while len(names) > 1 and len("".join(names)) > MOST_LETTERS:
                names.pop()
            return f"{side} {', '.join(names)}"
    return ""
