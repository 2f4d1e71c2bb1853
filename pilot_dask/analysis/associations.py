"""Which covariates go with the distances, the subgroups and the pseudotime."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from pilot_dask import schema
from pilot_dask.analysis.design import Adjustment, Design, UntestableError, benjamini_hochberg, encode
from pilot_dask.analysis.distances import gower
from pilot_dask.analysis.permanova import permanova
from pilot_dask.engine import Engine, share, task
from pilot_dask.labels import is_categorical

COLUMNS = ["covariate", "against", "test", "statistic", "p", "p_adj", "r2", "adjusted_r2", "df", "n"]
MIN_EXPECTED = 5
# In fewer units a chance ordering or split is too likely for the F distribution, so permutations give the p-value.
FEWEST_FOR_F = 12


def associations(
    distances: np.ndarray,
    covariates: pd.DataFrame,
    subgroup: pd.Series,
    pseudotime: pd.Series,
    study: Adjustment,
    engine: Engine,
    permutations: int = 999,
    seed: int = 0,
    root_choices: dict[str, int] | None = None,
) -> pd.DataFrame:
    """One row for each testable covariate against each of the three; `p_adj` is over the covariates.

    `root_choices` says, of a covariate that picked the trajectory's root, how many orderings it could pick from:
    its p-value against pseudotime becomes that of the best of so many.
    """
    gram, outcomes = task(gower, distances), share((subgroup, pseudotime, study, covariates.get(schema.N_CELLS)))
    tasks = [
        task(_test_covariate, column, gram, outcomes, permutations, seed)
        for _, column in covariates.items()
        if is_testable(column)
    ]
    table = pd.DataFrame([row for rows in engine.compute(tasks, "Covariates") for row in rows], columns=COLUMNS)
    table = table.astype(dict.fromkeys(COLUMNS[3:8], float))
    choices = table["covariate"].map(root_choices or {}).where(table["against"] == schema.PSEUDOTIME)
    table["p"] = special.betainc(1, choices.astype(float).fillna(1), table["p"]).clip(np.finfo(float).tiny, 1)
    table["p_adj"] = table.groupby("against")["p"].transform(benjamini_hochberg)
    return table.sort_values(["against", "adjusted_r2"], ascending=[True, False], kind="stable", ignore_index=True)


def is_testable(column: pd.Series) -> bool:
    """Neither a constant nor an identifier."""
    n_levels = column.nunique()
    return n_levels > 1 and not (is_categorical(column) and n_levels > max(0.6 * column.count(), 2))


def _test_covariate(
    column: pd.Series, gram: np.ndarray, outcomes: tuple[Any, ...], permutations: int, seed: int
) -> list[dict[str, Any]]:
    subgroup, pseudotime, study, n_cells = outcomes
    n_cells = None if n_cells is None else n_cells.to_numpy()
    name, groups = str(column.name), encode(subgroup).to_numpy()
    try:
        design = study.design(encode(column), name)
    except UntestableError:
        return []
    tests = {"distances": {"test": "permanova", **asdict(permanova(gram, design, permutations, seed, n_cells))}}
    if is_categorical(column):
        tests[schema.SUBGROUP] = _chi_squared(design, groups, permutations, seed)
        tests[schema.PSEUDOTIME] = _anova(design, pseudotime.to_numpy()[:, None], permutations, seed)
    else:
        tests[schema.SUBGROUP] = _anova(design, groups, permutations, seed)
        with suppress(UntestableError):
            ranked = study.design(column.rank().to_frame(), name)
            tests[schema.PSEUDOTIME] = _spearman(
                ranked, pseudotime.where(column.notna()).rank().fillna(0), permutations, seed
            )
    common = {"covariate": name, "df": design.n_tested, "n": design.n_units}
    return [{**common, "against": against, **test} for against, test in tests.items() if test]


def _bases(design: Design, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal bases of the tested columns and of the outcome, both free of the nuisance."""
    left, lengths, _ = linalg.svd(design.residuals(design.mean(outcome)), full_matrices=False)
    is_real = lengths > 1e-9 * np.abs(outcome).max(initial=0)
    return np.linalg.qr(design.residuals(design.tested))[0], left[:, is_real]


def _least_p(design: Design) -> float:
    """One over the number of ways to arrange the covariate: no outcome, however clumped, is rarer by chance."""
    alike = np.unique(np.column_stack([design.groups, design.tested]), axis=0, return_counts=True)[1]
    return float(np.exp(special.gammaln(alike + 1).sum() - special.gammaln(np.bincount(design.groups) + 1).sum()))


def _permuted(design: Design, basis: np.ndarray, permutations: int, seed: int) -> float:
    by_sample = design.members.T @ basis
    return permanova(by_sample @ by_sample.T, design, permutations, seed).p


def _anova(design: Design, outcome: np.ndarray, permutations: int, seed: int) -> dict[str, Any]:
    """The F test between two sets of columns, one of which is a single column."""
    x, y = _bases(design, outcome)
    df, free = max(x.shape[1], y.shape[1]), design.residual_df + design.n_tested
    if not y.size or df >= free:
        return {}
    r2 = min(float(((x.T @ y) ** 2).sum()), 1 - 1e-16)
    statistic, adjusted = r2 / df / ((1 - r2) / (free - df)), 1 - (1 - r2) * free / (free - df)
    is_large = design.n_units >= FEWEST_FOR_F
    p = special.fdtrc(df, free - df, statistic) if is_large else _permuted(design, y, permutations, seed)
    p = max(p, _least_p(design))
    return {"test": "anova", "statistic": statistic, "df": df, "r2": r2, "adjusted_r2": adjusted, "p": p}


def _spearman(design: Design, ranks: pd.Series, permutations: int, seed: int) -> dict[str, Any]:
    outcome = ranks.to_numpy()[:, None]
    test = _anova(design, outcome, permutations, seed)
    sign = np.sign((design.residuals(design.tested) * design.mean(outcome)).sum())
    return test and test | {"test": "spearman", "statistic": sign * np.sqrt(test["r2"])}


def _chi_squared(design: Design, groups: np.ndarray, permutations: int, seed: int) -> dict[str, Any]:
    """Pearson's statistic; its p-value comes from permutations wherever the usual one would not hold."""
    x, y = _bases(design, groups)
    if not y.size:
        return {}
    shared, df, free = float(((x.T @ y) ** 2).sum()), x.shape[1] * y.shape[1], design.residual_df + design.n_tested
    statistic, most = (free + 1) * shared, min(x.shape[1], y.shape[1])
    rarest = [min(*each.mean(axis=0), 1 - each.mean(axis=0).sum()) for each in (design.tested, design.mean(groups))]
    is_plain = free + 1 == design.members.nnz
    if is_plain and design.n_units * rarest[0] * rarest[1] >= MIN_EXPECTED:
        p = special.chdtrc(df, statistic)
    else:
        p = _permuted(design, y, permutations, seed)
    shares = {"r2": shared / most, "adjusted_r2": (shared - df / free) / most}
    return {"test": "chi-squared", "statistic": statistic, "df": df, **shares, "p": p}
