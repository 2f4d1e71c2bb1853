"""Which covariates go with the distances, the subgroups and the pseudotime."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from pilot_dask import schema
from pilot_dask.analysis.adjustment import Adjustment, encode
from pilot_dask.analysis.design import Design, UntestableError
from pilot_dask.analysis.geometry import Geometry
from pilot_dask.analysis.p_values import LEAST_P, benjamini_hochberg
from pilot_dask.analysis.permanova import permanova_of_factors
from pilot_dask.engine import Engine, share, task
from pilot_dask.labels import is_categorical

MEASURES = ["statistic", "p", "p_adj", "r2", "adjusted_r2"]
COLUMNS = ["covariate", "against", "test", *MEASURES, "df", "n", "smallest_p"]
# Pearson's p-value holds where every cell of the table expects this many units.
MIN_EXPECTED = 5
# In fewer units a chance ordering or split is too likely for the F distribution, so permutations give the p-value.
FEWEST_FOR_F = 12
# A column with more levels than this share of the samples names them rather than groups them.
MAX_LEVELS_SHARE = 0.6


@dataclass(frozen=True)
class Association:
    """`r2` is the share of variation that goes with the covariate; `adjusted_r2` takes off what chance gives."""

    test: str
    statistic: float
    df: int
    r2: float
    adjusted_r2: float
    p: float


@dataclass(frozen=True)
class Shuffling:
    """How permutation tests are made."""

    permutations: int
    seed: int

    def p(self, design: Design, basis: np.ndarray) -> float:
        """Of the design against these columns for each unit."""
        return permanova_of_factors(design.members.T @ basis, design, self.permutations, self.seed).p


@dataclass(frozen=True)
class _Cohort:
    """What every covariate is tested against, and how."""

    geometry: Geometry
    subgroup: pd.Series
    pseudotime: pd.Series
    n_cells: np.ndarray | None
    adjustment: Adjustment
    shuffling: Shuffling


def associations(
    geometry: Geometry,
    covariates: pd.DataFrame,
    subgroup: pd.Series,
    pseudotime: pd.Series,
    adjustment: Adjustment,
    engine: Engine,
    permutations: int = 999,
    seed: int = 0,
    root_choices: dict[str, int] | None = None,
) -> pd.DataFrame:
    """One row for each testable covariate against each of the three; `p_adj` is over the covariates.

    `root_choices` says, of a covariate that picked the trajectory's root, how many orderings it could pick from:
    its p-value against pseudotime becomes that of the best of so many.
    """
    shuffling = Shuffling(permutations, seed)
    cohort = share(_Cohort(geometry, subgroup, pseudotime, cell_numbers(covariates), adjustment, shuffling))
    tasks = [task(_test_covariate, column, cohort) for _, column in covariates.items() if is_testable(column)]
    rows = [row for rows in engine.compute(tasks, "Covariates") for row in rows]
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(MEASURES, float))

    for name, n_choices in (root_choices or {}).items():
        is_chosen = (table["covariate"] == name) & (table["against"] == schema.PSEUDOTIME)
        # The least of n uniform numbers has a beta distribution.
        table.loc[is_chosen, "p"] = special.betainc(1, n_choices, table.loc[is_chosen, "p"])
    table["p"] = table["p"].clip(LEAST_P, 1)
    table["p_adj"] = table.groupby("against")["p"].transform(benjamini_hochberg)
    return table.sort_values(["against", "adjusted_r2"], ascending=[True, False], kind="stable", ignore_index=True)


def cell_numbers(covariates: pd.DataFrame) -> np.ndarray | None:
    return covariates[schema.N_CELLS].to_numpy() if schema.N_CELLS in covariates else None


def is_testable(column: pd.Series) -> bool:
    """Neither a constant nor an identifier."""
    n_levels = column.nunique()
    is_identifier = is_categorical(column) and n_levels > max(MAX_LEVELS_SHARE * column.count(), 2)
    return n_levels > 1 and not is_identifier


def _test_covariate(column: pd.Series, cohort: _Cohort) -> list[dict[str, Any]]:
    name = str(column.name)
    shuffling = cohort.shuffling
    try:
        design = cohort.adjustment.design(encode(column), name)
    except UntestableError:
        return []
    whole = cohort.geometry.permanova(design, shuffling.permutations, shuffling.seed, cohort.n_cells)
    tests: dict[str, Association | None] = {"distances": Association("permanova", df=design.n_tested, **asdict(whole))}

    subgroups = encode(cohort.subgroup).to_numpy()
    if is_categorical(column):
        tests[schema.SUBGROUP] = _chi_squared(design, subgroups, shuffling)
        tests[schema.PSEUDOTIME] = anova(design, cohort.pseudotime.to_numpy()[:, None], shuffling)
    else:
        tests[schema.SUBGROUP] = anova(design, subgroups, shuffling)
        ranks = cohort.pseudotime.where(column.notna()).rank().fillna(0)
        with suppress(UntestableError):
            ranked = cohort.adjustment.design(column.rank().to_frame(), name)
            tests[schema.PSEUDOTIME] = _spearman(ranked, ranks.to_numpy()[:, None], shuffling)
    return [
        {"covariate": name, "against": against, "n": design.n_units, "smallest_p": design.smallest_p, **asdict(test)}
        for against, test in tests.items()
        if test is not None
    ]


def bases(design: Design, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal bases of the tested columns and of the samples x columns `outcome`, both free of the nuisance."""
    directions, lengths, _ = linalg.svd(design.residuals(design.mean(outcome)), full_matrices=False)
    is_real = lengths > 1e-9 * np.abs(outcome).max(initial=0)
    return design.tested_basis(), directions[:, is_real]


