"""Testing one predictor of survival."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.hypotheses import Hypothesis, level_hypotheses
from pilot_dask.analysis.p_values import benjamini_hochberg
from pilot_dask.analysis.survival import FollowUp, cox_test, hazard_ratio, kaplan_meier, log_rank
from pilot_dask.labels import is_categorical

# A few events cannot support a coefficient for every feature.
EVENTS_PER_COLUMN = 5
# A number with more values than this is cut at its median to make strata.
MAX_STRATA = 4
HALVES, TOP_QUARTILE = 0.5, 0.75
GROUP_NAMES = {HALVES: ["lower half", "upper half"], TOP_QUARTILE: ["the rest", "top quartile"]}
COX, LOG_RANK = "cox", "log-rank"
COLUMNS = [
    *("predictor", "test", "statistic", "p", "p_adj", "df", "hazard_ratio", "low", "high"),
    *("term", "level", "reference", "hazard_ratio_without_one", "n", "n_events", "kind"),
]


@dataclass(frozen=True)
class Predictor:
    """Levels, a number, or several numbers for each sample.

    A number is `split` at a quantile for the curves and the log-rank test. The Cox model compares the same two
    groups, unless it `is_slope`. Several numbers enter only a Cox model, through their principal components.
    """

    name: str
    kind: str
    values: pd.Series | pd.DataFrame
    split: float = HALVES
    is_slope: bool = False


@dataclass(frozen=True)
class Assessment:
    """A predictor's `rows` of the survival table, and its groups' `curves`."""

    rows: list[dict[str, Any]]
    curves: pd.DataFrame | None = None


def assess_predictor(predictor: Predictor, outcomes: pd.DataFrame, covariates: pd.DataFrame, seed: int) -> Assessment:
    """The predictor's values, the `time` and `event` in `outcomes`, and the covariates have a row for each patient."""
    is_complete = pd.concat([predictor.values, outcomes, covariates], axis=1).notna().all(axis=1).to_numpy()
    follow_up = FollowUp(outcomes["time"].to_numpy(), outcomes["event"].to_numpy() > 0).among(is_complete)
    if not follow_up.event.any():
        raise UntestableError(f"Cannot test {predictor.name!r}: no patient with a value had the event.")
    values = predictor.values[is_complete]
    adjustment = Adjustment(covariates[is_complete])
    n_events = int(follow_up.event.sum())
    about = {"predictor": predictor.name, "kind": predictor.kind, "n": len(values), "n_events": n_events}

    def cox_row(tested: pd.DataFrame, held: pd.DataFrame | None = None) -> dict[str, Any]:
        design = adjustment.design(tested, predictor.name, held=held)
        test = cox_test(follow_up, design.tested, design.nuisance, seed)
        row = about | {"test": COX, "term": predictor.name} | asdict(test)
        if tested.shape[1] == 1 and isinstance(values, pd.Series):
            row |= asdict(hazard_ratio(follow_up, design.columns.T))
        return row

    def level_row(hypothesis: Hypothesis) -> dict[str, Any]:
        compared = {"term": hypothesis.label, "level": hypothesis.level, "reference": hypothesis.reference}
        return cox_row(hypothesis.tested, hypothesis.held) | compared

    if isinstance(values, pd.DataFrame):
        return Assessment([cox_row(_leading_components(values, max(1, n_events // EVENTS_PER_COLUMN)))])

    groups = values.cat.remove_unused_categories() if is_categorical(values) else _split(values, predictor.split)
    groups = groups.rename(predictor.name)
    if predictor.is_slope:
        rows = [cox_row(encode(values))]
    elif len(groups.cat.categories) == 2:
        rows = [level_row(level_hypotheses(groups, adjustment)[0])]
    else:
        rows = [cox_row(encode(groups))]
        for hypothesis in level_hypotheses(groups, adjustment):
            try:
                row = level_row(hypothesis)
            except UntestableError:
                continue
            rows.append(row | {"test": f"{COX}: {hypothesis.level} vs {hypothesis.reference}"})

    codes = groups.array.codes
    ranked = log_rank(follow_up, codes, _strata(adjustment.adjust), seed)
    curves = [
        kaplan_meier(follow_up.among(codes == code)).assign(predictor=predictor.name, group=groups.cat.categories[code])
        for code in np.unique(codes)
    ]
    table = pd.concat(curves).set_index(["predictor", "group"]).reset_index()
    return Assessment([about | {"test": LOG_RANK} | asdict(ranked), *rows], table)


def survival_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """`p_adj` runs over all predictors: for the log-rank tests, for the Cox models, and for their single levels."""
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(["term", "level", "reference"], object))
    family = table["test"].where(table["test"].isin([COX, LOG_RANK]), "levels")
    table["p_adj"] = table.groupby(family)["p"].transform(benjamini_hochberg)
    # The study's own predictors keep their order. The genes follow, the strongest first.
    rank = table.groupby("predictor")["p"].transform("min").where(table["kind"] == "gene", -1)
    first_row = table.index.to_series().groupby(table["predictor"]).transform("min")
    return table.iloc[np.lexsort([first_row, rank])].reset_index(drop=True)


def _split(values: pd.Series, quantile: float) -> pd.Series:
    is_high = values > values.quantile(quantile)
    if not is_high.any():
        is_high = values == values.max()
    groups = pd.Categorical.from_codes(is_high.astype(int), GROUP_NAMES[quantile])
    return pd.Series(groups, values.index, name=values.name)


def _strata(covariates: pd.DataFrame) -> np.ndarray:
    """The log-rank test can adjust only by comparing like with like."""
    if covariates.columns.empty:
        return np.zeros(len(covariates), int)
    levels = [
        column if is_categorical(column) or column.nunique() <= MAX_STRATA else column > column.median()
        for _, column in covariates.items()
    ]
    return covariates.groupby(levels, observed=True).ngroup().to_numpy()


def _leading_components(features: pd.DataFrame, most: int) -> pd.DataFrame:
    varying = features.loc[:, features.std() > 0]
    standardised = (varying - varying.mean()) / varying.std()
    directions, lengths, _ = np.linalg.svd(standardised.to_numpy(), full_matrices=False)
    return pd.DataFrame((directions * lengths)[:, lengths > 1e-9][:, :most])
