"""Testing one predictor of survival."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import Adjustment, UntestableError, encode
from pilot_dask.analysis.survival import FollowUp, cox, kaplan_meier, log_rank
from pilot_dask.labels import is_categorical

EVENTS_PER_COLUMN = 5


@dataclass(frozen=True)
class Predictor:
    """A value for each sample. Numbers are split at the quantile `split`; without one they enter only a Cox model."""

    name: str
    kind: str
    values: pd.Series | pd.DataFrame
    split: float | None = None


def assess_predictor(
    predictor: Predictor, values: pd.DataFrame, outcomes: pd.DataFrame, covariates: pd.DataFrame, seed: int
) -> tuple[list[dict[str, Any]], pd.DataFrame | None]:
    """The rows of the survival table, and the curves."""
    is_complete = pd.concat([values, outcomes, covariates], axis=1).notna().all(axis=1).to_numpy()
    values, covariates = values[is_complete], covariates[is_complete]
    follow_up = FollowUp(outcomes["time"].to_numpy()[is_complete], outcomes["event"].to_numpy()[is_complete] > 0)
    if not follow_up.event.any():
        raise UntestableError(f"Cannot test {predictor.name!r}: no patient with a value had the event.")
    groups = column = values.iloc[:, 0]
    if predictor.split:
        names = ["lower half", "upper half"] if predictor.split == 0.5 else ["the rest", "top quartile"]
        is_high = column > column.quantile(predictor.split)
        groups = pd.Series(
            pd.Categorical.from_codes((is_high if is_high.any() else column == column.max()).astype(int), names)
        )
    if predictor.kind == "features":
        tested = _leading_components(values, max(1, follow_up.event.sum() // EVENTS_PER_COLUMN))
    else:
        tested = encode(column if predictor.kind == schema.PSEUDOTIME else groups)
    design = Adjustment(covariates).design(tested, predictor.name)
    common = {
        "predictor": predictor.name,
        "kind": predictor.kind,
        "n": len(values),
        "n_events": int(follow_up.event.sum()),
    }
    rows = [common | {"test": "cox"} | cox(follow_up, design.tested, design.nuisance, seed)]
    if not is_categorical(groups):
        return rows, None

    # The log-rank test adjusts by strata, so numbers are cut at their median.
    levels = [
        each if is_categorical(each) or each.nunique() <= 4 else each > each.median() for _, each in covariates.items()
    ]
    strata = covariates.groupby(levels, observed=True).ngroup().to_numpy() if levels else np.zeros(len(values), int)
    codes = groups.array.codes
    rows.insert(0, common | {"test": "log-rank"} | log_rank(follow_up, codes, strata, seed))
    curves = {
        (predictor.name, groups.cat.categories[code]): kaplan_meier(
            FollowUp(follow_up.time[codes == code], follow_up.event[codes == code])
        )
        for code in np.unique(codes)
    }
    return rows, pd.concat(curves, names=["predictor", "group"]).reset_index(level=[0, 1])


def _leading_components(features: pd.DataFrame, most: int) -> pd.DataFrame:
    """A few events cannot support a coefficient for every feature."""
    varying = features.loc[:, features.std() > 0]
    left, lengths, _ = np.linalg.svd(((varying - varying.mean()) / varying.std()).to_numpy(), full_matrices=False)
    return pd.DataFrame((left * lengths)[:, lengths > 1e-9][:, :most])
