"""Relays a WebSocket between the agent and a provider, checking, injecting and scrubbing each message."""

from http import HTTPStatus

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from portside.egress.guard import CallInspector
from portside.egress.invite_scan import InviteSocketTap
from portside.egress.issued_tokens import unseal_frame
from portside.egress.scrub import Scrubber
from portside.egress.shared_sockets import SharedSocket
from portside.net.aiohttp_private import AnyWebSocket
from portside.net.memory_budget import MemoryBudget
from portside.net.relay import Answer, close_websockets, relay_messages


async def relay(agent: AnyWebSocket, provider: AnyWebSocket, budget: MemoryBudget, inspector: CallInspector) -> None:
    with inspector.call.enforcer.sockets.share(provider.send_str) as shared:
        await _relay(agent, provider, budget, inspector, shared)


async def _relay(
    agent: AnyWebSocket, provider: AnyWebSocket, budget: MemoryBudget, inspector: CallInspector, shared: SharedSocket
) -> None:
    call, tap = inspector.call, InviteSocketTap(inspector.call)
    # A socket that logs in by a frame belongs to no channel until then, so its upgrade was recorded for none.
    is_recorded = bool(call.owners)

    def scrub(text: str) -> str:
        # The scrubber is rebuilt each time, since a later frame may bring another credential into the call.
        return Scrubber(call.credentials).scrub_text(text) if call.credentials else text

    def to_provider(message: aiohttp.WSMessage) -> str | bytes | None:
        call.touch()
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            return bytes(message.data)
        frame = unseal_frame(call, message.data) if inspector.allows_frame(message.data) else None
        frame = call.injector.inject_frame(frame) if isinstance(frame, str) else frame
        if shared.owners and shared.owners != call.owners:
            # The socket has logged in again, as another account.
            shared.owners = []
        return frame

    def to_agent(message: aiohttp.WSMessage) -> str | bytes | Answer | None:
        nonlocal is_recorded
        call.touch()
        if message.type is WSMsgType.TEXT:
            if not is_recorded and call.owners:
                is_recorded = True
                if error := call.read_provider_code(message.data):
                    call.enforcer.record_reply(call, HTTPStatus.SWITCHING_PROTOCOLS.value, error)
                shared.owners = call.owners if error == "0" else []
            shared.feed(text := scrub(message.data))
            return tap.feed_text(text)
        passed = tap.feed_binary(message.data) if message.type is WSMsgType.BINARY else bytes(message.data)
        if not isinstance(passed, bytes):
            # With None, the frame is kept from the agent, so the provider sends it again when the agent resumes.
            return scrub(passed) if isinstance(passed, str) else passed
        # Keep the length: a binary format may state it, and a ping has a size limit.
        return Scrubber(call.credentials, keep_length=True).scrub(passed)

    ended, last = await relay_messages(agent, provider, budget, to_provider, to_agent)
    if last.type is WSMsgType.CLOSE:
        code = last.data or WSCloseCode.OK
        if ended is provider:
            call.enforcer.record_reply(call, int(code))
        await close_websockets(provider, agent, code=code, reason=scrub(last.extra or ""))
    elif isinstance(last.data, aiohttp.WebSocketError):
        await close_websockets(provider, agent, code=last.data.code)
    else:
        # One side disconnected without a close frame, so the other must not get one either.
        call.disconnect()
