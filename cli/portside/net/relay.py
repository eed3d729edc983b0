"""The client session and the WebSocket relay that the egress proxy, the dashboard and the webhooks share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import WSMessage, WSMsgType

from portside.net.aiohttp_private import AnyWebSocket
from portside.net.memory_budget import MemoryBudget, MeteredProtocol

CLOSE_SECONDS = 2.0
_RELAYED_TYPES = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)
_ABORTED = WSMessage(WSMsgType.CLOSED, None, None)


@dataclass(frozen=True)
class Answer:
    """A text or bytes that go back to a message's sender. The other side gets nothing."""

    data: str | bytes


# Returns the data to send on for a message, or None to end the relay. A `str` is sent as a text message.
Edit = Callable[[WSMessage], str | bytes | Answer | None]


def open_relay_session(connector: aiohttp.BaseConnector, **options: Any) -> aiohttp.ClientSession:
    """Open a session that adds no optional header and keeps no cookie. By default it has no timeout."""
    options = {"auto_decompress": False, "timeout": aiohttp.ClientTimeout(), **options}
    skipped = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
    cookies = aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, cookie_jar=cookies, skip_auto_headers=skipped, **options)


async def relay_messages(
    client: AnyWebSocket, server: AnyWebSocket, budget: MemoryBudget, to_server: Edit, to_client: Edit
) -> tuple[AnyWebSocket, WSMessage]:
    """Copy messages both ways until one side ends. Return that side and its last message, and close neither."""
    outward = asyncio.create_task(_pump(client, server, budget.attach_meter(client), to_server))
    inward = asyncio.create_task(_pump(server, client, budget.attach_meter(server), to_client))
    try:
        ended, _ = await asyncio.wait([outward, inward], return_when=asyncio.FIRST_COMPLETED)
    finally:
        outward.cancel()
        inward.cancel()
    await asyncio.wait([outward, inward])
    return (server, inward.result()) if inward in ended else (client, outward.result())


async def close_websockets(*websockets: AnyWebSocket, code: int, reason: str = "") -> None:
    # A close frame's reason has 123 bytes at most, and scrubbing can lengthen one.
    message = reason.encode()[:123].decode(errors="ignore").encode()
    await asyncio.gather(*(websocket.close(code=code, message=message) for websocket in websockets))


async def _pump(source: AnyWebSocket, sink: AnyWebSocket, meter: MeteredProtocol, edit: Edit) -> WSMessage:
    while (message := await source.receive()).type in _RELAYED_TYPES:
        if (data := edit(message)) is None:
            return _ABORTED
        try:
            if isinstance(data, Answer):
                await (source.send_str(data.data) if isinstance(data.data, str) else source.send_bytes(data.data))
            elif isinstance(data, str):
                await sink.send_str(data)
            else:
                await sink.send_frame(data, message.type)
        except ConnectionError:
            # The sink is gone, but the other direction may still hold its last messages and its close code.
            await asyncio.sleep(CLOSE_SECONDS)
            return _ABORTED
        meter.release(message.data)
        # Otherwise an idle socket would keep its last message in memory, uncounted.
        del message, data
    return message
