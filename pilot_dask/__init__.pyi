# Written by docs/make_reference.py, so that editors see every keyword.
# ruff: noqa
# fmt: off
from . import pl as pl
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import Path
from pilot_dask.analysis.subgroups import subgroups as subgroups
from pilot_dask.analysis.trajectory import trajectory as trajectory
from pilot_dask.cells.gmvae.model import Gmvae
from pilot_dask.cells.gmvae.model import load_gmvae as load_gmvae
from pilot_dask.cells.pam.clustering import pam as pam
from pilot_dask.cells.pam.pairwise import pairwise_distances as pairwise_distances
from pilot_dask.cells.pam.silhouette import silhouette as silhouette
from pilot_dask.engine import ClientLike
from pilot_dask.engine.scheduler import Engine
from pilot_dask.errors import InputError as InputError
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.inspection import Inspection
from pilot_dask.io.results import Results
from pilot_dask.io.results import ResultsLike
from pilot_dask.io.results import open_results as open_results
from pilot_dask.io.sources.inputs import Input
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.pipeline.commands.explain import transport_plan as transport_plan
from pilot_dask.pipeline.workspace import Output
from pilot_dask.samples.mixture_transport import pairwise_bures_ot as pairwise_bures_ot
from pilot_dask.samples.transport import pairwise_emd as pairwise_emd
from typing import Any
import numpy as np
import os
import pandas as pd

__version__: str
__all__ = ['InputError', 'analyze', 'cluster_atlas', 'combine', 'connect', 'convert', 'differential_abundance', 'evaluate', 'fit_gmvae', 'genes', 'inspect_atlas', 'load_gmvae', 'open_atlas', 'open_results', 'pairwise_bures_ot', 'pairwise_distances', 'pairwise_emd', 'pam', 'pl', 'predict', 'project', 'run', 'sample_distances', 'silhouette', 'simulate', 'subgroups', 'subpopulations', 'survival', 'trajectory', 'transport_plan']

def analyze(
    matrix: TableLike | np.ndarray,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    sample_key: str | None = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    seed: int = 0,
    trajectory: str = 'auto',
    root: str | None = None,
    n_subgroups: int | None = None,
    remove: str | None = None,
    permutations: int = 999,
) -> Results:
    """The sample-level half of `run`, on distances made elsewhere.

    Parameters
    ----------
    matrix
        A square DataFrame or table file with ids, or an array or ``.npy`` file in the order of `samples`.

    Other Parameters
    ----------------
    sample_key
        The sheet's column of ids. Default: the first.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    seed
        Seeds everything that is random.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.
    root
        Start the trajectory at the end nearest this sample.
    n_subgroups
        Default: as many as gaps part, which may be one.
    remove
        Remove this technical covariate from the distances first.
    permutations
        The most permutations for a p-value.

    Examples
    --------
    >>> x = np.arange(12.0)
    >>> sheet = pd.DataFrame({"id": list("abcdefghijkl"), "disease": np.where(x < 6, "no", "yes")})
    >>> results = analyze(np.abs(x[:, None] - x), samples=sheet, condition_key="disease", control="no")
    >>> float(results.samples.obs.loc["a", "pseudotime"])
    0.0
    """

def cluster_atlas(
    atlas: AtlasLike,
    k: int | str | Sequence[int],
    *,
    silhouette_filter: bool = False,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    seed: int = 0,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    metric: str = 'l2',
    init: str = 'build',
    normalize: str | None = None,
    hvg: int | None = None,
    fit_cells: int | None = None,
) -> Results:
    """Cluster an atlas's cells by exact PAM, at one k or at several.

    With `sample_key` the results count each sample's cells by cluster, and with a condition they test those counts.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    seed
        Seeds everything that is random.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    metric
        The dissimilarity between cells. One of: l1, l2, pearson, cosine, centered-cosine.
    init
        How the first medoids are chosen. One of: build, lab.
    normalize
        Cluster the genes, normalised so. One of: none, rawn, log1n, log1p.
    hvg
        Cluster the N most variable genes.
    fit_cells
        Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in `run` with
        -k, 10,000 without, and all in `pam`.

    Examples
    --------
    >>> cluster_atlas("atlas.zarr", [2, 4]).tables["pam"]["k"].tolist()
    [2, 4]
    """

