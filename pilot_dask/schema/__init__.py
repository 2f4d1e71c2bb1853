"""The names and versions of what is stored. `tables` declares the tables, and `models` the parts of a model."""

import re
from collections.abc import Iterable

PRODUCT = "pilot-dask"
RESULTS_FORMAT = 2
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
# `combine` adds this, and each modality's pseudotime as pseudotime_1, pseudotime_2 and so on.
PROGRESSION = "progression_sum"
MODALITY_PSEUDOTIME = re.compile(rf"{PSEUDOTIME}_\d+")
INPUT_SUFFIX = "_input"
# These were learnt from the cells, so a test of the same cells against them is circular.
LEARNT_COLUMNS = (OUTLIER, SUBGROUP, SUBGROUP_STABILITY, PSEUDOTIME, PSEUDOTIME_LOW, PSEUDOTIME_HIGH)

# samples.layers (samples x states), .obsp (samples x samples), .varp (states x states), .obsm (samples x axes)
COUNTS = "counts"
DISTANCES = "distances"
RAW_DISTANCES = "raw_distances"
COST = "cost"
DIFFUSION_MAP = "X_diffmap"
FACTORS = "X_factors"

# cells.obs, and the first column of every table about states
STATE = "state"
ALL_CELLS = "all"
# cells.obs, after `subpopulations` and with --spatial
SUBPOPULATION = "subpopulation"
NICHE = "niche"

# AnnData's elements that hold others by name
MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp", "uns")
# The level below which findings, figures and gene lists call an adjusted p-value significant
ALPHA = 0.05
SIGNIFICANT = f"p_adj < {ALPHA}"


def is_ours(column: str) -> bool:
    return column in (*SAMPLE_COLUMNS, PROGRESSION) or bool(MODALITY_PSEUDOTIME.fullmatch(column))


def covariate_names(columns: Iterable[str]) -> dict[str, str]:
    """What a user's columns are called in `samples.obs`: each keeps its name, unless one of ours has it."""
    given = list(columns)
    names = {}
    for column in given:
        name = column
        while is_ours(name) or (name != column and name in given):
            name += INPUT_SUFFIX
        names[column] = name
    return names
