"""Calls to a homeserver's client API."""

import time
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urlsplit

from portside.channels.base import Values
from portside.errors import BadInput, ProviderFailure, Rejected
from portside.net import Http
from portside.plan.values import clean_url

_TRIES = 3
_LONGEST_BACKOFF = 15


class Refused(ProviderFailure):
    """The homeserver took the token, and would not do this one thing."""


@dataclass(frozen=True)
class Client:
    http: Http
    homeserver: str
    token: str = field(repr=False)
    # With more than one, it sleeps through a short rate limit.
    tries: int = _TRIES

    @classmethod
    def of(cls, http: Http, values: Values, tries: int = _TRIES) -> Self:
        return cls(http, values["homeserver"], values["accessToken"], tries)

    def call(self, method: str, *path: str, wait: float = 0, **options: Any) -> dict[str, Any]:
        """`wait` is how long the server may hold the call."""
        url = f"{self.homeserver}/_matrix/client/v3/{'/'.join(quote(part, safe='') for part in path)}"
        headers, server = {"Authorization": f"Bearer {self.token}"}, urlsplit(url).netloc
        for tries_left in reversed(range(self.tries)):
            reply = self.http.request(method, url, headers=headers, timeout=self.http.timeout + wait, **options)
            answer = reply.json()
            backoff = answer.get("retry_after_ms")
            if not (tries_left and isinstance(backoff, int) and 0 <= backoff <= _LONGEST_BACKOFF * 1000):
                break
            time.sleep(backoff / 1000)
        if reply.status == 200 and (answer or reply.body.strip() == b"{}"):
            return answer
        if "errcode" in answer and reply.status == 401:
            raise Rejected(
                f"{server} rejected the Matrix access token.",
                "Log the bot in again for a new one. Logging out ends a token, and each is for one homeserver.",
                "accessToken",
            )
        if reply.status == 429 and isinstance(backoff, int) and backoff.bit_length() < 64:
            raise reply.rate_limit("Matrix", backoff / 1000)
        if "errcode" in answer and reply.status < 500 and reply.status != 429:
            raise Refused(
                f"{server} refused a call: {str(answer['errcode'])[:40]!a}.", "Check the bot's account there."
            )
        raise reply.unexpected("Matrix")


def discover(http: Http, address: str) -> str:
    """The homeserver at this address, or the one that its domain names. No token is sent."""
    reply = http.request("GET", f"{address}/_matrix/client/versions")
    if "versions" in reply.json():
        return address
    parts = urlsplit(address)
    named = http.request("GET", f"{parts.scheme}://{parts.netloc}/.well-known/matrix/client").json().get("m.homeserver")
    try:
        found = clean_url("It", str(named.get("base_url")) if isinstance(named, dict) else "")
    except BadInput:
        found = ""
    # Only the user may choose to send the token without TLS.
    if found.startswith(("https:", f"{parts.scheme}:")):
        reply = http.request("GET", f"{found}/_matrix/client/versions")
        if "versions" in reply.json():
            return found
    if reply.status == 404 or 300 <= reply.status < 400:
        raise Rejected(
            f"There is no Matrix homeserver at {address}.",
            "Set MATRIX_HOMESERVER to the address that your client shows, such as https://matrix.org.",
            "homeserver",
        )
    raise reply.unexpected("Matrix")
