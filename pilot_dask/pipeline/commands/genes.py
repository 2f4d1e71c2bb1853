"""`pilot-dask genes`: trends, specificity, differential expression, modules and gene sets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.abundance import Hypothesis, level_contrast, whole_term
from pilot_dask.analysis.cell_trends import refit_to_cells
from pilot_dask.analysis.design import with_p_values
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.gene_lists import Tables, enrichment_tables, module_tables
from pilot_dask.analysis.genes import GeneStudy, analyse_state
from pilot_dask.analysis.hypotheses import adjustment_of
from pilot_dask.analysis.trends import finish_trends
from pilot_dask.cells.profiles import ALL, state_profiles
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import ClientLike, Engine, engine_for, share, task
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.io.tables.gene_sets import keys_for, read_gene_sets, symbols
from pilot_dask.options import GeneOptions, with_keywords
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.revisit import revisit
from pilot_dask.pipeline.study import revised_roster

SCALES = {"counts": "counts", "log": "logs", "log2": "logs", "linear": "linear", "as-is": "signed"}


@with_keywords
def genes(
    results: ResultsLike, *, atlas: AtlasLike | None = None, client: ClientLike = None, options: GeneOptions
) -> Results:
    """Find the genes behind the trajectory, the subgroups and the condition, with samples as the replicates.

    Parameters
    ----------
    results
        Those of `run`. A folder is updated; a `Results` is left as it is.
    atlas
        The atlas, if it has moved or was in memory.

    Returns
    -------
    Results
        With the tables `gene_trends`, `gene_specificity`, `differential_expression`, `gene_modules`, `modules`
        and `enrichment`.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> "differential_expression" in genes(results, state="type_1").tables
    True
    """
    return amend(results, "genes", lambda opened: _find_genes(opened, atlas, options, engine_for(client)))


def _find_genes(results: Results, atlas: AtlasLike | None, options: GeneOptions, engine: Engine) -> Addition:
    samples = results.require_samples(schema.N_CELLS)
    roster = revised_roster(results, options)
    notes = list(roster.notes)
    codes = {schema.ALL_CELLS: ALL} | {state: code for code, state in enumerate(samples.var_names)}
    default = list(codes) if samples.n_vars > 1 else list(samples.var_names)
    wanted = {codes[require_known(state, codes, "state")]: state for state in options.state or default}
    obs = roster.covariates
    study = adjustment_of(obs, roster.study)
    is_circular = results.facts.distance is not None and not results.facts.distance.only_counts
    contrasts = list(_contrasts(obs, roster.study.condition, is_circular))
    if not contrasts and schema.PSEUDOTIME not in obs:
        raise InputError("These results have neither a trajectory nor a condition. Use those of `run`.")
    sets = read_gene_sets(options.gene_sets)
    cells = revisit(results, atlas, engine, options.layer, options.scale)
    var, universe = cells.atlas.source.features(cells.expression.matrix), set().union(*sets.values())
    keys = keys_for(var, universe)
    if sets and universe.isdisjoint(keys):
        raise InputError(
            f"No gene of the gene sets ({listing(sorted(universe), 3)}) is among the atlas's ({listing(var.index, 3)}) "
            "or in a column of its var. Use sets with the same kind of ids."
        )
    scale = SCALES[cells.expression.scale]
    notes.append(cells.expression.sentence)

    about = GeneStudy(obs.index, obs.get(schema.PSEUDOTIME), study, contrasts, scale)
    peers, shared, found = _peers(results), share(about), []
    layout = cells.samples, cells.states, samples.layers[schema.COUNTS], {code: peers.get(code, ()) for code in wanted}
    for profiles in state_profiles(cells.blocks, cells.expression.is_counts, *layout, engine):
        tasks = [task(analyse_state, profile, wanted[code], code == ALL, shared) for code, profile in profiles.items()]
        found += engine.compute(tasks, "Testing genes")
    for what in dict.fromkeys(what for _, skipped in found for what in skipped):
        states = [state for state, (_, skipped) in zip(wanted.values(), found) if what in skipped]
        notes.append(f"No test of {what} in {listing(states)}: too few cells, counts or independent samples.")
    names = dict.fromkeys(name for each, _ in found for name in each)
    tables = {name: pd.concat([each[name] for each, _ in found if name in each], ignore_index=True) for name in names}
    if not tables:
        raise InputError(" ".join(["No gene could be tested.", *notes]))

    if options.level == "cell" and "gene_trends" in tables:
        trends, labels = tables["gene_trends"], (cells.samples, cells.states, obs[schema.PSEUDOTIME], study)
        rows = trends[["feature", "model"]].assign(code=trends["state"].map(codes))
        tables["gene_trends"] = trends.assign(
            **refit_to_cells(rows, cells.blocks, cells.expression.is_counts, *labels, engine)
        )
    tables = _with_p_values(tables, is_circular, overall=wanted.get(ALL))
    shown, ids = symbols(var), feature_names(cells.atlas, cells.expression.matrix).astype(object)
    tables = {name: table.assign(symbol=shown[table["feature"]]) for name, table in tables.items()}
    tables |= module_tables(tables)
    if sets:
        tables |= enrichment_tables(tables, GeneSets(sets), keys)
    named = {
        name: each.assign(feature=ids[each["feature"]]) if "feature" in each else each for name, each in tables.items()
    }
    return Addition(Part(tables=named), roster.study, options.values(), tuple(notes))


def _contrasts(obs: pd.DataFrame, condition: str | None, is_circular: bool) -> Iterator[Hypothesis]:
    """`is_circular` says that the subgroups were learnt from expression."""
    if condition:
        baseline, *levels = obs[condition].cat.categories
        yield from (level_contrast(obs[condition], level, baseline) for level in levels[:12])
    groups = obs[schema.SUBGROUP].cat.categories if schema.SUBGROUP in obs else []
    if len(groups) == 2:
        yield replace(whole_term(obs[schema.SUBGROUP]), is_circular=is_circular)
    for group in groups if len(groups) > 2 else []:
        is_member = (obs[[schema.SUBGROUP]] == group).astype(float)
        yield Hypothesis(schema.SUBGROUP, f"subgroup: {group} vs rest", is_member, obs[[]], is_circular=is_circular)


def _peers(results: Results) -> dict[int, tuple[int, ...]]:
    """For each computed state whose abundance changes: the unchanged states of the same main cell type."""
    if "state_types" not in results.tables or "abundance" not in results.tables:
        return {}
    states, types = results.require_samples().var_names, results.tables["state_types"]
    main = types.sort_values("n_cells").groupby("state")["cell_type"].last().reindex(states).to_numpy()
    changes = states.isin(results.tables["abundance"].query(schema.SIGNIFICANT)["state"])
    return {
        int(code): tuple(np.flatnonzero((main == main[code]) & ~changes).tolist()) for code in np.flatnonzero(changes)
    }


def _with_p_values(tables: Tables, is_circular: bool, overall: str | None) -> Tables:
    tables = dict(tables)
    if "gene_trends" in tables:
        tables["gene_trends"] = finish_trends([tables["gene_trends"]], lambda states: (states == overall) | is_circular)
    if "gene_specificity" in tables:
        rows = tables["gene_specificity"]
        tables["gene_specificity"] = with_p_values(rows, rows["p"].to_numpy(), is_circular)
    for name in {"gene_specificity", "differential_expression"} & set(tables):
        tables[name] = tables[name].sort_values(["p", "p_descriptive"], kind="stable", ignore_index=True)
    return tables
