"""The parts of `model.npz`, declared once: the plain arrays with which results are carried on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelPart:
    """A group of arrays, each stored as `prefix.name`."""

    prefix: str
    meaning: str

    def stored(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.prefix}.{name}": values for name, values in arrays.items()}

    def read(self, model: Mapping[str, Any]) -> dict[str, Any]:
        """Empty if the model lacks this part."""
        start = f"{self.prefix}."
        return {name.removeprefix(start): model[name] for name in model if name.startswith(start)}


# One array: a bit for each cell of the atlas, set if the cell took part.
KEPT_CELLS = "keep"

EMBEDDING = ModelPart("embedding", "How the cells' coordinates are made from an atlas.")
STATES = ModelPart("states", "The medoids or the GM-VAE that gave the states, and the states' `names`.")
STATE_SPACE = ModelPart("states.space", "The coordinates in which those were found.")
MEASURES = ModelPart("measures", "What the method measured of each sample; the first axis is the sample.")
METHOD = ModelPart("method", "What the method learnt from the whole cohort, such as the cost between states.")
TRAJECTORY = ModelPart("trajectory", "The map of the samples, and the curve or tree through it.")
GENES = ModelPart("genes", "After `genes`: the `values` of `states` x samples x `features`, in the curves' units.")
COHORT = ModelPart("cohort", "After `project`: the cohort's samples on that map, as `embedding`.")
PREDICTOR = ModelPart("predictor", "After `predict`: from the distances to the cohort, to a sample's prediction.")
NICHES = ModelPart("niches", "After `--spatial`: the `states` that are told apart in space, and the niches' `centres`.")
