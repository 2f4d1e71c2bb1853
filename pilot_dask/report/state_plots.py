"""Figures of the states."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import style
from pilot_dask.report.style import literal

MAX_FLOWS = 12


def abundance(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each state's change in abundance, for one `term` of the abundance table; the 30 strongest."""
    rows = _changes(results, term).sort_values("statistic", key=abs).tail(30).sort_values("log2_fc")
    ax = style.new_axes(ax, 6.6, 1.4 + 0.22 * len(rows))
    ax.barh(range(len(rows)), rows["log2_fc"], color=list(_verdict_colors(rows)))
    ax.axvline(0, color=style.INK, linewidth=0.8)
    style.name_ticks(ax.yaxis, rows["state"])
    ax.set(xlabel=f"log2 fold change, {literal(rows['term'].iloc[0], 50)}", ylim=(-0.7, len(rows) - 0.3))
    _verdict_legend(ax)
    return ax


def cell_abundance(results: Results, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A sample of the cells in their embedding, coloured by the change of their state where it is significant."""
    cells, rows = style.table_of(results, "cell_map"), _changes(results, term).set_index("state")
    change = cells["state"].map(rows["log2_fc"].where(rows["p_adj"] < schema.ALPHA)).to_numpy(float)
    is_changed, limit = np.isfinite(change), np.nanmax(np.abs(np.append(change, 0.1)))
    ax = style.new_axes(ax, 6.2, 4.6)
    common: dict[str, Any] = {"s": 5, "linewidths": 0, "rasterized": True}
    ax.scatter(cells["x"][~is_changed], cells["y"][~is_changed], color=style.NEUTRAL, **common)
    colors = {"c": change[is_changed], "cmap": style.DIVERGING, "vmin": -limit, "vmax": limit}
    points = ax.scatter(cells["x"][is_changed], cells["y"][is_changed], **colors, **common)
    bar = ax.figure.colorbar(points, ax=ax, shrink=0.7, label="log2 fold change; grey: not significant")
    bar.ax.locator_params(nbins=4)
    x_name, y_name = results.facts["cell_map_axes"]
    ax.set(xlabel=literal(x_name), ylabel=literal(y_name), xticks=[], yticks=[])
    ax.set_title(literal(rows["term"].iloc[0], 60), fontsize=10)
    return ax


def transport_plan(plan: Results | pd.DataFrame, contrast: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Which states' mass moves where: the dearest moves of a stored plan, or of one from `transport_plan`."""
    flows = plan if isinstance(plan, pd.DataFrame) else style.table_of(plan, "transport_plans", contrast=contrast)
    flows = flows[flows["contrast"] == flows["contrast"].iloc[0]]
    moves = flows[flows["source"] != flows["target"]].nlargest(MAX_FLOWS, "cost").iloc[::-1]
    ax = style.new_axes(ax, 6.6, 1.5 + 0.26 * len(moves))
    bars = ax.barh(range(len(moves)), 100 * moves["cost"] / (flows["cost"].sum() or 1), color=style.DOWN)
    ax.bar_label(bars, [f" {mass:.1%} of cells" for mass in moves["mass"]], fontsize=8)
    names = [
        f"{literal(a, 22)} \N{RIGHTWARDS ARROW} {literal(b, 22)}" for a, b in zip(moves["source"], moves["target"])
    ]
    ax.set_yticks(range(len(moves)), names)
    ax.margins(x=0.3)
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel("share of the transport cost (%)")
    ax.set_title(literal(flows["contrast"].iloc[0], 60), fontsize=10)
    return ax


def state_types(results: Results, *, ax: Axes | None = None) -> Axes:
    """The annotated cell types that make up each computed state."""
    table = style.table_of(results, "state_types")
    shares = table.pivot_table("share", "state", "cell_type", fill_value=0, sort=False, observed=True)
    shares = shares[shares.idxmax(axis=1).unique().tolist() + shares.columns.difference(shares.idxmax(axis=1)).tolist()]
    ax = style.new_axes(ax, 7, min(2.4 + 0.16 * len(shares), 9))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    style.name_ticks(ax.yaxis, shares.index)
    style.name_ticks(ax.xaxis, shares.columns, rotation=45, ha="right")
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="share of the state's cells")
    ax.set(xlabel="cell type", ylabel="state")
    return ax


