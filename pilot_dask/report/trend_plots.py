"""Figures of what changes along pseudotime."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pilot_dask import schema
from pilot_dask.curves import TIMES, curves_of, scaled_curves_of
from pilot_dask.errors import require_known
from pilot_dask.io.results import Results
from pilot_dask.report import style
from pilot_dask.report.findings import count
from pilot_dask.report.style import literal

N_PANELS = 6


def state_trends(results: Results, states: Sequence[str] | None = None) -> Figure:
    """The proportions of some states along pseudotime; by default of those that change most."""
    rows = _chosen(style.table_of(results, "state_trends"), "state", states)
    proportions = results.require_samples().to_df()
    return _panels(results, rows, rows["state"], lambda row: proportions[row["state"]], "proportion")


def feature_trends(results: Results, features: Sequence[str] | None = None, state: str | None = None) -> Figure:
    """Mean features along pseudotime, by default over all cells. The strongest also show their samples."""
    return _mean_panels(results, "feature", features, state or schema.ALL_CELLS, "mean")


def gene_trends(results: Results, genes: Sequence[str] | None = None, state: str | None = None) -> Figure:
    """Expression along pseudotime; by default the strongest trends, which also show their samples."""
    return _mean_panels(results, "gene", genes, state, "mean expression")


def modules(results: Results, state: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The scaled curves of one state's trending genes, by module; by default the state with the most."""
    state = state or style.table_of(results, "gene_modules")["state"].mode().iloc[0]
    members = style.table_of(results, "gene_modules", state=state)
    rows = members.merge(style.table_of(results, "gene_trends", state=state), on="feature", suffixes=("", "_trend"))
    curves = scaled_curves_of(rows)

    ax = style.new_axes(ax, 6.6, 4.8)
    image = ax.imshow(
        curves,
        cmap=style.DIVERGING,
        vmin=-2.5,
        vmax=2.5,
        aspect="auto",
        extent=(0, 1, len(rows), 0),
        interpolation="nearest",
    )
    sizes = rows.groupby(["module", "shape"], sort=False).size()
    ax.hlines(sizes.cumsum().iloc[:-1], 0, 1, color="white")
    labels = [f"{name}: {shape}, {count(n, 'gene')}" for (name, shape), n in sizes.items()]
    ax.set_yticks(sizes.cumsum() - sizes / 2, labels)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label="fitted expression, z-score")
    ax.set_xlabel("pseudotime")
    ax.set_title(literal(state), fontsize=10)
    return ax


def enrichment(results: Results, state: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The gene sets most enriched in the modules and the differential genes."""
    rows = style.table_of(results, "enrichment", state=state).nsmallest(15, "p").iloc[::-1]
    ax = style.new_axes(ax, 8.4, 1.3 + 0.36 * len(rows))
    fills = np.where(rows["p_adj"] < schema.ALPHA, style.DOWN, style.NEUTRAL)
    ax.barh(range(len(rows)), -np.log10(rows["p_adj"]), color=list(fills))
    names = [
        f"{literal(row.gene_set, 60)}\n{literal(row.state, 20)}, {literal(row.genes, 40)}" for row in rows.itertuples()
    ]
    ax.set_yticks(range(len(rows)), names, fontsize=8)
    ax.set_xlabel("\N{MINUS SIGN}log10 adjusted p; grey: not significant")
    return ax


def _chosen(table: pd.DataFrame, column: str, names: Sequence[str] | None) -> pd.DataFrame:
    if names is None:
        return table.head(N_PANELS)
    spellings = [table[name] for name in (column, "symbol") if name in table]
    known = pd.concat(spellings)
    wanted = [require_known(name, known, column) for name in ([names] if isinstance(names, str) else names)]
    return table.loc[[known.index[known == name].min() for name in wanted]]


def _mean_panels(results: Results, kind: str, names: Sequence[str] | None, state: str | None, label: str) -> Figure:
    rows = _chosen(style.table_of(results, f"{kind}_trends", state=state), "feature", names)
    points = style.table_of(results, f"{kind}_trend_points").set_index("sample")

    def means(row: pd.Series) -> pd.Series:
        return points.loc[(points["state"] == row["state"]) & (points["feature"] == row["feature"]), "mean"]

    titles = [f"{name[:30]} ({state[:14]})" for name, state in zip(rows.get("symbol", rows["feature"]), rows["state"])]
    return _panels(results, rows, titles, means, label)


def _panels(
    results: Results, rows: pd.DataFrame, titles: Sequence[str], values_of: Callable[[pd.Series], pd.Series], label: str
) -> Figure:
    time, by = results.require_samples().obs[schema.PSEUDOTIME], style.sample_column(results, None)
    assert by is not None
    figure, panels = style.new_panels(len(rows))
    for panel, (_, row), curve, title in zip(panels, rows.iterrows(), curves_of(rows), titles):
        values = values_of(row)
        seen = time[values.index]
        style.scatter(
            panel,
            np.column_stack([seen, values]),
            by[values.index],
            alpha=0.75,
            s=float(np.clip(1200 / len(time), 3, 22)),
        )
        is_seen = (seen.min() - 0.02 <= TIMES) & (seen.max() + 0.02 >= TIMES) if len(seen) else TIMES >= 0
        panel.plot(TIMES[is_seen], curve[is_seen], color=style.INK)
        tested = "" if np.isnan(row["p_adj"]) else f", adjusted p = {row['p_adj']:.1g}"
        panel.set_title(f"{literal(title, 38)}\nR\N{SUPERSCRIPT TWO} = {row['r2']:.2f}{tested}", fontsize=9, y=1)
        panel.set(xticks=[0, 0.5, 1], xlim=(-0.03, 1.03))
        panel.ticklabel_format(axis="y", useOffset=False, style="plain")
    figure.supxlabel("pseudotime", fontsize=10)
    figure.supylabel(label, fontsize=10, x=0.005)
    style.legend(
        figure, by.cat.categories[:6], style.level_colors(by.cat.categories, by.name), loc="upper center", ncols=6
    )
    return figure
