"""Streams a provider's reply back to the agent, with secrets scrubbed and its status recorded."""

import asyncio
import json
import re
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from portside.egress.enforcer import ProxiedCall, ProxyRefusal
from portside.egress.group_tracking import GroupTap
from portside.egress.headers import forward_headers, split_header
from portside.egress.invite_scan import InviteReplyTap
from portside.egress.issued_tokens import TokenTap
from portside.egress.model_calls import ModelCallTap
from portside.egress.scrub import Scrubber
from portside.egress.upstream import UPSTREAM_ERRORS
from portside.egress.usage_meter import GRACE_SECONDS, UsageMeter
from portside.egress.usage_option import UsageOption
from portside.redact import redact

_EXPLAINED_STATUSES = (401, 403, 409)
_MAX_ERROR_BYTES = 8 << 10
_MAX_DETAIL_LENGTH = 200
_MAX_TEXT_BYTES = 1 << 20
_DECODED_ENCODINGS = ("gzip", "deflate", "br", "zstd")
_TEXTUAL = re.compile(r"^text/|json|xml|urlencoded")
_PATH_OR_URL = re.compile(r"\w+://\S+|(?<!\w)/\S+")


class ModelTaps(NamedTuple):
    """What watches a call to a model: for how it ends, and for the tokens that it uses."""

    outcome: ModelCallTap
    meter: UsageMeter
    option: UsageOption

    def feed_request(self, chunk: bytes) -> None:
        self.outcome.feed_request(chunk)
        self.meter.feed_request(chunk)


class _ErrorTap:
    """Reads the start of a reply's body, and records why the provider refused a credential."""

    def __init__(self, call: ProxiedCall, status: int, scrubber: Scrubber) -> None:
        self._call, self._status, self._scrubber = call, status, scrubber
        self._may_refuse = status in (200, 400) and any(credential.refusals for credential in call.credentials)
        self._start = bytearray()

    def feed(self, data: bytes) -> None:
        call, status = self._call, self._status
        if len(self._start) >= _MAX_ERROR_BYTES:
            return
        if self._may_refuse and data:
            self._start.extend(data[:_MAX_ERROR_BYTES])
            if error := call.read_provider_code(self._start) or _parse_reason(self._start, self._scrubber):
                call.enforcer.record_reply(call, status, error)
        elif call.credentials and status in _EXPLAINED_STATUSES:
            self._start.extend(data[:_MAX_ERROR_BYTES])
            detail = _parse_reason(self._start, self._scrubber)
            for owner in call.owners:
                call.enforcer.events.set_reply_detail(call.endpoint, owner, status, detail)


def scrub_headers(reply: aiohttp.ClientResponse, scrubber: Scrubber) -> CIMultiDict[str]:
    headers = forward_headers(reply.headers, lambda _, value: scrubber.scrub_text(value))
    return CIMultiDict((name, value) for name, value in headers.items() if scrubber.scrub_text(name) == name)


