"""`pilot-dask analyze`: the sample-level half of a run, on distances made elsewhere."""

import numpy as np
import pandas as pd

from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError
from pilot_dask.io.digest import digest
from pilot_dask.io.record import Input
from pilot_dask.io.results import Results
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_square, side_of_square
from pilot_dask.options import MAX_SAMPLES, InterpretationOptions, SheetOptions, with_keywords
from pilot_dask.pipeline.stages.associations import covariate_tests
from pilot_dask.pipeline.stages.cohort import require_samples
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.counts import samples_of
from pilot_dask.pipeline.stages.factors import factors_of
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES, check_analysis, interpret
from pilot_dask.pipeline.stages.memory import need_to_analyse
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.study import load_sheet, make_roster, with_sheet, with_stored_names
from pilot_dask.pipeline.workspace import Output, Stage, location_of, open_workspace


@with_keywords
def analyze(
    matrix: TableLike | np.ndarray,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    sheet_options: SheetOptions,
    options: InterpretationOptions,
) -> Results:
    """The sample-level half of `run`, on distances made elsewhere.

    Parameters
    ----------
    matrix
        A square DataFrame or table file with ids, or an array or ``.npy`` file in the order of `samples`.

    Examples
    --------
    >>> x = np.arange(12.0)
    >>> sheet = pd.DataFrame({"id": list("abcdefghijkl"), "disease": np.where(x < 6, "no", "yes")})
    >>> results = analyze(np.abs(x[:, None] - x), samples=sheet, condition_key="disease", control="no")
    >>> float(results.samples.obs.loc["a", "pseudotime"])
    0.0
    """
    n_samples = side_of_square(matrix)
    if n_samples > MAX_SAMPLES:
        raise InputError(f"The distance matrix has {n_samples:,} samples; the limit is {MAX_SAMPLES:,}.")
    engine = engine_within_memory(client, need_to_analyse(matrix, n_samples, options.remove))
    notes: list[str] = []
    sheet = load_sheet(options, sheet_options.sample_key, notes, named=[options.remove])
    square = read_square(matrix, "the distance matrix", None if sheet is None else list(sheet.index), notes)
    require_samples(square.index, FEWEST_SAMPLES)
    covariates = with_sheet(pd.DataFrame(index=square.index), sheet, notes)
    roster = make_roster(with_stored_names(covariates), options, notes, remove=options.remove)
    check_analysis(roster, options)

    distances = Stage(digest(square), Distances(square.to_numpy()))
    source = Input(location_of(matrix), distances.key)
    with open_workspace("analyze", source, options.values(), output, overwrite, engine) as workspace:
        workspace.note(*roster.notes)
        origin = Origin.of_matrix(distances.value.matrix, roster, options.seed)
        interpretation = interpret(distances, origin, roster, options, workspace)
        parts = [
            *interpretation.parts,
            factors_of(interpretation),
            covariate_tests(interpretation, None, options, workspace),
        ]
        return workspace.publish(samples_of(roster), roster.study, parts)
