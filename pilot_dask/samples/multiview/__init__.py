"""Multiview: several views of a sample, each a block of coordinates, joined into one distance.

`tallies` sums over each sample's cells, in one pass. `between` makes the views of how many cells each state has, and
`within` those of what the state's cells are like. `spatial` is that of where they lie. `scaling` centres, shrinks and
weighs any view, and `model` ties these together.

To add a view: name it in `View`, weigh it in `scaling.WEIGHTS`, and give its `Measure` in `Readers.measures`.
"""

from pilot_dask.samples.multiview.method import MULTIVIEW
from pilot_dask.samples.multiview.parts import Parts, split_samples

__all__ = ["MULTIVIEW", "Parts", "split_samples"]