def anova(design: Design, outcome: np.ndarray, shuffling: Shuffling) -> Association | None:
    """The F test between two sets of columns, one of which is a single column."""
    x, y = bases(design, outcome)
    df = max(x.shape[1], y.shape[1])
    total_df = design.total_df
    if not y.size or df >= total_df:
        return None
    r2 = min(float(((x.T @ y) ** 2).sum()), 1 - 1e-16)
    unexplained_per_df = (1 - r2) / (total_df - df)
    statistic = r2 / df / unexplained_per_df
    p = special.fdtrc(df, total_df - df, statistic) if design.n_units >= FEWEST_FOR_F else shuffling.p(design, y)
    # No outcome, however clumped, is rarer by chance than one arrangement of the covariate.
    return Association("anova", statistic, df, r2, 1 - unexplained_per_df * total_df, max(p, design.smallest_p))


def _spearman(design: Design, ranks: np.ndarray, shuffling: Shuffling) -> Association | None:
    found = anova(design, ranks, shuffling)
    if found is None:
        return None
    sign = np.sign((design.residuals(design.tested) * design.mean(ranks)).sum())
    return replace(found, test="spearman", statistic=sign * np.sqrt(found.r2))


def _chi_squared(design: Design, groups: np.ndarray, shuffling: Shuffling) -> Association | None:
    """Pearson's statistic; its p-value comes from permutations wherever the usual one would not hold."""
    x, y = bases(design, groups)
    if not y.size:
        return None
    # Pearson's statistic is the number of units times the sum of the squared canonical correlations.
    correlations = float(((x.T @ y) ** 2).sum())
    total_df = design.total_df
    statistic = (total_df + 1) * correlations
    df = x.shape[1] * y.shape[1]

    is_plain = total_df + 1 == design.n_samples
    least_expected = design.n_units * _rarest_share(design.tested) * _rarest_share(design.mean(groups))
    p = special.chdtrc(df, statistic) if is_plain and least_expected >= MIN_EXPECTED else shuffling.p(design, y)
    most = min(x.shape[1], y.shape[1])
    return Association("chi-squared", statistic, df, correlations / most, (correlations - df / total_df) / most, p)


def _rarest_share(indicators: np.ndarray) -> float:
    """Of any level, the one without an indicator too."""
    shares = indicators.mean(axis=0)
    return min(*shares, 1 - shares.sum())