def combine(
    modalities: Sequence[ResultsLike],
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    seed: int = 0,
    trajectory: str = 'auto',
    root: str | None = None,
    n_subgroups: int | None = None,
    remove: str | None = None,
    permutations: int = 999,
) -> Results:
    """Analyse the sum of several results' distances, each scaled to a mean of 1, on the samples that all share.

    The study is that of the first modality with a condition, as far as the options leave it. `samples.obs` also gets
    each modality's pseudotime and, as in the PILOT paper, `progression_sum`: the sum of those as ranks from 0 to 1.

    Other Parameters
    ----------------
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    seed
        Seeds everything that is random.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.
    root
        Start the trajectory at the end nearest this sample.
    n_subgroups
        Default: as many as gaps part, which may be one.
    remove
        Remove this technical covariate from the distances first.
    permutations
        The most permutations for a p-value.

    Examples
    --------
    >>> keys = {"sample_key": "sample", "cell_type_key": "cell_type"}
    >>> both = combine([run("atlas.zarr", method=name, **keys) for name in ("pilot", "clr")])
    >>> "progression_sum" in both.samples.obs
    True
    """

@contextmanager
def connect(
    *,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    slurm: str | None = None,
    tls: str | None = None,
    tls_ca_file: str | None = None,
    tls_cert: str | None = None,
    tls_key: str | None = None,
    wait: int = 30,
    performance_report: str | None = None,
    memory: str | None = None,
    quiet: bool = False,
) -> Iterator[Engine]:
    """Open an engine, to pass as `client=`.

    Other Parameters
    ----------------
    threads
        Local threads. Default: the cores this process may use.
    workers
        Start a local cluster of N processes on loopback.
    scheduler
        Use a running Dask cluster.
    scheduler_file
        Use the running cluster whose scheduler wrote this file.
    slurm
        Start workers as SLURM jobs, as this file describes them.
    tls
        The cluster's certificates, from `pilot-dask cluster certificates`.
    tls_ca_file
        Instead of --tls: the authority's certificate.
    tls_cert
        Instead of --tls: this client's certificate.
    tls_key
        Instead of --tls: this client's key.
    wait
        How long a cluster may be without workers.
    performance_report
        Write Dask's performance report of the cluster.
    memory
        Peak memory of the whole local run, as 4GB. Default: what is available.
    quiet
        Show no progress.

    Examples
    --------
    >>> with connect(threads=2, memory="4GB") as engine:
    ...     engine.slots
    2
    """

def convert(
    source: Input | Sequence[Input],
    output: str | os.PathLike[str],
    *,
    samples: TableLike | None = None,
    sample_key: str | None = None,
    obs_columns: str | Sequence[str] | None = None,
    feature_columns: str | Sequence[str] | None = None,
    inner: bool = False,
    overwrite: bool = False,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
) -> Path:
    """Write one or more inputs as a zarr store that is chunked by rows, a block at a time.

    Parameters
    ----------
    source
        An h5ad, MuData, FCS or .rds file, a zarr store, the output of 10x, Xenium, CosMx or MERSCOPE, a table of
        cells, a folder of these, or a list of them.
    output
        The store, whose name ends in ``.zarr``. It appears once it is whole.
    samples
        A sample sheet, whose columns are added to `obs`.
    sample_key
        The cell column that names the sample; ``sample`` by default. When there are several inputs, those that
        lack it get their own name there.
    obs_columns, feature_columns
        Columns of a cell table, or FCS channels, that go to `obs`, or the only ones that go to `X`: names, or
        patterns with ``*``.
    inner
        Keep only the features that every input has.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.

    Examples
    --------
    >>> cells = pd.DataFrame({"biopsy": ["a", "a", "b", "b"], "area": [41.5, 38.2, 52.9, 47.1]})
    >>> sheet = pd.DataFrame({"biopsy": ["a", "b"], "disease": ["none", "IgAN"]})
    >>> open_atlas(convert(cells, "cells.zarr", samples=sheet, sample_key="biopsy")).source.columns
    ['biopsy', 'disease']
    """

