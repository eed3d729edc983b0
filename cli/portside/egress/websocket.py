"""Joins the agent's WebSocket to the provider's, message by message."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from portside.egress.enforcer import PolicyEnforcer, ProxiedCall
from portside.egress.guard import CallInspector
from portside.egress.invite_scan import InviteSocketTap
from portside.egress.scrub import Scrubber
from portside.net.memory_budget import AnyWebSocket, MemoryBudget, MeteredProtocol

CLOSE_SECONDS = 2.0
_RELAYED_TYPES = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)
_ABORTED = aiohttp.WSMessage(WSMsgType.CLOSED, None, None)


async def relay(
    agent: AnyWebSocket,
    provider: AnyWebSocket,
    call: ProxiedCall,
    enforcer: PolicyEnforcer,
    budget: MemoryBudget,
    inspector: CallInspector,
) -> None:
    def scrub(text: str) -> str:
        # Made anew each time, since a later frame may bring another credential into the call.
        return Scrubber(call.credentials).scrub_text(text) if call.credentials else text

    tap = InviteSocketTap(enforcer, call)

    def to_provider(message: aiohttp.WSMessage) -> str | bytes | None:
        call.touch()
        if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not inspector.allows_frame(message.data):
            return None
        return call.injector.inject_frame(message.data) if message.type is WSMsgType.TEXT else bytes(message.data)

    def to_agent(message: aiohttp.WSMessage) -> str | bytes | None:
        call.touch()
        if message.type is WSMsgType.TEXT:
            return tap.feed_text(scrub(message.data))
        if message.type is WSMsgType.BINARY and not tap.feed_binary(message.data):
            # The frame is kept from the agent, so the provider sends it again when the agent resumes.
            return None
        # A binary format may state its lengths, and a ping has little room.
        return Scrubber(call.credentials, keep_length=True).scrub(bytes(message.data))

    outward = asyncio.create_task(_pump(agent, provider, budget.attach_meter(agent), to_provider))
    inward = asyncio.create_task(_pump(provider, agent, budget.attach_meter(provider), to_agent))
    try:
        ended, _ = await asyncio.wait([outward, inward], return_when=asyncio.FIRST_COMPLETED)
    finally:
        outward.cancel()
        inward.cancel()
    await asyncio.wait([outward, inward])
    last = (inward if inward in ended else outward).result()
    if last.type is WSMsgType.CLOSE:
        code, reason = last.data or WSCloseCode.OK, scrub(last.extra or "")
        if inward in ended:
            enforcer.record_reply(call, int(code))
    elif isinstance(last.data, aiohttp.WebSocketError):
        code, reason = last.data.code, ""
    else:
        # One side broke off without a close frame, and the other must see just that.
        call.disconnect()
        return
    # A close frame has room for 123 bytes, and a placeholder may be longer than its secret.
    message = reason.encode()[:123].decode(errors="ignore").encode()
    await asyncio.gather(provider.close(code=code, message=message), agent.close(code=code, message=message))


async def _pump(
    source: AnyWebSocket,
    sink: AnyWebSocket,
    meter: MeteredProtocol,
    edit: Callable[[aiohttp.WSMessage], str | bytes | None],
) -> aiohttp.WSMessage:
    """Return the message that ended the source. An `edit` that gives None breaks the connection off."""
    while (message := await source.receive()).type in _RELAYED_TYPES:
        if (data := edit(message)) is None:
            return _ABORTED
        try:
            await sink.send_frame(data.encode() if isinstance(data, str) else data, message.type)
        except ConnectionError:
            # The sink is gone. The other direction may still hold its last messages and its close code.
            await asyncio.sleep(CLOSE_SECONDS)
            return _ABORTED
        meter.release(message.data)
        # Or a socket that falls silent would hold its last message uncounted.
        del message, data
    return message
