"""Joins the agent's WebSocket to the provider's, message by message."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from portside.egress.allowance import Allowance, Meter, Socket
from portside.egress.gate import Call, Gate
from portside.egress.guard import Inspection
from portside.egress.scrub import Scrubber
from portside.egress.watch import SocketTap

CLOSE_SECONDS = 2.0
_CARRIED = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)
_BROKEN_OFF = aiohttp.WSMessage(WSMsgType.CLOSED, None, None)


async def join(
    agent: Socket, provider: Socket, call: Call, gate: Gate, allowance: Allowance, inspection: Inspection
) -> None:
    def scrub(text: str) -> str:
        # Made anew each time, since a later frame may bring another credential into the call.
        return Scrubber(call.credentials).text(text) if call.credentials else text

    tap = SocketTap(gate, call)

    def to_provider(message: aiohttp.WSMessage) -> str | bytes | None:
        call.moved()
        if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not inspection.passes_frame(message.data):
            return None
        return call.swap.frame(message.data) if message.type is WSMsgType.TEXT else bytes(message.data)

    def to_agent(message: aiohttp.WSMessage) -> str | bytes | None:
        call.moved()
        if message.type is WSMsgType.TEXT:
            return tap.text(scrub(message.data))
        if message.type is WSMsgType.BINARY and not tap.follows(message.data):
            # The frame is kept from the agent, so the provider sends it again when the agent resumes.
            return None
        # A binary format may state its lengths, and a ping has little room.
        return Scrubber(call.credentials, keep_length=True).whole(bytes(message.data))

    outward = asyncio.create_task(_carry(agent, provider, allowance.meter(agent), to_provider))
    inward = asyncio.create_task(_carry(provider, agent, allowance.meter(provider), to_agent))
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
            gate.replied(call, int(code))
    elif isinstance(last.data, aiohttp.WebSocketError):
        code, reason = last.data.code, ""
    else:
        # One side broke off without a close frame, and the other must see just that.
        call.hang_up()
        return
    # A close frame has room for 123 bytes, and a placeholder may be longer than its secret.
    message = reason.encode()[:123].decode(errors="ignore").encode()
    await asyncio.gather(provider.close(code=code, message=message), agent.close(code=code, message=message))


async def _carry(
    source: Socket, sink: Socket, meter: Meter, edit: Callable[[aiohttp.WSMessage], str | bytes | None]
) -> aiohttp.WSMessage:
    """Return the message that ended the source. An `edit` that gives None breaks the connection off."""
    while (message := await source.receive()).type in _CARRIED:
        if (data := edit(message)) is None:
            return _BROKEN_OFF
        try:
            await sink.send_frame(data.encode() if isinstance(data, str) else data, message.type)
        except ConnectionError:
            # The sink is gone. The other direction may still hold its last messages and its close code.
            await asyncio.sleep(CLOSE_SECONDS)
            return _BROKEN_OFF
        meter.passed_on(message.data)
        # Or a socket that falls silent would hold its last message uncounted.
        del message, data
    return message
