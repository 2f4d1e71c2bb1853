"""`pilot-dask genes`: trends, specificity, differential expression, modules and gene sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.cell_trends import refit_to_cells
from pilot_dask.analysis.enrichment import GeneSets
from pilot_dask.analysis.gene_lists import Tables, enrichment_table, module_tables
from pilot_dask.analysis.genes import (
    EXPRESSION,
    MOST_VALUES,
    SPECIFICITY,
    TRENDS,
    GeneStudy,
    PoolGenes,
    analyse_pool,
    gathered,
    plotted_points,
    stored_values,
)
from pilot_dask.analysis.hypotheses import Hypothesis, plan_tests, whole_term
from pilot_dask.analysis.orderings import Orderings, RunOrdering, independent_orderings
from pilot_dask.cells.profiles import Pool, Reading, for_tests, profile_passes
from pilot_dask.cells.space import feature_names
from pilot_dask.engine import Blocks, ClientLike, Engine, engine_for, share, task
from pilot_dask.engine.memory import return_freed_memory
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError, listing
from pilot_dask.facts import Facts
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results, ResultsLike
from pilot_dask.io.tables.gene_sets import keys_for, read_gene_sets, symbols
from pilot_dask.options import GeneOptions, with_keywords
from pilot_dask.pipeline.amend import Addition, amend
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cohort import cell_types_of
from pilot_dask.pipeline.stages.memory import need_to_add_to, need_to_test_genes
from pilot_dask.pipeline.stages.pools import Pools, expression_facts, pools_of, trajectory_of
from pilot_dask.pipeline.stages.revisit import Revisited, revisit
from pilot_dask.pipeline.study import Roster, revised_roster
from pilot_dask.schema import models, tables

TABLE_OF = {
    TRENDS: tables.GENE_TRENDS,
    SPECIFICITY: tables.GENE_SPECIFICITY,
    EXPRESSION: tables.DIFFERENTIAL_EXPRESSION,
}


@dataclass(frozen=True)
class _Names:
    """Of the matrix's columns: their `ids`, the `symbols` to show, and their `keys` in the gene sets."""

    ids: np.ndarray
    symbols: np.ndarray
    keys: np.ndarray


@with_keywords
def genes(
    results: ResultsLike, *, atlas: AtlasLike | None = None, client: ClientLike = None, options: GeneOptions
) -> Results:
    """Find the genes behind the condition, the trajectory and the subgroups, with samples as the replicates.

    Each state is tested, and so are whole samples. Where the states were computed, the annotated types are too.

    Parameters
    ----------
    results
        Those of `run`. A folder is updated; a `Results` is left as it is.
    atlas
        The atlas, if it has moved or was in memory.

    Returns
    -------
    Results
        With the tables `differential_expression`, `gene_trends`, `gene_specificity`, `gene_modules`, `modules`
        and `enrichment`.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> "differential_expression" in genes(results, state="type_1").tables
    True
    """
    engine = engine_for(client)
    n_threads = engine_within_memory(engine, need_to_add_to(results)).threads
    return amend(results, "genes", lambda opened: _find_genes(opened, atlas, options, engine), n_threads)


