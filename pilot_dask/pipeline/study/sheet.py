"""The one way in which every command loads `--samples`."""

from collections.abc import Sequence

import pandas as pd

from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_covariate, in_order_of
from pilot_dask.options import CovariateOptions, StudyOptions
from pilot_dask.study import Study


def load_sheet(
    options: CovariateOptions,
    key: str | None,
    notes: list[str],
    earlier: Study | None = None,
    named: Sequence[str | None] = (),
) -> pd.DataFrame | None:
    """The sheet by sample id, which is in the column `key`, else in the first. None without `--samples`.

    A column that the options, an `earlier` study or `named` mention is found whatever its letter case.
    """
    if options.samples is None:
        return None
    given = StudyOptions.taken_from(options)
    earlier = earlier or Study()
    condition = given.condition_key or earlier.condition
    subject = given.subject_key or earlier.subject
    adjust = earlier.adjusted_for if given.adjust is None else given.adjust

    # These are read as text, so that patients 1.1 and 1.10 stay two.
    as_text = [subject, *given.categorical, *given.contrast[:1]]
    if given.control is not None or given.condition_order:
        as_text.append(condition)
    return read_sheet(options.samples, key, as_text, [condition, *adjust, *given.numeric, *named], notes)


def with_sheet(
    covariates: pd.DataFrame,
    sheet: pd.DataFrame | None,
    notes: list[str],
    ids: pd.Index | None = None,
    all_ids: pd.Index | None = None,
) -> pd.DataFrame:
    """The covariates with the sheet's columns, which replace those of the same name.

    `ids` are the samples' names in the sheet, if those are not their own; they may repeat. `all_ids` are all that the
    data have, chosen or not. Levels that a replaced column had keep their order, which says what the reference is.
    """
    if sheet is None:
        return covariates
    ids = covariates.index if ids is None else ids
    rows = join_sheet(sheet, ids.unique(), notes, all_ids).loc[ids].set_axis(covariates.index)
    joined = covariates.copy()
    for name, column in rows.items():
        joined[name] = in_order_of(in_order_of(as_covariate(column), column), covariates.get(name))
    return joined
