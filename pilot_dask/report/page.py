"""report.html: one file that needs no network."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pilot_dask.findings.methods import methods_paragraph
from pilot_dask.io.results import Results
from pilot_dask.report.budget import HeldTable, held_genes, held_tables
from pilot_dask.report.checks import checks_of
from pilot_dask.report.claims import claims_of
from pilot_dask.report.contents import SECTIONS, Section
from pilot_dask.report.expression import lookup_values
from pilot_dask.report.figures import Prepared, captions, prepare_figures
from pilot_dask.report.lookups import lookup_packs
from pilot_dask.report.packing import pack
from pilot_dask.report.painter import painting

WEB = Path(__file__).parent / "web"
# They share one scope, and only the last does anything by itself.
SCRIPTS = "dom packs traces layout pointing saving figure table placement sample state gene search lookup findings main"
FIGURE_DIGITS = 4


@dataclass(frozen=True)
class ShownSection:
    section: Section
    figures: list[Prepared]
    tables: list[HeldTable]

    @property
    def anchor(self) -> str:
        return self.section.title.lower().replace(" ", "-")


def write_report(results: Results, folder: Path) -> None:
    """Write report.html and figures/ into the folder."""
    figures = prepare_figures(results)
    (folder / "figures").mkdir()
    (folder / "figures" / "captions.txt").write_text(captions(figures.values()), encoding="utf-8")
    charts = {name: chart for each in figures.values() for name, chart in each.files.items()}
    with painting(charts, folder / "figures"):
        (folder / "report.html").write_text(_page(results, figures), encoding="utf-8")


def _page(results: Results, figures: Mapping[str, Prepared]) -> str:
    values = lookup_values(results)
    genes, held = held_genes(results, values)
    tables = {table.name: table for table in held_tables(results, genes, held)}
    packs = lookup_packs(results, values, genes.difference(held, sort=False))
    packs |= {f"table-{name}": table.packed() for name, table in tables.items() if table.rows is not None}
    packs |= {f"figure-{name}": pack(each.variants(results), FIGURE_DIGITS) for name, each in figures.items()}

    sections = _shown_sections(figures, tables)
    placed = {table.name for section in sections for table in section.tables}
    methods, references = methods_paragraph(results)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(WEB), autoescape=True, trim_blocks=True)
    return environment.get_template("page.html").render(
        manifest=results.manifest,
        # This kind of path knows both separators.
        source=PureWindowsPath(results.record.input.location or "").name,
        claims=claims_of(results),
        notes=results.notes,
        sections=sections,
        figures=figures,
        checks=checks_of(results),
        tables=tables,
        other_tables=[table for name, table in tables.items() if name not in placed and table.rows is not None],
        methods=methods,
        references=references,
        packs={name: Markup(text) for name, text in packs.items()},
        style=Markup((WEB / "page.css").read_text(encoding="utf-8")),
        plotly=Markup(get_plotlyjs()),
        script=Markup("\n".join((WEB / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS.split())),
    )


def _shown_sections(figures: Mapping[str, Prepared], tables: Mapping[str, HeldTable]) -> list[ShownSection]:
    sections = [
        ShownSection(
            section,
            [figures[plot.name] for plot in section.plots if plot.name in figures],
            [tables[name] for name in section.table_names if name in tables],
        )
        for section in SECTIONS
    ]
    return [shown for shown in sections if shown.figures or shown.tables]
