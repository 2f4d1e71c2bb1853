"""Every option, declared once: the command line and the Python functions both read these classes."""

from pilot_dask.options.base import Options, as_list, flag, split_options
from pilot_dask.options.engine import EngineOptions
from pilot_dask.options.others import (
    AbundanceOptions,
    GeneOptions,
    InferenceOptions,
    SimulationOptions,
    SurvivalOptions,
)
from pilot_dask.options.run import (
    DEFAULT_FIT_CELLS,
    MAX_SAMPLES,
    MAX_STATES,
    METHOD_NAMES,
    METRICS,
    AnalysisOptions,
    AtlasOptions,
    BootstrapOptions,
    GmvaeOptions,
    MethodOptions,
    PamOptions,
    SeedOptions,
    Settings,
    StateOptions,
    StudyOptions,
)

__all__ = [
    "DEFAULT_FIT_CELLS",
    "MAX_SAMPLES",
    "MAX_STATES",
    "METHOD_NAMES",
    "METRICS",
    "AbundanceOptions",
    "AnalysisOptions",
    "AtlasOptions",
    "BootstrapOptions",
    "EngineOptions",
    "GeneOptions",
    "GmvaeOptions",
    "InferenceOptions",
    "MethodOptions",
    "Options",
    "PamOptions",
    "SeedOptions",
    "Settings",
    "SimulationOptions",
    "StateOptions",
    "StudyOptions",
    "SurvivalOptions",
    "as_list",
    "flag",
    "split_options",
]
