"""The stage that takes a batch effect out of the cells' coordinates, by Harmony."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import pandas as pd

from pilot_dask.analysis.removal import MAX_CONFOUNDING
from pilot_dask.engine import Block, as_blocks, dense, task
from pilot_dask.engine.memory import require_memory
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.labels import as_labels, cross_count, is_categorical
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Stage, Workspace

MAX_WIDTH = 200
MAX_BATCHES = 2_000
# Harmony holds a few copies of the cells, and of each cell's shares in its 100 clusters.
BYTES_PER_CELL = 2_000
BYTES_PER_VALUE = 40


@dataclass(frozen=True)
class Integrated:
    cells: np.ndarray


def check_integration(cohort: Cohort) -> list[str]:
    """Refuse what would take the condition out with the batch. Returns what the user should know of the rest."""
    if not cohort.atlas.options.integrate:
        return []
    batches = _batches(cohort.atlas, cohort.keep)
    notes = []
    for name, batch in batches.items():
        shares = cross_count(cohort.samples, batch.array)
        if _is_of_one_patient(shares, cohort.roster.patients):
            notes.append(
                f"Each level of {name!r} is one patient's, so integrating over it also removes how their cells of a "
                "state differ from other patients'. A disease that acts so is hidden from the expression and density "
                "views; composition, and `genes`, which reads the counts, still see it."
            )
        elif cohort.roster.condition is not None:
            _refuse_confounded(str(name), shares, cohort.roster.condition)
    return notes


def integrated(coordinates: Coordinates, seed: int, workspace: Workspace) -> Coordinates:
    """The coordinates as they are, without `--integrate`."""
    atlas = coordinates.atlas
    if not atlas.options.integrate:
        return coordinates
    batches = _batches(atlas, coordinates.keep)

    def compute() -> Integrated:
        blocks, engine = coordinates.blocks, workspace.engine
        if blocks.n_features > MAX_WIDTH:
            raise InputError(
                f"--integrate works on an embedding of up to {MAX_WIDTH} dimensions, not {blocks.n_features:,}. "
                "Leave out --embedding, --hvg and --normalize to have a PCA made."
            )
        needed = blocks.n_rows * (BYTES_PER_CELL + BYTES_PER_VALUE * blocks.n_features)
        what = f"Integrating {blocks.n_rows:,} cells on one worker"
        require_memory(needed, engine.worker_memory, what, "integrate the atlas beforehand")
        n_threads = engine.threads if engine.client is None else 1
        [cells] = engine.compute([task(harmony, blocks.whole(), batches, seed, n_threads)], "Harmony")
        return Integrated(cells)

    stage = workspace.stage("harmony", [coordinates.stage, batches, seed], Integrated, compute)
    corrected = as_blocks(stage.value.cells, atlas.options.chunk_size)
    return replace(coordinates, stage=Stage(stage.key, coordinates.space), corrected=corrected)


def _batches(atlas: Atlas, keep: np.ndarray) -> pd.DataFrame:
    if find_spec("harmonypy") is None:
        raise InputError("--integrate needs harmonypy. Install the `harmony` extra: pip install '.[harmony]'.")
    columns = {}
    for name in atlas.options.integrate:
        if name == atlas.options.cell_type_key:
            raise InputError(f"--integrate {name!r} would erase the differences between the cell types.")
        batch = as_labels(atlas.source.column(require_known(name, atlas.source.columns, "cell column"))[keep])
        if batch.isna().any():
            raise InputError(f"--integrate {name!r} is missing for {batch.isna().sum():,} cells. Give each its batch.")
        if not 2 <= len(batch.categories) <= min(MAX_BATCHES, len(batch) / 2):
            raise InputError(
                f"--integrate {name!r} has {len(batch.categories):,} values ({listing(batch.categories, 3)}), but "
                f"takes from 2 to {MAX_BATCHES:,} batches of cells."
            )
        columns[name] = batch
    return pd.DataFrame(columns)


def _is_of_one_patient(counts: pd.DataFrame, patients: pd.Series | None) -> bool:
    """`counts` are samples x batches."""
    by_patient = counts if patients is None else counts.groupby(patients.array, observed=True).sum()
    return bool(((by_patient > 0).sum(axis=0) == 1).all())


def _refuse_confounded(name: str, counts: pd.DataFrame, condition: pd.Series) -> None:
    """By the share of a level's variation, or a number's, that a cell's batch tells. Every sample counts alike."""
    is_known = condition.notna().to_numpy()
    weights = counts.to_numpy()[is_known] / counts.to_numpy()[is_known].sum(axis=1, keepdims=True)
    known = condition[is_known]
    values = pd.get_dummies(known).to_numpy(float) if is_categorical(known) else known.to_numpy(float)[:, None]
    values = values - values.mean(axis=0)
    between_batches = ((weights.T @ values) ** 2 / np.maximum(weights.sum(axis=0), 1e-300)[:, None]).sum(axis=0)
    explained = (between_batches / np.maximum((values**2).sum(axis=0), 1e-300)).max()
    if explained > MAX_CONFOUNDING:
        raise InputError(
            f"--integrate {name!r} is confounded with the condition {condition.name!r} (it tells {explained:.0%} of "
            "it), so integrating would remove the condition too."
        )


def harmony(cells: Block, batches: pd.DataFrame, seed: int, n_threads: int) -> np.ndarray:
    from harmonypy import run_harmony

    values = dense(cells)
    # Harmony's result follows the order of the cells, so that is made to follow their values.
    order = np.lexsort(values.T[:3])
    ordered = batches.iloc[order].reset_index(drop=True)
    found = run_harmony(values[order], ordered, list(ordered), random_state=seed, ncores=n_threads, verbose=False)
    corrected = np.empty(values.shape, np.float32)
    corrected[order] = found.Z_corr
    return corrected
