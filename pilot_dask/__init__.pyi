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
from .pipeline.commands.abundance import differential_abundance
from .pipeline.commands.analyze import analyze
from .pipeline.commands.combine import combine
from .pipeline.commands.evaluate import evaluate
from .pipeline.commands.explain import transport_plan
from .pipeline.commands.genes import genes
from .pipeline.commands.pam import cluster_atlas
from .pipeline.commands.predict import predict
from .pipeline.commands.project import project
from .pipeline.commands.run import run, sample_distances
from .pipeline.commands.subpopulations import subpopulations
from .pipeline.commands.survival import survival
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
    "predict",
    "project",
    "run",
    "sample_distances",
    "silhouette",
    "simulate",
    "subgroups",
    "subpopulations",
    "survival",
    "trajectory",
    "transport_plan",
]
