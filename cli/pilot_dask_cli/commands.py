"""The commands. Each imports what it calls, so that `--help` imports nothing heavy."""

import shlex
from typing import Annotated, Any

import typer

import pilot_dask
from pilot_dask import options as declared
from pilot_dask_cli.app import RUN_OPTIONS, Atlas, MovedAtlas, Output, Overwrite, Results, app
from pilot_dask_cli.declare import with_options


@app.command()
@with_options(*RUN_OPTIONS, is_main_job=True)
def run(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """The main job: distances, subgroups, trajectory, associations and a report."""
    return pilot_dask.run(atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(*RUN_OPTIONS)
def distances(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Stop after the distances between samples."""
    from pilot_dask.pipeline.commands.run import distances

    return distances(atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.SheetOptions, declared.InterpretationOptions)
def analyze(
    matrix: Annotated[str, typer.Argument(metavar="MATRIX", help="A table with ids, or .npy in the sheet's order.")],
    output: Output,
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """The sample-level half of `run`, from a distance matrix made elsewhere."""
    return pilot_dask.analyze(matrix, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.AtlasOptions, declared.ClusterOptions)
def pam(
    atlas: Atlas,
    k: Annotated[str, typer.Option("-k", metavar="K", help="The number of clusters; 10,20,30 compares several.")],
    output: Output,
    silhouette_filter: Annotated[
        bool, typer.Option("--silhouette-filter", help="Drop poorly placed cells, as the scellpam paper does.")
    ] = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """Cluster the cells by exact PAM."""
    return pilot_dask.cluster_atlas(
        atlas, k, silhouette_filter=silhouette_filter, output=output, overwrite=overwrite, **options
    )


@app.command()
@with_options(declared.AbundanceOptions)
def abundance(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A results folder, or a sample x state count table.")],
    output: Output,
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """Test the abundance of each state against a design."""
    from pilot_dask.pipeline.commands.abundance import abundance

    return abundance(source, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.GeneOptions)
def genes(results: Results, atlas: MovedAtlas = None, **options: Any) -> object:
    """Gene trends, state-specific tests, differential expression, modules and gene sets."""
    return pilot_dask.genes(results, atlas=atlas, **options)


@app.command()
@with_options(declared.SubpopulationOptions)
def subpopulations(results: Results, atlas: MovedAtlas = None, **options: Any) -> object:
    """Where, inside and across states, cells become more or less common."""
    return pilot_dask.subpopulations(results, atlas=atlas, **options)


@app.command()
@with_options(declared.SurvivalOptions)
def survival(results: Results, atlas: MovedAtlas = None, **options: Any) -> object:
    """Kaplan-Meier, log-rank and Cox by pseudotime, subgroup, gene or state."""
    return pilot_dask.survival(results, atlas=atlas, **options)


@app.command()
@with_options(engine=False)
def explain(
    results: Results,
    source: Annotated[str, typer.Argument(metavar="FROM", help="A sample, or a level of the condition.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another.")],
    by: Annotated[str | None, typer.Option("--by", metavar="COL", help="They are levels of this column.")] = None,
) -> object:
    """Why two samples or groups differ: which states' mass moves where."""
    from pilot_dask.pipeline.commands.explain import explain

    found = explain(results, source, target, by)
    plans = found.tables["transport_plans"]
    moves = plans[(plans["contrast"] == plans["contrast"].iloc[0]) & (plans["source"] != plans["target"])]
    table = moves.head(12).to_string(index=False)
    return f"{table}\nReport: {found.path / 'report.html'}" if found.path else table


@app.command()
@with_options(declared.AtlasOptions, declared.ComparisonOptions)
def evaluate(
    datasets: Annotated[
        list[str], typer.Argument(metavar="ATLAS...", help="Atlases, count tables, or a .toml list of them.")
    ],
    output: Output,
    methods: Annotated[
        str, typer.Option("--methods", metavar="A,B", help="Default: all.", show_default=False)
    ] = ",".join(declared.METHOD_NAMES),
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """Score methods against the condition, side by side."""
    return pilot_dask.evaluate(datasets, methods, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.PredictionOptions, *RUN_OPTIONS)
def predict(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """A run, and how well the cells predict a patient's class, number or survival."""
    return pilot_dask.predict(atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.AtlasOptions, declared.NewSampleOptions)
def project(results: Results, atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Place new samples on a finished cohort, without changing it. After `predict`, predict them too."""
    return pilot_dask.project(results, atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.InterpretationOptions)
def combine(
    results: Annotated[list[str], typer.Argument(metavar="RESULTS...", help="A results folder for each modality.")],
    output: Output,
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """One analysis from several modalities, matched by sample id."""
    return pilot_dask.combine(results, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.SimulationOptions)
def simulate(output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Write a seeded atlas with known truth."""
    path = pilot_dask.simulate(output, overwrite=overwrite, **options)
    return (
        f"Wrote {path}. To analyse it:\n  pilot-dask run {shlex.quote(str(path))} --sample-key sample "
        "--cell-type-key cell_type --condition-key condition --condition-order healthy,mild,severe -o results"
    )


@app.command()
@with_options(engine=False)
def report(results: Results) -> object:
    """Rebuild the figures and report.html from stored results."""
    from pilot_dask.pipeline.amend import rebuild_report

    return rebuild_report(results)
