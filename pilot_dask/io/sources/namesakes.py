"""Samples or donors of several inputs that share an id: one person in two files, or two people."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from pilot_dask.io.sources.base import Source
from pilot_dask.io.vocabulary import fits
from pilot_dask.labels import as_labels

SEX = (r"((donor|patient|subject)_)?(sex|gender)",)
AGE = (r"((donor|patient|subject)_)?age(_(in_)?years)?",)
# A donor who comes back is older, but seldom by more than this.
MOST_YEARS_APART = 10


@dataclass(frozen=True)
class Namesakes:
    """The ids of one column that stand in several inputs. `told_apart_by` shows that they are different people."""

    ids: list[str]
    told_apart_by: str | None


def find_namesakes(parts: Mapping[str, Source], column: str) -> Namesakes:
    having = [part for part in parts.values() if column in part.columns]
    labels = [as_labels(part.column(column)) for part in having] if len(having) > 1 else []
    every_id = pd.Index([level for each in labels for level in each.categories])
    shared = list(every_id[every_id.duplicated()].unique())
    if not shared:
        return Namesakes([], None)
    traits = pd.concat([_traits(part, ids) for part, ids in zip(having, labels)]).groupby(level=0)
    if (traits["sex"].nunique() > 1).any() or (traits["sex code"].nunique() > 1).any():
        return Namesakes(shared, "sex")
    is_far_apart = traits["age"].max() - traits["age"].min() > MOST_YEARS_APART
    return Namesakes(shared, "age" if is_far_apart.any() else None)


def _traits(part: Source, ids: pd.Categorical) -> pd.DataFrame:
    """Each id's sex and age, in a form that does not depend on how a study spells them."""
    sex = _by_id(part, ids, SEX)
    initials = sex.astype(str).str[:1].str.lower()
    return pd.DataFrame(
        {
            "sex": initials.where(initials.isin(["f", "m"]) & (sex != "missing")),
            "sex code": pd.to_numeric(sex, errors="coerce"),
            "age": pd.to_numeric(_by_id(part, ids, AGE), errors="coerce"),
        }
    )


def _by_id(part: Source, ids: pd.Categorical, patterns: tuple[str, ...]) -> pd.Series:
    """The column that fits, for each id that has one value in it. A pool of several donors has none."""
    name = next((name for name in part.columns if fits(name, patterns)), None)
    if name is None:
        return pd.Series(None, ids.categories, object)
    values = part.column(name).groupby(ids, observed=True)
    return values.first().astype(object).where(values.nunique() == 1).rename(index=str)
