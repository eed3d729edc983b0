"""Joins the agent's WebSocket to the provider's, message by message."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

from portside.egress.gate import Call, Gate
from portside.egress.scrub import Scrubber
from portside.egress.watch import SocketTap

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

CLOSE_SECONDS = 2.0


async def join(agent: web.WebSocketResponse, provider: aiohttp.ClientWebSocketResponse, call: Call, gate: Gate) -> None:
    def scrub(text: str) -> str:
        # Made anew each time, since a later frame may bring another credential into the call.
        return Scrubber(call.credentials).text(text) if call.credentials else text

    tap = SocketTap(gate, call)
    outward = asyncio.create_task(_carry(agent, provider, call.swap.frame))
    inward = asyncio.create_task(_carry(provider, agent, lambda text: tap.text(scrub(text)), tap.follows))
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
    source: Socket, sink: Socket, edit: Callable[[str], str], follows: Callable[[bytes], bool] = lambda _: True
) -> aiohttp.WSMessage:
    """Return the message that ended the source."""
    while True:
        message = await source.receive()
        if message.type is WSMsgType.BINARY and not follows(message.data):
            # The frame is kept from the agent, so the provider sends it again when the agent resumes.
            return aiohttp.WSMessage(WSMsgType.CLOSED, None, None)
        try:
            if message.type is WSMsgType.TEXT:
                await sink.send_str(edit(message.data))
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(message.data, message.type)
            else:
                return message
        except ConnectionError:
            # The sink is gone. The other direction may still hold its last messages and its close code.
            await asyncio.sleep(CLOSE_SECONDS)
            return aiohttp.WSMessage(WSMsgType.CLOSED, None, None)