def silhouette_by_k(*results: Results, ax: Axes | None = None) -> Axes:
    """The mean silhouette of PAM at each k. Several results, as of different metrics, share the plot."""
    tables = [style.table_of(each, "pam") for each in results]
    ax, colors = style.new_axes(ax, 6, 3.4), style.level_colors(tables)
    for table, color in zip(tables, colors):
        ax.plot(table["k"], table["mean_silhouette"], "o-", color=color)
    style.legend(ax, [table["metric"].iloc[0] for table in tables], colors, "metric")
    ax.set(xlabel="k", ylabel="mean silhouette", xticks=pd.concat(tables)["k"].unique())
    return ax


def medoids(results: Results, *, ax: Axes | None = None) -> Axes:
    """The medoids by multidimensional scaling, sized by their clusters and coloured by their silhouette."""
    table, ax = style.table_of(results, "medoids"), style.new_axes(ax, 6.6, 4.8)
    sizes = 25 + 300 * table["n_cells"] / table["n_cells"].max()
    points = ax.scatter(
        table["mds_1"], table["mds_2"], sizes, table["mean_silhouette"], cmap=style.SEQUENTIAL, alpha=0.8
    )
    for row in table.nlargest(40, "n_cells").itertuples():
        name = row.state if len(table) <= 12 else row.state.partition(" ")[0]
        ax.annotate(literal(name, 20), (row.mds_1, row.mds_2), (6, 5), textcoords="offset points", fontsize=8)
    ax.figure.colorbar(points, ax=ax, shrink=0.7, label="mean silhouette")
    ax.margins(0.12)
    ax.set(xlabel="MDS 1", ylabel="MDS 2", xticks=[], yticks=[])
    return ax


def training_loss(results: Results, *, ax: Axes | None = None) -> Axes:
    """The GM-VAE's loss on the training and the validation cells."""
    history, ax = style.table_of(results, "training"), style.new_axes(ax, 6, 3.4)
    for name, color in zip(("train_loss", "validation_loss"), style.OKABE_ITO):
        ax.plot(history["epoch"], history[name], ".-", color=color)
    style.legend(ax, ["training", "validation"], style.OKABE_ITO)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="epoch", ylabel="loss per cell")
    return ax


def volcano(results: Results, state: str | None = None, contrast: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Differential expression in one state and contrast; by default those with the most significant genes."""
    table = style.table_of(results, "differential_expression", state=state, contrast=contrast)
    table = table.assign(shown=table["p"].fillna(table["p_descriptive"]), hit=table["p_adj"] < schema.ALPHA)
    state, contrast = table.groupby(["state", "contrast"], sort=False)["hit"].sum().idxmax()
    rows = table[(table["state"] == state) & (table["contrast"] == contrast)]
    ax = style.new_axes(ax, 6.6, 4.4)
    ax.scatter(rows["log2_fc"], -np.log10(rows["shown"]), 7, list(_verdict_colors(rows)), linewidths=0, rasterized=True)
    ax.margins(0.15, 0.06)
    top, named = rows.nsmallest(15, "shown"), np.full((1, 2), np.inf)
    label_size = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) * [0.2, 0.045]
    for symbol, point in zip(top["symbol"], np.column_stack([top["log2_fc"], -np.log10(top["shown"])])):
        if (np.abs(named - point) > label_size).any(axis=1).all():
            ax.annotate(literal(symbol, 14), point, (0, 3), textcoords="offset points", ha="center", fontsize=8)
            named = np.vstack([named, point])
    ax.set(xlabel="log2 fold change", ylabel="\N{MINUS SIGN}log10 p" + " (descriptive)" * bool(rows["p"].isna().all()))
    ax.set_title(f"{literal(state)}; {literal(contrast, 44)}", fontsize=10)
    _verdict_legend(ax)
    return ax


def _changes(results: Results, term: str | None) -> pd.DataFrame:
    rows = style.table_of(results, "abundance", term=term).dropna(subset="log2_fc")
    if rows.empty:
        raise style.NothingToPlotError("A joint test has no fold changes to plot.")
    return rows[rows["term"] == rows["term"].iloc[-1]]


def _verdict_colors(rows: pd.DataFrame) -> np.ndarray:
    return np.where(rows["p_adj"] < schema.ALPHA, np.where(rows["log2_fc"] > 0, style.UP, style.DOWN), style.NEUTRAL)


def _verdict_legend(ax: Axes) -> None:
    style.legend(ax, ["up", "down", "not significant"], [style.UP, style.DOWN, style.NEUTRAL], "adjusted p < 0.05")
