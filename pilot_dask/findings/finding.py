"""One sentence of the findings, as data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from pilot_dask.schema import tables
from pilot_dask.verdicts import Verdict


@dataclass(frozen=True)
class Finding:
    """A topic's first finding has its verdict. The ones after it give details, and have none.

    Attributes
    ----------
    verdict
        None for a sentence that claims nothing.
    table
        The table that shows it.
    effect, low, high
        The effect that the sentence states, and its 95% interval.
    n_patients, n_cells
        The independent units behind it, and their cells.
    reason
        Why it is `not found` or `cannot tell`, where a control failed.
    names
        All the samples, states or genes of a list that the sentence cuts short.
    """

    topic: str
    verdict: Verdict | None
    text: str
    table: str
    effect: float | None = None
    low: float | None = None
    high: float | None = None
    n_patients: int | None = None
    n_cells: int | None = None
    adjusted_for: Sequence[str] = ()
    reason: str | None = None
    names: Sequence[str] = ()


def as_table(findings: Sequence[Finding]) -> pd.DataFrame:
    rows = [
        asdict(finding)
        | {
            "verdict": finding.verdict and finding.verdict.value,
            "adjusted_for": ", ".join(finding.adjusted_for) or None,
            "names": "\n".join(map(str, finding.names)) or None,
        }
        for finding in findings
    ]
    table = pd.DataFrame(rows, columns=list(tables.TABLES[tables.FINDINGS].columns), dtype=object)
    table = table.where(table.notna(), float("nan"))
    return table.astype(dict.fromkeys(("effect", "low", "high", "n_patients", "n_cells"), float))
