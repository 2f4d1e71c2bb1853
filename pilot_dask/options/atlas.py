"""The options that say how an atlas is read."""

from dataclasses import dataclass

from pilot_dask.options.base import Options, option

MAX_SAMPLES = 20_000
MAX_STATES = 1_000
SCALES = ("counts", "linear", "log", "log2", "as-is")
FILTERS = "str | Sequence[str] | Mapping[str, Any] | None"


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """The file"""

    modality: str | None = option(
        None, "NAME", "The modality of a MuData file, the feature type of a 10x file, or the assay of an R object."
    )
    cofactor: float | None = option(
        None, "N", "FCS files: values become arcsinh(x / N). Default: 5 for mass cytometry, 150 for flow.", least=1e-6
    )
    compensation: bool = option(True, "", "FCS files: apply each file's own spillover matrix.")


@dataclass(frozen=True, kw_only=True)
class AtlasOptions(FileOptions):
    """The atlas"""

    sample_key: str | None = option(None, "COL", "The cell column that names the sample.")
    cell_type_key: str | None = option(None, "COL", "The cell column of annotated states.")
    embedding: str | None = option(
        None,
        "NAME",
        "An obsm key, X, or cell columns as A,B,C. Default: an integrated embedding, else X_pca, else a narrow "
        "X, else a PCA computed here.",
    )
    layer: str | None = option(
        None, "NAME", "Where the counts are: a layer, X or raw. Default: the first that holds counts."
    )
    scale: str | None = option(
        None, "KIND", "What the expression matrix holds, if the stated guess is wrong.", choices=SCALES
    )
    features: tuple[str, ...] = option(
        (), "A,B*", "The markers or genes that make the embedding; the others are still tested."
    )
    spatial: str | None = option(
        None, "KEY", "The cells' positions: an obsm key, or two cell columns as X,Y. Adds the spatial view and tables."
    )
    image_key: str | None = option(
        None, "COL", "The image, when a sample has several. Cells of different images are never neighbours."
    )
    integrate: tuple[str, ...] = option((), "A,B", "Integrate the embedding over these cell columns, by Harmony.")
    subset: tuple[str, ...] = option(
        (), "COL=A,B", "Keep only these levels. Repeatable.", repeatable=True, accepts=FILTERS
    )
    exclude: tuple[str, ...] = option(
        (), "COL=A,B", "Leave out these levels. Repeatable.", repeatable=True, accepts=FILTERS
    )
    min_cells: int = option(0, "N", "Drop samples with fewer cells. By default they are only flagged.", least=0)
    split_by: str | None = option(None, "COL", "Split each sample by this cell column; its parts share a subject.")
    chunk_size: int | None = option(None, "ROWS", "Cells in a task. Changes no result.", least=1)
