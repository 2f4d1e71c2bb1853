"""Going back from finished results to their atlas and their study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.design import Adjustment
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas
from pilot_dask.io.results import Results
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_covariate, as_labels, in_order_of
from pilot_dask.options import AtlasOptions, CovariateOptions, Settings
from pilot_dask.pipeline.stages.cohort import sample_labels
from pilot_dask.pipeline.stages.coordinates import require_expression
from pilot_dask.pipeline.stages.preflight import check_workers
from pilot_dask.pipeline.stages.states import annotated_states
from pilot_dask.pipeline.stages.study import study_of


@dataclass(frozen=True)
class Revisited:
    """The expression of the cells that took part, with their rows and columns of `results.samples`."""

    blocks: Blocks
    is_counts: bool
    atlas: Atlas
    matrix: str
    samples: np.ndarray
    states: np.ndarray


def revisit(results: Results, source: AtlasLike | None, layer: str | None, engine: Engine) -> Revisited:
    known, samples = results.manifest["input"], results.require_samples(schema.N_CELLS)
    if "keep" not in results.model:
        raise InputError(
            f"The results of `{results.manifest['command']}` have no atlas behind them. Use those of `run`."
        )
    if source is None and not known["location"]:
        raise InputError("These results came from an atlas in memory. Pass it again, as `atlas=`.")
    options = {name: results.parameters[name] for name in AtlasOptions.names() if name in results.parameters} | (
        {"layer": layer} if layer else {}
    )
    try:
        atlas = open_atlas(known["location"] if source is None else source, **options)
    except InputError as error:
        raise (InputError(f"{error} If the atlas has moved, give --atlas PATH.") if source is None else error) from None
    if atlas.source.fingerprint != known["fingerprint"]:
        raise InputError(
            f"{atlas.source.location or 'That'} is not the atlas that these results came from, or it has changed "
            "since: its fingerprint differs. Give the original with --atlas, or analyse this one again."
        )
    expression = require_expression(atlas, "The atlas has no X, so there are no genes to test.")
    check_workers(atlas.source, engine)

    keep = kept_cells(results, atlas)
    if results.cells is not None:
        states = results.cells.obs[schema.STATE].array[keep]
    else:
        key = atlas.options.cell_type_key
        states = annotated_states(atlas, as_labels(atlas.source.column(key)[keep]) if key else None, int(keep.sum()))
    ids = sample_labels(atlas)[1][keep]
    codes = (
        axis.get_indexer(each.categories)[each.codes]
        for axis, each in ((samples.obs_names, ids), (samples.var_names, states))
    )
    return Revisited(
        atlas.blocks(expression.matrix).select(keep), expression.is_counts, atlas, expression.matrix, *codes
    )


def kept_cells(results: Results, atlas: Atlas) -> np.ndarray:
    return np.unpackbits(results.model["keep"], count=atlas.source.n_cells).astype(bool)


def with_sheet(results: Results, options: CovariateOptions, notes: list[str]) -> pd.DataFrame:
    """The samples' columns, and those of `--samples`. Levels that the results know keep their order."""
    obs, key = results.require_samples().obs, results.parameters.get("sample_key")
    if options.samples is None:
        return obs
    sheet = read_sheet(options.samples, key, [options.subject_key, results.facts.get("condition")])
    ids = obs.index
    if results.parameters.get("split_by") and not ids.isin(sheet.index).any():
        ids = pd.Index(obs[schema.covariate_name(str(key))], dtype=object)
    sheet = join_sheet(sheet, ids.unique(), notes).loc[ids].set_axis(obs.index).rename(columns=schema.covariate_name)
    return obs.assign(**{name: in_order_of(as_covariate(column), obs.get(name)) for name, column in sheet.items()})


def revised_study(results: Results, options: CovariateOptions, notes: list[str]) -> tuple[pd.DataFrame, Adjustment]:
    """The samples' columns with those of a further sheet, and the run's study unless the options change it."""
    obs = with_sheet(results, options, notes)
    subject = options.subject_key or results.facts.get("subject")
    adjust = list((options.adjust or ()) or results.facts.get("adjust", []))
    for name in filter(None, (subject, *adjust)):
        require_known(name, obs.columns, "sample column")
    obs = obs.assign(**{subject: as_labels(obs[subject])}) if subject else obs
    return obs, study_of(obs, {"subject": subject, "adjust": adjust})


def stored_settings(parameters: Mapping[str, Any]) -> Settings:
    return Settings(**{name: parameters[name] for name in Settings.names() if name in parameters})
