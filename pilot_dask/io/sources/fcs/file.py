"""One FCS file. FlowIO reads its keywords; the events are read here, because FlowIO gives only all of them at once."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flowio import FlowData
from flowio.exceptions import FlowIOException

from pilot_dask.errors import InputError, listing

MASS_CYTOMETER = re.compile(r"cytof|helios|dvs|fluidigm", re.IGNORECASE)
METAL_CHANNEL = re.compile(r".*[A-Z][a-z]?\d{2,3}\)?D[id]")
# How FlowJo and others rename the channels that they export compensated.
COMPENSATED = re.compile(r"(?:FJ)?Comp[-_](.+)|<(.+)>")
BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
# Beyond this, inverting the spillover matrix would mostly amplify rounding.
MAX_CONDITION_NUMBER = 1e10


@dataclass(frozen=True)
class Channel:
    """`name` is the detector's, and `label` what the user called it. A logarithmic amplifier spans `decades`."""

    name: str
    label: str
    n_bytes: int
    range: float
    decades: float
    lowest: float
    gain: float

    @property
    def detector(self) -> str:
        """The name without the mark of compensation."""
        marked = COMPENSATED.fullmatch(self.name)
        return self.name if marked is None else marked[1] or marked[2]

    @property
    def is_compensated(self) -> bool:
        return self.name != self.detector


@dataclass(frozen=True)
class Spillover:
    """`matrix[i, j]` is how much of the dye of channel `places[i]` is seen in channel `places[j]`."""

    places: list[int]
    matrix: np.ndarray


@dataclass(frozen=True)
class FcsFile:
    """Where a file's events are, and how to read them. Of several data sets, it is the first."""

    path: str
    n_events: int
    channels: list[Channel]
    start: int
    byte_order: str
    is_integer: bool
    time_step: float
    is_mass: bool
    has_more_sets: bool
    spillover: Spillover | None

    @property
    def is_compensated_already(self) -> bool:
        return any(channel.is_compensated for channel in self.channels)

    @property
    def event_bytes(self) -> int:
        return sum(channel.n_bytes for channel in self.channels)

    def events(self, rows: slice) -> np.ndarray:
        """Events by channels, on a linear scale and compensated."""
        values = self._stored(rows)
        for at, channel in enumerate(self.channels):
            if channel.name.lower() == "time":
                values[:, at] *= self.time_step
                continue
            if channel.decades > 0:
                values[:, at] = channel.lowest * 10 ** (channel.decades * values[:, at] / channel.range)
            if channel.gain not in (0, 1):
                values[:, at] /= channel.gain
        if self.spillover is not None:
            places = self.spillover.places
            values[:, places] = values[:, places] @ np.linalg.inv(self.spillover.matrix)
        return values

    def _stored(self, rows: slice) -> np.ndarray:
        first, last, _ = rows.indices(self.n_events)
        size = (last - first) * self.event_bytes
        try:
            data = np.fromfile(self.path, np.uint8, size, offset=self.start + first * self.event_bytes)
        except OSError as error:
            raise InputError(f"Cannot read {self.path} ({error}). Every worker must see it at that path.") from None
        if len(data) < size:
            raise InputError(f"{self.path} is truncated. Copy it again.")
        data = data.reshape(-1, self.event_bytes)
        if not self.is_integer:
            return data.view(f"{self.byte_order}f{self.channels[0].n_bytes}").astype(float)
        fields = np.split(data, np.cumsum([channel.n_bytes for channel in self.channels])[:-1], axis=1)
        return np.column_stack([self._integers(*pair) for pair in zip(fields, self.channels)]).astype(float)

    def _integers(self, field: np.ndarray, channel: Channel) -> np.ndarray:
        """Unsigned, of any number of bytes. The bits above the channel's range are the instrument's own flags."""
        widened = np.zeros((len(field), 8), np.uint8)
        widened[:, : channel.n_bytes] = field if self.byte_order == "<" else field[:, ::-1]
        n_bits = min(math.ceil(math.log2(max(channel.range, 1))), 64)
        return widened.view("<u8")[:, 0] & np.uint64(2**n_bits - 1)


def open_fcs(path: Path, compensation: bool) -> FcsFile:
    """Read a file's keywords, and check that its events are all there."""
    with path.open("rb") as handle:
        if handle.read(3) != b"FCS":
            raise InputError(f"{path} is no FCS file: it does not begin with 'FCS'.")
        try:
            flow = FlowData(handle, only_text=True, ignore_offset_discrepancy=True, nextdata_offset=0)
            return _described(flow, path, compensation)
        except InputError:
            raise
        except (FlowIOException, EOFError, KeyError, IndexError, ValueError, OSError) as error:
            cause = f"it lacks the keyword {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path} is truncated or damaged ({cause}). Copy or export it again.") from None