def differential_abundance(
    counts: Any,
    samples: TableLike,
    design: str,
    *,
    client: ClientLike = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    sample_key: str | None = None,
    test: str = 'moderated',
) -> pd.DataFrame:
    """Test each state's abundance, with samples as the replicates.

    Parameters
    ----------
    counts
        Cells by sample (rows) and state (columns): a table with ids, or an array in the order of `samples`.
    samples
        Their covariates, matched by id.
    design
        A formula over those, as ``"~ donor + condition"``. It is never evaluated as code.

    Returns
    -------
    DataFrame
        A row for each `state`, with `log2_fc` and its 95% interval from `low` to `high`, `p` and `p_adj`, and the
        same relative to the typical state. A joint test of several levels has no fold change: ask for a `contrast`.
        With `condition_order`, each level and the trend follow the joint test, each under its own `term`.

    Other Parameters
    ----------------
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    sample_key
        The sheet's column of ids. Default: the first.
    test
        Only the default holds its level on real data. One of: moderated, lrt, qlf.

    Examples
    --------
    >>> counts = pd.DataFrame({"T": [90, 80, 85, 30, 20, 25], "B": [10, 20, 15, 70, 80, 75]})
    >>> samples = pd.DataFrame({"disease": ["no"] * 3 + ["yes"] * 3})
    >>> table = differential_abundance(counts, samples, "~ disease")
    >>> table.loc[table["log2_fc"] > 0, ["state", "term"]].values.tolist()
    [['B', 'disease: yes vs no']]
    """

def evaluate(
    datasets: Any,
    methods: str | Sequence[str] = ('multiview', 'pilot', 'pilot-gm-vae', 'pilot-gm', 'bures', 'qot', 'gloscope', 'phemd', 'pseudobulk', 'proportions', 'proportions-phate', 'clr'),
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    prior: float = 0.1,
    cost: str = 'cosine',
    transport: str = 'exact',
    regularization: float = 0.1,
    relaxation: float = 1.0,
    seed: int = 0,
    k: int | None = None,
    shrinkage: float | None = None,
    estimator: str = 'gmm',
    metric: str = 'l2',
    init: str = 'build',
    normalize: str | None = None,
    hvg: int | None = None,
    fit_cells: int | None = None,
    epochs: int = 50,
    batch_size: int = 512,
    patience: int = 3,
    learning_rate: float = 0.001,
    warm_start: bool = True,
    device: str = 'auto',
    trajectory: str = 'auto',
) -> Results:
    """Score each method on each dataset, sharing the stages that methods have in common.

    The options hold for all datasets, and `condition_key` is needed. With `subject_key`, no sample is scored by its
    own patient's others. What `adjust` names is taken out of the distances first.

    Parameters
    ----------
    datasets
        Atlases or count tables: one, a list, or a dict by name. One that needs options of its own is a dict with
        those and `atlas`; a ``.toml`` file holds such dicts as tables.

    Returns
    -------
    Results
        With the table `scores`, whose `mean_rank` runs over all scores, and, for several datasets, `ranks`.
        Where a method does not apply, `note` says why.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    prior
        Weight of the prior that smooths the proportions.
    cost
        Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.
    transport
        The transport problem of `pilot`. One of: exact, sinkhorn, unbalanced.
    regularization
        Entropy weight of the other two, as a share of the largest cost.
    relaxation
        Price of making or destroying mass in unbalanced, as a share of the largest cost.
    seed
        Seeds everything that is random.
    k
        Find K states, by PAM or the method's own mixture model. With no annotation, `multiview` finds 10.
    shrinkage
        Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of features. 0
        gives the paper's estimate.
    estimator
        The density estimate of `gloscope`. One of: gmm, knn.
    metric
        The dissimilarity between cells. One of: l1, l2, pearson, cosine, centered-cosine.
    init
        How the first medoids are chosen. One of: build, lab.
    normalize
        Cluster the genes, normalised so. One of: none, rawn, log1n, log1p.
    hvg
        Cluster the N most variable genes.
    fit_cells
        Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in `run` with
        -k, 10,000 without, and all in `pam`.
    epochs
        The most passes over the training cells.
    batch_size
        Cells in a training step; the paper has 32.
    patience
        Stop after N epochs without a better validation loss. 0 never stops early.
    learning_rate
        Adam's step size.
    warm_start
        Start the classifier from k-means; the paper starts at random.
    device
        Where it trains. One of: auto, cpu, cuda.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.

    Examples
    --------
    >>> keys = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "condition"}
    >>> evaluate("atlas.zarr", ["pilot", "clr"], **keys).tables["scores"]["method"].tolist()
    ['pilot', 'clr']
    """

