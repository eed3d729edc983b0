"""The dashboard's WebSocket relay, with a local server in place of the agent."""

import asyncio
import socket
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import WSMsgType, web
from aiohttp.test_utils import RawTestServer

from portside.flows.dashboard.relay import DashboardRelay


def relay(converse):
    """Run `converse(browser, agent, agent_transport)` on the two ends of a relayed WebSocket."""

    async def run():
        accepted, finished = asyncio.Queue(), asyncio.Event()

        async def accept(request):
            agent = web.WebSocketResponse()
            await agent.prepare(request)
            accepted.put_nowait((agent, request.transport))
            await finished.wait()
            return agent

        async with asyncio.timeout(10), RawTestServer(accept) as ui, aiohttp.ClientSession() as session:
            web_ui = SimpleNamespace(port=ui.port, read_only=())
            dashboard = DashboardRelay("ada", web_ui, lambda: socket.create_connection((ui.host, ui.port)))
            async with RawTestServer(dashboard.handle) as front, session.ws_connect(front.make_url("/")) as browser:
                try:
                    return await converse(browser, *await accepted.get())
                finally:
                    finished.set()

    return asyncio.run(run())


@pytest.mark.parametrize("closer", ["browser", "agent"])
def test_messages_and_the_close_code_reach_the_other_side(closer):
    async def converse(browser, agent, _):
        source, sink = (browser, agent) if closer == "browser" else (agent, browser)
        await source.send_str("héllo")
        await source.send_bytes(b"\xff")
        await source.close(code=4001, message=b"asked")
        return [await sink.receive_str(), await sink.receive_bytes(), tuple(await sink.receive())]

    assert relay(converse) == ["héllo", b"\xff", (WSMsgType.CLOSE, 4001, "asked")]


def test_the_browser_gets_going_away_when_the_agent_disconnects():
    async def converse(browser, _, transport):
        transport.abort()
        return await browser.receive()

    assert relay(converse)[:2] == (WSMsgType.CLOSE, 1001)
