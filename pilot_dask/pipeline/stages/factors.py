"""The samples as a few numbers each: the leading principal components of what was compared."""

import numpy as np

from pilot_dask import schema
from pilot_dask.analysis.distances import principal_coordinates
from pilot_dask.analysis.geometry import MAX_FOR_GRAM, geometry_of
from pilot_dask.analysis.removal import residuals_of
from pilot_dask.engine.pairs import Arrays
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.views import Factors

N_FACTORS = 20


def factors_of(interpretation: Interpretation) -> Part:
    """Of multiview's coordinates before their normalisation; for other distances, their principal coordinates."""
    origin = interpretation.origin
    if origin.measures is None or origin.raw.lengths is None:
        return Part(obsm={schema.FACTORS: _principal_coordinates(interpretation.distances.value.matrix)})
    coordinates = origin.measures["coordinates"]
    if origin.removed is not None:
        coordinates = residuals_of(coordinates, origin.removed)
    return Part(obsm={schema.FACTORS: Factors.of(coordinates, N_FACTORS).scores(coordinates)})


def factors_of_new(measures: Arrays, cohort: Arrays) -> Part:
    """New samples' scores on a multiview cohort's factors."""
    return Part(obsm={schema.FACTORS: Factors.of(cohort["coordinates"], N_FACTORS).scores(measures["coordinates"])})


def _principal_coordinates(distances: np.ndarray) -> np.ndarray:
    n_factors = min(N_FACTORS, len(distances) - 1)
    if len(distances) <= MAX_FOR_GRAM:
        return principal_coordinates(distances, n_factors)
    # These come with the largest last.
    return geometry_of(distances).matrix[:, : -n_factors - 1 : -1].copy()
