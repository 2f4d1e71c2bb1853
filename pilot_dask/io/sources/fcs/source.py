"""FCS files as an atlas: each file is a sample, and X holds the markers that all of them have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.engine import Blocks, Step
from pilot_dask.engine.blocks import regular_offsets, rows_per_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary as words
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import CELLS_PER_PEEK, EVERY, MatrixInfo, Source
from pilot_dask.io.sources.fcs.file import FcsFile, open_fcs
from pilot_dask.io.sources.fcs.panel import LABEL, MARKER, Role, roles_of
from pilot_dask.io.sources.fcs.sheet import sheet_among
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.streaming import Streamer
from pilot_dask.labels import as_labels
from pilot_dask.schema import SAMPLE

MASS_COFACTOR, FLOW_COFACTOR = 5, 150
OTHER_CHANNELS = "obsm/other_channels"
PANEL = "panel"
SHOWN_CHANNELS = 12


class FcsSource(Source):
    """Only the files' keywords are read here. Each block of events is read by the task that needs it.

    Channels that hold labels are cell columns, and so are those of a sample sheet among the `tables`. The channels
    that are no markers are kept, untransformed, in obsm/other_channels.
    """

    # The arcsinh of a value takes longer than anything that a pass does with it.
    is_dear_to_read = True

    def __init__(self, paths: Mapping[str, Path], reading: Reading, tables: Sequence[Path] = ()) -> None:
        opened = {name: open_fcs(path, reading.compensation) for name, path in paths.items()}
        self.files = {name: file for name, file in opened.items() if file.n_events}
        if not self.files:
            raise InputError(f"There are no events in {listing(paths.values(), 3)}.")
        self.location = next(iter(self.files.values())).path if len(paths) == 1 else None
        self._sizes = np.array([file.n_events for file in self.files.values()])
        self.n_cells = int(self._sizes.sum())
        self._cofactor = reading.cofactor or self._usual_cofactor()

        panels = {name: _with_choices(roles_of(file.channels), reading) for name, file in self.files.items()}
        self.channel_names = [name for panel in panels.values() for role in panel for name in role.names]
        self._markers = _in_common(panels, MARKER)
        self._labels = _in_common(panels, LABEL)
        self._others = _in_common(panels, None)
        if not self._markers:
            raise _no_markers(panels)
        self.scales = {"X": "as-is"}
        self.matrices = {"X": MatrixInfo(len(self._markers), False, np.dtype(np.float32))}
        if self._others:
            self.matrices[OTHER_CHANNELS] = MatrixInfo(len(self._others), False, np.dtype(np.float32))

        notes = [self._transform_note(reading.compensation), *self._channel_notes(panels)]
        if empty := opened.keys() - self.files.keys():
            notes.append(f"Left out {listing(sorted(empty))}, with no events.")
        if several := [name for name, file in self.files.items() if file.has_more_sets]:
            notes.append(f"Read the first of several data sets in {listing(several, 3)}.")
        sheet = sheet_among(tables, pd.Index(list(self.files), dtype=object), reading.sample_key, notes)
        self.notes = notes

        # A key that names no column is the name that the user gives to the column of files.
        labels = [roles[0].name for roles in self._labels]
        self.sample_key = reading.sample_key if reading.sample_key not in (None, *sheet, *labels) else SAMPLE
        self._by_file = sheet.drop(columns=[self.sample_key, *labels], errors="ignore")
        self._by_file.insert(0, self.sample_key, as_labels(list(self.files)))
        panel_of_file = _panel_names(panels)
        if len(panel_of_file.categories) > 1 and PANEL not in (*self._by_file, *labels):
            self._by_file[PANEL] = panel_of_file
            notes.append(
                f"The column {PANEL!r} tells the files' panels apart. To allow for them, add --adjust {PANEL}."
            )
        self.columns = [*self._by_file, *labels]

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        first, last, _ = rows.indices(self.n_cells)
        bounds = np.concatenate([[0], self._sizes.cumsum()])
        wanted = np.clip(bounds, first, last)
        if name in self._by_file:
            return pd.Series(self._by_file[name].array.repeat(np.diff(wanted)), name=name)
        roles = next(roles for roles in self._labels if roles[0].name == name)
        pieces = [
            file.events(span)[:, role.place].copy()
            for file, role, (start, stop), offset in zip(self.files.values(), roles, pairwise(wanted), bounds)
            for span in _spans(file, start - offset, stop - offset)
        ]
        return pd.Series(np.concatenate(pieces), name=name)

    def cell_names(self) -> pd.Index:
        names = [f"{name}_{event + 1}" for name, file in self.files.items() for event in range(file.n_events)]
        return pd.Index(names, dtype=object)

    def features(self, matrix: str) -> pd.DataFrame:
        """As the first file names them."""
        firsts = [roles[0] for roles in self._roles(matrix)]
        table = {"marker": [role.marker for role in firsts], "channel": [role.channel for role in firsts]}
        return pd.DataFrame(table, pd.Index([role.name for role in firsts], dtype=object), dtype=object)

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        steps = []
        heights = []
        for number, file in enumerate(self.files.values()):
            for span in _spans(file, 0, file.n_events, chunk_rows):
                steps.append(Step(_read, file, span, *self._recipe(matrix, number)))
                heights.append(span.stop - span.start)
        return Blocks(steps, np.cumsum([0, *heights]), self.matrices[matrix].n_features, False)

    def peek(self, matrix: str) -> np.ndarray:
        file = next(iter(self.files.values()))
        return _read(file, slice(CELLS_PER_PEEK), *self._recipe(matrix, 0)).ravel()

    @cached_property
    def fingerprint(self) -> str:
        return digest(
            [self._by_file.iloc[:, 1:], {name: fingerprint_of(file.path).content for name, file in self.files.items()}]
        )

    def version(self, matrix: str) -> str:
        return digest(
            [
                [fingerprint_of(file.path).version, file.spillover is None, self._recipe(matrix, number)]
                for number, file in enumerate(self.files.values())
            ]
        )

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        yield "uns/cofactor", self._cofactor
        if self._others:
            yield "uns/other_channels_features", self.features(OTHER_CHANNELS)

    def _roles(self, matrix: str) -> list[list[Role]]:
        return self._others if matrix == OTHER_CHANNELS else self._markers

    def _recipe(self, matrix: str, file_number: int) -> tuple[list[int], float | None]:
        """Which channels of a file make the matrix, and their cofactor."""
        places = [roles[file_number].place for roles in self._roles(matrix)]
        return places, None if matrix == OTHER_CHANNELS else self._cofactor

    def _usual_cofactor(self) -> float:
        by_mass = [name for name, file in self.files.items() if file.is_mass]
        if 0 < len(by_mass) < len(self.files):
            raise InputError(
                f"Only some of the files are from mass cytometry ({listing(by_mass, 3)}), and its values cannot be "
                "compared with those of flow cytometry. Give files of one kind or, if they are, --cofactor."
            )
        return MASS_COFACTOR if by_mass else FLOW_COFACTOR

    def _transform_note(self, compensation: bool) -> str:
        files = self.files.items()
        raw = [name for name, file in files if file.spillover is None and not file.is_compensated_already]
        if all(file.is_compensated_already for _, file in files):
            how = "compensated before the export"
        elif not compensation:
            how = "without compensation"
        elif len(raw) == len(files):
            how = "without compensation, since no file has a spillover matrix"
        elif raw:
            how = f"compensated by each file's spillover matrix, except in {listing(raw, 3)}, without one"
        else:
            how = "compensated by each file's spillover matrix"
        return f"The FCS values are arcsinh(x / {self._cofactor:g}), {how}. --cofactor sets the divisor."

    def _channel_notes(self, panels: Mapping[str, list[Role]]) -> Iterator[str]:
        every = [role for panel in panels.values() for role in panel]
        by_kind: dict[str, dict[str, None]] = {}
        for role in every:
            if role.kind != MARKER:
                by_kind.setdefault(role.kind, {})[role.name] = None
        if by_kind:
            named = "; ".join(f"{kind}: {listing(names, SHOWN_CHANNELS)}" for kind, names in by_kind.items())
            yield (
                f"These channels are not taken as markers, and stay out of the embedding and the tests ({named}). "
                "Naming one in --features brings it in."
            )
        common = {roles[0].key for roles in self._markers}
        if partial := {role.key: role.name for role in every if role.kind == MARKER and role.key not in common}:
            yield (
                f"The files have different panels, and are joined on the {len(common)} markers that all have: "
                f"{listing(self.features('X').index, SHOWN_CHANNELS)}. Left out: "
                f"{listing(partial.values(), SHOWN_CHANNELS)}."
            )
        if moved := [roles[0].name for roles in self._markers if len({role.channel for role in roles}) > 1]:
            yield (
                f"Not all files measure {listing(moved, SHOWN_CHANNELS)} in the same channel, so samples may differ "
                "by their panel rather than by biology."
            )


def _with_choices(roles: list[Role], reading: Reading) -> list[Role]:
    """The user's word on a channel overrules its name."""

    def kind_of(role: Role) -> str:
        def is_among(patterns: Sequence[str]) -> bool:
            return any(words.matches(name, patterns) for name in role.names)

        if is_among([*reading.obs_columns, reading.sample_key or SAMPLE]):
            return LABEL
        # A pattern such as '*-A' chooses among the markers, and is not meant to bring in the scatter.
        if is_among(reading.feature_columns) or any(name in reading.features for name in role.names):
            return MARKER
        return "not chosen" if reading.feature_columns and role.kind == MARKER else role.kind

    return [replace(role, kind=kind_of(role)) for role in roles]


