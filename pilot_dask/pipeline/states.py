"""The stage that gives each cell a state: its annotation, a PAM cluster or a GM-VAE component."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.engine import Engine
from pilot_dask.errors import InputError
from pilot_dask.io.atlas import Atlas
from pilot_dask.options import MAX_STATES, Settings
from pilot_dask.pipeline.cohort import Cohort
from pilot_dask.pipeline.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.samples.registry import METHODS


@dataclass(frozen=True)
class States:
    """`labels` has one value for each cell that takes part; `cells` is `cells.zarr`, if states were computed."""

    labels: pd.Categorical
    cells: AnnData | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    model: dict[str, np.ndarray] = field(default_factory=dict)


def state_source(atlas: Atlas, settings: Settings) -> str:
    """Where the states come from: `annotation`, `pam`, `gmvae`, or `none` for one state of all cells."""
    wanted, is_annotated = METHODS[settings.method].states, atlas.options.cell_type_key is not None
    if wanted == "optional":
        return "annotation" if is_annotated else "none"
    if not is_annotated and settings.k is None:
        raise InputError("The cells need states. Name their annotation with --cell-type-key, or find K states with -k K.")
    return "gmvae" if wanted == "gmvae" else "annotation" if settings.k is None else "pam"


def find_states(
    atlas: Atlas, cohort: Cohort, settings: Settings, space: Coordinates | None, workspace: Workspace, engine: Engine
) -> States:
    source = workspace.facts["states"] = state_source(atlas, settings)
    if source in ("annotation", "none"):
        return States(annotated_states(atlas, cohort))
    raise NotImplementedError


def annotated_states(atlas: Atlas, cohort: Cohort) -> pd.Categorical:
    labels = cohort.cell_types
    if labels is None:
        return pd.Categorical.from_codes(np.zeros(len(cohort.samples), np.int8), pd.Index([schema.ALL_CELLS], dtype=object))
    if len(labels.categories) > MAX_STATES:
        raise InputError(
            f"--cell-type-key {atlas.options.cell_type_key!r} has {len(labels.categories):,} values; "
            f"the limit is {MAX_STATES:,} states."
        )
    return labels.add_categories("(unlabelled)").fillna("(unlabelled)") if labels.isna().any() else labels
