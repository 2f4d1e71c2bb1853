"""Every option, declared once: the command line and the Python functions both read these classes."""

from pilot_dask.options.atlas import MAX_SAMPLES, MAX_STATES, SCALES, AtlasOptions, FileOptions
from pilot_dask.options.base import Options, as_list, flag
from pilot_dask.options.engine import EngineOptions
from pilot_dask.options.keywords import with_keywords
from pilot_dask.options.methods import (
    DEFAULT_FIT_CELLS,
    METHOD_NAMES,
    METRICS,
    CostOptions,
    DistanceOptions,
    GloscopeOptions,
    GmvaeOptions,
    MethodOptions,
    MixtureOptions,
    PamOptions,
    PriorOptions,
    SeedOptions,
    StateOptions,
    TransportOptions,
)
from pilot_dask.options.others import (
    AbundanceOptions,
    GeneOptions,
    SheetOptions,
    SimulationOptions,
    SubpopulationOptions,
    SurvivalOptions,
)
from pilot_dask.options.prediction import NewSampleOptions, PredictionOptions
from pilot_dask.options.run import (
    AnalysisOptions,
    BootstrapOptions,
    ClusterOptions,
    ComparisonOptions,
    InterpretationOptions,
    Settings,
)
from pilot_dask.options.study import ConditionOptions, CovariateOptions, StudyOptions

__all__ = [
    "DEFAULT_FIT_CELLS",
    "MAX_SAMPLES",
    "MAX_STATES",
    "METHOD_NAMES",
    "METRICS",
    "SCALES",
    "AbundanceOptions",
    "AnalysisOptions",
    "AtlasOptions",
    "BootstrapOptions",
    "ClusterOptions",
    "ComparisonOptions",
    "ConditionOptions",
    "CostOptions",
    "CovariateOptions",
    "DistanceOptions",
    "EngineOptions",
    "FileOptions",
    "GeneOptions",
    "GloscopeOptions",
    "GmvaeOptions",
    "InterpretationOptions",
    "MethodOptions",
    "MixtureOptions",
    "NewSampleOptions",
    "Options",
    "PamOptions",
    "PredictionOptions",
    "PriorOptions",
    "SeedOptions",
    "Settings",
    "SheetOptions",
    "SimulationOptions",
    "StateOptions",
    "StudyOptions",
    "SubpopulationOptions",
    "SurvivalOptions",
    "TransportOptions",
    "as_list",
    "flag",
    "with_keywords",
]
