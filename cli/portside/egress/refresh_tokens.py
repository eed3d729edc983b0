"""Keeps a tool key that is an OAuth refresh token, which its provider may replace at each use.

The proxy saves the new token before the agent gets the reply, and sends it from then on. The agent reads the same
placeholder in its place, so it does not matter whether the agent's program stores that.
"""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote_to_bytes, urlencode

from aiohttp import ClientResponse

from portside.egress.enforcer import ProxiedCall, ProxyRefusal
from portside.egress.policy import ProxyCredential, ProxyRefreshToken
from portside.egress.upstream import UPSTREAM_ERRORS
from portside.logins.file import MAX_TOKEN_LENGTH, LoginFile
from portside.parsing.field_names import is_refresh_token

_MAX_REPLY_BYTES = 256 << 10
_TIMEOUT = 60
_FORM = re.compile(rb"[\w.%+-]+=[^\s\"<]*\s*")
_TOKEN = re.compile(rf"[!-~]{{1,{MAX_TOKEN_LENGTH}}}")

Send = Callable[[], Awaitable[ClientResponse]]


def find_carried(call: ProxiedCall) -> ProxyRefreshToken | None:
    carried = [token for token in call.enforcer.policy.refresh_tokens if token.owner in call.owners]
    if len(carried) > 1:
        raise ProxyRefusal(400, "a call may carry only one refresh token.")
    return carried[0] if carried else None


class RefreshTokenKeeper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Some providers revoke the whole grant when a token is used twice.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def exchange(self, call: ProxiedCall, token: ProxyRefreshToken, send: Send) -> bytes:
        """Have `send` make the call with the newest token, and return the reply's body without any new one."""
        async with self._turns[token.id]:
            task = asyncio.create_task(self._exchange(call, token, send))
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                # The agent has hung up, but the provider may have spent the token already.
                await asyncio.gather(asyncio.shield(task), return_exceptions=True)
                raise

    async def _exchange(self, call: ProxiedCall, token: ProxyRefreshToken, send: Send) -> bytes:
        credential = next(each for each in call.credentials if each.owner == token.owner)
        file = LoginFile(self._folder, token.id)
        try:
            # The file is made before the token is spent, so that a full disk cannot lose the next one.
            old = await asyncio.to_thread(file.read_or_create, credential.secret)
        except OSError:
            line = f"{token.owner} is not sent, since the proxy could not save a token that replaces it."
            call.enforcer.events.log(f"{line} The disk may be full.")
            raise ProxyRefusal(503, line) from None
        call.injector.successors[token.owner] = old.refresh
        _hide(call, credential, *old.secrets)
        try:
            reply, body = await _read_reply(call, send)
            # An error's text may name the field, and issues no token.
            body, found = replace_tokens(body, credential.placeholder) if reply.ok else (body, [])
            _hide(call, credential, *found)
            if found and found[0] != old.refresh:
                new = replace(old, refresh=found[0], generation=old.generation + 1, retired=(old.refresh,))
                await asyncio.to_thread(file.merge, new)
        except (ValueError, RecursionError, OSError):
            line = (
                f"{call.endpoint.host} may have replaced {token.owner}, and the proxy could not keep the new token. "
                "If it is rejected from now on, the sandbox's owner can run: "
                f"portside secrets add {call.enforcer.policy.sandbox} {token.owner}"
            )
            call.enforcer.events.log(line)
            raise ProxyRefusal(502, line) from None
        return body


def _hide(call: ProxiedCall, credential: ProxyCredential, *secrets: str) -> None:
    call.login_tokens += [replace(credential, secret=secret) for secret in secrets]


async def _read_reply(call: ProxiedCall, send: Send) -> tuple[ClientResponse, bytes]:
    body = bytearray()
    async with asyncio.timeout(_TIMEOUT):
        reply = await send()
        try:
            while len(body) <= _MAX_REPLY_BYTES and (chunk := await reply.content.readany()):
                body += chunk
        except UPSTREAM_ERRORS as error:
            call.enforcer.record_failure(call, error)
            raise ConnectionError from None
    if len(body) > _MAX_REPLY_BYTES:
        raise ValueError
    return reply, bytes(body)


def replace_tokens(body: bytes, placeholder: str) -> tuple[bytes, list[str]]:
    """Return the reply with the placeholder for each refresh token, and those tokens, the outermost first.

    Raise ValueError if the reply may hold one that cannot be read.
    """
    found: list[str] = []

    def hide(name: str, value: object) -> object:
        if not (is_refresh_token(name) and isinstance(value, str) and value):
            return value
        if not _TOKEN.fullmatch(value):
            raise ValueError
        found.append(value)
        return placeholder

    if _FORM.fullmatch(body):
        pairs = parse_qsl(body.decode().strip(), keep_blank_values=True)
        hidden = urlencode([(name, hide(name, value)) for name, value in pairs])
        return hidden.encode() if found else body, found
    try:
        nodes = [json.loads(body)]
    except ValueError:
        if re.search(rb"(?i)refresh.?token", unquote_to_bytes(body)):
            raise
        return body, []
    for node in nodes:
        if isinstance(node, dict):
            node.update({name: hide(name, value) for name, value in node.items()})
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return json.dumps(nodes[0]).encode() if found else body, found
