"""Knows again the short-lived tokens that a provider has issued for one of the sandbox's secrets.

A channel's token gets a seal: a keyed hash at its end, which is taken off on the way out. The proxy then has nothing to
remember, so no restart or flood can make it forget. Of a tool key's token it keeps the hash.
"""

import base64
import hmac
import json
import re
import time

from portside.egress.gate import Call, Gate
from portside.egress.policy import Sighting
from portside.plan.types import hash_of

# A seal is 32 letters of base64url, so a sealed JWT still parses.
_MARK = "-portside-"
_LARGEST_REPLY = 256 << 10


def seal(authority: str, owner: str, token: str) -> str:
    digest = hmac.digest(authority.encode(), f"issued\n{owner}\n{token}".encode(errors="replace"), "sha256")
    return token + _MARK + base64.urlsafe_b64encode(digest[:16]).decode().rstrip("=")


def find_issued(gate: Gate, owner: str, given: str) -> str:
    """Return the provider's own form of a token that was issued to this owner, or else an empty string."""
    token = given.rpartition(_MARK)[0]
    if given.isascii() and hmac.compare_digest(seal(gate.policy.authority, owner, token), given):
        return token
    return given if hash_of(given) in (each.detail for each in gate.journal.learned(owner)) else ""


class TokenTap:
    """Holds a reply that issues a token back until it is whole, and marks the token. Any other flows through."""

    def __init__(self, gate: Gate, call: Call, method: str, path: str) -> None:
        self._gate, self._endpoint = gate, call.endpoint
        guards = gate.guards_at(call.endpoint) if method == "POST" else []
        own = (guard for guard in guards if guard.issues and guard.owner in call.owners)
        self.guard = next((guard for guard in own if re.fullmatch(guard.issuer, path)), None)
        self._held = b""

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        if self.guard is None:
            return chunk
        self._held += chunk
        if not last and len(self._held) <= _LARGEST_REPLY:
            return b""
        guard, self.guard = self.guard, None
        try:
            reply = json.loads(self._held)
            token = str(reply[guard.issues])
        except (ValueError, KeyError, TypeError, RecursionError):
            return self._held
        if guard.sealed:
            return json.dumps(reply | {guard.issues: seal(self._gate.policy.authority, guard.owner, token)}).encode()
        host, port = self._endpoint.host, self._endpoint.port
        self._gate.journal.learn(Sighting("token", host, port, guard.owner, 0, hash_of(token), 1, time.time()))
        return self._held
