"""The turns of phrase that the findings share."""

from collections.abc import Iterable

from pilot_dask.study import Study


def some(names: Iterable[object], limit: int = 5, last: str = "and") -> str:
    """As `A, B and C`, or `A, B and 7 more`."""
    texts = [str(name) for name in names]
    if len(texts) > limit:
        texts[limit:] = [f"{len(texts) - limit:,} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} {last} {texts[-1]}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"


def p_value(p: float) -> str:
    return f"p = {p:.2g}"


def replicates(study: Study) -> str:
    """Ends a sentence of the methods paragraph about a test that used this study."""
    units = f"patients ({study.subject})" if study.subject else "samples"
    adjusted = f", adjusted for {some(study.adjusted_for, len(study.adjusted_for))}" if study.adjusted_for else ""
    return f"with {units} as the replicates{adjusted}"


def design(study: Study) -> str:
    return "" if study.design is None else f", under the design {study.design}"