def _in_common(panels: Mapping[str, list[Role]], kind: str | None) -> list[list[Role]]:
    """For each channel of this kind that all files have, its role in each. None means neither marker nor label."""
    by_key = [
        {role.key: role for role in panel if (role.kind if role.kind in (MARKER, LABEL) else None) == kind}
        for panel in panels.values()
    ]
    return [[roles[key] for roles in by_key] for key in by_key[0] if all(key in roles for roles in by_key)]


def _panel_names(panels: Mapping[str, list[Role]]) -> pd.Categorical:
    """Files with the same markers in the same channels share a name."""
    stains = [frozenset((role.key, role.channel) for role in panel if role.kind == MARKER) for panel in panels.values()]
    distinct = list(dict.fromkeys(stains))
    return as_labels([f"panel {distinct.index(each) + 1}" for each in stains])


def _no_markers(panels: Mapping[str, list[Role]]) -> InputError:
    files_by_panel: dict[tuple[str, ...], list[str]] = {}
    for name, panel in panels.items():
        files_by_panel.setdefault(tuple(role.name for role in panel if role.kind == MARKER), []).append(name)
    if len(files_by_panel) == 1:
        channels = [role.name for role in next(iter(panels.values()))]
        return InputError(f"None of the channels {listing(channels)} looks like a marker. Name some in --features.")
    described = [f"{listing(files, 2)}: {listing(markers, 4) or 'none'}" for markers, files in files_by_panel.items()]
    return InputError(
        f"The FCS files have no marker in common ({'; '.join(described[:3])}). Move the controls and the files of "
        "other panels to another folder."
    )


def _spans(file: FcsFile, start: int, stop: int, chunk_rows: int | None = None) -> list[slice]:
    height = chunk_rows or rows_per_block(1, len(file.channels))
    return [slice(*span) for span in pairwise((start + regular_offsets(stop - start, height)).tolist())]


def _read(file: FcsFile, rows: slice, places: list[int], cofactor: float | None) -> np.ndarray:
    values = file.events(rows)[:, places]
    return np.ascontiguousarray(values if cofactor is None else np.arcsinh(values / cofactor), np.float32)
