"""The samples' counts of states, and the `samples.zarr` that is built on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.study import Roster
from pilot_dask.samples.pilot import prior_of, smoothed
from pilot_dask.schema import tables

# A sample is flagged under this many cells, or under this share of the median sample's.
FEWEST_CELLS = 10
SMALLEST_SHARE_OF_MEDIAN = 0.1


@dataclass(frozen=True)
class Counted:
    """Samples x states, as `counts` and as smoothed `proportions`."""

    counts: pd.DataFrame
    proportions: pd.DataFrame

    @classmethod
    def of(cls, counts: pd.DataFrame, prior: float | np.ndarray) -> Self:
        """`prior` is a weight, or each state's pseudocount."""
        pseudocounts = prior if isinstance(prior, np.ndarray) else prior_of(counts, prior)
        return cls(counts, pd.DataFrame(smoothed(counts, pseudocounts), counts.index, counts.columns))

    @property
    def sizes(self) -> pd.Series:
        return self.counts.sum(axis=1)

    @property
    def part(self) -> Part:
        sizes = self.sizes
        has_few = sizes < max(FEWEST_CELLS, SMALLEST_SHARE_OF_MEDIAN * sizes.median())
        columns = {schema.N_CELLS: sizes.to_numpy(), schema.FEW_CELLS: has_few.to_numpy()}
        return Part(columns=columns, tables={tables.PROPORTIONS: self._tidy()})

    def _tidy(self) -> pd.DataFrame:
        """With the plain proportions, which a reader can check against the counts."""
        counts = self.counts.to_numpy()
        sample_codes, state_codes = np.indices(counts.shape).reshape(2, -1)
        columns = {
            schema.SAMPLE: np.asarray(self.counts.index, object)[sample_codes],
            schema.STATE: np.asarray(self.counts.columns, object)[state_codes],
            "count": counts.ravel(),
            "proportion": smoothed(self.counts, np.zeros(1)).ravel(),
        }
        return pd.DataFrame(columns)


def samples_of(roster: Roster, counted: Counted | None = None) -> AnnData:
    """What every stage's part is added to. Samples known only by their distances have no states."""
    if counted is None:
        return AnnData(obs=roster.covariates.copy())
    return AnnData(
        np.ascontiguousarray(counted.proportions),
        obs=roster.covariates.copy(),
        var=pd.DataFrame(index=counted.counts.columns),
        layers={schema.COUNTS: counted.counts.to_numpy()},
    )