def _described(flow: FlowData, path: Path, compensation: bool) -> FcsFile:
    keywords = {key: value.strip() for key, value in flow.text.items()}
    kind = keywords["datatype"].upper()
    byte_order = BYTE_ORDERS.get(keywords["byteord"].replace(" ", ""))
    bits = [keywords[f"p{number}b"] for number in range(1, flow.channel_count + 1)]
    has_own_types = any(keywords.get(f"p{at + 1}datatype", kind).upper() != kind for at in range(len(bits)))
    unreadable = {
        "histograms rather than events": keywords.get("mode", "L").upper() != "L",
        "its numbers as text": kind == "A",
        "channels of different types, as FCS 3.2 allows": has_own_types,
        f"its bytes in the order {keywords['byteord']}": byte_order is None,
        "numbers that do not fill whole bytes": kind != "A" and any(int(each) % 8 for each in bits),
    }
    if cause := next((cause for cause, applies in unreadable.items() if applies), None):
        raise InputError(f"{path} stores {cause}, which cannot be read. Export it as FCS 3.1 with floating point.")
    assert byte_order is not None

    channels = [_channel(flow.channels[at + 1], int(width) // 8) for at, width in enumerate(bits)]
    has_metals = any(METAL_CHANNEL.fullmatch(channel.name) for channel in channels)
    return FcsFile(
        path=str(path.resolve()),
        n_events=flow.event_count,
        channels=channels,
        start=_data_start(flow, path, flow.event_count * sum(channel.n_bytes for channel in channels)),
        byte_order=byte_order,
        is_integer=kind == "I",
        time_step=float(keywords.get("timestep") or 1),
        is_mass=has_metals or bool(MASS_CYTOMETER.search(keywords.get("cyt", ""))),
        has_more_sets=int(keywords.get("nextdata", 0)) != 0,
        spillover=_spillover(keywords, channels, path) if compensation else None,
    )


def _channel(described: Mapping, n_bytes: int) -> Channel:
    decades, lowest = described["pne"]
    name = described["pnn"].strip()
    return Channel(name, described["pns"].strip(), n_bytes, described["pnr"], decades, lowest, described["png"])


def _data_start(flow: FlowData, path: Path, size: int) -> int:
    """A file says twice where its events begin. Where they end is often off by one, so their number decides."""
    in_header = flow.header["data_start"]
    start = in_header if flow.version == "2.0" else int(flow.text["begindata"])
    end = flow.header["data_stop"] if flow.version == "2.0" else int(flow.text["enddata"])
    if in_header not in (0, start):
        raise InputError(f"{path} is damaged: its events begin at byte {in_header:,} or {start:,}. Export it again.")
    if size and (start + size > flow.file_size or size > end - start + 2):
        raise InputError(f"{path} is truncated: it ends before its {flow.event_count:,} events do. Copy it again.")
    return start


def _spillover(keywords: Mapping[str, str], channels: list[Channel], path: Path) -> Spillover | None:
    """None if the file has no matrix, or if its channels were compensated before it was written."""
    text = keywords.get("spillover") or keywords.get("spill")
    if not text or any(channel.is_compensated for channel in channels):
        return None

    def refusal(cause: str) -> InputError:
        return InputError(f"The spillover matrix of {path} {cause}. Correct it, or add --no-compensation.")

    count, *fields = (field.strip() for field in text.rstrip(", ").split(","))
    try:
        size = int(count)
        matrix = np.array(fields[size:], float).reshape(size, size)
    except ValueError:
        raise refusal("is not a square of numbers") from None
    if size == 0:
        return None
    # The standard asks for the detectors' names, but some programs write the labels or the numbers.
    known = {str(at + 1): at for at in range(len(channels))}
    known |= {channel.label: at for at, channel in enumerate(channels)}
    known |= {channel.name: at for at, channel in enumerate(channels)}
    if absent := [name for name in fields[:size] if name not in known]:
        raise refusal(f"names {listing(absent, 3)}, which the file lacks")
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix) > MAX_CONDITION_NUMBER:
        raise refusal("cannot be inverted")
    return Spillover([known[name] for name in fields[:size]], matrix)