def fit_gmvae(
    X: Any,
    k: int,
    seed: int = 0,
    *,
    fit_cells: int = 50000,
    client: ClientLike = None,
    epochs: int = 50,
    batch_size: int = 512,
    patience: int = 3,
    learning_rate: float = 0.001,
    warm_start: bool = True,
    device: str = 'auto',
) -> Gmvae:
    """Find `k` states with the Gaussian mixture variational autoencoder of PILOT-GM-VAE.

    Parameters
    ----------
    X
        Rows x features: NumPy, SciPy sparse, pydata sparse or Dask. Its scale does not matter.
    fit_cells
        Train on at most this many rows. All are assigned.

    Returns
    -------
    Gmvae
        With `labels`, `history`, `predict` and `save`.

    Other Parameters
    ----------------
    epochs
        The most passes over the training cells.
    batch_size
        Cells in a training step; the paper has 32.
    patience
        Stop after N epochs without a better validation loss. 0 never stops early.
    learning_rate
        Adam's step size.
    warm_start
        Start the classifier from k-means; the paper starts at random.
    device
        Where it trains. One of: auto, cpu, cuda.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> X[:50] += 10
    >>> sorted(np.bincount(fit_gmvae(X, 2, epochs=2).labels).tolist())
    [50, 150]
    """

def genes(
    results: ResultsLike,
    *,
    atlas: AtlasLike | None = None,
    client: ClientLike = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    state: str | Sequence[str] | None = (),
    gene_sets: str | Sequence[str] | None = (),
    level: str = 'sample',
    layer: str | None = None,
    scale: str | None = None,
) -> Results:
    """Find the genes behind the condition, the trajectory and the subgroups, with samples as the replicates.

    Each state is tested, and so are whole samples. Where the states were computed, the annotated types are too.

    Parameters
    ----------
    results
        Those of `run`. A folder is updated; a `Results` is left as it is.
    atlas
        The atlas, if it has moved or was in memory.

    Returns
    -------
    Results
        With the tables `differential_expression`, `gene_trends`, `gene_specificity`, `gene_modules`, `modules`
        and `enrichment`.

    Other Parameters
    ----------------
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    state
        Only this state. Repeatable. Default: all.
    gene_sets
        Gene sets to test for enrichment. Repeatable.
    level
        What the curves are fitted to. One of: sample, cell.
    layer
        Where the counts are: a layer, X or raw. Default: as in the run.
    scale
        What that matrix holds. Default: as in the run. One of: counts, linear, log, log2, as-is.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> "differential_expression" in genes(results, state="type_1").tables
    True
    """

def inspect_atlas(
    atlas: AtlasLike,
    *,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
) -> Inspection:
    """Describe an atlas, and guess how to run it. An option that is given replaces its guess.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.

    Examples
    --------
    >>> found = inspect_atlas("atlas.zarr")
    >>> found.options["sample_key"], found.options["cell_type_key"]
    ('sample', 'cell_type')
    """

def open_atlas(
    source: AtlasLike,
    *,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
) -> Atlas:
    """Open an atlas without reading its matrices.

    Parameters
    ----------
    source
        An AnnData, a DataFrame of cells, or the path of anything that `convert` reads. An h5ad file or a zarr
        store may be a URL.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.

    Examples
    --------
    >>> atlas = open_atlas("atlas.zarr", sample_key="sample")
    >>> atlas.embedding()
    'obsm/X_pca'
    """

