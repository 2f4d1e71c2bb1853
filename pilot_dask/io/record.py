"""How results were made: the typed form of `manifest.json`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pilot_dask import __version__, schema
from pilot_dask.credentials import redacted
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts
from pilot_dask.io.lending import frozen
from pilot_dask.io.migration import upgraded
from pilot_dask.io.plain import from_plain, to_plain
from pilot_dask.schema import PRODUCT
from pilot_dask.study import Study

MANIFEST = "manifest.json"
SAMPLES = "samples.zarr"
CELLS = "cells.zarr"
MODEL = "model.npz"
REPORT = "report.html"
TABLES = "tables"
# A table with one of these columns holds tests.
P_VALUES = {"p", "p_after"}


@dataclass(frozen=True)
class Input:
    """What was analysed. `identity` has whatever else tells two analyses of it apart, such as the method.

    `labels` has a digest of each cell column that the analysis rests on.
    """

    location: str | None = None
    fingerprint: str | None = None
    identity: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class StageRecord:
    """`seconds` is what the stage took when it was computed, even if it was reused since."""

    status: Literal["done", "reused"]
    seconds: float
    key: str = ""


@dataclass(frozen=True)
class AdditionRecord:
    """A later command's tables, and the study and parameters with which it made them."""

    tables: tuple[str, ...]
    parameters: Mapping[str, Any]
    study: Study
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """`study` and `parameters` are those of every table but the ones under `additions`.

    `key` is the digest of all that shaped the results. The last three fields are the `files` in their folder that
    are ours, their `checksums` as we wrote them, and the kind of each column of the `tables`.
    """

    command: str
    input: Input = Input()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    study: Study = field(default_factory=Study)
    facts: Facts = field(default_factory=Facts)
    title: str = ""
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    additions: Mapping[str, AdditionRecord] = field(default_factory=dict)
    stages: Mapping[str, StageRecord] = field(default_factory=dict)
    version: str = __version__
    libraries: Mapping[str, str] = field(default_factory=dict)
    key: str = ""
    status: Literal["running", "publishing", "complete"] = "running"
    files: tuple[str, ...] = ()
    checksums: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("parameters", "additions", "stages", "libraries", "checksums", "tables"):
            object.__setattr__(self, name, frozen(getattr(self, name)))

    def study_of(self, table: str) -> Study:
        for addition in self.additions.values():
            if table in addition.tables:
                return addition.study
        return self.study

    def to_json(self) -> str:
        """Strict JSON: NaN becomes null, and URLs lose their credentials."""
        manifest = {"product": PRODUCT, "format_version": schema.RESULTS_FORMAT, **to_plain(self)}
        tests = [name for name, columns in self.tables.items() if P_VALUES & set(columns)]
        manifest["studies"] = {name: _roles_given(self.study_of(name)) for name in tests}
        strict = json.loads(json.dumps(manifest), parse_constant=lambda _: None)
        return redacted(json.dumps(strict, indent=1, ensure_ascii=False))

    def as_stored(self) -> Self:
        """The record as it reads back, so that results in memory and from their folder are the same."""
        return from_plain(type(self), json.loads(self.to_json()))


def table_file(table: str) -> str:
    """As `Record.files` names it."""
    return f"{TABLES}/{table}.csv"


def read_record(folder: Path) -> Record | None:
    """None when the folder holds no results of ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    if not isinstance(manifest, dict) or manifest.get("product") != PRODUCT:
        return None
    if manifest["format_version"] > schema.RESULTS_FORMAT:
        raise InputError(
            f"The results in {folder} have format version {manifest['format_version']}, and this "
            f"{PRODUCT} reads up to {schema.RESULTS_FORMAT}. Upgrade it."
        )
    if any(_leaves_folder(Path(name)) for name in manifest["files"]):
        raise InputError(f"{folder / MANIFEST} is damaged: it lists files outside its folder.")
    return from_plain(Record, upgraded(manifest))


def _roles_given(study: Study) -> dict[str, Any]:
    return {name: value for name, value in to_plain(study).items() if value and name != "guessed"}


def _leaves_folder(name: Path) -> bool:
    return name.is_absolute() or not name.parts or ".." in name.parts
