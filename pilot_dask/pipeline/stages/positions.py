"""Where each cell lies, and in which image."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask.engine import Engine, dense
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io import vocabulary as words
from pilot_dask.io.atlas import FROM_COLUMNS, Atlas
from pilot_dask.io.guess import lie_on_each_other
from pilot_dask.labels import as_labels
from pilot_dask.options import as_list
from pilot_dask.pipeline.stages.cohort import Cohort

NO_IMAGE = -1


@dataclass(frozen=True)
class Positions:
    """Each cell's `points` and its image, or `NO_IMAGE` if it lacks either. `names` are the images'."""

    points: np.ndarray
    images: np.ndarray
    names: np.ndarray


def position_matrix(atlas: Atlas) -> str | None:
    """The matrix that `--spatial` names. No value is read."""
    options = atlas.options
    if options.spatial is None:
        if options.image_key is not None:
            raise InputError("--image-key goes with --spatial, which names the cells' positions.")
        return None
    if options.image_key is not None:
        require_known(options.image_key, atlas.source.columns, "cell column")
    stored = {key: atlas.source.matrices[f"obsm/{key}"] for key in atlas.source.obsm_keys}
    columns = as_list(options.spatial)
    if options.spatial in stored or len(columns) == 1:
        if options.spatial in atlas.source.columns:
            raise InputError(f"--spatial takes both columns, as X,Y, not only {options.spatial!r}.")
        width = stored[require_known(options.spatial, stored, "obsm key")].n_features
        matrix = f"obsm/{options.spatial}"
    else:
        for name in columns:
            column = atlas.source.column(require_known(name, atlas.source.columns, "cell column"), slice(1))
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"--spatial names the cell column {name!r}, which is not numeric.")
        width = len(columns)
        matrix = FROM_COLUMNS + options.spatial
    if width not in (2, 3):
        raise InputError(f"--spatial {options.spatial} has {width} coordinates, but a position has two or three.")
    return matrix


def read_positions(cohort: Cohort, matrix: str, engine: Engine) -> Positions:
    [points] = engine.compute([cohort.atlas.blocks(matrix).select(cohort.keep).whole()])
    points = dense(points).astype(float)
    is_placed = np.isfinite(points).all(axis=1)
    key = cohort.atlas.options.image_key
    if key is None:
        _refuse_overlaid_images(cohort, points)
        return Positions(
            points, np.where(is_placed, cohort.samples.codes, NO_IMAGE), np.asarray(cohort.samples.categories)
        )

    # Samples often number their images alike.
    labels = as_labels(cohort.atlas.source.column(key)[cohort.keep])
    is_placed &= labels.codes >= 0
    pairs = cohort.samples.codes.astype(np.int64) * len(labels.categories) + labels.codes
    codes, distinct = pd.factorize(pairs[is_placed], sort=True)
    images = np.full(len(points), NO_IMAGE)
    images[is_placed] = codes
    return Positions(points, images, np.asarray(labels.categories[distinct % max(len(labels.categories), 1)]))


def _refuse_overlaid_images(cohort: Cohort, points: np.ndarray) -> None:
    source = cohort.atlas.source
    candidates = [name for name in words.ranks(source.columns, words.IMAGE) if name not in cohort.roster.covariates]
    for name in candidates:
        if lie_on_each_other(pd.DataFrame(points[:, :2]), cohort.samples, as_labels(source.column(name)[cohort.keep])):
            raise InputError(
                f"The parts that {listing([name])} makes of a sample cover the same positions, so they are separate "
                f"images, whose cells are no neighbours. Add --image-key {name}."
            )