def _find_genes(results: Results, atlas: AtlasLike | None, options: GeneOptions, engine: Engine) -> Addition:
    results.require_samples(schema.N_CELLS)
    roster = revised_roster(results, options)
    pseudotime = roster.covariates.get(schema.PSEUDOTIME)
    hypotheses = _hypotheses(roster, _is_from_expression(results))
    if not hypotheses and pseudotime is None:
        raise InputError("These results have neither a trajectory nor a condition. Use those of `run`.")
    sets = read_gene_sets(options.gene_sets)
    cells = revisit(results, atlas, engine, options.layer, options.scale)
    names = _names(cells, sets)
    pools = _pools(results, cells)
    wanted = pools.called(options.state) if options.state else pools.usual

    blocks = cells.blocks
    engine = engine_within_memory(engine, need_to_test_genes(results, len(wanted), blocks.n_features))
    reading = Reading(cells.expression.scale, blocks.n_features)
    adjustment = roster.adjustment
    most_genes = max(MOST_VALUES // (len(wanted) * len(roster.ids)), 1)
    study = GeneStudy(reading, adjustment, pseudotime, hypotheses, with_specificity=True, most_genes=most_genes)
    trajectory = None
    if pseudotime is not None:
        trajectory = trajectory_of(pseudotime, roster, pools, _is_from_expression(results), results.facts)
    found, orderings = _test_pools(blocks, pools, wanted, study, names.ids, trajectory, engine)

    notes = (*roster.notes, cells.expression.sentence, *_what_was_left_out(found))
    if not any(pool.tables for pool in found.values()):
        raise InputError(" ".join(["No gene could be tested.", *notes]))
    if options.level == "cell" and pseudotime is not None:
        found = refit_to_cells(found, wanted, blocks, reading, pools.labels, pseudotime, adjustment, engine)

    values, columns = stored_values(found, len(roster.ids), study)
    arrays = {"values": values, "states": np.array(list(found)), "features": names.ids[columns].astype(str)}
    part = Part(
        tables=_tables(found, names, sets, roster),
        facts=Facts(genes=expression_facts(reading, orderings)),
        model=models.GENES.stored(arrays),
    )
    return Addition(part, roster.study, options.values(), notes)


def _is_from_expression(results: Results) -> bool:
    """Whether the genes had a part in the distances, and so in the trajectory and the subgroups."""
    facts = results.facts
    return facts.has_computed_states or (facts.distance is not None and not facts.distance.only_counts)


def _hypotheses(roster: Roster, is_from_expression: bool) -> list[Hypothesis]:
    """The study's, and then the subgroups'."""
    obs = roster.covariates
    learnt = (schema.SUBGROUP, schema.PSEUDOTIME) if is_from_expression else ()
    planned = plan_tests(obs, roster.study, learnt)
    if schema.SUBGROUP not in obs or any(each.name == schema.SUBGROUP for each in planned):
        return planned
    return planned + [replace(each, is_circular=is_from_expression) for each in _between_subgroups(roster)]


def _between_subgroups(roster: Roster) -> list[Hypothesis]:
    """Two are compared with each other; of more, each with the rest."""
    obs = roster.covariates
    groups = obs[schema.SUBGROUP].cat.categories
    if len(groups) < 2:
        return []
    if len(groups) == 2:
        return [whole_term(obs[schema.SUBGROUP], roster.adjustment)]
    hypotheses = []
    for group in groups:
        is_member = (obs[[schema.SUBGROUP]] == group).astype(float)
        label = f"{schema.SUBGROUP}: {group} vs rest"
        hypotheses.append(Hypothesis(schema.SUBGROUP, label, "contrast", is_member, obs[[]], roster.adjustment))
    return hypotheses


def _names(cells: Revisited, sets: Mapping[str, set[str]]) -> _Names:
    matrix = cells.expression.matrix
    var = cells.atlas.source.features(matrix)
    in_sets = set().union(*sets.values())
    keys = keys_for(var, in_sets)
    if sets and in_sets.isdisjoint(keys):
        raise InputError(
            f"No gene of the gene sets ({listing(sorted(in_sets), 3)}) is among the atlas's ({listing(var.index, 3)}) "
            "or in a column of its var. Use sets with the same kind of ids."
        )
    return _Names(feature_names(cells.atlas, matrix).astype(object), symbols(var), keys)


def _pools(results: Results, cells: Revisited) -> Pools:
    samples = results.require_samples()
    states = pd.Categorical.from_codes(cells.states, samples.var_names)
    are_computed = results.facts.has_computed_states
    cell_types = cell_types_of(cells.atlas, cells.keep) if are_computed else None
    return pools_of(cells.samples, samples.n_obs, states, are_computed, cell_types, _peers(results))


def _peers(results: Results) -> dict[int, tuple[int, ...]]:
    """For each computed state whose abundance changes: the unchanged states of the same main cell type."""
    if tables.STATE_TYPES not in results.tables:
        return {}
    states = results.require_samples().var_names
    by_size = results.tables[tables.STATE_TYPES].sort_values("n_cells", kind="stable")
    main_types = by_size.groupby("state")["cell_type"].last().reindex(states).to_numpy()
    changes = states.isin(results.table(tables.ABUNDANCE).query(schema.SIGNIFICANT)["state"])
    return {
        int(code): tuple(np.flatnonzero((main_types == main_types[code]) & ~changes).tolist())
        for code in np.flatnonzero(changes)
    }


def _test_pools(
    blocks: Blocks,
    pools: Pools,
    wanted: Sequence[Pool],
    study: GeneStudy,
    ids: np.ndarray,
    trajectory: RunOrdering | None,
    engine: Engine,
) -> tuple[dict[str, PoolGenes], Orderings | None]:
    """The profiles stay on the workers, and only those of one pass at a time."""
    shared = share(study)
    found: dict[str, PoolGenes] = {}
    orderings = None
    for profiles in profile_passes(blocks, study.reading, pools.labels, wanted, engine):
        if trajectory is not None and not found:
            arguments = study.reading, ids, trajectory
            [orderings] = engine.compute([task(independent_orderings, profiles[schema.ALL_CELLS], *arguments)])
        names = [pool.name for pool in wanted if pool.name in profiles and pool.name not in found]
        tested = for_tests(engine, pools.labels.n_samples, blocks.n_features).compute(
            [task(analyse_pool, profiles[name], name, shared, pools.orderings_of(name, orderings)) for name in names],
            f"Testing genes, states {len(found) + 1} to {len(found) + len(names)} of {len(wanted)}",
        )
        found |= zip(names, tested)
    return_freed_memory()
    return {pool.name: found[pool.name] for pool in wanted}, orderings


def _what_was_left_out(found: Mapping[str, PoolGenes]) -> list[str]:
    notes = []
    for test in dict.fromkeys(test for pool in found.values() for test in pool.untested):
        states = [name for name, pool in found.items() if test in pool.untested]
        where = "any state" if len(states) == len(found) else listing(states)
        notes.append(f"No test of {test!r} in {where}: too few samples have enough cells and counts there.")
    if n_incomplete := max(pool.n_incomplete for pool in found.values()):
        notes.append(f"Genes that some cells have no value for are not tested: {n_incomplete:,}.")
    return notes


def _tables(found: Mapping[str, PoolGenes], names: _Names, sets: Mapping[str, set[str]], roster: Roster) -> Tables:
    """Until the last step, a `feature` is a column of the matrix."""
    made = {name: table for kind, name in TABLE_OF.items() if (table := gathered(found, kind)) is not None}
    if tables.GENE_TRENDS in made:
        made[tables.GENE_TREND_POINTS] = plotted_points(made[tables.GENE_TRENDS], found, roster.ids)
    made = {name: table.assign(symbol=names.symbols[table["feature"]]) for name, table in made.items()}

    if tables.GENE_TRENDS in made:
        pseudotime = roster.covariates[schema.PSEUDOTIME].to_numpy()
        times = {name: pseudotime[pool.has_values] for name, pool in found.items() if TRENDS in pool.tables}
        made |= module_tables(made[tables.GENE_TRENDS], times)
    if sets:
        made[tables.ENRICHMENT] = enrichment_table(made, GeneSets(sets), names.keys)
    return {
        name: table.assign(feature=names.ids[table["feature"]]) if "feature" in table else table
        for name, table in made.items()
    }
