"""The multiview distance: the chord between two samples' directions from the cohort's centre."""

import numpy as np

from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.options import CostOptions
from pilot_dask.samples.method import EMBEDDING, Cells, Measured, Method
from pilot_dask.samples.multiview.model import Model, learn_model
from pilot_dask.samples.multiview.tallies import tally
from pilot_dask.views import View, directions_of

# A squared chord under this is the rounding of the inner products.
SAME_DIRECTION = 1e-13
SECONDS_PER_PAIR, SECONDS_PER_COLUMN = 2e-8, 1e-10


def measure(cells: Cells, options: CostOptions, engine: Engine, model: Arrays | None) -> Measured:
    if model is None:
        learnt, coordinates = learn_model(cells, options, engine)
        return Measured({"coordinates": coordinates}, learnt.to_arrays())
    known = Model.from_arrays(model)
    tallies = tally(cells, known.readers.landmarks, engine)
    surroundings = cells.surroundings and cells.surroundings.total()
    return Measured({"coordinates": known.coordinates(tallies, surroundings, engine)}, model)


def compare(left: Arrays, right: Arrays | None, model: Arrays, options: CostOptions, engine: Engine) -> np.ndarray:
    seconds = SECONDS_PER_PAIR + SECONDS_PER_COLUMN * left["coordinates"].shape[1]
    return all_pairs(_chords, left, right, engine=engine, pair_seconds=seconds, prepare=_directions)


def _directions(strip: Arrays) -> np.ndarray:
    return directions_of(strip["coordinates"])


def _chords(left: np.ndarray, right: np.ndarray, upper: bool) -> np.ndarray:
    # A sample at the very centre has no direction, and so a length of 0.
    squares = np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T
    squares[squares < SAME_DIRECTION] = 0
    return np.sqrt(squares, out=squares)


MULTIVIEW = Method(
    "the multiview distance, the chord between their directions from the cohort's centre in coordinates that use no "
    "label of the samples",
    "",
    measure,
    compare,
    options=CostOptions,
    views=frozenset(View),
    measures=EMBEDDING,
    adapts=True,
)
