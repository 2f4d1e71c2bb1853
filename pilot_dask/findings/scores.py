"""Which method agrees best with the condition, and whether the scores agree on that."""

from collections.abc import Iterator

import pandas as pd

from pilot_dask.analysis.scores import mean_ranks
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import p_value, some
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables

TOPIC = "methods"
SCORE_NAMES = {
    "separation": "separation",
    "knn_accuracy": "neighbour accuracy",
    "silhouette": "silhouette",
    "ari": "Rand index",
    "pseudotime_eta": "pseudotime",
    "aucpr": "AUCPR",
    "spearman": "Spearman",
    "f_ratio": "F ratio",
}
# A lead smaller than this does not show in the two decimals that are printed.
LEAST_LEAD = 0.005
# Under this separation, a sample's own class is hardly nearer than another.
NEAR_CHANCE = 0.55


def findings(results: Results) -> Iterator[Finding]:
    if tables.SCORES not in results.tables:
        return
    # Results of format 1 have no ranks over all scores.
    scores = results.table(tables.SCORES).assign(mean_rank=mean_ranks).dropna(subset="mean_rank")
    ranks = results.table(tables.RANKS)
    overall = ranks[ranks["score"] == "all"]
    if len(overall):
        yield Finding(TOPIC, None, _over_datasets(overall), tables.RANKS)
    for dataset, rows in scores.groupby("dataset", sort=False):
        yield Finding(TOPIC, None, _in_dataset(str(dataset), rows.set_index("method")), tables.SCORES)


def _over_datasets(ranks: pd.DataFrame) -> str:
    best = ranks.iloc[0]
    text = (
        f"Over {best['n_datasets']:.0f} datasets and all scores, {best['method']} has the best mean rank "
        f"({best['mean_rank']:.1f} of the {len(ranks)} methods that ran on all)."
    )
    if not best["p"] < ALPHA:
        return f"{text} The methods do not clearly differ (Friedman's test, {p_value(best['p'])})."
    is_close = ranks["mean_rank"] - best["mean_rank"] <= best["critical_difference"]
    close = list(ranks["method"][is_close])[1:]
    return (
        f"{text} It is not clearly ahead of {some(close)}." if close else f"{text} It is clearly ahead of all others."
    )


def _in_dataset(dataset: str, scores: pd.DataFrame) -> str:
    best = list(scores.index[scores["mean_rank"] == scores["mean_rank"].min()])
    separation = scores.loc[best, "separation"].max()
    shown = "" if pd.isna(separation) else f" (separation {separation:.2f}, where 0.5 is chance)"
    if len(scores) == 1:
        return f"In {dataset}, only {best[0]} was scored{shown}."

    verb = "ranks" if len(best) == 1 else "tie for"
    sentences = [f"In {dataset}, {some(best)} {verb} first over all scores{shown}."]
    led_by: dict[str, list[str]] = {}
    for score, name in SCORE_NAMES.items():
        if scores[score].max() - scores.loc[best, score].max() > LEAST_LEAD:
            led_by.setdefault(scores[score].idxmax(), []).append(name)
    if led_by:
        leads = "; ".join(f"{method} leads in {some(names)}" for method, names in led_by.items())
        sentences.append(f"The scores disagree: {leads}.")
    if scores["separation"].max() < NEAR_CHANCE:
        sentences.append("No method is much above chance, so the ranking says little.")
    return " ".join(sentences)
