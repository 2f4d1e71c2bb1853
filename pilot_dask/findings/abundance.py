"""Which states are more or less common."""

from collections.abc import Iterator

from pilot_dask.findings.finding import Finding, Verdict, verdict_of
from pilot_dask.findings.wording import design, replicates, states
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA, tables

ABUNDANCE_TESTS = {
    "moderated": "a moderated t or F test (Smyth 2004) of each state's expected logit after drawing a common number "
    "of cells from every sample",
    "lrt": "a negative binomial likelihood-ratio test (McCarthy et al. 2012)",
    "qlf": "a negative binomial quasi-likelihood F test (McCarthy et al. 2012)",
}


def findings(results: Results) -> Iterator[Finding]:
    table = results.table(tables.ABUNDANCE)
    if table.empty:
        return
    if table["p"].isna().all():
        text = f"Abundance by {table['term'].iloc[0]} is only described, not tested: that was learnt from these cells."
        yield Finding("abundance", Verdict.CANNOT_TELL, text, tables.ABUNDANCE)
        return
    changed = table[table["p_adj"] < ALPHA].sort_values("p")
    if changed.empty:
        text = "No state changes significantly in abundance (adjusted p < 0.05)."
    else:
        text = f"Abundance changes in {states(changed['state'].unique())} (adjusted p < 0.05)."
    yield Finding("abundance", verdict_of(not changed.empty), text, tables.ABUNDANCE)


def methods(results: Results) -> Iterator[str]:
    if tables.ABUNDANCE in results.tables:
        test = ABUNDANCE_TESTS[results.parameters.get("test", "moderated")]
        study = results.study_of(tables.ABUNDANCE)
        yield f"Differential abundance was tested by {test}{design(study)}, {replicates(study)}."
