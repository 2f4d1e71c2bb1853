"""Keeping one raw feature, such as an area among ratios, from ruling the methods that compare the cells themselves."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TypeAlias

import numpy as np

from pilot_dask.cells.frame import Frame, frame_of_moments
from pilot_dask.cells.moments import grouped_means
from pilot_dask.engine import Engine
from pilot_dask.engine.pairs import Arrays
from pilot_dask.io.arrays import nest, unnest
from pilot_dask.samples.method import Cells, Measured, Own

Measuring: TypeAlias = Callable[[Cells, Own, Engine, Arrays | None], Measured]
FRAME = "frame"


def in_common_units(measure: Measuring[Own]) -> Measuring[Own]:
    """Give `measure` standardised cells if the cohort's features differ widely in spread. Its model then says so."""

    @wraps(measure)
    def measure_standardised(cells: Cells, options: Own, engine: Engine, model: Arrays | None) -> Measured:
        frame = _cohort_frame(cells, engine) if model is None else unnest(FRAME, model)
        if not frame:
            return measure(cells, options, engine, model)
        standardised = replace(cells, open_embedding=lambda: Frame(**frame).blocks(cells.embedding))
        measured = measure(standardised, options, engine, model)
        return Measured(measured.samples, {**measured.model, **nest(FRAME, frame)})

    return measure_standardised


def is_standardised(model: Arrays) -> bool:
    """Whether a method's model, or that of its landmarks, standardises the features."""
    return any(name.endswith(f"{FRAME}.spread") and values.size for name, values in model.items())


def _cohort_frame(cells: Cells, engine: Engine) -> dict[str, np.ndarray]:
    """The frame's arrays; none if the features can stay as they are."""
    n_cells = len(cells.samples)
    [mean], [squares] = grouped_means(cells.embedding, np.zeros(n_cells, np.int8), 1, engine)
    frame = frame_of_moments(mean, np.sqrt(squares / n_cells))
    return vars(frame) if frame.standardises else {}
