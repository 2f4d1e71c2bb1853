"""The findings, as the page shows them."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilot_dask.io.results import Results
from pilot_dask.report.reading import has_table

CONFOUNDING = "confounding"


@dataclass(frozen=True)
class Claim:
    """`tone` is how the verdict reads: a found confounder is bad news. `names` completes a list that was cut."""

    text: str
    topic: str = ""
    verdict: str = ""
    tone: str = "plain"
    support: str = ""
    table: str = ""
    names: str = ""

    @property
    def has_failed(self) -> bool:
        return self.tone == "warning" or (self.tone == "absent" and self.topic != CONFOUNDING)


def claims_of(results: Results) -> list[Claim]:
    if not has_table(results, "findings"):
        return [Claim(sentence) for sentence in results.manifest["findings"]]
    rows = results.tables["findings"].to_dict("records")
    return [_claim({name: value for name, value in row.items() if pd.notna(value) and value != ""}) for row in rows]


def _claim(row: dict[str, Any]) -> Claim:
    topic, verdict = row.get("topic", ""), row.get("verdict", "")
    tone = {"found": "found", "not found": "absent", "cannot tell": "warning"}.get(verdict, "plain")
    if topic == CONFOUNDING and verdict == "found":
        tone = "warning"
    return Claim(row["text"], topic, verdict, tone, _support(row), row.get("table", ""), row.get("names", ""))


def _support(row: dict[str, Any]) -> str:
    parts = []
    if "effect" in row:
        interval = f" (95% interval {row['low']:.3g} to {row['high']:.3g})" if "low" in row and "high" in row else ""
        parts.append(f"effect {row['effect']:.3g}{interval}")
    for column, noun in (("n_patients", "patients"), ("n_cells", "cells")):
        if column in row:
            parts.append(f"{row[column]:,.0f} {noun}")
    if "adjusted_for" in row:
        parts.append(f"adjusted for {row['adjusted_for']}")
    if "reason" in row and row["reason"].rstrip(".").casefold() not in row["text"].casefold():
        parts.append(row["reason"])
    return " \N{MIDDLE DOT} ".join(parts)