def predict(
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    target: str | None = None,
    time_key: str | None = None,
    event_key: str | None = None,
    folds: int = 5,
    repeats: int | None = None,
    hold_out: str | None = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    method: str = 'multiview',
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    prior: float = 0.1,
    cost: str = 'cosine',
    transport: str = 'exact',
    regularization: float = 0.1,
    relaxation: float = 1.0,
    seed: int = 0,
    k: int | None = None,
    shrinkage: float | None = None,
    estimator: str = 'gmm',
    metric: str = 'l2',
    init: str = 'build',
    normalize: str | None = None,
    hvg: int | None = None,
    fit_cells: int | None = None,
    epochs: int = 50,
    batch_size: int = 512,
    patience: int = 3,
    learning_rate: float = 0.001,
    warm_start: bool = True,
    device: str = 'auto',
    trajectory: str = 'auto',
    root: str | None = None,
    n_subgroups: int | None = None,
    remove: str | None = None,
    permutations: int = 999,
    bootstrap: int | None = None,
) -> Results:
    """Do all that `run` does, and measure how well the cells predict patients whom the model has not seen.

    Give `target`, or `time_key` and `event_key`. The target is also the condition, unless another is named. With
    `adjust`, the results say how much the cells add to those covariates. `project` then predicts new samples.

    Returns
    -------
    Results
        Those of `run`, with the tables `prediction`, `predictions` and `importance`.

    Other Parameters
    ----------------
    target
        The class or number to predict.
    time_key
        To predict survival: the time to the event, or to the last follow-up.
    event_key
        1 where the event happened, 0 where the patient was censored.
    folds
        The patients are held out in this many folds.
    repeats
        Deal the folds N times. Default: 10, and fewer above 100 patients.
    hold_out
        Instead, hold out each level of this column in turn: a site or a study.
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    method
        How samples are compared. One of: multiview, pilot, pilot-gm-vae, pilot-gm, bures, qot, gloscope, phemd,
        pseudobulk, proportions, proportions-phate, clr.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    prior
        Weight of the prior that smooths the proportions.
    cost
        Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.
    transport
        The transport problem of `pilot`. One of: exact, sinkhorn, unbalanced.
    regularization
        Entropy weight of the other two, as a share of the largest cost.
    relaxation
        Price of making or destroying mass in unbalanced, as a share of the largest cost.
    seed
        Seeds everything that is random.
    k
        Find K states, by PAM or the method's own mixture model. With no annotation, `multiview` finds 10.
    shrinkage
        Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of features. 0
        gives the paper's estimate.
    estimator
        The density estimate of `gloscope`. One of: gmm, knn.
    metric
        The dissimilarity between cells. One of: l1, l2, pearson, cosine, centered-cosine.
    init
        How the first medoids are chosen. One of: build, lab.
    normalize
        Cluster the genes, normalised so. One of: none, rawn, log1n, log1p.
    hvg
        Cluster the N most variable genes.
    fit_cells
        Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in `run` with
        -k, 10,000 without, and all in `pam`.
    epochs
        The most passes over the training cells.
    batch_size
        Cells in a training step; the paper has 32.
    patience
        Stop after N epochs without a better validation loss. 0 never stops early.
    learning_rate
        Adam's step size.
    warm_start
        Start the classifier from k-means; the paper starts at random.
    device
        Where it trains. One of: auto, cpu, cuda.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.
    root
        Start the trajectory at the end nearest this sample.
    n_subgroups
        Default: as many as gaps part, which may be one.
    remove
        Remove this technical covariate from the distances first.
    permutations
        The most permutations for a p-value.
    bootstrap
        Resamples for the pseudotime intervals. Default: 100 where that is cheap.

    Examples
    --------
    >>> results = predict("atlas.zarr", target="condition", sample_key="sample", cell_type_key="cell_type")
    >>> results.tables["prediction"]["metric"].tolist()
    ['auc', 'balanced_accuracy']
    """

def project(
    cohort: ResultsLike,
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    samples: TableLike | None = None,
) -> Results:
    """Place new samples on a finished cohort, whose states, cost, prior and trajectory stay as they are.

    Parameters
    ----------
    cohort
        The results of `run` or `predict`. Its atlas is not needed.
    atlas
        The new samples. A stored embedding must be the cohort's own, not one computed separately. `sample_key` and
        `cell_type_key` default to the cohort's, and its choice of cells within samples holds here too.

    Returns
    -------
    Results
        `samples.obs` has `pseudotime`, `subgroup`, `nearest_sample` and `outlier`, which says that a sample lies
        outside the cohort. The tables `cohort_distances` and `nearest_samples` have the distances. After
        `predict` there is `predictions` too, and `prediction` if the new samples' labels are known.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    samples
        Their covariates. With the target among them, the predictions are scored.

    Examples
    --------
    >>> cohort = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", exclude="sample=sample_1")
    >>> project(cohort, "atlas.zarr", subset="sample=sample_1").samples.obs_names.tolist()
    ['sample_1']
    """

