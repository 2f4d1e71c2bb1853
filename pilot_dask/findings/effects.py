"""How an effect is put in words, and when it rests on one patient."""

import re

import numpy as np
import pandas as pd

# An effect rests on one patient if less than this share of it is left without them.
LEAST_LEFT = 0.5
# Beyond this a ratio says only that one side has next to nothing.
WIDEST_RATIO = 1_000
# Levels that say nothing without their column's name.
BARE = re.compile(r"[^a-z].*|..?|yes|no|true|false|pos(itive)?|neg(ative)?|high|low|mid|medium|[iv]+", re.IGNORECASE)


def rests_on_one(effect: pd.Series, without_one: pd.Series) -> pd.Series:
    """Both are on a scale where 0 is no effect."""
    return without_one * np.sign(effect) < LEAST_LEFT * np.abs(effect)


def level_name(column: str, level: str) -> str:
    """`healthy` speaks for itself, but `Yes` must be `relapse Yes`."""
    return f"{column} {level}" if BARE.fullmatch(str(level)) else str(level)


def fold(ratio: float) -> str:
    """Two digits that count: 12, 2.3, 0.43, but 1.021."""
    if ratio > WIDEST_RATIO:
        return f"over {WIDEST_RATIO:,}"
    if ratio < 1 / WIDEST_RATIO:
        return f"under {1 / WIDEST_RATIO}"
    if ratio >= 10:
        return f"{ratio:,.0f}"
    distance = min(ratio, abs(ratio - 1))
    if not distance:
        return "1"
    decimals = int(np.clip(1 - np.floor(np.log10(distance)), 1, 8))
    return f"{ratio:.{decimals}f}"


def interval(low: float, high: float) -> str:
    if high < 1 / WIDEST_RATIO or low > WIDEST_RATIO:
        return f"95% interval wholly {fold(low)}"
    return f"95% interval {fold(low)} to {fold(high)}"
