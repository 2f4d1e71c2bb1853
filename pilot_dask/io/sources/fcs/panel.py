"""What the channels of an FCS file measure: a marker, or something that says nothing of a cell's kind."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pilot_dask.io import vocabulary as words
from pilot_dask.io.sources.fcs.file import Channel

MARKER, LABEL, UNNAMED = "marker", "label", "unnamed"
ELEMENT = "(?:Y|Rh|Pd|Ag|Cd|In|Sn|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Pm|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ta|Os|Ir|Pt|Au|Pb|Bi|BCKG)"
METAL = rf"\(?(?:\d{{2,3}}{ELEMENT}|{ELEMENT}\d{{2,3}})\)?(?:D[id])?"
DYE = (
    r"FITC|(?:PE|APC|PerCP)(?:[-/ ]?(?:Cy|H|CF|R|e|eF|eFluor|Fire|Vio|Dazzle|Texas Red) ?[-\d.]*)?|ECD|PC[57][.5]*|"
    r"(?:BV|BUV|BB|RB|RY|AF|Ax|V|SB|eF|eFluor|Alexa(?: ?Fluor)?|Qdot|Spark \w+) ?\d{3}|Pac(?:ific)? ?(?:Blue|Orange)"
)
# What stands around a marker's name: its metal or dye, and a remark such as the clone.
TAGS = re.compile(rf"^{METAL}(?:[-_ :]+|$)|(?:[-_ :]+(?:{METAL}|(?:{DYE})(?:-A)?)|\s*\([^()]*\))+$")
PULSE = re.compile(r"(.*)-([AHW])")


@dataclass(frozen=True)
class Role:
    """The channel at `place` in its file. Files agree on its `key`, though they may spell its `name` differently."""

    place: int
    channel: str
    name: str
    marker: str
    kind: str

    @property
    def names(self) -> tuple[str, ...]:
        """What a user may call it."""
        return self.name, self.marker, self.channel

    @property
    def key(self) -> str:
        return re.sub(r"[\W_]+", "", self.marker).casefold()


def roles_of(channels: Sequence[Channel]) -> list[Role]:
    markers = [_marker(channel) for channel in channels]
    kinds = [_kind(channel, marker, channels) for channel, marker in zip(channels, markers)]
    # Where the stained channels were named, the others were only left switched on.
    has_names = sum(kind == MARKER and marker != "" for kind, marker in zip(kinds, markers)) > 1
    roles = []
    for place, (channel, marker, kind) in enumerate(zip(channels, markers, kinds)):
        is_idle = kind == MARKER and has_names and not marker
        name = channel.label if marker else channel.detector
        roles.append(Role(place, channel.name, name, marker or channel.detector, UNNAMED if is_idle else kind))
    return _made_distinct(roles)


def _marker(channel: Channel) -> str:
    """'CD19' for '142Nd_CD19' or 'CD19 BV421'. Empty if the label names nothing but the detector or the metal."""
    return "" if channel.label in (channel.name, channel.detector) else TAGS.sub("", channel.label)


def _kind(channel: Channel, marker: str, channels: Sequence[Channel]) -> str:
    for kind, patterns in words.DETECTORS.items():
        if words.fits(channel.detector, patterns):
            return kind
    has_compensated_twin = any(each.is_compensated and each.detector == channel.name for each in channels)
    if has_compensated_twin and not channel.is_compensated:
        return "uncompensated"
    pulse = PULSE.fullmatch(channel.name)
    if pulse and pulse[2] != "A":
        area_markers = [_marker(each) for each in channels if each.name == f"{pulse[1]}-A"]
        if pulse[2] == "W" or (marker and marker in area_markers) or (not marker and any(area_markers)):
            return "pulse shape"
    # A detector is named after a dye, which need not be the one in use: DAPI-A may well measure CD4.
    for kind, patterns in words.STAINS.items():
        if words.fits(marker or channel.detector, patterns):
            return kind
    return LABEL if words.fits(marker or channel.detector, words.EVENT_LABEL) else MARKER


def _made_distinct(roles: list[Role]) -> list[Role]:
    """A marker on two channels is told apart by the channel, or failing that by its number."""
    for tell_apart in (lambda role: role.channel, lambda role: role.place + 1):
        counts = Counter((role.kind == MARKER, role.key) for role in roles)
        roles = [
            replace(role, name=f"{role.name} ({tell_apart(role)})", marker=f"{role.marker} ({tell_apart(role)})")
            if counts[role.kind == MARKER, role.key] > 1
            else role
            for role in roles
        ]
    return roles
