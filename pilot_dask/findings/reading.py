"""What several topics ask of results."""

import pandas as pd

from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import tables


def associations_with(results: Results, against: str) -> pd.DataFrame:
    """Each covariate's test against the distances, the subgroups or pseudotime, by the covariate's name."""
    table = results.table(tables.ASSOCIATIONS)
    return table[table["against"] == against].set_index("covariate")


def marked_state(results: Results, state: object) -> str:
    """Its name, with its markers if it has only a number."""
    return state_label(results.tables.get(tables.MARKERS), state)
