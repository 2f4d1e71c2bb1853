"""Which genes change with the tested term, and along the trajectory."""

from collections.abc import Iterator
from pathlib import PurePath

from pilot_dask import schema
from pilot_dask.findings.finding import Finding, verdict_of
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.schema import tables


def findings(results: Results) -> Iterator[Finding]:
    trends = results.table(tables.GENE_TRENDS)
    if trends["p"].notna().any():
        n_genes = trends.query(schema.SIGNIFICANT)["feature"].nunique()
        text = f"Within states, pseudotime moves {count(n_genes, 'gene')}."
        yield Finding("trends", verdict_of(n_genes > 0), text, tables.GENE_TRENDS)
    tested = results.table(tables.DIFFERENTIAL_EXPRESSION).dropna(subset="p")
    for contrast, rows in list(tested.groupby("contrast", sort=False))[:3]:
        n_genes = rows.query(schema.SIGNIFICANT)["feature"].nunique()
        text = f"Expression, {contrast}: {count(n_genes, 'gene')} differ."
        yield Finding("expression", verdict_of(n_genes > 0), text, tables.DIFFERENTIAL_EXPRESSION)


def methods(results: Results) -> Iterator[str]:
    if tables.STATE_TRENDS in results.tables or tables.GENE_TRENDS in results.tables:
        yield "Trends were linear or quadratic Huber regressions of per-sample means, with one F test of both terms."
    if tables.GENE_TRENDS in results.tables:
        yield f"The genes' trends were tested {replicates(results.study_of(tables.GENE_TRENDS))}."
    if tables.DIFFERENTIAL_EXPRESSION in results.tables:
        study = results.study_of(tables.DIFFERENTIAL_EXPRESSION)
        yield (
            "Differential expression was tested on per-sample pseudobulk in each state by moderated t-tests "
            f"(Smyth 2004), with TMM normalisation and voom weights for counts (Law et al. 2014){design(study)}, "
            f"{replicates(study)}."
        )
    if tables.GENE_MODULES in results.tables:
        yield "Modules were complete-linkage clusters of the significant genes' scaled curves."
    if tables.ENRICHMENT in results.tables:
        files = some(PurePath(path).name for path in results.record.additions["genes"].parameters["gene_sets"])
        yield f"The gene sets of {files} were tested by Fisher's exact test, with the tested genes as the background."
