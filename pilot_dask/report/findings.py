"""The results in plain sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd

from pilot_dask import schema
from pilot_dask.io.results import Results
from pilot_dask.schema import ALPHA

# By the least mean silhouette that each needs.
SUBGROUP_VERDICTS = {0.5: "distinct", 0.25: "loose", -1: "only cuts through a continuum"}


def with_findings(results: Results) -> Results:
    writers = (_condition, _trajectory, _abundance, _subgroups, _flags, _clusters, _genes, _survival, _scores, _placed)
    findings = [sentence for write in writers for sentence in write(results)]
    return replace(results, manifest={**results.manifest, "title": _title(results), "findings": findings})


def some(names: Iterable[object], limit: int = 5) -> str:
    texts = [str(name) for name in names]
    if len(texts) > limit:
        texts[limit:] = [f"{len(texts) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def states(names: pd.Series) -> str:
    """Bare numbers need a noun before them."""
    return ("state " if len(names) == 1 else "states ") * str(names.iloc[0]).isdigit() + some(names)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _title(results: Results) -> str:
    parts, samples = [], results.samples
    if samples is not None:
        parts += [count(samples.n_obs, "sample"), *[count(samples.n_vars, "state")] * (samples.n_vars > 1)]
    if "n_cells" in results.facts:
        parts.append(count(results.facts["n_cells"], "cell"))
    if "scores" in results.tables:
        parts += [count(results.tables["scores"][name].nunique(), name) for name in ("dataset", "method")]
    method = results.parameters.get("method")
    return f"{results.manifest['command']}{f' ({method})' if method else ''}: {', '.join(parts)}"


def _tests(results: Results, against: str) -> pd.DataFrame:
    table = results.tables.get("associations", pd.DataFrame(columns=["covariate", "against", "p_adj"]))
    return table[table["against"] == against].set_index("covariate")


def _shares(tests: pd.DataFrame) -> str:
    return some(f"{name} ({r2:.1%})" for name, r2 in tests["r2"].items())


def _condition(results: Results) -> Iterator[str]:
    tests, condition = _tests(results, "distances"), results.facts.get("condition")
    others = tests[(tests["p_adj"] < ALPHA) & (tests.index != condition)]
    if condition in tests.index:
        own = tests.loc[condition]
        evidence = f"{own['r2']:.1%} of the variation between them (PERMANOVA p = {own['p']:.2g})"
        if own["p"] < ALPHA:
            yield f"The condition, {condition}, separates the samples: it explains {evidence}."
        else:
            yield f"The condition, {condition}, does not clearly separate the samples: it explains {evidence}."
        stronger = others[others["adjusted_r2"] > own["adjusted_r2"]]
        if len(stronger):
            yield (
                f"More of the variation goes with {_shares(stronger)} than with the condition. If that is technical, "
                "it may drive the subgroups and the trajectory: see --adjust and --remove."
            )
        elif len(tests) > 1:
            yield "No other covariate explains significantly more than the condition."
    elif len(others):
        yield f"The distances between samples go with {_shares(others)}."
    elif len(tests):
        yield f"None of the covariates ({some(tests.index)}) significantly explains the distances between samples."


def _trajectory(results: Results) -> Iterator[str]:
    tests, condition = _tests(results, schema.PSEUDOTIME), results.facts.get("condition")
    if condition in tests.index:
        obs, p = results.require_samples().obs, tests.loc[condition, "p"]
        medians = obs[schema.PSEUDOTIME].groupby(obs[condition], observed=True).median()
        levels = some((f"{value:.2f} in {level}" for level, value in medians.items()), 6)
        verdict = "differs" if p < ALPHA else "does not clearly differ"
        yield f"Pseudotime {verdict} by condition (ANOVA p = {p:.2g}): its median is {levels}."
    if "state_trends" in results.tables:
        trends = results.tables["state_trends"]
        strong = trends[(trends["r2"] > 0.2) & (trends["p_descriptive"] < ALPHA)].nlargest(6, "r2")
        verbs = {"up": "rise in", "down": "fall in", "peak": "passing rise in", "dip": "passing fall in"}
        moves = [
            f"a {verbs[pattern]} {states(rows['state'])}" for pattern, rows in strong.groupby("pattern", sort=False)
        ]
        if moves:
            yield f"The trajectory is marked by {'; '.join(moves)}."


def _abundance(results: Results) -> Iterator[str]:
    if "abundance" not in results.tables:
        return
    table = results.tables["abundance"]
    if table["p"].isna().all():
        yield f"Abundance by {table['term'].iloc[0]} is only described, not tested: that was learnt from these cells."
        return
    changed = table[table["p_adj"] < ALPHA].sort_values("p")
    changed = changed.dropna(subset="log2_fc") if changed["log2_fc"].notna().any() else changed
    if changed.empty:
        yield "No state changes significantly in abundance (adjusted p < 0.05)."
    for term, rows in list(changed.groupby("term", sort=False))[:4]:
        sides = (
            ("more of", rows["log2_fc"] > 0),
            ("less of", rows["log2_fc"] < 0),
            ("changes in", rows["log2_fc"].isna()),
        )
        changes = [f"{side} {states(rows.loc[is_so, 'state'])}" for side, is_so in sides if is_so.any()]
        yield f"Abundance, {term}: {'; '.join(changes)} (adjusted p < 0.05)."


def _subgroups(results: Results) -> Iterator[str]:
    if "silhouette" not in results.facts:
        return
    sizes, silhouette = results.require_samples().obs[schema.SUBGROUP].value_counts(), results.facts["silhouette"]
    if len(sizes) == 1:
        yield "The samples form no subgroups."
        return
    verdict = next(words for least, words in SUBGROUP_VERDICTS.items() if silhouette >= least)
    yield f"The {len(sizes)} subgroups, of {some(sizes, 8)} samples, are {verdict} (mean silhouette {silhouette:.2f})."


def _flags(results: Results) -> Iterator[str]:
    obs = pd.DataFrame() if results.samples is None else results.samples.obs
    place = "outside the cohort" if results.manifest["command"] == "project" else "far from all others"
    for column, what in (
        (schema.OUTLIER, f"Samples {place}"),
        (schema.FEW_CELLS, "Samples with too few cells to trust"),
    ):
        if column in obs and obs[column].any():
            yield f"{what}: {some(obs.index[obs[column]])}."


def _clusters(results: Results) -> Iterator[str]:
    if "pam" in results.tables:
        table = results.tables["pam"]
        best = table[table["is_chosen"]].iloc[0]
        chosen = f", the best of k = {some(table['k'], 10)}" * (len(table) > 1)
        yield f"PAM made {count(best['k'], 'cluster')} with a mean silhouette of {best['mean_silhouette']:.2f}{chosen}."
    if "annotation_ari" in results.facts:
        yield f"The states' adjusted Rand index with the annotation is {results.facts['annotation_ari']:.2f}."


def _genes(results: Results) -> Iterator[str]:
    if "gene_trends" in results.tables and results.tables["gene_trends"]["p"].notna().any():
        hits = results.tables["gene_trends"].query(schema.SIGNIFICANT)
        most = f", most in {some(hits['state'].value_counts().index[:3])}; first {some(hits['symbol'].unique()[:5])}"
        yield f"Within states, pseudotime moves {count(hits['feature'].nunique(), 'gene')}{most * bool(len(hits))}."
    if "differential_expression" in results.tables:
        table = results.tables["differential_expression"].dropna(subset="p")
        for contrast, rows in list(table.groupby("contrast", sort=False))[:3]:
            n_genes = rows.query(schema.SIGNIFICANT)["feature"].nunique()
            yield f"Expression, {contrast}: {count(n_genes, 'gene')} differ."


def _survival(results: Results) -> Iterator[str]:
    if "survival" in results.tables:
        for row in results.tables["survival"].query("test == 'cox'").head(4).itertuples():
            verdict = "goes with" if row.p < ALPHA else "does not clearly go with"
            yield f"Survival {verdict} {row.predictor} (Cox p = {row.p:.2g})."


def _scores(results: Results) -> Iterator[str]:
    if "scores" in results.tables:
        for dataset, rows in results.tables["scores"].dropna(subset="silhouette").groupby("dataset", sort=False):
            best = rows.loc[rows["silhouette"].idxmax()]
            yield f"In {dataset}, {best['method']} separates the conditions best (silhouette {best['silhouette']:.2f})."


def _placed(results: Results) -> Iterator[str]:
    if results.manifest["command"] == "project":
        for name, row in results.require_samples().obs.head(5).iterrows():
            yield (
                f"{name} lies at pseudotime {row[schema.PSEUDOTIME]:.2f}, in subgroup {row[schema.SUBGROUP]}, "
                f"nearest to {row[schema.NEAREST]}."
            )
