"""Compare patients from single-cell and pathomics atlases, on Dask."""

import lazy_loader

__version__ = "0.1.0"

# The public names, by module. Each is imported on first use, so that the command line starts at once.
# Editors read them in __init__.pyi, which docs/make_reference.py writes.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["pl"],
    submod_attrs={
        "analysis.subgroups": ["subgroups"],
        "analysis.trajectory": ["trajectory"],
        "cells.gmvae.fit": ["fit_gmvae"],
        "cells.gmvae.model": ["load_gmvae"],
        "cells.pam.clustering": ["pam"],
        "cells.pam.pairwise": ["pairwise_distances"],
        "cells.pam.silhouette": ["silhouette"],
        "cells.simulation": ["simulate"],
        "engine.cluster": ["connect"],
        "errors": ["InputError"],
        "io.atlas": ["open_atlas"],
        "io.convert": ["convert"],
        "io.inspection": ["inspect_atlas"],
        "io.results": ["open_results"],
        "pipeline.commands.abundance": ["differential_abundance"],
        "pipeline.commands.analyze": ["analyze"],
        "pipeline.commands.combine": ["combine"],
        "pipeline.commands.evaluate": ["evaluate"],
        "pipeline.commands.explain": ["transport_plan"],
        "pipeline.commands.genes": ["genes"],
        "pipeline.commands.pam": ["cluster_atlas"],
        "pipeline.commands.predict": ["predict"],
        "pipeline.commands.project": ["project"],
        "pipeline.commands.run": ["run", "sample_distances"],
        "pipeline.commands.subpopulations": ["subpopulations"],
        "pipeline.commands.survival": ["survival"],
        "samples.mixture_transport": ["pairwise_bures_ot"],
        "samples.transport": ["pairwise_emd"],
    },
)
