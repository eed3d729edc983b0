"""Selects the headers that pass through the proxy."""

import re
from collections.abc import Callable, Mapping

from multidict import CIMultiDict

_HOP_BY_HOP = re.compile(
    r"connection|expect|host|keep-alive|te|trailer|transfer-encoding|upgrade"
    r"|proxy-(authenticate|authorization|connection)|sec-websocket-(accept|extensions|key|protocol|version)"
)


def forward_headers(headers: Mapping[str, str], edit: Callable[[str, str], str]) -> CIMultiDict[str]:
    """Return the end-to-end headers, with each value replaced by `edit(name, value)`."""
    dropped = {name.lower() for name in split_header(headers, "connection")}
    dropped |= {name.lower() for name in headers if _HOP_BY_HOP.fullmatch(name.lower())}
    kept = ((name, value) for name, value in headers.items() if name.lower() not in dropped)
    return CIMultiDict((name, edit(name, _recode(value))) for name, value in kept)


def split_header(headers: Mapping[str, str], header: str) -> list[str]:
    """Return the items of a comma-separated header, which may be repeated."""
    values = (value for name, value in headers.items() if name.lower() == header)
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _recode(value: str) -> str:
    """Make a header value writable: aiohttp writes only UTF-8, and older peers send Latin-1."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
