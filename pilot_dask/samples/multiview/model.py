"""All that multiview learns of a cohort, with which any sample's cells become coordinates. It uses no label."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pilot_dask.cells.draw import Drawn, draw_cells
from pilot_dask.cells.landmarks import Landmarks, learn_landmarks
from pilot_dask.cells.surroundings import Surroundings
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.io.arrays import nest, unnest
from pilot_dask.options import CostOptions
from pilot_dask.samples.method import COST_METRICS, Cells
from pilot_dask.samples.multiview.between import BetweenStates
from pilot_dask.samples.multiview.scaling import Measure, Scaling
from pilot_dask.samples.multiview.spatial import Spatial
from pilot_dask.samples.multiview.tallies import Tallies, tally
from pilot_dask.samples.multiview.within import WithinStates
from pilot_dask.samples.pilot import are_all_alike, cost_between, stated_cost, uniform_cost

N_DRAWN = 20_000
N_LANDMARKS = 100


@dataclass(frozen=True)
class Readers:
    """What makes the views of a sample's tallies. Cells without features have no `landmarks` and no `within`."""

    between: BetweenStates
    landmarks: Landmarks | None = None
    within: WithinStates | None = None
    spatial: Spatial | None = None

    def measures(self, tallies: Tallies, surroundings: Surroundings | None, engine: Engine) -> list[Measure]:
        measures = self.between.measures(tallies, engine)
        if self.within is not None:
            measures += self.within.measures(tallies)
        if self.spatial is not None and surroundings is not None:
            measures.append(self.spatial.measure(surroundings))
        return measures


@dataclass(frozen=True)
class Model:
    readers: Readers
    scaling: Scaling

    def coordinates(self, tallies: Tallies, surroundings: Surroundings | None, engine: Engine) -> np.ndarray:
        return self.scaling.coordinates(self.readers.measures(tallies, surroundings, engine))

    def to_arrays(self) -> dict[str, np.ndarray]:
        readers = self.readers
        # `prior` and `cost` keep the names that they have in PILOT's model.
        arrays = vars(readers.between) | nest("scaling", vars(self.scaling))
        if readers.landmarks is not None:
            arrays |= nest("landmarks", readers.landmarks.to_arrays()) | nest("within", vars(readers.within))
        if readers.spatial is not None:
            arrays |= nest("spatial", vars(readers.spatial))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        between = BetweenStates(**{name: values for name, values in arrays.items() if "." not in name})
        readers = Readers(between)
        if within := unnest("within", arrays):
            readers = Readers(between, Landmarks.from_arrays(unnest("landmarks", arrays)), WithinStates(**within))
        if spatial := unnest("spatial", arrays):
            readers = replace(readers, spatial=Spatial(**spatial))
        return cls(readers, Scaling(**unnest("scaling", arrays)))


def learn_model(cells: Cells, options: CostOptions, engine: Engine) -> tuple[Model, np.ndarray]:
    """The model and the cohort's own coordinates, in two passes: one draws some cells, and one tallies all."""
    if cells.open_embedding is None:
        tallies = tally(cells, None, engine)
        readers = Readers(BetweenStates.learn(tallies, options.prior, _cost(cells, None, options.cost), engine))
    else:
        drawn = draw_cells(cells.embedding, cells.samples, cells.states, N_DRAWN, engine)
        landmarks = learn_landmarks(drawn, N_LANDMARKS)
        tallies = tally(cells, landmarks, engine)
        between = BetweenStates.learn(tallies, options.prior, _cost(cells, drawn, options.cost), engine)
        readers = Readers(between, landmarks, WithinStates.learn(tallies, landmarks, drawn))
    surroundings = cells.surroundings and cells.surroundings.total()
    if surroundings is not None:
        readers = replace(readers, spatial=Spatial.learn(surroundings))
    measures = readers.measures(tallies, surroundings, engine)
    scaling = Scaling.learn(measures)
    return Model(readers, scaling), scaling.coordinates(measures)


def _cost(cells: Cells, drawn: Drawn | None, name: str) -> np.ndarray:
    """PILOT's cost, from the medians of the drawn cells; uniform where there are no features to tell states apart."""
    states = cells.counts.columns
    if name not in COST_METRICS:
        return stated_cost(states, name)
    if drawn is None:
        return uniform_cost(len(states))
    medians = np.array([np.median(own, axis=0) for own in drawn.by_state(drawn.values.astype(float))])
    # A median without a direction is at a right angle to all others.
    cost = np.nan_to_num(cost_between(medians, name), nan=1.0)
    return uniform_cost(len(states)) if are_all_alike(cost, name) else cost
