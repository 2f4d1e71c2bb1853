"""Scoring one method's distances against the condition, with the study's patients and adjustment."""

from dataclasses import replace
from typing import cast

import numpy as np

from pilot_dask.analysis.adjustment import encode
from pilot_dask.analysis.removal import without_covariate
from pilot_dask.analysis.scores import Truth, f_scores, neighbour_scores, structure_scores
from pilot_dask.analysis.trajectory import ShapeChoice
from pilot_dask.engine import Engine
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.origin import Origin


def score_comparison(comparison: Comparison, engine: Engine) -> dict[str, float]:
    roster = comparison.cohort.roster
    study = roster.study
    condition = roster.covariates[study.condition]
    adjustment = roster.adjustment
    raw = comparison.distances.value.matrix
    distances = raw
    cloud = Origin.of_cells(comparison, engine).cloud
    everyone = np.arange(len(raw))
    if study.adjusted_for:
        # This refuses a condition that the adjustment leaves nothing of.
        adjustment.design(encode(condition), str(study.condition))
        condition = condition.where(adjustment.adjust.notna().all(axis=1))
        distances = without_covariate(raw, adjustment.adjust)
        cloud = replace(cloud, distances=without_covariate(cloud.among(everyone), adjustment.adjust), lengths=None)

    truth = Truth(condition, has_control=study.control is not None, is_ordered=bool(study.order))
    others = roster.covariates.drop(columns=[name for name in (study.condition, study.subject, *study.adjust) if name])
    return {
        **neighbour_scores(distances, truth.classes, cloud.patients_of(everyone)),
        **structure_scores(cloud, truth, cast(ShapeChoice, comparison.request.settings.trajectory)),
        **f_scores(raw, condition, others, adjustment),
    }
