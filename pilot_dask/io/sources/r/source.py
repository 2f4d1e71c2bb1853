"""An .rds file as an atlas, held in memory."""

from functools import cached_property
from pathlib import Path

from anndata import AnnData

from pilot_dask.errors import InputError
from pilot_dask.io import vocabulary as words
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import Scale
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.memory import MemorySource
from pilot_dask.io.sources.r.experiment import read_experiment
from pilot_dask.io.sources.r.objects import Value, read_rds
from pilot_dask.io.sources.r.seurat import read_seurat

# What Bioconductor's usual assays hold.
SCALES: dict[str, Scale] = {"logcounts": "log2", "exprs": "as-is", "cpm": "linear", "tpm": "linear"}


class RdsSource(MemorySource):
    def __init__(self, path: Path, modality: str | None) -> None:
        stored = read_rds(path)
        notes: list[str] = []
        try:
            adata = _as_anndata(stored, modality, notes)
        except InputError as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(
                f"The parts of the {stored.kind} object in {path} do not fit together ({error})."
            ) from None
        axes = words.position_columns(adata.obs.select_dtypes("number"))
        if axes and "spatial" not in adata.obsm:
            adata.obsm["spatial"] = adata.obs[list(axes)].to_numpy(float)

        super().__init__(adata, str(path.resolve()))
        self.notes = notes
        self._modality = modality
        assays = {"X": adata.uns.get("assay")} | {f"layers/{name}": name for name in adata.layers if name}
        self.scales = {matrix: SCALES[name] for matrix, name in assays.items() if name in SCALES}

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(str(self.location)).content

    def version(self, matrix: str) -> str:
        return digest([fingerprint_of(str(self.location)).version, self._modality])


def _as_anndata(stored: Value, modality: str | None, notes: list[str]) -> AnnData:
    """Told by the slots, since packages derive classes of their own from these two."""
    if stored["assays"] and stored["meta.data"]:
        return read_seurat(stored, modality, notes)
    if stored["colData"] and stored["elementMetadata"]:
        return read_experiment(stored, modality, notes)
    if stored.kind == "seurat":
        raise InputError("it is from Seurat 2. In R, save UpdateSeuratObject(x) with saveRDS().")
    if stored.kind == "list":
        raise InputError("it holds a list. In R, merge its objects, or save each in a file of its own in one folder.")
    raise InputError(f"it holds a {stored.kind}, not a Seurat object or a SingleCellExperiment.")
