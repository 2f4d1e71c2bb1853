"""The heavy stages, each as a function of an engine, at any share of its full size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import pilot_dask
from benchmarks.common import ENGINE, atlas
from benchmarks.files import fcs_folder
from pilot_dask.analysis.prediction.targets import Classes
from pilot_dask.analysis.prediction.validation import Labelled, cross_validate, fold_learners
from pilot_dask.cells.draw import draw_cells
from pilot_dask.cells.landmarks import learn_landmarks
from pilot_dask.cells.medians import grouped_medians
from pilot_dask.cells.moments import finite_rows, grouped_means, grouped_scatter
from pilot_dask.cells.neighbours import find_neighbours
from pilot_dask.cells.normalize import normalized
from pilot_dask.cells.pca import principal_axes
from pilot_dask.cells.profiles import Labels, Pool, Reading, profile_passes
from pilot_dask.engine import Blocks

STATES, GENES, GENE_SAMPLES = 30, 2_000, 100
TALL = {"cells": 10_000_000, "samples": 2_000, "genes": 0, "states": STATES}
WIDE = {"cells": 800_000, "samples": GENE_SAMPLES, "genes": GENES, "states": STATES}


@dataclass(frozen=True)
class Stage:
    """`n` counts the cells or samples, and the work grows with its `power`."""

    n: int
    unit: str
    power: int
    compute: Callable


def repeated(blocks, n):
    """About `n` cells, for which blocks are read repeatedly or left out; and which rows those are."""
    chosen = np.linspace(0, len(blocks.steps), max(2, round(len(blocks.steps) * n / blocks.n_rows)), False).astype(int)
    rows = np.concatenate([np.arange(*blocks.offsets[at : at + 2], dtype=np.int32) for at in chosen])
    offsets = np.append(0, np.diff(blocks.offsets)[chosen].cumsum())
    return Blocks([blocks.steps[at] for at in chosen], offsets, blocks.n_features, blocks.is_sparse), rows


def resized(size, matrix, n):
    """About `n` cells of a stored atlas, with their samples and states."""
    stored = pilot_dask.open_atlas(atlas(**size))
    blocks, rows = repeated(stored.blocks(matrix), n)
    return blocks, *(stored.source.column(name).array[rows] for name in ("sample", "cell_type"))


def heavy_stages(share, quick):
    """At a `share` of 1, each takes roughly ten seconds of one core."""
    tall, wide = (size | {"cells": size["cells"] // (8 if quick else 1)} for size in (TALL, WIDE))
    embedding, _, types = resized(tall, "obsm/X_pca", 40_000_000 * share)
    counts, samples, states = resized(wide, "X", 4_000_000 * share)
    logged = normalized(resized(wide, "X", 800_000 * share)[0], "log1p")
    groups, clustered = types.codes, resized(tall, "obsm/X_pca", tall["cells"])[0]
    clustered = clustered.select(np.arange(clustered.n_rows) < 60_000 * share**0.5)
    rng = np.random.default_rng(0)
    proportions, centres = rng.dirichlet(np.ones(STATES), int(2_500 * share**0.5)), rng.normal(size=(STATES, 50))
    cost = np.linalg.norm(centres[:, None] - centres, axis=2)

    def moments(engine):
        grouped_scatter(embedding, groups, grouped_means(embedding, groups, STATES, engine)[0], engine)

    def gene_pass(engine):
        labels = Labels(samples.codes, len(samples.categories), [states.codes], [STATES])
        pools = [Pool(str(code), 0, (code,)) for code in range(STATES)]
        for profiles in profile_passes(counts, Reading("counts", GENES), labels, pools, engine):
            engine.persist(list(profiles.values()))

    few, few_samples, _ = resized(tall, "obsm/X_pca", 4_000_000 * share)
    landmarks = learn_landmarks(draw_cells(few, few_samples.codes, None, 20_000, ENGINE), 600)
    images = np.arange(int(4_000_000 * share)) // 3_000
    positions, neighbours = rng.random((len(images), 2)), rng.integers(STATES, size=len(images))
    files = pilot_dask.open_atlas(fcs_folder(1_000_000 if quick else 10_000_000)).blocks("X")
    events = repeated(files, 40_000_000 * share)[0]
    n_patients = 400
    features, patients = rng.normal(size=(n_patients, 200)), np.arange(n_patients)
    labelled = Labelled(Classes(patients % 2, 2), patients, 0 * patients)
    learners = fold_learners(features, patients, np.array([rng.permutation(patients) % 5 for _ in range(3)]), ENGINE)
    n_shuffles = int(5_000 * share)

    def soft_counts(engine):
        landmarks.soft_counts(few, few_samples.codes, len(few_samples.categories), engine)

    narrow, genes = "cells x 50", f"cells x {GENES:,}"
    return {
        "Medians": Stage(len(groups), narrow, 1, lambda engine: grouped_medians(embedding, groups, STATES, engine)),
        "PCA": Stage(logged.n_rows, genes, 1, lambda engine: principal_axes(logged, 50, engine)),
        "PAM": Stage(clustered.n_rows, narrow, 2, lambda engine: pilot_dask.pam(clustered, STATES, client=engine)),
        "Moments": Stage(len(groups), narrow, 1, moments),
        "Transport": Stage(
            len(proportions), "samples", 2, lambda engine: pilot_dask.pairwise_emd(proportions, cost, client=engine)
        ),
        "Gene pass": Stage(counts.n_rows, genes, 1, gene_pass),
        "Landmarks": Stage(few.n_rows, narrow, 1, soft_counts),
        "Neighbours": Stage(
            len(images),
            "cells",
            1,
            lambda engine: find_neighbours(positions, images, images, neighbours, STATES, engine),
        ),
        "FCS reading": Stage(events.n_rows, "cells x 20", 1, lambda engine: finite_rows(events, engine)),
        "Shuffled folds": Stage(
            n_shuffles,
            "shuffles",
            1,
            lambda engine: cross_validate(learners, features, labelled, n_shuffles, 0, engine),
        ),
    }
