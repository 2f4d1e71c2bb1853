"""Going back from finished results to their atlas."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.cells.space import Space
from pilot_dask.engine import Blocks, Engine
from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas
from pilot_dask.io.results import Results
from pilot_dask.io.scale import Expression
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.stored import StoredSource
from pilot_dask.options import AtlasOptions, SeedOptions
from pilot_dask.pipeline.stages.cohort import cell_types_of, sample_labels
from pilot_dask.pipeline.stages.coordinates import (
    Coordinates,
    Recipe,
    embedding_recipe,
    has_features,
    require_expression,
    screen_cells,
)
from pilot_dask.pipeline.stages.depth import at_even_depth
from pilot_dask.pipeline.stages.integration import integrated
from pilot_dask.pipeline.stages.preflight import check_workers
from pilot_dask.pipeline.stages.state_names import annotated_states
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import models


@dataclass(frozen=True)
class Revisited:
    """The cells that took part: `keep` marks them, and `samples` and `states` are their places in `results.samples`."""

    atlas: Atlas
    keep: np.ndarray
    samples: np.ndarray
    states: np.ndarray

    @property
    def expression(self) -> Expression:
        return require_expression(self.atlas, "The atlas has no X, so there are no genes to test.")

    @property
    def blocks(self) -> Blocks:
        """Their expression."""
        return self.atlas.blocks(self.expression.matrix).select(self.keep)


def revisit(
    results: Results, source: AtlasLike | None, engine: Engine, layer: str | None = None, scale: str | None = None
) -> Revisited:
    """`source` is the atlas, if it has moved or was in memory. `layer` and `scale` default to the run's."""
    samples = results.require_samples(schema.N_CELLS)
    if models.KEPT_CELLS not in results.model:
        raise InputError(f"The results of `{results.command}` have no atlas behind them. Use those of `run`.")
    options = AtlasOptions.taken_from(results.parameters)
    if layer is not None:
        # The run's --scale spoke of another matrix.
        options = replace(options, layer=layer, scale=None)
    atlas = _reopen(results, source, replace(options, scale=scale or options.scale))
    check_workers(atlas.source, engine)

    keep = np.unpackbits(results.model[models.KEPT_CELLS], count=atlas.source.n_cells).astype(bool)
    sample_codes = _places(sample_labels(atlas).split[keep], samples.obs_names)
    state_codes = _places(_states(results, atlas, keep), samples.var_names)
    cells = Revisited(atlas, keep, sample_codes, state_codes)
    if not results.record.input.labels and atlas.source.matrices:
        _check_counts(cells, samples.layers[schema.COUNTS])
    return cells


def coordinates_again(results: Results, cells: Revisited, workspace: Workspace) -> Coordinates:
    """The cells as the run compared or clustered them; if it only counted them, in the atlas's usual embedding."""
    if not has_features(cells.atlas):
        raise InputError("The atlas has no features and no embedding, so nothing tells the cells of a state apart.")
    stored = models.EMBEDDING.read(results.model) or models.STATE_SPACE.read(results.model)
    recipe = embedding_recipe(cells.atlas)
    if stored:
        space = Space.from_arrays(stored)
        recipe = Recipe(space.matrix, "stored", lambda usable, engine: space)
    for requirement in screen_cells(cells.atlas, [recipe], workspace):
        if not requirement.is_met[cells.keep].all():
            raise InputError(
                f"Some cells have {requirement.lack}. Use a run of the default method, which leaves them out."
            )
    is_annotated = results.facts.states is not None and results.facts.states.origin == "annotation"
    coordinates = recipe.coordinates(cells.atlas, cells.keep, workspace)
    coordinates = at_even_depth(coordinates, cells.samples, cells.states if is_annotated else None)
    return integrated(coordinates, SeedOptions.taken_from(results.parameters).seed, workspace)


def _reopen(results: Results, source: AtlasLike | None, options: AtlasOptions) -> Atlas:
    original = results.record.input
    if source is not None:
        atlas = open_atlas(source, **options.changed())
    elif original.location is None:
        raise InputError("These results came from an atlas in memory. Pass it again, as `atlas=`.")
    else:
        try:
            atlas = open_atlas(original.location, **options.changed())
        except InputError as error:
            raise InputError(f"{error} If the atlas has moved, give --atlas PATH.") from None
    if not _has_fingerprint(atlas.source, original.fingerprint):
        raise _changed(atlas, "its fingerprint differs")
    if edited := atlas.changed_labels(original.labels):
        raise _changed(atlas, f"its column {listing(edited)} differs")
    # An Atlas that was given may have options of its own.
    return Atlas(atlas.source, options)


def _has_fingerprint(source: Source, expected: str | None) -> bool:
    if source.fingerprint == expected:
        return True
    # In results of format 1, a store's fingerprint took in what file managers had left there.
    is_listed = isinstance(source, StoredSource) and not source.store.is_web_folder
    return is_listed and fingerprint_of(str(source.location), with_litter=True).content == expected


def _check_counts(cells: Revisited, counts: np.ndarray) -> None:
    """Results of format 1 have no digests of the labels, but nearly every edit changes their counts."""
    are_known = min(cells.samples.min(), cells.states.min()) >= 0
    pairs = cells.samples.astype(np.int64) * counts.shape[1] + cells.states
    if not are_known or not np.array_equal(np.bincount(pairs, minlength=counts.size), counts.ravel()):
        raise _changed(cells.atlas, "its cells' samples or types differ")


def _changed(atlas: Atlas, how: str) -> InputError:
    return InputError(
        f"{atlas.source.location or 'That'} is not the atlas that these results came from, or it has changed "
        f"since: {how}. Give the original with --atlas, or analyse this one again."
    )


def _states(results: Results, atlas: Atlas, keep: np.ndarray) -> pd.Categorical:
    if results.facts.has_computed_states:
        assert results.cells is not None
        return results.cells.obs[schema.STATE].array[keep]
    return annotated_states(cell_types_of(atlas, keep), int(keep.sum()), atlas.options.cell_type_key)


def _places(labels: pd.Categorical, axis: pd.Index) -> np.ndarray:
    # A cell without a label has the code -1, which picks the -1 at the end.
    return np.append(axis.get_indexer(labels.categories), -1)[labels.codes]