def run(
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    method: str = 'multiview',
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    prior: float = 0.1,
    cost: str = 'cosine',
    transport: str = 'exact',
    regularization: float = 0.1,
    relaxation: float = 1.0,
    seed: int = 0,
    k: int | None = None,
    shrinkage: float | None = None,
    estimator: str = 'gmm',
    metric: str = 'l2',
    init: str = 'build',
    normalize: str | None = None,
    hvg: int | None = None,
    fit_cells: int | None = None,
    epochs: int = 50,
    batch_size: int = 512,
    patience: int = 3,
    learning_rate: float = 0.001,
    warm_start: bool = True,
    device: str = 'auto',
    trajectory: str = 'auto',
    root: str | None = None,
    n_subgroups: int | None = None,
    remove: str | None = None,
    permutations: int = 999,
    bootstrap: int | None = None,
) -> Results:
    """Compare the samples of an atlas: distances, subgroups, a trajectory, and what goes with them.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes; or a table of counts by sample and state.
    output
        A folder for the results and the report. Giving the same one again resumes from its finished stages.
    overwrite
        Replace the results of another analysis in `output`.
    client
        A `distributed.Client`, or what `connect` gives. Default: the current client, else local threads.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    method
        How samples are compared. One of: multiview, pilot, pilot-gm-vae, pilot-gm, bures, qot, gloscope, phemd,
        pseudobulk, proportions, proportions-phate, clr.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    prior
        Weight of the prior that smooths the proportions.
    cost
        Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.
    transport
        The transport problem of `pilot`. One of: exact, sinkhorn, unbalanced.
    regularization
        Entropy weight of the other two, as a share of the largest cost.
    relaxation
        Price of making or destroying mass in unbalanced, as a share of the largest cost.
    seed
        Seeds everything that is random.
    k
        Find K states, by PAM or the method's own mixture model. With no annotation, `multiview` finds 10.
    shrinkage
        Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of features. 0
        gives the paper's estimate.
    estimator
        The density estimate of `gloscope`. One of: gmm, knn.
    metric
        The dissimilarity between cells. One of: l1, l2, pearson, cosine, centered-cosine.
    init
        How the first medoids are chosen. One of: build, lab.
    normalize
        Cluster the genes, normalised so. One of: none, rawn, log1n, log1p.
    hvg
        Cluster the N most variable genes.
    fit_cells
        Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in `run` with
        -k, 10,000 without, and all in `pam`.
    epochs
        The most passes over the training cells.
    batch_size
        Cells in a training step; the paper has 32.
    patience
        Stop after N epochs without a better validation loss. 0 never stops early.
    learning_rate
        Adam's step size.
    warm_start
        Start the classifier from k-means; the paper starts at random.
    device
        Where it trains. One of: auto, cpu, cuda.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.
    root
        Start the trajectory at the end nearest this sample.
    n_subgroups
        Default: as many as gaps part, which may be one.
    remove
        Remove this technical covariate from the distances first.
    permutations
        The most permutations for a p-value.
    bootstrap
        Resamples for the pseudotime intervals. Default: 100 where that is cheap.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> bool(results.samples.obs["pseudotime"].between(0, 1).all())
    True
    """

