"""Mixed models for all genes at once, beside statsmodels' MixedLM for one gene at a time."""

import warnings

import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import MixedLM
from threadpoolctl import threadpool_limits

from benchmarks.common import ratio, table, timed
from pilot_dask.analysis.hypotheses import plan_tests
from pilot_dask.analysis.mixed import mixed_fit
from pilot_dask.analysis.moderated import moderated_test
from pilot_dask.study import Study

N_GENES, N_PEER_GENES = 10_000, 30


@threadpool_limits.wrap(1)
def per_gene(n_patients):
    """Patients give one to three visits. Ours is the whole test, with moderation and Kenward and Roger's errors."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(n_patients), np.arange(n_patients) % 3 + 1)
    samples = pd.DataFrame(
        {
            "patient": pd.Categorical(patient),
            "age": rng.normal(50, 9, n_patients)[patient],
            "arm": pd.Categorical(rng.choice(["a", "b"], len(patient))),
        }
    )
    design = plan_tests(samples, Study(design="~ age + arm + (1|patient)"))[0].design()
    values = rng.normal(size=(N_GENES, n_patients))[:, patient] + rng.normal(size=(N_GENES, len(patient)))
    ours, _ = timed(lambda: moderated_test(values, design), 2)

    columns = np.column_stack([np.ones(len(patient)), design.columns.T])
    models = [MixedLM(gene, columns, patient) for gene in values[:N_PEER_GENES]]
    # Its default optimiser may stop short where patients hardly differ. Powell's does not; the faster one is timed.
    with warnings.catch_warnings(action="ignore"):
        by_default, _ = timed(lambda: [model.fit() for model in models])
        by_powell, fits = timed(lambda: [model.fit(method="powell") for model in models])
    unmoderated = mixed_fit(values[:N_PEER_GENES], design).coefficients[:, 0]
    largest_gap = np.abs(unmoderated - [fit.fe_params[-1] for fit in fits]).max()
    assert largest_gap < 0.001

    theirs = min(by_default, by_powell) / N_PEER_GENES
    ours /= N_GENES
    return n_patients, len(patient), largest_gap, 1e3 * theirs, 1e3 * ours, ratio(theirs, ours, 100)


def run(quick):
    header = ["Patients", "Samples", "Largest gap in the effect", "`MixedLM`, ms", "Ours, ms", "Ratio (target)"]
    table("Mixed models, per gene, one thread", header, map(per_gene, [12] if quick else [12, 100]))
