"""The stage that evens out the samples' sequencing depth, for a PCA that is computed here from counts."""

from dataclasses import replace

import numpy as np

from pilot_dask.cells.depth import target_depths, thinning_rates
from pilot_dask.io.digest import digest
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Stage


def at_even_depth(coordinates: Coordinates, samples: np.ndarray, states: np.ndarray | None) -> Coordinates:
    """The same axes, with the deeper samples' counts thinned first: state by state, if the `states` are known.

    A space that has its `depths` already is a cohort's, and new samples are thinned to those.
    """
    space = coordinates.space
    if space.axes is None or space.normalize != "log1p":
        return coordinates
    if states is None:
        states = np.zeros(len(samples), np.int8)

    totals = coordinates.totals
    assert totals is not None
    if space.depths is None:
        space = replace(space, depths=target_depths(totals, samples, states))
    assert space.depths is not None
    rates = thinning_rates(totals, samples, states, space.depths)
    return replace(coordinates, stage=Stage(digest([coordinates.stage, rates]), space), rates=rates)