def sample_distances(
    atlas: AtlasLike,
    method: str = 'multiview',
    *,
    client: ClientLike = None,
    modality: str | None = None,
    cofactor: float | None = None,
    compensation: bool = True,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    embedding: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = (),
    spatial: str | None = None,
    image_key: str | None = None,
    integrate: str | Sequence[str] | None = (),
    subset: str | Sequence[str] | Mapping[str, Any] | None = (),
    exclude: str | Sequence[str] | Mapping[str, Any] | None = (),
    min_cells: int = 0,
    split_by: str | None = None,
    chunk_size: int | None = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    prior: float = 0.1,
    cost: str = 'cosine',
    transport: str = 'exact',
    regularization: float = 0.1,
    relaxation: float = 1.0,
    seed: int = 0,
    k: int | None = None,
    shrinkage: float | None = None,
    estimator: str = 'gmm',
    metric: str = 'l2',
    init: str = 'build',
    normalize: str | None = None,
    hvg: int | None = None,
    fit_cells: int | None = None,
    epochs: int = 50,
    batch_size: int = 512,
    patience: int = 3,
    learning_rate: float = 0.001,
    warm_start: bool = True,
    device: str = 'auto',
    trajectory: str = 'auto',
    root: str | None = None,
    n_subgroups: int | None = None,
    remove: str | None = None,
    permutations: int = 999,
    bootstrap: int | None = None,
) -> pd.DataFrame:
    """The distances between all samples of an atlas, indexed by sample id. Takes the options of `run`.

    Other Parameters
    ----------------
    modality
        The modality of a MuData file, the feature type of a 10x file, or the assay of an R object.
    cofactor
        FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.
    compensation
        FCS files: apply each file's own spillover matrix.
    sample_key
        The cell column that names the sample.
    cell_type_key
        The cell column of annotated states.
    embedding
        An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow X, else a
        PCA computed here.
    layer
        Where the counts are: a layer, X or raw. Default: the first that holds counts.
    scale
        What the expression matrix holds, if the stated guess is wrong. One of: counts, linear, log, log2, as-is.
    features
        The markers or genes that make the embedding; the others are still tested.
    spatial
        The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables.
    image_key
        The image, when a sample has several. Cells of different images are never neighbours.
    integrate
        Integrate the embedding over these cell columns, by Harmony.
    subset
        Keep only these levels. Repeatable.
    exclude
        Leave out these levels. Repeatable.
    min_cells
        Drop samples with fewer cells. By default they are only flagged.
    split_by
        Split each sample by this cell column; its parts share a subject.
    chunk_size
        Cells in a task. Changes no result.
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    prior
        Weight of the prior that smooths the proportions.
    cost
        Cost between states: cosine, euclidean, manhattan, chebyshev, correlation, uniform, or a CSV file.
    transport
        The transport problem of `pilot`. One of: exact, sinkhorn, unbalanced.
    regularization
        Entropy weight of the other two, as a share of the largest cost.
    relaxation
        Price of making or destroying mass in unbalanced, as a share of the largest cost.
    seed
        Seeds everything that is random.
    k
        Find K states, by PAM or the method's own mixture model. With no annotation, `multiview` finds 10.
    shrinkage
        Mixture methods: the pooled state counts as this many cells of each sample. Default: the number of features. 0
        gives the paper's estimate.
    estimator
        The density estimate of `gloscope`. One of: gmm, knn.
    metric
        The dissimilarity between cells. One of: l1, l2, pearson, cosine, centered-cosine.
    init
        How the first medoids are chosen. One of: build, lab.
    normalize
        Cluster the genes, normalised so. One of: none, rawn, log1n, log1p.
    hvg
        Cluster the N most variable genes.
    fit_cells
        Learn the states on N cells drawn evenly from the samples, and assign the rest. Default: 50,000 in `run` with
        -k, 10,000 without, and all in `pam`.
    epochs
        The most passes over the training cells.
    batch_size
        Cells in a training step; the paper has 32.
    patience
        Stop after N epochs without a better validation loss. 0 never stops early.
    learning_rate
        Adam's step size.
    warm_start
        Start the classifier from k-means; the paper starts at random.
    device
        Where it trains. One of: auto, cpu, cuda.
    trajectory
        The PILOT paper's tree, or a straight line; auto takes the tree where it is stable. One of: auto, tree, line.
    root
        Start the trajectory at the end nearest this sample.
    n_subgroups
        Default: as many as gaps part, which may be one.
    remove
        Remove this technical covariate from the distances first.
    permutations
        The most permutations for a p-value.
    bootstrap
        Resamples for the pseudotime intervals. Default: 100 where that is cheap.

    Examples
    --------
    >>> matrix = sample_distances("atlas.zarr", "pilot", sample_key="sample", cell_type_key="cell_type")
    >>> float(matrix.loc["sample_1", "sample_1"])
    0.0
    """

