"""A provider's reply, streamed back to the agent without the secret in it."""

import json
import re

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from portside.egress.chats import ChatTap
from portside.egress.gate import Call, Denial, Gate
from portside.egress.groups import GroupTap
from portside.egress.headers import listed, passed_on
from portside.egress.issued import TokenTap
from portside.egress.scrub import Scrubber
from portside.egress.upstream import FAILURES
from portside.egress.watch import ReplyTap
from portside.redact import redact

_EXPLAINED_STATUSES = (401, 403, 409)
_LARGEST_EXPLANATION = 8 << 10
_LONGEST_DETAIL = 200
_LARGEST_TEXT = 1 << 20
_UNPACKED = ("gzip", "deflate", "br", "zstd")
_TEXTUAL = re.compile(r"^text/|json|xml|urlencoded")
_PATH_OR_URL = re.compile(r"\w+://\S+|(?<!\w)/\S+")


def scrubbed_headers(reply: aiohttp.ClientResponse, scrubber: Scrubber) -> CIMultiDict[str]:
    headers = passed_on(reply.headers, lambda _, value: scrubber.text(value))
    return CIMultiDict((name, value) for name, value in headers.items() if scrubber.text(name) == name)


async def pass_back(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, call: Call, gate: Gate, path: str, chat: ChatTap
) -> web.StreamResponse:
    gate.replied(call, reply.status)
    scrubber = Scrubber(call.credentials)
    headers = scrubbed_headers(reply, scrubber)
    response = web.StreamResponse(status=reply.status, reason=scrubber.text(_printable(reply.reason)), headers=headers)
    first = b""
    if call.credentials and request.method != "HEAD" and reply.status not in (204, 304):
        encoding = ",".join(response.headers.popall("Content-Encoding", ())).lower() or "identity"
        # aiohttp takes `gzip, chunked` apart, and leaves it packed.
        transfer = {name.lower() for name in listed(reply.headers, "transfer-encoding")}
        if encoding not in ("identity", *_UNPACKED) or transfer - {"chunked", "identity"}:
            raise Denial(502, f"{call.endpoint.host} replied in an encoding that cannot be checked for secrets.")
        if encoding != "identity":
            response.content_length = None
        elif reply.content.is_eof():
            first = scrubber.whole(reply.content.read_nowait())
            response.content_length = len(first)
        elif _is_download(reply):
            scrubber = Scrubber(call.credentials, keep_length=True)
        else:
            response.content_length = None

    tokens = TokenTap(gate, call, request.method, path)
    if tokens.guard:
        response.content_length = None

    opening = bytearray()
    tap, groups = ReplyTap(gate, call, path), GroupTap(gate, call, path)
    may_refuse = reply.status == 200 and any(credential.refusals for credential in call.credentials)

    async def send(data: bytes, *, last: bool = False) -> None:
        call.moved()
        chat.received(data)
        if may_refuse and data and len(opening) < _LARGEST_EXPLANATION:
            opening.extend(data[:_LARGEST_EXPLANATION])
            if error := _reason_in(opening, scrubber):
                gate.replied(call, reply.status, error)
        if call.credentials and reply.status in _EXPLAINED_STATUSES and len(opening) < _LARGEST_EXPLANATION:
            opening.extend(data[:_LARGEST_EXPLANATION])
            for owner in call.owners:
                gate.journal.describe_reply(call.endpoint, owner, reply.status, _reason_in(opening, scrubber))
        groups.feed(data, last=last)
        if data := tokens.feed(tap.feed(data, last=last), last=last):
            await response.write(data)

    status = reply.status
    try:
        await response.prepare(request)
        await send(first)
        while True:
            try:
                chunk = await reply.content.readany()
            except FAILURES as error:
                status = gate.failed(call, error).status
                # Closing before the body's end is how the agent learns that it was cut short.
                if request.transport:
                    request.transport.close()
                return response
            if not chunk:
                await send(scrubber.finish(), last=True)
                return response
            await send(scrubber.feed(chunk))
    finally:
        # An agent may hang up as soon as it has read a stream's last event.
        chat.finish(status)


def _printable(reason: str | None) -> str:
    return "".join(letter for letter in reason or "" if letter.isprintable())


def _is_download(reply: aiohttp.ClientResponse) -> bool:
    """Scrubbing can change a body's length. A file needs its length more than it needs an exact placeholder."""
    length = reply.content_length
    return length is not None and (length > _LARGEST_TEXT or not _TEXTUAL.search(reply.content_type))


def _reason_in(body: bytearray, scrubber: Scrubber) -> str:
    """The provider's own words for a refusal, from the keys where JSON APIs put them."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return ""
    while isinstance(found, dict):
        found = found.get("description") or found.get("error") or found.get("message")
    if not isinstance(found, str):
        return ""
    words = _PATH_OR_URL.sub("[path]", redact(scrubber.text(_printable(" ".join(found.split())))))
    return words[:_LONGEST_DETAIL]
