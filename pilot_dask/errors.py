"""The one exception for bad input, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

from pilot_dask.credentials import redacted


class InputError(ValueError):
    """The input or an option is wrong. The message names the cause and the fix, and never a URL's secrets."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def require_known(name: str, known: Iterable[object], what: str) -> str:
    """Return `name`, or refuse it with the nearest of the `known` names."""
    names = [str(item) for item in known]
    if name in names:
        return name
    by_folded = {item.casefold(): item for item in names}
    near = [by_folded[match] for match in get_close_matches(str(name).casefold(), by_folded, n=3)]
    if near:
        raise InputError(f"There is no {what} {name!r}. Did you mean {listing(near)}?")
    choices = f"Choose from {listing(names, 20)}." if names else "There are none to choose from."
    raise InputError(f"There is no {what} {name!r}. {choices}")
