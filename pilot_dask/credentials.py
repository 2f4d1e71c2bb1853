"""Keeping the secrets that a URL can carry out of everything that is written or shown."""

import re

# Neither pattern takes a quote or a backslash, so both are safe on JSON text. `host:80/a@b` has no user.
USERINFO = re.compile(r"""(\w\w:/++)[^\s"\\/:]*(?::(?!\d+/)[^\s"\\]*)?@""")
QUERY = re.compile(r"""(\w\w:/[^\s"\\?]*)\?[^\s"'\\)]+""")


def redacted(text: str) -> str:
    """`text`, with each URL's user, password and query removed."""
    return USERINFO.sub(r"\1", QUERY.sub(r"\1", text))


def has_userinfo(url: str) -> bool:
    return USERINFO.search(url) is not None
