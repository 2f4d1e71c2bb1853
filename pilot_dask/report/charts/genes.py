"""Differential expression and gene sets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report import colors
from pilot_dask.report.chart import Axis, Chart, Column, Key, Labels, Legend, Mark, Panel, Points, Rule, Shades
from pilot_dask.report.charts.effects import ROW_HEIGHT, SIGNIFICANT, Effect, changes_chart, stems
from pilot_dask.report.charts.panels import (
    PANEL_HEIGHT,
    chosen_rows,
    gene_titles,
)
from pilot_dask.report.charts.placement import place_samples
from pilot_dask.report.expression import gene_values
from pilot_dask.report.reading import (
    NothingToPlotError,
    effect_label,
    is_significant,
    p_values,
    state_title,
    symbols_of,
    table_of,
    tested_column,
)
from pilot_dask.schema import tables

MAX_LABELS, MAX_SETS, MAX_LISTS = 15, 15, 5
ALWAYS_SHOWN, NEAR_COPY = 5, 0.7
# The room that a label takes, as shares of the plot's width and height
LETTER_WIDTH, LINE_HEIGHT, LETTERS_PER_LINE = 0.019, 0.05, 24
CIRCULAR = "The groups were learnt from these very values, so this describes them and is no test."
MINUS_LOG = "\N{MINUS SIGN}log10"


def comparisons(table: pd.DataFrame) -> pd.Series:
    """The significant genes of each state and contrast: the most first, but the study's own before subgroups."""
    hits = pd.Series(is_significant(table), table.index)
    counts = hits.groupby([table["state"], table["contrast"]], sort=False, observed=True).sum()
    is_learnt = _is_of_subgroups(counts.index.get_level_values("contrast"))
    return counts.iloc[np.lexsort([-counts.to_numpy(), is_learnt])]


def volcano(results: Results, state: str | None = None, contrast: str | None = None) -> Chart:
    table = effects_of(results, state=state, contrast=contrast)
    state, contrast = comparisons(table).index[0]
    return volcano_of(table[(table["state"] == state) & (table["contrast"] == contrast)], effect_label(results))


def volcano_of(rows: pd.DataFrame, label: str, most: int | None = None) -> Chart:
    """One state and contrast. With `most`, genes are left out where they would only cover others."""
    n_genes, n_hits = len(rows), is_significant(rows).sum()
    rows = rows.assign(height=_minus_log(p_values(rows))).dropna(subset="height")
    rows = rows.sort_values("height", ascending=False, kind="stable")
    caption = f"Each dot is one of {n_genes:,} genes or features tested; {n_hits:,} have an {SIGNIFICANT}."
    if most is not None and len(rows) > most:
        rows = rows[_uncovered(rows[["log2_fc", "height"]].to_numpy(), most)]
        caption += " Here dots that would lie under others are left out."

    codes = np.where(is_significant(rows), np.where(rows["log2_fc"] > 0, 1, 2), 0)
    shades = Shades(codes, [colors.NEUTRAL, colors.UP, colors.DOWN])
    details = {label: rows["log2_fc"], "adjusted p": rows["p_adj"]}
    size = 3.0 if n_genes > 200 else 5.0
    points = Points(rows["log2_fc"], rows["height"], shades, size, "dot", 0.8, symbols_of(rows), "gene", details)
    longest = max(map(len, symbols_of(rows).head(MAX_LABELS)), default=0)
    reach = (1.05 + LETTER_WIDTH * min(longest, LETTERS_PER_LINE)) * (rows["log2_fc"].abs().max() or 1)
    top = 1.1 * (rows["height"].max() or 1)
    y = Axis(f"{MINUS_LOG} p (descriptive)" if rows["p"].isna().all() else f"{MINUS_LOG} p", (-0.02 * top, top))
    marks: list[Mark] = [Rule("x", 0), points, _top_labels(rows, (2 * reach, top))]
    title = f"{state_title(rows['state'].iloc[0])}; {rows['contrast'].iloc[0]}"
    panel = Panel(marks, Axis(label, (-reach, reach)), y, title)
    if rows["p_adj"].isna().all():
        caption = f"Each dot is one of {n_genes:,} genes or features. {CIRCULAR}"
        return Chart(caption, [panel], height=3.4)
    keys = [Key("higher", colors.UP), Key("lower", colors.DOWN), Key("not significant", colors.NEUTRAL)]
    return Chart(caption, [panel], Legend(SIGNIFICANT, keys), 3.4)


def gene_effects(results: Results, gene: str, contrast: str | None = None) -> Chart:
    table = effects_of(results, contrast=contrast)
    feature = chosen_rows(table, "feature", [gene])["feature"].iloc[0]
    rows = table[table["feature"] == feature].rename(columns={"contrast": "term"})
    return changes_chart(results, rows, rows["state"], effect_label(results), f"{gene} in every state.", "state")


