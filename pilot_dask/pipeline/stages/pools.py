"""The sets of cells in which genes and features are tested: whole samples, states and annotated types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.orderings import Orderings, RunOrdering
from pilot_dask.cells.profiles import Labels, Pool, Reading
from pilot_dask.errors import require_known
from pilot_dask.facts import ExpressionFacts, Facts
from pilot_dask.labels import cross_count
from pilot_dask.pipeline.stages.state_names import annotated_states
from pilot_dask.pipeline.study import Roster


@dataclass(frozen=True)
class Pools:
    """`composition` is samples x annotated types, if there are several."""

    labels: Labels
    states: Sequence[Pool]
    types: Sequence[Pool]
    composition: np.ndarray | None

    @property
    def usual(self) -> list[Pool]:
        """A single state is all cells already."""
        whole = [self.labels.everyone] if len(self.states) > 1 else []
        return [*whole, *self.states, *self.types]

    def called(self, names: Sequence[str]) -> list[Pool]:
        known = {pool.name: pool for pool in (self.labels.everyone, *self.usual)}
        return [known[name] for name in dict.fromkeys(require_known(name, known, "state") for name in names)]

    def orderings_of(self, name: str, orderings: Orderings | None) -> Orderings | None:
        """Expression over several cell types follows their proportions, which any ordering has seen."""
        return None if name == schema.ALL_CELLS and self.composition is not None else orderings


def pools_of(
    samples: np.ndarray,
    n_samples: int,
    states: pd.Categorical,
    are_computed: bool,
    cell_types: pd.Categorical | None = None,
    peers: Mapping[int, tuple[int, ...]] | None = None,
) -> Pools:
    """`cell_types` is the annotation beside computed states. `peers` are some states' codes, by a state's code."""
    annotation = states
    labellings = [states]
    types = []
    if are_computed:
        # Without an annotation this is one group. All cells are then not centred on states that the genes shaped.
        annotation = annotated_states(cell_types, len(samples), None)
        labellings.append(annotation)
    if are_computed and cell_types is not None:
        names = [f"{name} (cell type)" if name in states.categories else name for name in annotation.categories]
        types = [Pool(name, 1, (code,)) for code, name in enumerate(names)]

    labels = Labels(
        samples, n_samples, [each.codes for each in labellings], [len(each.categories) for each in labellings]
    )
    composition = None
    if len(annotation.categories) > 1:
        composition = cross_count(pd.Categorical.from_codes(samples, range(n_samples)), annotation).to_numpy()
    own = [Pool(name, 0, (code,), (peers or {}).get(code, ())) for code, name in enumerate(states.categories)]
    return Pools(labels, own, types, composition)


def trajectory_of(
    pseudotime: pd.Series, roster: Roster, pools: Pools, is_from_expression: bool, facts: Facts
) -> RunOrdering:
    return RunOrdering(pseudotime, is_from_expression, pools.composition, _is_above_noise(facts), roster.removed)


def expression_facts(reading: Reading, orderings: Orderings | None) -> ExpressionFacts:
    if orderings is None:
        return ExpressionFacts(reading.scale, reading.is_wide)
    return ExpressionFacts(reading.scale, reading.is_wide, orderings.source, orderings.agreement)


def _is_above_noise(facts: Facts) -> bool:
    """Whether two halves of each sample's cells gave the same order."""
    check = None if facts.trajectory is None else facts.trajectory.check
    return check is not None and check.halves is not None and check.failure not in ("noise", "yield")
