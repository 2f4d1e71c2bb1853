"""The stage that finds what marks each state."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.cells.markers import find_markers
from pilot_dask.cells.space import feature_names
from pilot_dask.errors import InputError
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.tables.gene_sets import symbols
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables

MARKER_VALUES = ["mean", "mean_elsewhere", "score"]


@dataclass(frozen=True)
class Markers:
    table: pd.DataFrame


def state_markers(comparison: Comparison, workspace: Workspace) -> Part:
    atlas = comparison.cohort.atlas
    keep = comparison.cohort.keep
    states = comparison.states.labels
    try:
        expression = atlas.expression()
    except InputError as error:
        workspace.note(f"No markers. {error}")
        return Part()
    if expression is None:
        return Part()

    def compute() -> Markers:
        blocks = atlas.blocks(expression.matrix).select(keep)
        return Markers(find_markers(blocks, expression.scale, states.codes, len(states.categories), workspace.engine))

    depends = [lambda: atlas.version(expression.matrix), expression.scale, np.packbits(keep), states.codes]
    found = workspace.stage("markers", depends, Markers, compute).value.table
    table = named_markers(found, states.categories.rename(schema.STATE), atlas, expression.matrix)
    return Part(tables={tables.MARKERS: table})


def named_markers(found: pd.DataFrame, groups: pd.Index, atlas: Atlas, matrix: str) -> pd.DataFrame:
    """What `find_markers` found, with names for its numbers. The first column is called as the `groups` are."""
    names = {
        groups.name: np.asarray(groups, object)[found["group"]],
        "feature": feature_names(atlas, matrix).astype(object)[found["feature"]],
        "symbol": symbols(atlas.source.features(matrix))[found["feature"]],
    }
    return pd.DataFrame(names, found.index).join(found[MARKER_VALUES])
