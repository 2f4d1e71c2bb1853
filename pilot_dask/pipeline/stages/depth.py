"""The stage that evens out the samples' sequencing depth, for a PCA that is computed here from counts."""

from dataclasses import dataclass, replace

import numpy as np

from pilot_dask.cells.depth import cell_totals, target_depths, thinning_rates
from pilot_dask.io.digest import digest
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Stage, Workspace


@dataclass(frozen=True)
class Totals:
    """Each cell's count over all genes."""

    counts: np.ndarray


def at_even_depth(
    coordinates: Coordinates, samples: np.ndarray, states: np.ndarray | None, workspace: Workspace
) -> Coordinates:
    """The same axes, with the deeper samples' counts thinned first: state by state, if the `states` are known.

    A space that has its `depths` already is a cohort's, and new samples are thinned to those.
    """
    space = coordinates.space
    if space.axes is None or space.normalize != "log1p":
        return coordinates
    if states is None:
        states = np.zeros(len(samples), np.int8)

    def add_up() -> Totals:
        return Totals(cell_totals(coordinates.atlas.blocks(space.matrix).select(coordinates.keep), workspace.engine))

    totals = workspace.stage("depths", coordinates.stage, Totals, add_up).value.counts
    if space.depths is None:
        space = replace(space, depths=target_depths(totals, samples, states))
    assert space.depths is not None
    rates = thinning_rates(totals, samples, states, space.depths)
    return replace(coordinates, stage=Stage(digest([coordinates.stage, rates]), space), rates=rates)
