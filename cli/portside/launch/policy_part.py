"""The part of the proxy's policy that a channel, the model or the tool keys each contribute. `build` joins them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from portside.egress.guard_rules import ChatAccess, Guard
from portside.egress.policy import HostRule, ModelServer, ProxyCredential, UpdateFeed
from portside.spec import PROXY_URL


@dataclass(frozen=True)
class PolicyPart:
    rules: tuple[HostRule, ...]
    credentials: tuple[ProxyCredential, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    model_servers: tuple[ModelServer, ...] = ()
    guards: tuple[Guard, ...] = ()
    chat_access: tuple[ChatAccess, ...] = ()
    update_feeds: tuple[UpdateFeed, ...] = ()


def parse_server(url: str) -> tuple[str, int, bool]:
    """Return the host, the port, and whether the server uses TLS."""
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80), parts.scheme == "https"


def build_alias(name: str, url: str) -> tuple[str, str]:
    """Return the URL that the agent gets, and the origin that the proxy forwards it to."""
    parts = urlsplit(url)
    query = f"/?{parts.query}" if parts.query else ""
    return f"{PROXY_URL}/via/{name}{parts.path}", f"{parts.scheme}://{parts.netloc}{query}"
