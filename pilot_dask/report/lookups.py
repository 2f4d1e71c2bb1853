"""What the page needs to look up any sample, state or gene."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.report.budget import GENE_TABLES, SHOWN_DIGITS
from pilot_dask.report.charts import abundance
from pilot_dask.report.charts.coloring import groups_of
from pilot_dask.report.charts.placement import Placement, place_along_trajectory, place_samples
from pilot_dask.report.expression import SampleValues
from pilot_dask.report.menus import sample_columns
from pilot_dask.report.packing import pack
from pilot_dask.report.reading import (
    NothingToPlotError,
    effect_label,
    has_table,
    samples_of,
    shares_of,
    state_titles,
    stored_table,
    symbols_of,
    tested_column,
)
from pilot_dask.schema import tables

N_NEIGHBOURS, ROWS_AT_ONCE = 5, 512
MAX_PLACEMENTS, MAX_LEVELS_ALONG_X = 16, 24
VALUES_PER_PACK = 50_000
FEATURE_TABLES = (*GENE_TABLES, tables.FEATURE_TRENDS, tables.SUBGROUP_FEATURES, tables.MARKERS)
NOT_IN_A_PACK = -1
FLAGS = {
    schema.FEW_CELLS: "It has too few cells to trust.",
    schema.OUTLIER: "It is far from all other samples.",
}


@dataclass(frozen=True)
class Index:
    """What can be searched for. `gene_packs` numbers the pack that has each gene's values."""

    samples: pd.Index
    states: pd.Index
    state_titles: dict[str, str]
    genes: pd.Index
    symbols: pd.Series
    gene_packs: np.ndarray
    genes_left_out: pd.Index
    flags: dict[str, pd.Index]
    effect_label: str
    value_label: str


def lookup_packs(results: Results, values: SampleValues, left_out: pd.Index) -> dict[str, str]:
    """`left_out` are the genes that the page has no room for."""
    samples = pd.DataFrame() if results.samples is None else results.samples.obs
    states = pd.Index([]) if results.samples is None else results.samples.var_names
    titled = [schema.ALL_CELLS, *states]
    symbols = _symbols(results)
    gene_packs, packs = _gene_packs(values, symbols.index, left_out)
    index = Index(
        samples=samples.index,
        states=states,
        state_titles=dict(zip(titled, state_titles(results, titled))),
        genes=symbols.index,
        symbols=symbols,
        gene_packs=gene_packs,
        genes_left_out=left_out,
        flags={words: samples.index[samples[name].to_numpy(bool)] for name, words in FLAGS.items() if name in samples},
        effect_label=effect_label(results),
        value_label=values.label,
    )
    packs["index"] = pack(index)
    if results.samples is None:
        return packs
    packs["placements"] = pack(_placements(results))
    if schema.DISTANCES in results.samples.obsp and not has_table(results, tables.NEAREST_SAMPLES) and len(samples) > 1:
        packs["neighbours"] = pack(_neighbours(results.samples.obsp[schema.DISTANCES]))
    with suppress(NothingToPlotError):
        packs["shares"] = pack(100 * shares_of(results).to_numpy(), digits=4)
        groups = groups_of(results)
        packs["groups"] = pack(
            [groups, {group: abundance.group_composition(results, group) for group in groups.unique()}]
        )
    return packs


def _symbols(results: Results) -> pd.Series:
    """By the id of each gene or feature."""
    parts = [
        stored_table(results, name).drop_duplicates("feature") for name in FEATURE_TABLES if has_table(results, name)
    ]
    if not parts:
        return pd.Series([], [], object)
    symbols = pd.concat([symbols_of(table).astype(object).set_axis(table["feature"].astype(object)) for table in parts])
    return symbols[~symbols.index.duplicated()]


def _gene_packs(values: SampleValues, genes: pd.Index, left_out: pd.Index) -> tuple[np.ndarray, dict[str, str]]:
    """Each gene's pack, and the packs: all states of some genes in each, so that a look-up unpacks little."""
    states, features = values.rows.get_level_values(0), values.rows.get_level_values(1)
    gene_of_row = np.where(features.isin(left_out), -1, genes.get_indexer(features))
    sizes = np.bincount(gene_of_row[gene_of_row >= 0], minlength=len(genes)) * values.values.shape[1]
    gene_packs = np.where(sizes > 0, sizes.cumsum() // VALUES_PER_PACK, NOT_IN_A_PACK)
    pack_of_row = np.append(gene_packs, NOT_IN_A_PACK)[gene_of_row]
    packs = {}
    for number, rows in pd.Series(pack_of_row).groupby(pack_of_row).indices.items():
        if number != NOT_IN_A_PACK:
            packs[f"genes-{number}"] = pack([states[rows], features[rows], values.values[rows]], SHOWN_DIGITS)
    return gene_packs, packs


def _placements(results: Results) -> dict[str, Placement]:
    samples = samples_of(results)
    ours = set(schema.SAMPLE_COLUMNS) - {schema.SUBGROUP, schema.PSEUDOTIME, schema.N_CELLS}
    names = [
        name
        for name in sample_columns(results)
        if name not in ours and (samples[name].dtype.kind in "fiu" or 1 < samples[name].nunique() <= MAX_LEVELS_ALONG_X)
    ]
    # What was tested last comes first.
    tested = tested_column(results, tables.ABUNDANCE)
    names.sort(key=lambda name: name != tested)
    placements = {name: place_samples(results, name) for name in names[:MAX_PLACEMENTS]}
    if schema.PSEUDOTIME in samples:
        placements[schema.PSEUDOTIME] = place_along_trajectory(results)
    return placements or {"": place_samples(results)}


def _neighbours(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's nearest others, and their distances."""
    n_nearest = min(N_NEIGHBOURS, len(distances) - 1)
    found = []
    for start in range(0, len(distances), ROWS_AT_ONCE):
        block = np.array(distances[start : start + ROWS_AT_ONCE], float)
        np.fill_diagonal(block[:, start:], np.inf)
        nearest = np.argpartition(block, n_nearest - 1, axis=1)[:, :n_nearest]
        found.append(np.take_along_axis(nearest, np.take_along_axis(block, nearest, axis=1).argsort(axis=1), axis=1))
    nearest = np.concatenate(found)
    return nearest, np.take_along_axis(distances, nearest, axis=1)
