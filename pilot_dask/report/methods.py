"""A methods paragraph that can be pasted into a paper, and its references."""

from collections.abc import Iterator

from pilot_dask.io.results import Results
from pilot_dask.report.findings import some

REFERENCES = {
    "Joodaki et al. 2024": "Detection of PatIent-Level distances from single cell genomics and pathomics data with "
    "Optimal Transport (PILOT). Molecular Systems Biology 20, 57-74.",
    "Joodaki et al. 2025": "PILOT-GM-VAE: patient-level analysis of single-cell disease atlas with optimal transport "
    "of Gaussian mixture variational autoencoders. Briefings in Bioinformatics 26, bbaf547.",
    "Domingo et al. 2023": "A cell abundance analysis based on efficient PAM clustering for a better understanding of "
    "the dynamics of endometrial remodelling. BMC Bioinformatics, doi:10.1186/s12859-023-05569-6.",
    "Schubert and Rousseeuw 2021": "Fast and eager k-medoids clustering. Information Systems 101, 101804.",
    "Traag et al. 2019": "From Louvain to Leiden: guaranteeing well-connected communities. Scientific Reports 9, 5233.",
    "Coifman and Lafon 2006": "Diffusion maps. Applied and Computational Harmonic Analysis 21, 5-30.",
    "Albergante et al. 2020": "Robust and scalable learning of complex intrinsic dataset geometry via ElPiGraph. "
    "Entropy 22, 296.",
    "Anderson 2001": "A new method for non-parametric multivariate analysis of variance. Austral Ecology 26, 32-46.",
    "Smyth 2004": "Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3, 3.",
    "Law et al. 2014": "voom: precision weights unlock linear model analysis tools for RNA-seq read counts. Genome "
    "Biology 15, R29.",
    "McCarthy et al. 2012": "Differential expression analysis of multifactor RNA-Seq experiments with respect to "
    "biological variation. Nucleic Acids Research 40, 4288-4297.",
}
ROOT_RULES = {
    "controls": "the leaf nearest the control samples",
    "sample": "the leaf nearest sample {root}",
    "crowd": "the end of the tree's longest path that is nearer to the samples on average, as no control was named",
}
ABUNDANCE_TESTS = {
    "moderated": "a moderated t or F test (Smyth 2004) of each state's expected logit after drawing a common number "
    "of cells from every sample",
    "lrt": "a negative binomial likelihood-ratio test (McCarthy et al. 2012)",
    "qlf": "a negative binomial quasi-likelihood F test (McCarthy et al. 2012)",
}


def methods_paragraph(results: Results) -> tuple[str, list[str]]:
    opening = f"The analysis used pilot-dask {results.manifest['version']}."
    text = " ".join([opening, *_cells(results), *_samples(results), *_additions(results)])
    return text, [f"{name}. {details}" for name, details in REFERENCES.items() if name in text]


def _cells(results: Results) -> Iterator[str]:
    facts, given = results.facts, results.parameters
    if facts.get("states") == "annotation":
        yield f"States were the cell types in {given['cell_type_key']}."
    if facts.get("states") == "pam":
        yield (
            f"Cells were clustered in {facts['state_space']} by PAM with the {given['metric']} dissimilarity "
            f"(Domingo et al. 2023), using {given['init'].upper()} and FASTPAM1 (Schubert and Rousseeuw 2021) on "
            f"{facts['n_fitted']:,} cells."
        )
    if facts.get("states") == "gmvae":
        yield (
            f"States were the components of a Gaussian mixture variational autoencoder (Joodaki et al. 2025), trained "
            f"on {facts['n_fitted']:,} cells for {len(results.tables['training'])} epochs "
            f"in batches of {given['batch_size']}."
        )
    if "distance" in facts:
        settings = [f"{name} {given[name]}" for name in facts["distance"]["options"] if given[name] is not None]
        settings += [f"embedding {facts['embedding']}"] if "embedding" in facts else []
        details = "; ".join(filter(None, [facts["distance"]["citation"], ", ".join(settings)]))
        details = f" ({details})" * bool(details)
        yield f"The distance between two samples was {facts['distance']['description']}{details}."
    if results.manifest["command"] == "combine":
        yield "The distances of the modalities were scaled to the same mean and summed."
    if results.manifest["command"] == "project":
        yield "New samples were placed on the finished cohort with its states, cost, prior and trajectory frozen."


def _samples(results: Results) -> Iterator[str]:
    facts, given = results.facts, results.parameters
    if given.get("remove") and "silhouette" in facts:
        yield f"The effect of {given['remove']} was regressed out of the samples' principal coordinates."
    if "silhouette" in facts:
        choice = f"{given['n_subgroups']} groups" if given["n_subgroups"] else "the best silhouette"
        yield (
            f"Subgroups came from Leiden clustering (Traag et al. 2019) of a nearest-neighbour graph, at the "
            f"resolution with {choice}. Pseudotime was the distance along an elastic principal tree "
            "(Albergante et al. 2020) in a "
            f"diffusion map (Coifman and Lafon 2006), from {ROOT_RULES[facts['root_rule']].format(**given)}. "
            f"Covariates were tested against the distances by PERMANOVA (Anderson 2001) with up to "
            f"{given['permutations']:,} permutations, against subgroups by chi-squared tests or ANOVA, and against "
            "pseudotime by ANOVA or Spearman's correlation. Trends were linear or quadratic Huber regressions of "
            "per-sample means, with one F test of both terms."
        )
    if facts.get("resamples"):
        yield f"Intervals (90%) and subgroup stability came from {facts['resamples']} resamples of each sample's cells."
    if "abundance" in results.tables:
        yield f"Differential abundance was tested by {ABUNDANCE_TESTS[given.get('test', 'moderated')]}."
    if "silhouette" in facts or "abundance" in results.tables:
        units = f"Patients ({facts['subject']})" if facts.get("subject") else "Samples"
        adjusted = f", tests were adjusted for {some(facts['adjust'], 20)}," if facts.get("adjust") else ""
        yield f"{units} were the replicates{adjusted} and p-values were corrected by the Benjamini-Hochberg method."


def _additions(results: Results) -> Iterator[str]:
    if "differential_expression" in results.tables:
        yield (
            "Differential expression was tested on per-sample pseudobulk in each state by moderated t-tests "
            "(Smyth 2004), with TMM normalisation and voom weights for counts (Law et al. 2014)."
        )
    if "gene_modules" in results.tables:
        yield "Modules were complete-linkage clusters of the significant genes' scaled curves."
    if "enrichment" in results.tables:
        yield "Gene sets were tested by Fisher's exact test, with the tested genes as the background."
    if "survival" in results.tables:
        yield "Survival was compared by Kaplan-Meier curves, log-rank tests and Cox models with Efron's ties."
