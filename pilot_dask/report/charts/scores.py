"""How the methods compare."""

import numpy as np
import pandas as pd

from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Grid, Key, Labels, Legend, Line, Mark, Panel, Points, Scale
from pilot_dask.report.charts.effects import ROW_HEIGHT
from pilot_dask.report.reading import NothingToPlotError, has_table, stored_table, table_of
from pilot_dask.schema import tables

EVERY_SCORE = "all"
TIE_DECIMALS = 9
# Higher is better in all of them.
SCORES = {
    "separation": "The chance that a sample of the same condition is nearer than one of another. 0.5 is chance.",
    "knn_accuracy": "How often a sample's nearest neighbours have its condition, averaged over the conditions.",
    "silhouette": "How much nearer a sample is to its own condition than to the next. 0 is no nearer, and 1 the most.",
    "ari": "How well groups that were found without the condition agree with it. 0 is chance, and 1 is perfect.",
    "pseudotime_eta": "How much pseudotime differs between the conditions, from 0 (not at all) to 1.",
    "aucpr": "How well pseudotime puts the cases after the controls. Chance is the share of cases, and 1 is perfect.",
    "spearman": "The rank correlation between pseudotime and the ordered condition, from 0 to 1.",
    "f_ratio": "The condition's effect on the distances over that of the strongest other covariate. Under 1, it loses.",
}


def method_scores(results: Results, dataset: str | None = None) -> Chart:
    scores = _scores_of(results, dataset)
    ranks = _ranks(scores)
    order = _mean_ranks(results, scores, dataset).index
    scores, ranks = scores.loc[order], ranks.loc[order]
    scale = Scale("rank", colors.PALE[::-1], 1, max(len(scores), 2))
    rows, columns = np.nonzero(scores.notna().to_numpy())
    marks: list[Mark] = [
        Grid(ranks.to_numpy(), scale, None, scores.index, scores.columns),
        Labels(columns, rows, [f"{value:.2f}" for value in scores.to_numpy()[rows, columns]]),
    ]
    title = dataset or table_of(results, tables.SCORES)["dataset"].iloc[0]
    panel = Panel(marks, Axis.of_columns(scores.columns), Axis.of_rows(scores.index), title)
    caption = (
        "Every score of every method, with the best mean rank at the top. Higher is better, and darker ranks first."
    )
    return Chart(caption, [panel], row_height=1.4 * ROW_HEIGHT)


def method_ranks(results: Results, score: str | None = None) -> Chart:
    if not _has_ranks(results):
        return _ranks_in_one_dataset(results, score)
    score = score or table_of(results, tables.RANKS)["score"].iloc[0]
    ranks = table_of(results, tables.RANKS, score=score).sort_values("mean_rank", kind="stable")
    means, rows = ranks["mean_rank"], np.arange(len(ranks))
    reach = ranks["critical_difference"] / 2
    marks: list[Mark] = [
        Line.of_segments((means - reach, rows), (means + reach, rows), colors.NEUTRAL, 1.2),
        Points(means, rows, colors.DOWN, names=ranks["method"], details={"mean rank": means}),
    ]
    title = f"{'all scores' if score == EVERY_SCORE else score}: Friedman p = {ranks['p'].iloc[0]:.2g}"
    panel = Panel(marks, Axis("mean rank; 1 is best"), Axis.of_rows(ranks["method"]), title)
    caption = "Each method's mean rank over the datasets. Methods whose lines do not overlap differ (Nemenyi's test)."
    return Chart(caption, [panel], row_height=ROW_HEIGHT)


def ranked_scores(results: Results) -> list[str]:
    return list(stored_table(results, tables.RANKS)["score"].unique()) if _has_ranks(results) else [EVERY_SCORE]


def _has_ranks(results: Results) -> bool:
    """Whether the methods are ranked over several datasets."""
    return table_of(results, tables.SCORES)["dataset"].nunique() > 1 and has_table(results, tables.RANKS)


def _ranks_in_one_dataset(results: Results, score: str | None) -> Chart:
    scores = _scores_of(results, None)
    if score not in (None, EVERY_SCORE):
        scores = scores[[require_known(str(score), scores.columns, "score")]]
    ranks = _ranks(scores)
    means = ranks[score].dropna().sort_values(kind="stable") if score in ranks else _mean_ranks(results, scores, None)
    ranks, rows = ranks.loc[means.index], np.arange(len(means))
    marks: list[Mark] = [
        Line.of_segments((ranks.min(axis=1), rows), (ranks.max(axis=1), rows), colors.NEUTRAL, 1.2),
        Points(means, rows, colors.DOWN, names=means.index, details={"mean rank": means}),
    ]
    x = Axis("rank; 1 is best", (0.5, len(means) + 0.5), range(1, len(means) + 1))
    panel = Panel(marks, x, Axis.of_rows(means.index), table_of(results, tables.SCORES)["dataset"].iloc[0])
    legend = Legend("", [Key("mean rank", colors.DOWN), Key("best to worst", colors.NEUTRAL)])
    caption = "Each method's rank over the scores. A long line means that the scores disagree about it."
    return Chart(caption, [panel], legend, row_height=ROW_HEIGHT)


def _mean_ranks(results: Results, scores: pd.DataFrame, dataset: str | None) -> pd.Series:
    """The best first. Results of format 1 do not store them."""
    stored = _rows_of(results, dataset).get("mean_rank")
    means = _ranks(scores).mean(axis=1) if stored is None else stored[scores.index]
    return means.sort_values(kind="stable")


def _ranks(scores: pd.DataFrame) -> pd.DataFrame:
    """Scores that differ only by rounding errors tie."""
    return scores.round(TIE_DECIMALS).rank(ascending=False)


def _rows_of(results: Results, dataset: str | None) -> pd.DataFrame:
    table = table_of(results, tables.SCORES, dataset=dataset)
    return table[table["dataset"] == table["dataset"].iloc[0]].set_index("method")


def _scores_of(results: Results, dataset: str | None) -> pd.DataFrame:
    """Methods x scores, in one dataset."""
    table = _rows_of(results, dataset)
    scores = table[[name for name in SCORES if name in table]].astype(float).dropna(how="all").dropna(how="all", axis=1)
    if scores.empty:
        raise NothingToPlotError("No method could be scored on this dataset.")
    return scores
