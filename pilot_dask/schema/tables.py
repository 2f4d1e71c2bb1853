"""Every table of the results, declared once. The constants are the tables' names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """`keys` say what a row is about, and `values` are the other columns that the table always has."""

    name: str
    meaning: str
    keys: tuple[str, ...]
    values: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.keys + self.values


TABLES: dict[str, Table] = {}


def _declare(name: str, meaning: str, keys: str, values: str = "") -> str:
    TABLES[name] = Table(name, meaning, tuple(keys.split()), tuple(values.split()))
    return name


FINDINGS = _declare(
    "findings",
    "Each sentence of the findings, with its verdict and its evidence.",
    keys="topic",
    values="verdict text table effect low high n_patients n_cells adjusted_for reason names",
)

# The samples

SAMPLES = _declare("samples", "Each sample's covariates, subgroup, pseudotime and flags.", keys="sample")
DISTANCES = _declare("distances", "The distance from each sample to every other, up to 2,000 samples.", keys="sample")
PROPORTIONS = _declare(
    "proportions", "The cells of each state in each sample.", keys="sample state", values="count proportion"
)
ASSOCIATIONS = _declare(
    "associations",
    "Each covariate against the distances, the subgroups and pseudotime.",
    keys="covariate against",
    values="test statistic p p_adj r2 adjusted_r2 df n",
)
CONFOUNDERS = _declare(
    "confounders",
    "How far each covariate goes with the condition, and what allowing for it does to the condition's test.",
    keys="covariate",
    values="term concern overlap overlap_p r2_before p_before r2_after p_after n_levels n_samples",
)
VIEWS = _declare(
    "views",
    "How far the condition shows in each view, and in each state's part of it.",
    keys="view state",
    values="r2 adjusted_r2 share p p_adj",
)
TRANSPORT_PLANS = _declare(
    "transport_plans",
    "Which states give mass to which, between two groups or two samples.",
    keys="contrast source target",
    values="mass cost",
)

# The states

ABUNDANCE = _declare(
    "abundance",
    "How each state's share changes with the tested term.",
    keys="state term",
    values="log2_fc low high statistic p p_adj relative_log2_fc relative_p relative_p_adj log2_fc_without_one df "
    "mean_proportion n_samples n_patients n_cells smallest_p covariate kind level reference adjusted_for model "
    "p_adj_by_patient p_shuffled",
)
CELL_MAP = _declare("cell_map", "A draw of the cells, in two dimensions.", keys="state", values="x y")
PAM = _declare(
    "pam", "How well each number of clusters fits.", keys="k", values="metric loss mean_silhouette is_chosen"
)
MEDOIDS = _declare("medoids", "Each cluster's most central cell.", keys="state", values="cell n_cells mean_silhouette")
STATE_TYPES = _declare(
    "state_types", "The annotated cell types in each computed state.", keys="state cell_type", values="n_cells share"
)
MARKERS = _declare(
    "markers",
    "The features that set each state apart from all other cells.",
    keys="state feature",
    values="symbol mean mean_elsewhere score",
)
TRAINING = _declare("training", "The GM-VAE's loss as it learns.", keys="epoch")

# Trends, and genes
_TREND = "r2 pattern change p p_adj p_descriptive p_adj_without_one n_patients n_cells"

STATE_TRENDS = _declare("state_trends", "Each state's share along the trajectory.", keys="state", values="r2")
SUBGROUP_STATES = _declare("subgroup_states", "Each state's share between the subgroups.", keys="state")
FEATURE_MEANS = _declare("feature_means", "Each sample's mean of every feature, up to 100 features.", keys="sample")
FEATURE_TRENDS = _declare("feature_trends", "Each feature along the trajectory.", keys="state feature", values=_TREND)
FEATURE_TREND_POINTS = _declare("feature_trend_points", "The samples behind the strongest.", keys="state feature")
SUBGROUP_FEATURES = _declare("subgroup_features", "Each feature's mean between the subgroups.", keys="feature")
GENE_TRENDS = _declare("gene_trends", "Each gene along the trajectory.", keys="state feature", values=_TREND)
GENE_TREND_POINTS = _declare("gene_trend_points", "The samples behind the strongest.", keys="state feature")
GENE_SPECIFICITY = _declare(
    "gene_specificity", "Whether a gene's trend in a state differs from that elsewhere.", keys="state feature"
)
DIFFERENTIAL_EXPRESSION = _declare(
    "differential_expression",
    "How each gene changes with the tested term, in each state.",
    keys="state contrast feature",
    values="log2_fc low high p p_adj p_descriptive p_adj_without_one n_patients n_cells",
)
GENE_MODULES = _declare("gene_modules", "The module of each gene with a trend.", keys="state feature")
MODULES = _declare("modules", "Groups of genes whose curves are alike.", keys="state module", values="shape direction")
ENRICHMENT = _declare("enrichment", "Gene sets that overlap a module or the differential genes.", keys="")

# Survival

SURVIVAL = _declare(
    "survival",
    "Each predictor of the time to the event.",
    keys="predictor test",
    values="statistic p p_adj df hazard_ratio low high term level reference hazard_ratio_without_one n n_events kind",
)
KAPLAN_MEIER = _declare(
    "kaplan_meier",
    "The share of each group that is still without the event.",
    keys="predictor group",
    values="time n_at_risk n_events n_censored survival standard_error low high time_unit",
)

# Subpopulations

SUBPOPULATIONS = _declare(
    "subpopulations",
    "The regions of cells whose share changes with the tested term.",
    keys="subpopulation term",
    values="state n_cells share_in_state log2_fc low high p p_adj",
)
SUBPOPULATION_SHARES = _declare(
    "subpopulation_shares", "Each one's share of every sample's cells.", keys="sample subpopulation", values="share"
)
SUBPOPULATION_MARKERS = _declare(
    "subpopulation_markers",
    "What marks each against the rest of its state.",
    keys="subpopulation feature",
    values="symbol mean mean_elsewhere score",
)

# Space

CONTACTS = _declare(
    "contacts",
    "How the tested term changes how often two states are neighbours.",
    keys="state neighbour term",
    values="log2_fc low high p p_adj is_overall is_repeat",
)
CONTACT_VALUES = _declare(
    "contact_values",
    "Each sample's contacts, beside those that its proportions would give.",
    keys="sample state neighbour",
    values="observed expected log2_ratio",
)
NICHES = _declare("niches", "The states that make up each kind of neighbourhood.", keys="niche state", values="share")
NICHE_ABUNDANCE = _declare(
    "niche_abundance",
    "How each niche's share changes with the tested term.",
    keys="niche term",
    values="log2_fc low high p p_adj",
)
TYPICAL_IMAGES = _declare(
    "typical_images",
    "The cells of each group's most typical image.",
    keys="group sample image",
    values="x y state niche",
)

# Prediction

PREDICTION = _declare(
    "prediction",
    "How well patients whom the model has not seen are predicted.",
    keys="target metric",
    values="value low high p",
)
PREDICTIONS = _declare("predictions", "What is predicted of each sample.", keys="sample", values="observed predicted")
IMPORTANCE = _declare(
    "importance", "What the prediction loses without a view or a state.", keys="view state", values="importance"
)

# Methods side by side

SCORES = _declare(
    "scores",
    "How well each method's distances agree with the condition.",
    keys="dataset method",
    values="mean_rank separation knn_accuracy silhouette ari pseudotime_eta aucpr spearman f_ratio",
)
RANKS = _declare("ranks", "Each method's mean rank over the datasets.", keys="score method")

# New samples

COHORT_DISTANCES = _declare("cohort_distances", "Each new sample's distances to the cohort's.", keys="sample")
NEAREST_SAMPLES = _declare(
    "nearest_samples", "Each new sample's nearest in the cohort.", keys="sample rank", values="neighbour distance"
)
