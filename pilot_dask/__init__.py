"""Compare patients from single-cell and pathomics atlases, on Dask."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts at once.
_HOMES = {
    "errors": ["InputError"],
    "engine.cluster": ["connect"],
    "io.atlas": ["open_atlas"],
    "io.convert": ["convert"],
    "io.inspection": ["inspect_atlas"],
    "io.results": ["open_results"],
    "cells.gmvae.fit": ["fit_gmvae"],
    "cells.gmvae.model": ["load_gmvae"],
    "cells.pam.clustering": ["pam"],
    "cells.pam.pairwise": ["pairwise_distances"],
    "cells.pam.silhouette": ["silhouette"],
    "cells.simulation": ["simulate"],
    "samples.mixture_transport": ["pairwise_bures_ot"],
    "samples.transport": ["pairwise_emd"],
    "analysis.subgroups": ["subgroups"],
    "analysis.trajectory": ["trajectory"],
    "pipeline.abundance": ["differential_abundance"],
    "pipeline.clusters": ["cluster_atlas"],
    "pipeline.combination": ["combine"],
    "pipeline.evaluation": ["evaluate"],
    "pipeline.genes": ["genes"],
    "pipeline.plans": ["transport_plan"],
    "pipeline.projection": ["project"],
    "pipeline.survival": ["survival"],
    "pipeline.run": ["analyze", "run", "sample_distances"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(["pl", *_HOME_OF])


def __getattr__(name: str) -> Any:
    if name == "pl":
        return import_module("pilot_dask.pl")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'pilot_dask' has no attribute {name!r}")
    return getattr(import_module(f"pilot_dask.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
