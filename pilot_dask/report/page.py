"""report.html: one file that needs no network."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.report import style
from pilot_dask.report.figures import write_figures
from pilot_dask.report.methods import methods_paragraph

MAX_CELLS_SHOWN, MAX_ROWS_SHOWN = 120_000, 5_000
MAX_COLORINGS = 60
DESCRIPTIVE = (
    "A value under p_descriptive is no test: the ordering or grouping was learnt from the very quantity that it is "
    "compared with, so small values arise by construction. Use them to rank."
)


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    figures: tuple[str, ...]
    tables: tuple[str, ...]


SECTIONS = (
    Section(
        "Scores",
        "How well each method's distances agree with the condition. Higher is better in every score.",
        ("method_ranks",),
        ("scores", "ranks"),
    ),
    Section(
        "Distances and trajectory",
        "Similar samples lie close together. Pseudotime is the distance along the tree from its start, from 0 to 1.",
        ("trajectory", "distances", "condition_shares"),
        ("samples", "nearest_samples"),
    ),
    Section(
        "Covariates",
        "Each covariate against the distances, the subgroups and pseudotime, with samples as the replicates. "
        "r2 is the share of variation explained; p_adj is corrected over the covariates.",
        ("associations",),
        ("associations",),
    ),
    Section(
        "Abundance",
        "Which states are more or less common. Shares add up to one, so a real rise of one state lowers the others.",
        ("abundance", "cell_abundance"),
        ("abundance",),
    ),
    Section(
        "Why the groups differ",
        "The cheapest way to turn one group's mean proportions into another's: which states give mass to which.",
        ("transport_plan",),
        ("transport_plans",),
    ),
    Section("States along the trajectory", DESCRIPTIVE, ("state_trends",), ("state_trends", "subgroup_states")),
    Section("Features along the trajectory", DESCRIPTIVE, ("feature_trends",), ("feature_trends", "subgroup_features")),
    Section(
        "How the states were found",
        "Computed states are named by their main cell type when the atlas is annotated.",
        ("silhouette_by_k", "medoids", "state_types", "training_loss"),
        ("pam", "medoids", "state_types"),
    ),
    Section(
        "Genes along the trajectory",
        "Trends within each state, and whether a state's trend differs from that of the other cells. " + DESCRIPTIVE,
        ("gene_trends", "modules"),
        ("gene_trends", "gene_specificity", "modules"),
    ),
    Section(
        "Differential expression",
        "Pseudobulk in each state. " + DESCRIPTIVE,
        ("volcano",),
        ("differential_expression",),
    ),
    Section("Gene sets", "Enrichment among the genes that were tested.", ("enrichment",), ("enrichment",)),
    Section("Survival", "Bands are 95% intervals, and ticks mark censoring.", ("kaplan_meier",), ("survival",)),
)


def write_report(results: Results, folder: Path) -> None:
    written = write_figures(results, folder / "figures")
    sections = []
    for section in SECTIONS:
        names = [name for kind in section.figures for name in written if name.rstrip("_0123456789") == kind]
        figures = {name: b64encode((folder / "figures" / f"{name}.svg").read_bytes()).decode() for name in names}
        tables = [name for name in section.tables if len(results.tables.get(name, ()))]
        if figures or tables:
            sections.append({"title": section.title, "text": section.text, "figures": figures, "tables": tables})

    shown = {name: _table_data(results.tables[name]) for section in sections for name in section["tables"]}
    added = [note for addition in results.manifest.get("additions", {}).values() for note in addition["notes"]]
    methods, references = methods_paragraph(results)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("page.html").render(
        manifest=results.manifest,
        notes=results.notes + added,
        sections=sections,
        data={"tables": shown, "map": _map_data(results)},
        methods=methods,
        references=references,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _values(column: pd.Series) -> list[Any]:
    """JSON values: rounded numbers, text, and None where missing."""
    if column.dtype.kind == "f":
        return [float(f"{value:.5g}") if value - value == 0 else None for value in column.tolist()]
    return column.tolist() if column.dtype.kind in "iu" else [None if pd.isna(each) else str(each) for each in column]


def _table_data(table: pd.DataFrame) -> dict[str, Any]:
    table = table.loc[:, table.notna().any().to_numpy()]
    rows = table.head(min(MAX_ROWS_SHOWN, MAX_CELLS_SHOWN // table.shape[1]))
    return {
        "total": len(table),
        "names": list(table.columns),
        "columns": [_values(column) for _, column in rows.items()],
    }


def _map_data(results: Results) -> dict[str, Any] | None:
    if results.samples is None or schema.DIFFUSION_MAP not in results.samples.obsm:
        return None
    obs, nodes = results.samples.obs, results.model["trajectory.nodes"]
    first = [name for name in (style.main_grouping(results), schema.SUBGROUP, schema.PSEUDOTIME) if name]
    colorings = []
    for name in list(dict.fromkeys([*first, *obs.columns]))[:MAX_COLORINGS]:
        column = obs[name] if obs[name].dtype.kind in "fiu" else obs[name].astype("category")
        if is_categorical(column):
            levels = [str(level) for level in column.cat.categories]
            coding = {
                "levels": levels,
                "colors": style.level_colors(levels, name),
                "values": column.array.codes.tolist(),
            }
        else:
            coding = {"values": _values(column)}
        colorings.append({"name": name, **coding})
    return {
        "ids": list(obs.index),
        "points": np.round(results.samples.obsm[schema.DIFFUSION_MAP], 5).tolist(),
        "edges": np.round(nodes[results.model["trajectory.edges"]], 5).tolist(),
        "root": nodes[results.model["trajectory.root"]].tolist(),
        "colorings": colorings,
        "ramp": style.level_colors(range(64)),
    }
