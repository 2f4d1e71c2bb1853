"""What the findings say of made-up tables, and how the page names their effects."""

from dataclasses import replace

import pandas as pd

from pilot_dask.findings import survival
from pilot_dask.findings.finding import Finding, as_table
from pilot_dask.report.claims import claims_of


def test_a_predictor_is_doubted_only_if_all_its_clear_effects_rest_on_one_patient(finished):
    rows = [
        ("gene frail", "cox", 0.001, 4.0, 1.1),
        ("gene firm", "cox", 0.002, 4.0, 3.0),
        ("gene mixed", "cox", 0.003, 4.0, 1.1),
        ("gene mixed", "level", 0.004, 0.25, 0.3),
    ]
    table = pd.DataFrame(rows, columns=["predictor", "test", "p", "hazard_ratio", "hazard_ratio_without_one"])
    table = table.assign(p_adj=table["p"], n=40, n_events=20, kind="gene")
    assert survival._frail_predictors(table) == {"gene frail"}
    firm, frail = survival.findings(replace(finished, tables={"survival": table.head(2)}))
    assert firm.text.startswith("Survival goes with gene firm")
    assert frail.reason == "most of the effect comes from a single patient"


def test_a_stronger_covariates_share_is_not_called_an_overlap(finished):
    found = [Finding("confounding", None, "", table, 0.4) for table in ("confounders", "associations")]
    table = as_table(found).assign(text="A sentence.")
    claims = claims_of(replace(finished, tables={"findings": table}))
    assert [claim.support for claim in claims] == ["overlap with the condition 0.4", "share explained 0.4"]
