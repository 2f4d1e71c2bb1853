"""Recognising the files that Xenium, CosMx and MERSCOPE write for one section of tissue."""

from dataclasses import dataclass
from pathlib import Path

from pilot_dask.errors import InputError

CSV = (".csv", ".csv.gz")


@dataclass(frozen=True)
class Platform:
    """Its file of counts ends in one of `counts`, and the table of cells beside it in one of `cells`.

    The columns `ids` name a cell in both; without them, the first column does.
    """

    name: str
    counts: tuple[str, ...]
    cells: tuple[str, ...]
    ids: tuple[str, ...]


XENIUM = Platform(
    "Xenium",
    ("cell_feature_matrix.h5", "cell_feature_matrix/matrix.mtx.gz"),
    ("cells.parquet", "cells.csv.gz", "cells.csv"),
    ("cell_id",),
)
COSMX = Platform(
    "CosMx",
    tuple(f"exprMat_file{ending}" for ending in CSV),
    tuple(f"metadata_file{ending}" for ending in CSV),
    ("fov", "cell_ID"),
)
MERSCOPE = Platform(
    "MERSCOPE", tuple(f"cell_by_gene{ending}" for ending in CSV), tuple(f"cell_metadata{ending}" for ending in CSV), ()
)
PLATFORMS = (XENIUM, COSMX, MERSCOPE)
COUNTS_ENDINGS = tuple(ending for platform in PLATFORMS for ending in platform.counts)


@dataclass(frozen=True)
class Section:
    """The two files of one tissue section. Archives put its name before theirs, as a `prefix`."""

    platform: Platform
    counts: Path
    cells: Path
    prefix: str


def sections_in(folder: Path, strict: bool) -> list[Section]:
    """If `strict`, counts without their table of cells are refused."""
    names = sorted(child.name for child in folder.iterdir() if not child.name.startswith("."))
    found: dict[str, Section] = {}
    for platform in PLATFORMS:
        for ending in platform.counts:
            top = ending.partition("/")[0]
            for prefix in (name.removesuffix(top) for name in names if name.endswith(top)):
                counts = folder / f"{prefix}{ending}"
                tables = [prefix + each for each in platform.cells if prefix + each in names]
                if tables and counts.is_file():
                    found.setdefault(prefix, Section(platform, counts, folder / tables[0], prefix))
                # Without its table of cells, a Xenium matrix is still a 10x file.
                elif strict and platform is not XENIUM:
                    raise InputError(f"The {platform.name} file {counts} needs {prefix}{platform.cells[0]} beside it.")
    return list(found.values())
