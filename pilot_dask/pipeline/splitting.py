"""Sharing out keywords among groups of options."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from pilot_dask.errors import require_known
from pilot_dask.options import Options


def split_options(options: Mapping[str, Any], *parts: Sequence[type[Options]]) -> list[dict[str, Any]]:
    names = [[name for group in part for name in group.names()] for part in parts]
    for name in options:
        require_known(name, chain(*names), "option")
    return [{name: options[name] for name in part if name in options} for part in names]