def simulate(
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    client: ClientLike = None,
    seed: int = 0,
    cells: int = 100000,
    samples: int = 60,
    states: int = 10,
    genes: int = 500,
    dimensions: int = 50,
    depth: int = 300,
    effect: float = 1.0,
    gene_effect: float | None = None,
    batch_effect: float = 0.3,
    samples_per_subject: int = 1,
    yield_ratio: float = 1.0,
    shuffle: bool = False,
) -> Path:
    """Write a simulated atlas, streaming it block by block.

    A disease gradient, which splits into two subtypes, moves some states and some genes. Everything also varies
    from patient to patient. ``obs`` has `sample`, `cell_type`, `condition`, `subject`, `batch`, `age`, `time`
    and `event`; ``uns`` has the planted truth.

    Other Parameters
    ----------------
    seed
        Seeds everything that is random.
    cells
        Cells in all.
    samples
        Samples.
    states
        Cell types.
    genes
        Genes. 0 writes no X.
    dimensions
        Width of the embedding, X_pca.
    depth
        Mean molecules in a cell.
    effect
        Strength of everything that the disease does. 0 is a null.
    gene_effect
        The same for the genes alone. Default: --effect.
    batch_effect
        Strength of the batch effect.
    samples_per_subject
        Repeated samples from each patient.
    yield_ratio
        Cells in a diseased sample over those in a healthy one.
    shuffle
        Put the cells in random order rather than by sample.

    Examples
    --------
    >>> simulate("small.zarr", cells=500, samples=10, genes=0, seed=1).name
    'small.zarr'
    """

def subpopulations(
    results: ResultsLike,
    *,
    atlas: AtlasLike | None = None,
    client: ClientLike = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    condition_key: str | None = None,
    control: str | float | None = None,
    condition_order: str | Sequence[str] | None = (),
    design: str | None = None,
    term: str | None = None,
    contrast: str | Sequence[str] | None = (),
    landmarks: int | None = None,
) -> Results:
    """Outline the cells that become more or less common, however they are annotated, with patients as the replicates.

    Parameters
    ----------
    results
        Those of `run`, whose study is inherited. A folder is updated; a `Results` is left as it is.
    atlas
        The atlas, if it has moved or was in memory.

    Returns
    -------
    Results
        With the tables `subpopulations`, `subpopulation_shares` and `subpopulation_markers`, and each cell's in
        ``cells.obs["subpopulation"]``.

    Other Parameters
    ----------------
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    condition_key
        What to compare: levels, or a number such as age.
    control
        The level that the others are compared with, and where the trajectory starts.
    condition_order
        The condition's levels by severity; the first is the control. Adds a test for trend.
    design
        What the tests fit, as '~ batch + group * time + (1|patient)'. Default: the condition.
    term
        The design's term to test, all its levels jointly. Default: the last.
    contrast
        Compare two levels instead.
    landmarks
        More landmarks outline finer regions. Default: one for 25 cells, up to 600.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> "subpopulation" in subpopulations(results).cells.obs
    True
    """

def survival(
    results: ResultsLike,
    *,
    atlas: AtlasLike | None = None,
    client: ClientLike = None,
    samples: TableLike | None = None,
    subject_key: str | None = None,
    adjust: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = (),
    categorical: str | Sequence[str] | None = (),
    seed: int = 0,
    time_key: str | None = None,
    event_key: str | None = None,
    gene: str | Sequence[str] | None = (),
    state: str | Sequence[str] | None = (),
    cohort: TableLike | None = None,
) -> Results:
    """Kaplan-Meier curves, log-rank tests and Cox likelihood ratios, with patients as the units.

    The predictors are pseudotime, subgroup, the condition, the samples' mean features, and any `gene` or `state`.

    Parameters
    ----------
    results
        Those of `run`. A folder is updated; a `Results` is left as it is.
    atlas
        For `gene`: the atlas, if it has moved or was in memory.

    Other Parameters
    ----------------
    samples
        Sample covariates (CSV, TSV, xlsx), joined on the --sample-key column, else the first.
    subject_key
        The patient, when one gives several samples.
    adjust
        Covariates that the tests adjust for. After a run they replace the run's; '' means none.
    numeric
        Read these sample columns as numbers, if the stated guess is wrong.
    categorical
        Read these sample columns as levels.
    seed
        Seeds everything that is random.
    time_key
        The time to the event, or to the last follow-up.
    event_key
        1 where the event happened, 0 where the patient was censored.
    gene
        Also split at this gene's median. Repeatable.
    state
        Also split at this state's median share. Repeatable.
    cohort
        Test the genes in this outside cohort instead: a row for each patient, with time, event and genes.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type")
    >>> table = survival(results, time_key="time", event_key="event").tables["survival"]
    >>> "pseudotime" in set(table["predictor"])
    True
    """
