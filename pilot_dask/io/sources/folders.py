"""Which inputs a folder holds, and what each one's sample is called."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from pilot_dask.errors import InputError, listing
from pilot_dask.io.record import CELLS, MANIFEST, SAMPLES, TABLES
from pilot_dask.io.sources.sections import COUNTS_ENDINGS, Section, sections_in
from pilot_dask.io.sources.store import ZARR_MARKS
from pilot_dask.io.tables.grid import PARQUET, TABLE_SUFFIXES
from pilot_dask.io.tables.ids import FCS_SUFFIXES
from pilot_dask.schema import PRODUCT

CELL_TABLES = (*TABLE_SUFFIXES, *PARQUET)
MATRIX_MARKET = (".mtx", ".mtx.gz")
ATLASES = (".h5ad", ".h5mu", ".h5", ".zarr", ".zarr.zip", *MATRIX_MARKET)
RDS = (".rds",)
# What Cell Ranger calls its files and folders says nothing about the sample.
STOCK_NAME = re.compile(
    r"^(outs|count)$|[-_.]?((^sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5|_mex)?|matrix)$"
)
UNFILTERED = re.compile(r"raw_(feature|gene|probe|peak)_bc_matri")
# What Cell Ranger leaves beside its counts of genes.
BY_PRODUCT = re.compile(r"molecule_info|^analysis$|^atac_|_(peak|tf)_bc_matri")
# How FACSDiva names its single-stained tubes.
CONTROL_TUBE = re.compile(r"Compensation Controls_")
MAX_DEPTH = 5


@dataclass(frozen=True)
class Found:
    """One input. A `section` of tissue is read from two files, of which `path` holds the counts."""

    name: str
    path: Path
    section: Section | None = None


def inputs_at(path: Path, skipped: Sequence[Path], notes: list[str]) -> list[Found]:
    """The file or store at `path`, or the inputs of one kind in that folder, but for the `skipped`."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not is_folder(path):
        return [_single(path)]

    def search(suffixes: tuple[str, ...], depth: int = MAX_DEPTH) -> list[Found]:
        found = _search(path, lambda file: file.name.lower().endswith(suffixes), depth)
        return [each for each in found if not any(map(each.path.samefile, skipped))]

    atlases = search(ATLASES)
    converted = [each for each in atlases if _is_converted(each.path)]
    originals = [each for each in atlases if each not in converted] or _without_controls(search(FCS_SUFFIXES), notes)
    originals = originals or search(RDS)
    if originals and converted:
        names = listing(each.path.name for each in converted)
        notes.append(f"Left out {names} in {path.name}, written by {PRODUCT}, so that no cell counts twice.")
    # Tables count only where there is nothing else, since every pipeline leaves some beside its matrices.
    if found := originals or converted or search(CELL_TABLES, depth=1):
        return found
    raise InputError(f"{path} is no zarr store, and holds no h5ad, 10x, FCS, .rds, imaging or table files.")


def tables_in(folder: Path, skipped: Sequence[Path]) -> list[Path]:
    tables = [child for child in _children(folder) if child.name.lower().endswith(TABLE_SUFFIXES)]
    return [table for table in tables if table.is_file() and not any(map(table.samefile, skipped))]


def is_folder(path: Path) -> bool:
    """A folder to search, rather than a zarr store."""
    is_store = path.suffix.lower() == ".zarr" or any((path / mark).exists() for mark in ZARR_MARKS)
    return path.is_dir() and not is_store


def name_of(path: Path) -> str:
    for part in (path, *path.parents):
        is_genome = part.is_dir() and "gene_bc_matrices" in part.parent.name
        if not is_genome and (name := STOCK_NAME.sub("", stem(part.name))):
            return name
    return path.name


def stem(name: str) -> str:
    suffixes = [each for each in (*ATLASES, *CELL_TABLES, *FCS_SUFFIXES, *RDS) if name.lower().endswith(each)]
    return name[: len(name) - max(map(len, suffixes), default=0)]


def _single(path: Path) -> Found:
    """A file or store that was named. Only a section's counts need a look at the folder, which may be large."""
    beside = _sections(path.parent, strict=False) if path.name.endswith(COUNTS_ENDINGS) else []
    return next((each for each in beside if each.path == path), Found(name_of(path), path))


def _search(folder: Path, is_wanted: Callable[[Path], bool], depth: int) -> list[Found]:
    for name in ("outs", "per_sample_outs"):
        if (folder / name).is_dir():
            return _search(folder / name, is_wanted, depth)
    # An instrument's folder also holds stores of images and transcripts, and copies of the counts.
    if sections := _sections(folder):
        return sections
    found: list[Found] = []
    for child in _children(folder):
        if not is_folder(child):
            if is_wanted(child):
                found.append(Found(name_of(child), child))
        elif depth:
            inner = _search(child, is_wanted, depth - 1)
            is_named_by_folder = len(inner) == 1 and not inner[0].path.name.lower().endswith(FCS_SUFFIXES)
            found += [Found(name_of(child), inner[0].path, inner[0].section)] if is_named_by_folder else inner
    return found


def _children(folder: Path) -> list[Path]:
    """Without hidden files, our own results, by-products, and the lesser of two copies of a matrix."""
    children = natsorted((child for child in folder.iterdir() if child.name[0] not in ".~"), key=str)
    names = {child.name for child in children}
    filtered = {_sample_before("filtered_", name) for name in names if "filtered_" in name}
    results = _result_names(folder)

    def is_input(name: str) -> bool:
        is_twin = any(name + ending in names for ending in (".h5", "_h5.h5", ".gz"))
        is_by_product = "molecule_info" in name or (bool(filtered) and BY_PRODUCT.search(name))
        is_lesser = UNFILTERED.search(name) and _sample_before("raw_", name) in filtered
        return not (is_twin or is_by_product or is_lesser or name in results)

    return [child for child in children if is_input(child.name)]


def _sample_before(word: str, name: str) -> str:
    """What a file's name says of its sample. Cell Ranger's own `sample_` says nothing."""
    return name.rpartition(word)[0].removesuffix("sample_")


def _sections(folder: Path, strict: bool = True) -> list[Found]:
    sections = sections_in(folder, strict)
    if len(sections) == 1:
        return [Found(name_of(folder), sections[0].counts, sections[0])]
    return [Found(each.prefix.strip("-_. ") or name_of(folder), each.counts, each) for each in sections]


def _without_controls(files: list[Found], notes: list[str]) -> list[Found]:
    samples = [each for each in files if not CONTROL_TUBE.match(each.name)]
    if len(samples) < len(files):
        notes.append(f"Left out {len(files) - len(samples):,} files named 'Compensation Controls'.")
    return samples


def _result_names(folder: Path) -> set[str]:
    """What a command of ours has written into this folder."""
    manifest = _json(folder / MANIFEST)
    if manifest.get("product") != PRODUCT:
        return set()
    listed = {str(name).partition("/")[0] for name in manifest.get("files", ())}
    return {SAMPLES, CELLS, TABLES, *listed}


def _is_converted(path: Path) -> bool:
    return PRODUCT in _json(path / ".zattrs") or PRODUCT in _json(path / "zarr.json").get("attributes", ())


def _json(path: Path) -> dict:
    with suppress(OSError, ValueError):
        content = json.loads(path.read_text(encoding="utf-8"))
        if isinstance(content, dict):
            return content
    return {}
