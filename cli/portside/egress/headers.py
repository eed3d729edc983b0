"""Which headers cross the proxy."""

from collections.abc import Callable, Mapping

from multidict import CIMultiDict

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "sec-websocket-accept",
        "sec-websocket-extensions",
        "sec-websocket-key",
        "sec-websocket-protocol",
        "sec-websocket-version",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def forward_headers(headers: Mapping[str, str], edit: Callable[[str, str], str]) -> CIMultiDict[str]:
    """The end-to-end headers, each with the value that `edit` gives for its name and value."""
    dropped = _HOP_BY_HOP | {name.lower() for name in split_header(headers, "connection")}
    return CIMultiDict(
        (name, edit(name, _recode(value))) for name, value in headers.items() if name.lower() not in dropped
    )


def split_header(headers: Mapping[str, str], header: str) -> list[str]:
    """The items of a comma-separated header, which may be repeated."""
    values = (value for name, value in headers.items() if name.lower() == header)
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _recode(value: str) -> str:
    """aiohttp writes only UTF-8, and older servers send Latin-1."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
