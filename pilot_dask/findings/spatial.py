"""Which states have changed their neighbours."""

from collections.abc import Iterator

import pandas as pd

from pilot_dask.findings.confounding import independence_doubt
from pilot_dask.findings.effects import fold, interval, rests_on_one
from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import count, design, replicates, some
from pilot_dask.io.results import Results
from pilot_dask.marking import state_label
from pilot_dask.schema import ALPHA, tables
from pilot_dask.verdicts import Verdict

TOPIC = "spatial"
MAX_NAMED = 3


def findings(results: Results) -> Iterator[Finding]:
    if tables.CONTACTS not in results.tables:
        return
    table = results.tables[tables.CONTACTS]
    table = table[~table["is_repeat"]]
    # The overall test decides. Single levels only explain it.
    overall = table[table["is_overall"]]
    if overall.empty:
        overall = table
    about = overall["term"].iloc[0]
    significant = overall[overall["p_adj"] < ALPHA]
    claimed = significant[~rests_on_one(significant["log2_fc"], significant["log2_fc_without_one"])]
    n_pairs = int(overall["p"].count())
    doubt = independence_doubt(results)
    reason = None
    if overall["p"].isna().all():
        reason = "the images' size or the states' abundance differs in just the same way, and contacts follow those"
    elif len(significant) and (claimed.empty or doubt):
        reason = doubt or "the evidence comes from a single patient"
    if reason is not None:
        text = f"Whether any states change their neighbours ({about}) cannot be told: {reason}."
        yield Finding(TOPIC, Verdict.CANNOT_TELL, text, tables.CONTACTS, reason=reason)
    elif claimed.empty:
        text = (
            f"No pair of states is clearly more or less often side by side ({about}; {count(n_pairs, 'pair')} "
            "tested), beyond what their abundance explains."
        )
        yield Finding(TOPIC, Verdict.NOT_FOUND, text, tables.CONTACTS, n_patients=int(overall["n_patients"].max()))
    else:
        yield _found(results, table, claimed, n_pairs)
    if reason is None and not doubt:
        yield from _niches(results)


def methods(results: Results) -> Iterator[str]:
    facts = results.facts.spatial
    if facts is None:
        return
    yield (
        f"Each cell's ten nearest neighbours were found within its image ({count(facts.n_images, 'image')}), and "
        "niches were k-means clusters of the roots of their shares of states."
    )
    if tables.CONTACTS in results.tables:
        yield (
            "For each pair of states, the log ratio of observed contacts to those expected from the image's own "
            f"proportions was tested by a linear model{design(results.study)}, {replicates(results.study)}, and also "
            "adjusted for the two states' shares and the images' size wherever those went with the tested term."
        )


def _found(results: Results, table: pd.DataFrame, claimed: pd.DataFrame, n_pairs: int) -> Finding:
    markers = results.tables.get(tables.MARKERS)

    def pair(row: pd.Series) -> str:
        state, neighbour = (state_label(markers, row[name]) for name in ("state", "neighbour"))
        return f"{state} with itself" if state == neighbour else f"{state} with {neighbour}"

    names = [pair(row) for _, row in claimed.iterrows()]
    text = (
        f"Contacts change for {len(claimed):,} of {count(n_pairs, 'pair')} of states, beyond what their abundance "
        f"explains (adjusted p < {ALPHA}): {some(names, MAX_NAMED)}."
    )
    first = claimed.iloc[0]
    of_first = table[(table["state"] == first["state"]) & (table["neighbour"] == first["neighbour"])]
    effects = of_first.dropna(subset="log2_fc")
    best = first if effects.empty else effects.iloc[0]
    if not effects.empty:
        limits = interval(2 ** best["low"], 2 ** best["high"])
        text += (
            f" The clearest is {pair(best)}, by a factor of {fold(2 ** best['log2_fc'])} ({best['term']}; {limits})."
        )
    assert results.facts.spatial is not None
    return Finding(
        TOPIC,
        Verdict.FOUND,
        text,
        tables.CONTACTS,
        effect=best["log2_fc"],
        low=best["low"],
        high=best["high"],
        n_patients=int(best["n_patients"]),
        n_cells=results.facts.spatial.n_cells,
        adjusted_for=results.study.adjusted_for,
        names=names,
    )


def _niches(results: Results) -> Iterator[Finding]:
    table = results.table(tables.NICHE_ABUNDANCE)
    changed = table[table["p_adj"] < ALPHA].sort_values("p", kind="stable")
    if len(changed):
        names = list(changed["niche"].unique())
        listed = some(names, MAX_NAMED)
        text = f"The niche {listed} changes its share" if len(names) == 1 else f"The niches {listed} change their share"
        text += f" (adjusted p < {ALPHA}). A niche's share, like the spatial view, also follows the states' abundance."
        yield Finding(TOPIC, None, text, tables.NICHE_ABUNDANCE, names=names)
