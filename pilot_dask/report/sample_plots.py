"""Figures of the samples."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.report import style
from pilot_dask.report.style import NothingToPlotError, literal

MAX_PIXELS = 700


def distances(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """The distances between samples as a heatmap, ordered by subgroup and pseudotime."""
    if results.samples is None or schema.DISTANCES not in results.samples.obsp:
        raise NothingToPlotError("These results have no distances between samples.")
    obs, by = results.samples.obs, style.sample_column(results, color)
    if schema.PSEUDOTIME in obs:
        time = obs[schema.PSEUDOTIME]
        order = np.lexsort([time, time.groupby(obs[schema.SUBGROUP], observed=True).transform("median")])
    else:
        order = np.arange(len(obs)) if by is None else np.argsort(by.array.codes, kind="stable")
    shown = order[:: -(-len(order) // MAX_PIXELS)]
    matrix, n = results.samples.obsp[schema.DISTANCES][np.ix_(shown, shown)], len(shown)

    ax = style.new_axes(ax, 6.6, 5.2)
    # One outlier should not turn all the rest dark.
    top_distance = np.quantile(matrix, 0.98) or None
    image = ax.imshow(
        matrix, cmap=style.SEQUENTIAL, vmax=top_distance, interpolation="nearest", interpolation_stage="data"
    )
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.04, 0.4)), label="distance", extend="max")
    bar.ax.locator_params(nbins=4)
    if by is not None and is_categorical(by):
        top = -0.5 - 0.045 * n
        ax.imshow(
            style.colors_of(by)[shown][None], extent=(-0.5, n - 0.5, -0.5 - 0.01 * n, top), interpolation="nearest"
        )
        ax.set_ylim(n - 0.5, top)
        style.level_legend(ax, by)
    style.name_ticks(ax.yaxis, obs.index[shown])
    some = f"{n:,} of " * (n < len(obs))
    ax.set(
        xticks=[], xlabel=f"{some}{len(obs):,} samples" + ", by subgroup and pseudotime" * (schema.PSEUDOTIME in obs)
    )
    ax.spines[:].set_visible(False)
    return ax


def trajectory(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """The samples in their diffusion map, with the principal tree. `color` names a column of `samples.obs`."""
    if results.samples is None or schema.DIFFUSION_MAP not in results.samples.obsm:
        raise NothingToPlotError("These results have no trajectory.")
    by, nodes = style.sample_column(results, color), results.model["trajectory.nodes"]
    ax = style.new_axes(ax, 6.6, 4.6)
    if "cohort.embedding" in results.model:
        style.scatter(ax, results.model["cohort.embedding"], None, facecolors=style.NEUTRAL, s=10)
    points = style.scatter(ax, results.samples.obsm[schema.DIFFUSION_MAP], by)
    ax.add_collection(LineCollection(list(nodes[results.model["trajectory.edges"]]), colors=style.INK, linewidths=1.2))
    root = nodes[results.model["trajectory.root"]]
    ax.plot(*root, marker="*", markersize=14, color=style.INK, markeredgecolor="white")
    ax.annotate("start", root, (8, 4), textcoords="offset points", fontsize=9)
    if by is not None and is_categorical(by):
        style.level_legend(ax, by)
    elif by is not None:
        ax.figure.colorbar(points, ax=ax, label=literal(by.name))
    ax.set(xlabel="diffusion coordinate 1", ylabel="diffusion coordinate 2", xticks=[], yticks=[])
    return ax


def condition_shares(results: Results, *, color: str | None = None, ax: Axes | None = None) -> Axes:
    """Each level's share of the samples, in stretches of pseudotime that hold equally many."""
    color = color or results.facts.get("condition")
    if color is None or schema.SUBGROUP not in results.require_samples().obs or "cohort.embedding" in results.model:
        raise NothingToPlotError("These results have no condition or no pseudotime.")
    by, time = style.sample_column(results, color), results.require_samples().obs[schema.PSEUDOTIME]
    assert by is not None
    by = by.astype("category")
    n_bins = int(np.clip(len(time) // 4, 2, 10))
    shares = pd.crosstab(pd.qcut(time.rank(method="first"), n_bins, labels=False), by, normalize="index", dropna=False)
    ends, bottom = np.quantile(time, np.linspace(0, 1, n_bins + 1)), np.zeros(n_bins)

    ax = style.new_axes(ax, 6.6, 3.4)
    for level, fill in zip(by.cat.categories, style.level_colors(by.cat.categories, by.name)):
        top = bottom + shares[level].to_numpy()
        ax.stairs(top, np.arange(n_bins + 1), baseline=bottom, fill=True, color=fill)
        bottom = top
    ax.set_xticks(range(n_bins + 1), [f"{end:.2f}" for end in ends])
    ax.set(xlabel="pseudotime, in stretches with equally many samples", ylabel="share of the samples")
    ax.set(xlim=(0, n_bins), ylim=(0, 1))
    style.level_legend(ax, by)
    return ax


def associations(results: Results, *, ax: Axes | None = None) -> Axes:
    """How much of the variation between samples each covariate explains, by PERMANOVA."""
    rows = style.table_of(results, "associations", against="distances").head(15).iloc[::-1]
    ax = style.new_axes(ax, 6.6, 1.3 + 0.3 * len(rows))
    fills = np.where(rows["p_adj"] < schema.ALPHA, style.DOWN, style.NEUTRAL)
    ax.barh(range(len(rows)), 100 * rows["adjusted_r2"].clip(lower=0), color=list(fills))
    style.name_ticks(ax.yaxis, rows["covariate"])
    style.legend(ax, ["adjusted p < 0.05", "not significant"], [style.DOWN, style.NEUTRAL])
    ax.set(xlabel="variation explained beyond chance (%)", xlim=(0, None))
    return ax


def kaplan_meier(results: Results, predictor: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Survival curves with 95% bands, by pseudotime or by another `predictor` of the survival table."""
    predictor = predictor or style.table_of(results, "kaplan_meier")["predictor"].iloc[0]
    curves = style.table_of(results, "kaplan_meier", predictor=predictor)
    groups = curves["group"].unique()
    colors, labels = style.level_colors(groups, predictor), []
    ax = style.new_axes(ax, 6.6, 4)
    for group, color in zip(groups, colors):
        curve = curves[curves["group"] == group]
        time, alive, low, high = (
            np.append(start, curve[name]) for name, start in (("time", 0), ("survival", 1), ("low", 1), ("high", 1))
        )
        ax.step(time, alive, where="post", color=color)
        ax.fill_between(time, low, high, step="post", color=color, alpha=0.12, linewidth=0)
        ax.plot(*curve.loc[curve["n_censored"] > 0, ["time", "survival"]].to_numpy().T, "|", color=color)
        labels.append(f"{group} (n = {curve['n_at_risk'].iloc[0]})")
    style.legend(ax, labels, colors, predictor)
    ax.set(xlabel="time", ylabel="share without the event", ylim=(0, 1.03), xlim=(0, None))
    return ax


def method_ranks(results: Results, score: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each method's mean rank over the datasets, with Nemenyi's critical difference."""
    score = score or style.table_of(results, "ranks")["score"].iloc[0]
    ranks = style.table_of(results, "ranks", score=score).sort_values("mean_rank", ascending=False)
    ax = style.new_axes(ax, 6.6, 1.6 + 0.3 * len(ranks))
    reach = ranks["critical_difference"] / 2
    ax.errorbar(ranks["mean_rank"], range(len(ranks)), xerr=reach, fmt="o", color=style.DOWN, ecolor=style.NEUTRAL)
    style.name_ticks(ax.yaxis, ranks["method"])
    ax.set_title(f"{score}: Friedman p = {ranks['p'].iloc[0]:.2g}", fontsize=10)
    ax.set_xlabel("mean rank, 1 is best; methods whose bars do not overlap differ")
    return ax
