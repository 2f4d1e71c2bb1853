from . import pl
from .analysis.subgroups import subgroups
from .analysis.trajectory import trajectory
from .cells.gmvae.fit import fit_gmvae
from .cells.gmvae.model import load_gmvae
from .cells.pam.clustering import pam
from .cells.pam.pairwise import pairwise_distances
from .cells.pam.silhouette import silhouette
from .cells.simulation import simulate
from .engine.cluster import connect
from .errors import InputError
from .io.atlas import open_atlas
from .io.convert import convert
from .io.inspection import inspect_atlas
from .io.results import open_results
from .pipeline.abundance import differential_abundance
from .pipeline.clusters import cluster_atlas
from .pipeline.combination import combine
from .pipeline.evaluation import evaluate
from .pipeline.genes import genes
from .pipeline.plans import transport_plan
from .pipeline.projection import project
from .pipeline.run import analyze, run, sample_distances
from .pipeline.survival import survival
from .samples.mixture_transport import pairwise_bures_ot
from .samples.transport import pairwise_emd

__version__: str
__all__ = [
    "InputError",
    "analyze",
    "cluster_atlas",
    "combine",
    "connect",
    "convert",
    "differential_abundance",
    "evaluate",
    "fit_gmvae",
    "genes",
    "inspect_atlas",
    "load_gmvae",
    "open_atlas",
    "open_results",
    "pairwise_bures_ot",
    "pairwise_distances",
    "pairwise_emd",
    "pam",
    "pl",
    "project",
    "run",
    "sample_distances",
    "silhouette",
    "simulate",
    "subgroups",
    "survival",
    "trajectory",
    "transport_plan",
]
