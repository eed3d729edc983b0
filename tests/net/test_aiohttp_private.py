"""The private members of aiohttp that Portside uses. After an upgrade, a failing test here names the one that broke."""

import ast
import asyncio
import inspect
import re
import ssl
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import portside
from portside.net import aiohttp_private

# The parameters that Portside passes to each method, or declares in its override.
METHODS = {
    "_create_connection": ["self", "req", "traces", "timeout"],
    "_get_ssl_context": ["self", "req"],
    "_release": ["self", "key", "protocol", "should_close"],
    "_resolve_host": ["self", "host", "port", "traces"],
}
ATTRIBUTES = {"_conns", "_message", "_messages", "_writer"}
MODULE = Path(aiohttp_private.__file__)


def serve(handler, use, **options):
    """Run `use(session, server)` against `handler`, over a BoundedPool that keeps one idle connection."""

    async def run():
        pool = aiohttp_private.BoundedPool(**{"dial": None, "map_host": str, "max_idle": 1} | options)
        async with asyncio.timeout(10), RawTestServer(handler) as server, aiohttp.ClientSession(connector=pool) as http:
            return await use(http, server)

    return asyncio.run(run())


async def reply_with_client_port(request):
    return web.Response(text=str(request.transport.get_extra_info("peername")[1]))


async def fetch(session, url):
    async with session.get(url) as reply:
        return await reply.text()


@pytest.mark.parametrize("name", METHODS)
def test_a_connector_method_keeps_its_signature(name):
    assert list(inspect.signature(getattr(aiohttp.TCPConnector, name)).parameters) == METHODS[name]


def test_message_has_the_target_and_messages_has_the_pipelined_requests():
    seen = []

    async def handler(request):
        seen.append((aiohttp_private.get_request_target(request), aiohttp_private.has_pipelined_requests(request)))
        return web.Response()

    async def use(_, server):
        reader, writer = await asyncio.open_connection(server.host, server.port)
        writer.write(b"GET http://a.test/%2F?q HTTP/1.1\r\nHost: a.test\r\n\r\nGET /last HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()

    serve(handler, use)
    assert seen == [("http://a.test/%2F?q", True), ("/last", False)]


def test_writer_has_the_transport_and_protocol_of_both_ends_of_a_websocket():
    ends = []

    def inspect_end(websocket):
        transport, protocol = aiohttp_private.get_connection(websocket)
        ends.append(transport.get_protocol() is protocol)

    async def handler(request):
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        inspect_end(websocket)
        return websocket

    async def use(session, server):
        async with session.ws_connect(server.make_url("/")) as websocket:
            inspect_end(websocket)

    serve(handler, use)
    assert ends == [True, True]


@pytest.mark.parametrize(("max_idle", "connections"), [(1, 1), (0, 2)])
def test_release_and_conns_limit_the_idle_connections(max_idle, connections):
    async def use(session, server):
        return {await fetch(session, server.make_url("/")) for _ in range(2)}

    assert len(serve(reply_with_client_port, use, max_idle=max_idle)) == connections


def test_resolve_host_is_called_for_an_address():
    async def use(session, server):
        return await fetch(session, server.make_url("/"))

    asked = []
    serve(reply_with_client_port, use, map_host=lambda host: asked.append(host) or host)
    assert asked == ["127.0.0.1"]


def test_create_connection_is_called_for_a_new_connection():
    async def dial(host, port):
        return None

    async def use(session, server):
        with pytest.raises(aiohttp.ClientConnectionError):
            await fetch(session, server.make_url("/"))

    serve(reply_with_client_port, use, dial=dial)


def test_get_ssl_context_prefers_the_context_of_the_request():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def use(session, server):
        request = aiohttp.ClientRequest(
            "GET", server.make_url("/").with_scheme("https"), ssl=context, loop=asyncio.get_running_loop()
        )
        return session.connector._get_ssl_context(request)

    assert serve(reply_with_client_port, use) is context


def list_borrowed_names(path):
    """Return the private attributes that a module uses or overrides, except those that it defines on `self`."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    on_self = [node for node in attributes if ast.unparse(node.value) == "self"]
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own = functions | {node.attr for node in on_self if isinstance(node.ctx, ast.Store)}
    own |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    names = {node.attr for node in attributes if node not in on_self or node.attr not in own}
    for node in nodes:
        if isinstance(node, ast.ClassDef) and re.search(r"aiohttp\.|web\.|Connector|Pool", str(list_bases(node))):
            names |= {getattr(member, "name", "") for member in node.body}
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("aiohttp"):
            names |= {*node.module.split("."), *(alias.name for alias in node.names)}
    return {name for name in names if re.match("_[^_]", name)}


def list_bases(node):
    return [ast.unparse(base) for base in node.bases]


def test_every_private_member_in_use_is_checked_here():
    assert list_borrowed_names(MODULE) == {*METHODS, *ATTRIBUTES}


def test_no_other_module_uses_a_private_member_of_aiohttp():
    # Guest code runs in the sandbox, on the agent's own libraries.
    paths = [path for path in Path(portside.__file__).parent.rglob("*.py") if "guest" not in path.parts]
    users = [path for path in paths if path != MODULE and "aiohttp" in path.read_text()]
    assert len(users) > 10
    assert {path.name: names for path in users if (names := list_borrowed_names(path))} == {}
