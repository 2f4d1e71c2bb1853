"""The names and versions of what is stored."""

PRODUCT = "pilot-dask"
RESULTS_FORMAT = 1
ATLAS_FORMAT = 1
MODEL_FORMAT = 1

# samples.obs
SAMPLE = "sample"
N_CELLS = "n_cells"
FEW_CELLS = "few_cells"
OUTLIER = "outlier"
SUBGROUP = "subgroup"
SUBGROUP_STABILITY = "subgroup_stability"
NEAREST = "nearest_sample"
PSEUDOTIME = "pseudotime"
PSEUDOTIME_LOW = "pseudotime_low"
PSEUDOTIME_HIGH = "pseudotime_high"
SAMPLE_COLUMNS = (
    SAMPLE,
    N_CELLS,
    FEW_CELLS,
    OUTLIER,
    SUBGROUP,
    SUBGROUP_STABILITY,
    NEAREST,
    PSEUDOTIME,
    PSEUDOTIME_LOW,
    PSEUDOTIME_HIGH,
)

# samples.layers (samples x states), .obsp (samples x samples), .varp (states x states), .obsm (samples x 2)
COUNTS = "counts"
DISTANCES = "distances"
RAW_DISTANCES = "raw_distances"
COST = "cost"
DIFFUSION_MAP = "X_diffmap"

# cells.obs, and the first column of every table about states
STATE = "state"
ALL_CELLS = "all"

# AnnData's elements that hold others by name
MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp", "uns")
# The level below which findings, figures and gene lists call an adjusted p-value significant
ALPHA = 0.05
SIGNIFICANT = f"p_adj < {ALPHA}"


def covariate_name(column: str) -> str:
    """A user's column keeps its name in `samples.obs`, unless one of ours has it."""
    return f"{column}_input" if column in SAMPLE_COLUMNS else column
