"""The findings as the page shows them, each with the way to its evidence."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilot_dask.io.results import Results
from pilot_dask.report.reading import effect_label, has_table, stored_table
from pilot_dask.schema import tables
from pilot_dask.verdicts import Verdict

CONFOUNDING = "confounding"
SHARE_EXPLAINED = "share explained"
TONES = {"found": "found", "not found": "absent", "cannot tell": "warning"}
# Any other table has a figure of its own name, or none.
FIGURES_OF_TABLES = {
    tables.SAMPLES: "trajectory",
    tables.NEAREST_SAMPLES: "trajectory",
    tables.CONFOUNDERS: "associations",
    tables.DIFFERENTIAL_EXPRESSION: "volcano",
    tables.SURVIVAL: "kaplan_meier",
    tables.SCORES: "method_scores",
    tables.RANKS: "method_ranks",
    tables.PAM: "silhouette_by_k",
    tables.PREDICTION: "predictions",
}
# What a finding's `effect` is, by its topic
EFFECTS = {
    "condition": SHARE_EXPLAINED,
    CONFOUNDING: "overlap with the condition",
    "trajectory": "Spearman correlation",
    "subgroups": "silhouette",
    "abundance": "log2 fold change",
    "subpopulations": "log2 fold change",
    "spatial": "log2 fold change",
    "trends": "change",
    "survival": "hazard ratio",
}


@dataclass(frozen=True)
class Claim:
    """`names` completes a list that the text cuts short, with a name on each line."""

    text: str
    topic: str = ""
    verdict: str = ""
    support: str = ""
    table: str = ""
    names: str = ""

    @property
    def tone(self) -> str:
        """How the verdict reads. A confounder that is found is bad news."""
        if self.topic == CONFOUNDING and self.verdict == Verdict.FOUND:
            return "warning"
        return TONES.get(self.verdict, "plain")

    @property
    def has_failed(self) -> bool:
        return self.tone == "warning" or (self.tone == "absent" and self.topic != CONFOUNDING)

    @property
    def figure(self) -> str:
        if self.topic == "subgroups":
            return "distances"
        if self.topic == "trajectory" and self.table == tables.ASSOCIATIONS:
            return "pseudotime"
        return FIGURES_OF_TABLES.get(self.table, self.table)


def claims_of(results: Results) -> list[Claim]:
    if not has_table(results, tables.FINDINGS):
        return [Claim(sentence) for sentence in results.record.findings]
    claims = []
    for record in stored_table(results, tables.FINDINGS).to_dict("records"):
        row = {name: value for name, value in record.items() if pd.notna(value) and value != ""}
        texts = {name: row[name] for name in ("text", "topic", "verdict", "table", "names") if name in row}
        claims.append(Claim(**texts, support=_support(row, _effect_name(results, row))))
    return claims


def _effect_name(results: Results, row: dict[str, Any]) -> str:
    if row.get("table") == tables.ASSOCIATIONS:
        return SHARE_EXPLAINED
    if row["topic"] == "expression":
        return effect_label(results)
    return EFFECTS.get(row["topic"], "effect")


def _support(row: dict[str, Any], effect: str) -> str:
    parts = []
    if "effect" in row:
        interval = f" (95% interval {row['low']:.3g} to {row['high']:.3g})" if "low" in row and "high" in row else ""
        parts.append(f"{effect} {row['effect']:.3g}{interval}")
    for column, noun in (("n_patients", "patients"), ("n_cells", "cells")):
        if column in row:
            parts.append(f"{row[column]:,.0f} {noun}")
    if "adjusted_for" in row:
        parts.append(f"adjusted for {row['adjusted_for']}")
    if "reason" in row and row["reason"].rstrip(".").casefold() not in row["text"].casefold():
        parts.append(row["reason"])
    return " \N{MIDDLE DOT} ".join(parts)
