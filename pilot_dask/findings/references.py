"""The papers that the methods paragraph may cite, by the name under which it does."""

REFERENCES = {
    "Joodaki et al. 2024": "Detection of PatIent-Level distances from single cell genomics and pathomics data with "
    "Optimal Transport (PILOT). Molecular Systems Biology 20, 57-74.",
    "Joodaki et al. 2025": "PILOT-GM-VAE: patient-level analysis of single-cell disease atlas with optimal transport "
    "of Gaussian mixture variational autoencoders. Briefings in Bioinformatics 26, bbaf547.",
    "Domingo et al. 2023": "A cell abundance analysis based on efficient PAM clustering for a better understanding of "
    "the dynamics of endometrial remodelling. BMC Bioinformatics, doi:10.1186/s12859-023-05569-6.",
    "Schubert and Rousseeuw 2021": "Fast and eager k-medoids clustering. Information Systems 101, 101804.",
    "Traag et al. 2019": "From Louvain to Leiden: guaranteeing well-connected communities. Scientific Reports 9, 5233.",
    "Liu et al. 2008": "Statistical significance of clustering for high-dimension, low-sample size data. Journal of "
    "the American Statistical Association 103, 1281-1293.",
    "Coifman and Lafon 2006": "Diffusion maps. Applied and Computational Harmonic Analysis 21, 5-30.",
    "Albergante et al. 2020": "Robust and scalable learning of complex intrinsic dataset geometry via ElPiGraph. "
    "Entropy 22, 296.",
    "Anderson 2001": "A new method for non-parametric multivariate analysis of variance. Austral Ecology 26, 32-46.",
    "Smyth 2004": "Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3, 3.",
    "Law et al. 2014": "voom: precision weights unlock linear model analysis tools for RNA-seq read counts. Genome "
    "Biology 15, R29.",
    "Kenward and Roger 1997": "Small sample inference for fixed effects from restricted maximum likelihood. Biometrics "
    "53, 983-997.",
    "Zhou et al. 2022": "LinDA: linear models for differential abundance analysis of microbiome compositional data. "
    "Genome Biology 23, 95.",
    "McCarthy et al. 2012": "Differential expression analysis of multifactor RNA-Seq experiments with respect to "
    "biological variation. Nucleic Acids Research 40, 4288-4297.",
}
