"""The stage that tests the condition in every view, whatever method made the distances."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pilot_dask.analysis.design import Design, UntestableError
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.analysis.views import ViewsTest, compare_views, even_shares
from pilot_dask.facts import ConditionFacts, Facts
from pilot_dask.options import CostOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.comparison import Comparison, cells_of, evened_for
from pilot_dask.pipeline.stages.coordinates import embedding_recipe, has_features, screen_cells
from pilot_dask.pipeline.stages.integration import integrated
from pilot_dask.pipeline.workspace import Stage, Workspace
from pilot_dask.samples.method import Cells, Measured
from pilot_dask.samples.multiview import MULTIVIEW, split_samples
from pilot_dask.schema import tables
from pilot_dask.views import Views


@dataclass(frozen=True)
class Tested:
    table: pd.DataFrame
    facts: ConditionFacts


def view_tests(comparison: Comparison, workspace: Workspace) -> Part:
    roster = comparison.cohort.roster
    settings = comparison.request.settings
    if roster.condition is None:
        return Part()
    # A formula shapes the tests of abundance and expression. This one is always of the condition.
    study = roster.study.without_formula()
    try:
        hypothesis = plan_tests(roster.covariates, study)[0]
        design = hypothesis.exchangeable_design()
    except UntestableError as error:
        return Part(facts=Facts(condition=ConditionFacts(obstacle=str(error))))

    options = CostOptions.taken_from(settings)
    cells, measured = _multiview_of(comparison, options, workspace)
    model = measured.value.model
    if not Views.of(measured.value.samples, model).names:
        obstacle = "The samples have the same proportions of states, and nothing else tells them apart."
        return Part(facts=Facts(condition=ConditionFacts(obstacle=obstacle)))

    def test() -> Tested:
        measures = measured.value.samples
        sizes = cells.counts.to_numpy().sum(axis=1)
        shares = even_shares(sizes, design)
        if shares is not None:
            measures = split_samples(cells, options, workspace.engine, model).thinned(shares)
        views = Views.of(measures, model)
        found = compare_views(views, cells.counts.columns, hypothesis, settings.permutations, settings.seed)
        return Tested(found.table, _facts(found, design, cells, is_thinned=shares is not None))

    roles = [roster.condition, roster.patients, roster.covariates[list(study.adjusted_for)]]
    tested = workspace.stage("views", [measured, roles, settings.permutations, settings.seed], Tested, test).value
    return Part(tables={tables.VIEWS: tested.table}, facts=Facts(condition=tested.facts))


def _multiview_of(comparison: Comparison, options: CostOptions, workspace: Workspace) -> tuple[Cells, Stage[Measured]]:
    """The run's own measures, or those that the default method makes of the same states."""
    if comparison.request.method.adapts:
        return comparison.cells, comparison.measured
    request, cohort = comparison.request, comparison.cohort
    cells = replace(comparison.cells, open_embedding=None)
    depends: list[object] = [comparison.measured, options.values(), comparison.placed and comparison.placed.stage]
    if has_features(request.atlas):
        recipe = embedding_recipe(request.atlas)
        is_usable = np.ones(len(cohort.samples), bool)
        # The method's own embedding has been screened, and the cohort has only the cells that passed.
        if comparison.embedding is None:
            for requirement in screen_cells(request.atlas, [recipe], workspace):
                is_usable &= requirement.is_met[cohort.keep]
        usable = _among(cohort, is_usable)
        labels = comparison.states.labels[is_usable]
        counts = usable.count(labels)
        if counts.any(axis=0).all() and counts.any(axis=1).all():
            embedding = comparison.embedding or recipe.coordinates(request.atlas, usable.keep, workspace)
            embedding = evened_for(request, usable, embedding)
            if embedding.corrected is None:
                embedding = integrated(embedding, request.settings.seed, workspace)
            cells = cells_of(usable, labels, embedding, comparison.placed)
            depends.append(embedding.stage)
        else:
            workspace.note("A whole sample or state has no usable features, so only the views of counts were tested.")

    def measure() -> Measured:
        return MULTIVIEW.measure(cells, options, workspace.engine, None)

    return cells, workspace.stage("multiview", depends, Measured, measure)


def _among(cohort: Cohort, is_usable: np.ndarray) -> Cohort:
    keep = cohort.keep.copy()
    keep[cohort.keep] = is_usable
    cell_types = None if cohort.cell_types is None else cohort.cell_types[is_usable]
    return replace(cohort, keep=keep, samples=cohort.samples[is_usable], cell_types=cell_types)


def _facts(found: ViewsTest, design: Design, cells: Cells, is_thinned: bool) -> ConditionFacts:
    def known(value: float) -> float | None:
        return None if np.isnan(value) else value

    return ConditionFacts(
        p=found.p,
        smallest_p=design.smallest_p,
        adjusted_r2=found.adjusted_r2,
        low=known(found.low),
        high=known(found.high),
        n_patients=design.n_patients,
        n_cells=int(design.total(cells.counts.to_numpy()).sum()),
        is_paired=design.n_groups > 1,
        influential=str(cells.counts.index[found.influential]),
        kept_without=known(found.kept_without),
        is_thinned=is_thinned,
    )
