"""What people call their columns and levels. Each list of patterns runs from the surest to the least sure."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

_NUMBERED = r"(_?(id|ids|uuid|name|no|nr|num|number|code|label))?"
_SUBJECT = rf"(.*_)?(donor|patient|subject|individual|indiv|ind|participant|case|mouse|animal|pt){_NUMBERED}|pid"

SUBJECT = (_SUBJECT,)
SPECIMEN = (rf"(bio)?(sample|specimen|biopsy){_NUMBERED}", rf".*_(sample|specimen|biopsy){_NUMBERED}")
SAMPLE = (
    *SPECIMEN,
    _SUBJECT,
    rf"(.*_)?(orig_ident|image|slide|core|roi|fov|library|file|input|well){_NUMBERED}",
)
FIELD = (rf"(.*_)?(fov|field|tile){_NUMBERED}|region{_NUMBERED}",)
IMAGE = (
    rf"(.*_)?(image|img){_NUMBERED}",
    rf"(.*_)?(roi|core|section|slide|library){_NUMBERED}|sample_name",
    *FIELD,
)
ANNOTATION = (
    r"cell_?types?",
    r"(.*_)?(cell_?(types?|class|states?|labels?|ontology_class)|annotations?|annot?)(_.*)?|cell",
)
CELL_TYPE = (
    *ANNOTATION,
    r"(.*_)?(lineage|population|phenotype|classification|class|subclass|subset|labels?|type|states?|ident|gate)(_l?\d)?",
    r"(.*_)?(meta_?clusters?|meta\d+)(_.*)?",
    r"(.*_)?(clusters?\d*|leiden|louvain|phenograph|flow_?som|som\d+|k_?means|snn_res)(_.*)?",
)
CONDITION = (
    r"(.*_)?(condition|disease|diagnosis)(_(state|status|group|id))?",
    r"(.*_)?(status|group|treatment|treated|stim|stimulation|genotype|phenotype|severity|response|infection)",
    r"(.*_)?(condition|disease|diagnosis)_.*",
    r"(.*_)?(stage|grade|subtype|outcome|time_?point)",
)
FOLLOW_UP = (r"(os|rfs|pfs|dfs|efs|survival|follow_?up)(_?(time|days|months|years))?|time(_to_.*)?",)
EVENT = (r"((os|rfs|pfs|dfs|efs|survival|vital)_?)?(event|status)|dead|death",)
# These end as a condition's or a cell type's name may, but are neither.
BYSTANDER = (
    r"(.*_)?(sex|gender|age|development|ethnicity|race|batch|smoking|vital|qc|doublet|demuxlet|suspension|tissue|"
    r"sample|assay|object|phase|cycle|hto)(_.*)?",
)
CONTROL = (
    r"(healthy|normal|control|ctrl|ctr|ctl|hc|hd|wt|wild_?type)s?(_(control|donor|volunteer|tissue)s?)?|pato_0000461",
    r"untreated|unstim(ulated)?|uninfected|unaffected|vehicle|dmso|mock|sham|placebo|baseline",
    r"(healthy|normal|non|no)_.+|.+_(control|ctrl|normal)",
)
CELL_ID = (r"(cell|object|event|obs)_?(id|name|number|index)|barcodes?|index|id|",)
# Numbers that say where or when a cell was measured, or where it lies in a picture of the data.
PLACE = (
    r"(.*_)?(centroid|center|centre|position|pos|coord|coordinate|location|spatial|global|local)s?(_[xyz0-2])(_.*)?",
    r"((cell|pixel|px)_)?[xyz](_?(min|max|px|um|µm|pos|position|coord|centroid|center|centre|location|global|local).*)?",
    r"(.*_)?location_.*_[xyz](_.*)?|(min|max)_[xyz]|[xy]m|[xyz]_(slide|fov)_.*",
    r"(.*_)?(bbox|bounding_box|orientation)(_.*)?|(image|array)_?(row|col)|time|event_length",
    r"(.*_)?distance_(to|from)_.*",
    r"(x_)?(umap|t_?sne|opt_?sne)_?[1-3xy]",
)
# The names of a cell's x, where the same name with y exists. A whole slide's frame comes before one field's.
X_POSITION = (
    r"(.*_)?x_(global|slide)(_.*)?|global_x",
    r"(centroid|center|centre|position|pos|coord|location|spatial)s?_?x(_(px|um|µm))?",
    r"(cell_)?x(_?(px|um|µm|pos|position|coord|centroid|center|centre|location))?",
    r"(.*_)?(location|area_shape)_center_x",
    r"(.*_)?(centroid|center|centre|position|pos)_x(_.*)?",
)
# What imaging software and pandas add to keep track of objects, images and rows.
BOOKKEEPING = (
    r"(.*_)?(object|image)_(number|id)(_.*)?",
    r"(.*_)?(parent|metadata|execution_time|module_error)_.*|group_(number|index|length)|table_number",
    r"(unnamed|level|index_level)_\d+",
    r"confidence|total_cells",
)
QUALITY = (r"size_?factors?|n_(counts?|genes|features?|umis?)(_.*)?|total_counts|(pct|percent)_(counts_)?(mt|mito)",)
COMPONENT = (r"(x_)?(pc|pca|harmony|scvi|latent|lsi)_?\d+",)
# Matrices in obsm, but no embeddings.
POSITIONS = (r"(x_)?(spatial|positions?|coords?|coordinates|centroids?|xy)", r"(x_)?spatial_.*")
OTHER_MATRIX = (r"other_channels|.*(graph|control|codeword).*",)
# A sample's column whose name says nothing but "id" holds labels: donor 107 is not more than donor 101.
_UNIT_OF_STUDY = (
    r"(pid|pt|pair|ind|indiv|individual|donor|patient|subject|participant|case|sample|mouse|animal|run|site|center|"
    r"centre|cohort|library)(_?(id|no|nr|number))?"
)
IDENTIFIER = (_UNIT_OF_STUDY, r"(.*_)?(id|batch|pool|lane|plate|slide)(_?(id|no|nr|number))?")
# As `seq_run` is, but `crp_sample` is not.
LIKELY_IDENTIFIER = (rf".*_{_UNIT_OF_STUDY}",)
_NO_LABEL = r"(?!.*_(id|no|nr|code|group|class|category|bin|point|batch)$)"
QUANTITY = (
    rf"{_NO_LABEL}(.*_)?(age|bmi|weight|height|dose|dosage|concentration|score|duration|egfr|pmi)(_.*)?",
    rf"{_NO_LABEL}((time|day|week|month|hour)s?(_.*)?|.*_(hours|days|weeks|months|years)(_.*)?)",
    r".+_(at|per|to|since|from)_.+|(n|num|number_of)_.+",
)
# What may follow a number that is stored as text.
UNIT = r"(years?|yrs?|yo|y|months?|mos?|weeks?|wks?|days?|hours?|hrs?|h|mg|kg|cm|mm|%)|-(year|month|week)-old( .*)?"
# Levels in lower case: for a gap, and for a droplet that demultiplexing could not give to one sample.
NOT_KNOWN = {"n.a.", "unknown", "missing", "not available", "not reported", "not recorded", "not known", "?"}
UNASSIGNED = {"doublet", "doublets", "dbl", "multiplet", "negative", "unassigned", "ambiguous", "blank"}
# In a table of cells, whole numbers under these names are no measurements of the cell.
CODE = (r"(.*_)?(id|batch|plate|run|region|parent|sex|gender|age)",)
CONTROL_PROBE = (
    r"(neg_?prb|negative|system_?control|false_?code|blank|not_?target)_?\d+",
    r"(neg_control|unassigned|deprecated)_(probe|codeword)_.*",
)

# The channels of a cytometer that hold no marker, by the detector's name.
DETECTORS = {
    "time": (r"time(_.*)?|hdr_.*|event(_?(no|number|id|index|count))?|index",),
    "scatter": (r"(.*_)?(v?fsc|[vb]?ssc|bsc)\d*(_.*)?|[fs]s\d*(_.*)?|light_?loss.*|.*scatter.*",),
    "pulse shape": (r"(event|cell)_?length|(pulse_)?width|center|offset|residual|amplitude|trigger.*",),
    "DNA": (r"ir_?19[13]_?(d[id])?",),
    "derived": (r"(x_)?(umap|b?h?_?t?_?sne|opt_?sne|vi_?sne|pca?|embed_?som|pa_?cmap|trimap)_?[1-3xy](_.*)?",),
}
# Likewise, by what the channel is labelled with.
STAINS = {
    "beads": (r"(.*_)?(beads?|eq)\d*(_.*)?",),
    "DNA": (r"(.*_)?(dna\d?|intercalator|iridium|hoechst\d*|draq_?5)(_(\d+|[abh]|ir.*))?",),
    "viability": (
        r"(.*_)?(live|dead|live_?dead|l_?d|viability|viab|via|zombie.*|cisplatin|cis_?pt|7_?aad|dapi|pi|propidium|"
        r"sytox|draq_?7|ghost|fv[ds]\d*|aqua|vivid|amine)(_(?!\d+k).*)?",
    ),
    "barcode": (r"(.*_)?(bc\d+|bc|barcode\d*|mcb\d*|mahalanobis)(_.*)?",),
    "unnamed": (r"blank|empty|unused|none|n_?a|background|bckg|environ",),
}
# Numbers that gating or clustering software has added to each event.
EVENT_LABEL = (
    r"(.*_)?(clusters?|meta_?clusters?|flow_?som|phenograph|leiden|louvain|population|gate|cell_?type|label)(_.*)?",
    r"(orig_)?(sample|file|batch|patient|donor)_?(id|no|number|index)?",
)


def as_words(name: str) -> str:
    """The name in lower_case_words, without the unit or remark that ends it in brackets."""
    bare = re.sub(r"\s*[(\[].*[)\]]$", "", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bare)
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()


def rank(name: str, patterns: Sequence[str]) -> int | None:
    """The first pattern that fits the name."""
    words = as_words(name)
    return next((at for at, pattern in enumerate(patterns) if re.fullmatch(pattern, words)), None)


def ranks(names: Iterable[str], patterns: Sequence[str]) -> dict[str, int]:
    """The names that fit, the surest first."""
    found = {name: place for name in names if (place := rank(name, patterns)) is not None}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def fits(name: str, *vocabularies: Sequence[str]) -> bool:
    return any(rank(name, patterns) is not None for patterns in vocabularies)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a user means this name, by one of theirs or by a pattern with * or ?."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def position_columns(names: Iterable[str]) -> tuple[str, str] | None:
    """The two columns that say where each cell lies."""
    by_words = {as_words(name): name for name in names}
    for x in ranks(by_words.values(), X_POSITION):
        y = re.sub(r"(?<![a-z])x|x$", "y", as_words(x), count=1)
        if y in by_words:
            return x, by_words[y]
    return None
