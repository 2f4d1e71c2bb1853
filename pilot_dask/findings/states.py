"""How the computed states came out."""

from collections.abc import Iterator

from pilot_dask.findings.finding import Finding
from pilot_dask.findings.wording import count, some
from pilot_dask.io.results import Results
from pilot_dask.schema import tables


def findings(results: Results) -> Iterator[Finding]:
    if tables.PAM in results.tables:
        by_k = results.tables[tables.PAM]
        best = by_k[by_k["is_chosen"]].iloc[0]
        choice = f", the best of k = {some(by_k['k'], 10)}" if len(by_k) > 1 else ""
        text = (
            f"PAM made {count(best['k'], 'cluster')} with a mean silhouette of {best['mean_silhouette']:.2f}{choice}."
        )
        yield Finding("states", None, text, tables.PAM)
    facts = results.facts.states
    if facts is not None and facts.annotation_ari is not None:
        text = (
            f"The states agree with the annotation at {facts.annotation_ari:.2f} "
            "(adjusted Rand index: 0 is chance, and 1 the same groups)."
        )
        yield Finding("states", None, text, tables.STATE_TYPES)


def methods(results: Results) -> Iterator[str]:
    facts, given = results.facts.states, results.parameters
    if facts is None:
        return
    if facts.origin == "annotation":
        yield f"States were the cell types in {given['cell_type_key']}."
    elif facts.origin == "pam":
        yield (
            f"Cells were clustered in {facts.space} by PAM with the {given['metric']} dissimilarity "
            f"(Domingo et al. 2023), using {given['init'].upper()} and FASTPAM1 (Schubert and Rousseeuw 2021) on "
            f"{facts.n_fitted:,} cells."
        )
    elif facts.origin == "gmvae":
        yield (
            "States were the components of a Gaussian mixture variational autoencoder (Joodaki et al. 2025), trained "
            f"on {facts.n_fitted:,} cells for {len(results.tables[tables.TRAINING])} epochs "
            f"in batches of {given['batch_size']}."
        )
