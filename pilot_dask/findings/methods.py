"""A methods paragraph that can be pasted into a paper, and its references."""

from pilot_dask.findings.references import REFERENCES
from pilot_dask.findings.topics import METHODS_WRITERS
from pilot_dask.io.results import Results


def methods_paragraph(results: Results) -> tuple[str, list[str]]:
    sentences = [f"The analysis used pilot-dask {results.record.version}."]
    for write in METHODS_WRITERS:
        sentences += write(results)
    if any("p_adj" in table for table in results.tables.values()):
        sentences.append("P-values were corrected by the Benjamini-Hochberg method.")
    text = " ".join(sentences)
    return text, [f"{name}. {details}" for name, details in REFERENCES.items() if name in text]
