"""The transport plans between groups of samples."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pilot_dask.errors import require_known
from pilot_dask.labels import as_labels, is_categorical
from pilot_dask.pipeline.parts import Part
from pilot_dask.samples.transport import optimal_plan
from pilot_dask.schema import tables

MAX_PLANS_PER_GROUPING = 8


def group_plans(proportions: pd.DataFrame, cost: np.ndarray | None, groupings: Iterable[pd.Series | None]) -> Part:
    """From the first level of each grouping to its others, the last first."""
    if cost is None:
        return Part()
    plans = []
    for grouping in groupings:
        if grouping is not None and is_categorical(grouping):
            first, *others = grouping.cat.categories
            targets = others[::-1][:MAX_PLANS_PER_GROUPING]
            plans += [plan_between(proportions, cost, grouping, first, target) for target in targets]
    return Part(tables={tables.TRANSPORT_PLANS: pd.concat(plans, ignore_index=True)}) if plans else Part()


def plan_between(
    proportions: pd.DataFrame, cost: np.ndarray, grouping: pd.Series, source: str, target: str
) -> pd.DataFrame:
    """The moves from one group's mean proportions to another's, dearest first."""
    labels = as_labels(grouping)

    def mean_of(level: str) -> np.ndarray:
        require_known(level, labels.categories, str(grouping.name))
        return proportions.to_numpy()[labels == level].mean(axis=0)

    plan = optimal_plan(mean_of(source), mean_of(target), cost)
    givers, takers = np.nonzero(plan)
    moves = {
        "contrast": f"{grouping.name}: {source} to {target}",
        "source": proportions.columns[givers],
        "target": proportions.columns[takers],
        "mass": plan[givers, takers],
        "cost": (plan * cost)[givers, takers],
    }
    return pd.DataFrame(moves).sort_values("cost", ascending=False, kind="stable", ignore_index=True)
