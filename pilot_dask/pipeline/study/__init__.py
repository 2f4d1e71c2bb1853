"""From the options and the samples' columns to the one `Study` of a command."""

from pilot_dask.pipeline.study.roster import Roster, make_roster, revised_roster, with_stored_names
from pilot_dask.pipeline.study.sheet import load_sheet, with_sheet

__all__ = ["Roster", "load_sheet", "make_roster", "revised_roster", "with_sheet", "with_stored_names"]