def gene_levels(
    results: Results, genes: Sequence[str] | None = None, state: str | None = None, by: str | None = None
) -> Chart:
    table = effects_of(results, state=state)
    # First those that do not rest on one patient.
    without_one = table.get("p_adj_without_one", table["p_adj"])
    is_doubtful = ~(without_one < schema.ALPHA)
    order = np.lexsort([p_values(table), is_doubtful, _is_of_subgroups(table["contrast"])])
    table = table.iloc[order].reset_index(drop=True)
    rows = chosen_rows(table.drop_duplicates("feature") if genes is None else table, "feature", genes)
    means = gene_values(results)
    values = [means.of(state, feature) for state, feature in zip(rows["state"], rows["feature"])]
    if np.isnan(values).all(axis=1).any():
        raise NothingToPlotError("These results do not hold the samples' values of those genes. Run `genes` again.")
    placement = place_samples(results, by or tested_column(results, tables.DIFFERENTIAL_EXPRESSION))
    panels = [placement.panel(own, means.label, title) for own, title in zip(values, gene_titles(rows))]
    return Chart(
        f"The samples behind the strongest differences. {placement.caption}", panels, placement.legend, PANEL_HEIGHT
    )


def enrichment(results: Results, state: str | None = None) -> Chart:
    table = table_of(results, tables.ENRICHMENT, state=state).sort_values("p", kind="stable")
    # Subgroups were learnt from these genes, and would crowd out the study's own question.
    is_of_subgroups = table["genes"].str.contains(f" in {schema.SUBGROUP}:", regex=False)
    if not is_of_subgroups.all():
        table = table[~is_of_subgroups]
    table = table.assign(name=table["gene_set"], height=_minus_log(table["p_adj"]))
    best = _distinct_sets(table.drop_duplicates("gene_set"))
    names = pd.Index(best["gene_set"])
    # Each set's best list, and the others in which it is significant.
    rows = table[table.index.isin(best.index) | (is_significant(table) & table["gene_set"].isin(names))]
    rows = rows.assign(y=names.get_indexer(rows["gene_set"]))
    lists = pd.Series([f"{state_title(a)}: {b}" for a, b in zip(rows["state"], rows["genes"])], rows.index)
    lists = lists.where(lists.isin(lists.unique()[:MAX_LISTS]), "another list")
    keys = [*map(Key, lists.unique(), colors.unordered(lists.nunique()))]

    effect = Effect("height", Axis(f"{MINUS_LOG} adjusted p", (0, 1.4 * (best["height"].max() or 1))))
    marks: list[Mark] = [stems(best["height"])]
    for key in reversed(keys):
        marks += effect.by_significance(rows[lists == key.label], key.color, key.color)
    counts = [f"{overlap} of {size}" for overlap, size in zip(best["overlap"], best["set_size"])]
    marks.append(Labels(best["height"], range(len(best)), counts, "right"))
    legend = Legend("list of genes", [*keys, Key("not significant", colors.INK, "ring")])
    caption = (
        "The most enriched gene sets, with a dot for each list of genes that has them, and how many of a set's tested "
        "genes are in its best list. A set with nearly the same genes as one above it is left to the table."
    )
    return Chart(caption, [Panel(marks, effect.axis, Axis.of_rows(names))], legend, row_height=ROW_HEIGHT)


def _distinct_sets(rows: pd.DataFrame) -> pd.DataFrame:
    """The first sets that are no near copies of earlier ones. The very first stay anyway, as findings name them."""
    kept: dict[int, set[str]] = {}
    for at, members in enumerate(rows["members"]):
        genes = set(members.split())
        is_copy = any(len(genes & other) > NEAR_COPY * len(genes | other) for other in kept.values())
        if at < ALWAYS_SHOWN or not is_copy:
            kept[at] = genes
        if len(kept) == MAX_SETS:
            break
    return rows.iloc[list(kept)]


def effects_of(results: Results, **equal: object) -> pd.DataFrame:
    table = table_of(results, tables.DIFFERENTIAL_EXPRESSION, **equal).dropna(subset="log2_fc")
    if table.empty:
        raise NothingToPlotError("A joint test has no fold changes to plot.")
    return table


def _minus_log(p: pd.Series) -> pd.Series:
    """Finite even where p has underflowed to 0."""
    return -np.log10(p.clip(lower=np.finfo(float).tiny))


def _is_of_subgroups(contrasts: Column) -> np.ndarray:
    codes, labels = pd.factorize(contrasts)
    return np.array([label.startswith(f"{schema.SUBGROUP}:") for label in labels])[codes]


def _uncovered(places: np.ndarray, most: int) -> np.ndarray:
    """The first point in each cell of the finest grid that leaves at most `most`."""
    unit = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), np.finfo(float).tiny)
    for n_cells in (256, 180, 128, 90, 64, 45, 32):
        is_first = ~pd.Index(np.floor(unit * n_cells) @ [1, n_cells + 1]).duplicated()
        if is_first.sum() <= most:
            break
    return is_first


def _top_labels(rows: pd.DataFrame, spans: tuple[float, float]) -> Labels:
    """The strongest genes whose labels do not collide."""
    top = rows.head(2 * MAX_LABELS)
    places = top[["log2_fc", "height"]].to_numpy()
    n_letters = np.array([len(symbol) for symbol in symbols_of(top)])
    widths = LETTER_WIDTH * (np.minimum(n_letters, LETTERS_PER_LINE) + 1)
    heights = LINE_HEIGHT * (1 + n_letters // LETTERS_PER_LINE)
    reaches = np.column_stack([widths, heights]) * spans / 2
    kept: list[int] = []
    for at, place in enumerate(places):
        is_clear = (np.abs(places[kept] - place) > reaches[kept] + reaches[at]).any(axis=1).all()
        if is_clear and len(kept) < MAX_LABELS:
            kept.append(at)
    return Labels(places[kept, 0], places[kept, 1], list(symbols_of(top).iloc[kept]), "above")
