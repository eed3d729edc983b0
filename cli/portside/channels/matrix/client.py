"""Calls to a homeserver's client API."""

import time
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit

from portside.channels import replies
from portside.channels.base import ChannelValues
from portside.errors import CredentialRejected, ProviderFailure, UsageError
from portside.net.client import Http, Reply
from portside.parsing.json_fields import get_int, get_match, get_str
from portside.parsing.values import clean_url

_TRIES = 3
_MAX_BACKOFF = 15
_MAX_REDIRECTS = 5


class MatrixRefusal(ProviderFailure):
    """The homeserver accepted the token, but refused this call."""


@dataclass(frozen=True)
class MatrixClient:
    http: Http
    homeserver: str
    token: str = field(repr=False)
    # With more than one try, `call` sleeps through a short rate limit.
    tries: int = _TRIES

    @classmethod
    def from_values(cls, http: Http, values: ChannelValues, tries: int = _TRIES) -> Self:
        return cls(http, values["homeserver"], values["accessToken"], tries)

    def call(self, method: str, *path: str, wait: float = 0, expect: str = "", **options: Any) -> dict[str, Any]:
        """Call the API. `wait` is how long the server may hold the call, and `expect` a key that the reply needs."""
        url = f"{self.homeserver}/_matrix/client/v3/{'/'.join(quote(part, safe='') for part in path)}"
        headers, server = {"Authorization": f"Bearer {self.token}"}, urlsplit(url).netloc
        for tries_left in reversed(range(self.tries)):
            reply = self.http.request(method, url, headers=headers, timeout=self.http.timeout + wait, **options)
            if reply.status != 429:
                break
            # The wait in the body is deprecated, but more precise than the one in the header.
            milliseconds = min(get_int(reply.json(), "retry_after_ms"), 1 << 53)
            limit = reply.to_rate_limit("Matrix", milliseconds / 1000 if milliseconds > 0 else None)
            if not tries_left or limit.retry_after > _MAX_BACKOFF:
                raise limit
            time.sleep(limit.retry_after)
        if reply.status == 200 and (expect in reply.json() if expect else reply.is_json):
            return reply.json()
        code = get_match(r"[A-Za-z0-9_.]{1,60}", reply.json(), "errcode")
        replies.raise_if_outage(reply, "Matrix", bool(code))
        # A locked account gets a 401 too, and keeps its token.
        if code == "M_UNKNOWN_TOKEN":
            remedy = "Log the bot in again for a new one. Logging out ends a token, and each is for one homeserver."
            raise CredentialRejected(f"{server} rejected the Matrix access token.", remedy, "accessToken")
        raise MatrixRefusal(f"{server} refused a call ({code}).", "Check the bot's account there.")

    def list_rooms(self) -> list[str]:
        rooms = self.call("GET", "joined_rooms").get("joined_rooms")
        # If a missing list counted as an empty one, every notice would open a new room.
        if not isinstance(rooms, list):
            raise ProviderFailure("The Matrix homeserver did not list the bot's rooms.", "Check MATRIX_HOMESERVER.")
        return [room for room in rooms if isinstance(room, str)]

    def get_optional(self, *path: str) -> dict[str, Any]:
        """Get a room's state or the account's data, or an empty dict if there is none."""
        try:
            return self.call("GET", *path)
        except MatrixRefusal:
            return {}

    def get_state(self, room: str, kind: str) -> dict[str, Any]:
        return self.get_optional("rooms", room, "state", kind)


def find_homeserver(http: Http, address: str) -> str:
    """Return the address if a homeserver is there, or else the homeserver that its domain names. No token is sent."""
    reply = http.request("GET", f"{address}/_matrix/client/versions")
    if "versions" in reply.json():
        return address
    named = _fetch_well_known(http, address)
    if found := _resolve_link(get_str(named.json(), "m.homeserver", "base_url"), address):
        reply = http.request("GET", f"{found}/_matrix/client/versions")
        if "versions" in reply.json():
            return found
    elif named.status == 429 or named.status >= 500:
        reply = named
    if reply.status == 404 or 300 <= reply.status < 400:
        remedy = "Set MATRIX_HOMESERVER to the address that your client shows, such as https://matrix.org."
        raise CredentialRejected(f"There is no Matrix homeserver at {address}.", remedy, "homeserver")
    raise reply.to_failure("Matrix")


def _fetch_well_known(http: Http, address: str) -> Reply:
    """Fetch the domain's well-known document. Many domains redirect it to their www name or to the homeserver."""
    url = urljoin(address, "/.well-known/matrix/client")
    for _ in range(_MAX_REDIRECTS):
        reply = http.request("GET", url)
        location = reply.headers.get("Location", "") if 300 <= reply.status < 400 else ""
        if not (location and (url := _resolve_link(location, url))):
            break
    return reply


def _resolve_link(link: str, base_url: str) -> str:
    """Return the link as an absolute URL, or "" if it is invalid or drops TLS, which only the user may choose."""
    try:
        found = clean_url("It", urljoin(base_url, link) if link.startswith("/") else link)
    except (UsageError, ValueError):
        return ""
    return found if urlsplit(found).scheme in ("https", urlsplit(base_url).scheme) else ""