async def relay_reply(
    request: web.BaseRequest,
    reply: aiohttp.ClientResponse,
    call: ProxiedCall,
    path: str,
    taps: ModelTaps,
    whole: bytes | None = None,
) -> web.StreamResponse:
    """Stream the reply to the agent. `whole` is its body, if the caller has read that already."""
    enforcer = call.enforcer
    enforcer.record_reply(call, reply.status)
    scrubber = Scrubber(call.credentials)
    reason = scrubber.scrub_text(_strip_unprintable(reply.reason))
    response = web.StreamResponse(status=reply.status, reason=reason, headers=scrub_headers(reply, scrubber))
    first = b""
    if call.credentials and request.method != "HEAD" and reply.status not in (204, 304):
        scrubber, first = _prepare_scrubbing(reply, response, call, scrubber, whole)

    tokens = TokenTap(call, request.method, path)
    if tokens.guard or taps.option.is_added:
        response.content_length = None

    errors = _ErrorTap(call, reply.status, scrubber)
    invites, groups = InviteReplyTap(call, path), GroupTap(call, path)

    async def send(data: bytes, *, last: bool = False) -> None:
        call.touch()
        taps.outcome.feed_reply(data)
        data = taps.option.hide_answer(data, reply.status, last=last)
        errors.feed(data)
        groups.feed(data, last=last)
        if data := tokens.feed(invites.feed(data, last=last), last=last):
            await response.write(data)

    status = reply.status
    try:
        # The meter gets the first bytes even if the agent has gone.
        taps.meter.feed_reply(first)
        await response.prepare(request)
        await send(first)
        while True:
            try:
                chunk = await reply.content.readany()
            except UPSTREAM_ERRORS as error:
                status = enforcer.record_failure(call, error).status
                # Closing before the body's end is how the agent learns that it was cut short.
                if request.transport:
                    request.transport.close()
                return response
            data = scrubber.feed(chunk) if chunk else scrubber.finish()
            taps.meter.feed_reply(data, last=not chunk)
            await send(data, last=not chunk)
            if not chunk:
                return response
    except (asyncio.CancelledError, ConnectionError):
        if not taps.outcome.has_timed_out():
            await _await_count(reply, scrubber, taps.meter)
        raise
    finally:
        # An agent may hang up as soon as it has read a stream's last event.
        taps.outcome.finish(status)


def _prepare_scrubbing(
    reply: aiohttp.ClientResponse,
    response: web.StreamResponse,
    call: ProxiedCall,
    scrubber: Scrubber,
    whole: bytes | None,
) -> tuple[Scrubber, bytes]:
    """Fit the response's length and encoding to a scrubbed body. Return its scrubber, and the body if it is whole."""
    encoding = ",".join(response.headers.popall("Content-Encoding", ())).lower() or "identity"
    # For `Transfer-Encoding: gzip, chunked`, aiohttp joins the chunks but does not decompress them.
    transfer = {name.lower() for name in split_header(reply.headers, "transfer-encoding")}
    if encoding not in ("identity", *_DECODED_ENCODINGS) or transfer - {"chunked", "identity"}:
        raise ProxyRefusal(502, f"{call.endpoint.host} replied in an encoding that cannot be checked for secrets.")
    if whole is None and encoding == "identity" and reply.content.is_eof():
        whole = reply.content.read_nowait()
    if whole is not None:
        body = scrubber.scrub(whole)
        response.content_length = len(body)
        return scrubber, body
    if encoding == "identity" and _is_download(reply):
        return Scrubber(call.credentials, keep_length=True), b""
    response.content_length = None
    return scrubber, b""


async def _await_count(reply: aiohttp.ClientResponse, scrubber: Scrubber, meter: UsageMeter) -> None:
    """Read on for a moment after the agent has hung up, since the count comes last."""
    with suppress(TimeoutError, *UPSTREAM_ERRORS):
        async with asyncio.timeout(GRACE_SECONDS):
            while meter.awaits_count:
                chunk = await reply.content.readany()
                meter.feed_reply(scrubber.feed(chunk) if chunk else scrubber.finish(), last=not chunk)


def _strip_unprintable(reason: str | None) -> str:
    return "".join(letter for letter in reason or "" if letter.isprintable())


def _is_download(reply: aiohttp.ClientResponse) -> bool:
    """Return True if the body is a file or is large. Its length then matters more than an exact placeholder."""
    length = reply.content_length
    return length is not None and (length > _MAX_TEXT_BYTES or not _TEXTUAL.search(reply.content_type))


def _parse_reason(body: bytearray, scrubber: Scrubber) -> str:
    """Return the provider's reason for an error, from the keys where JSON APIs put it, without secrets or paths."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return ""
    while isinstance(found, dict):
        found = found.get("description") or found.get("error") or found.get("message")
    if not isinstance(found, str):
        return ""
    reason = _PATH_OR_URL.sub("[path]", redact(scrubber.scrub_text(_strip_unprintable(" ".join(found.split())))))
    return reason[:_MAX_DETAIL_LENGTH]
