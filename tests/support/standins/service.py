"""What every stand-in shares: one event loop in a daemon thread, a record of requests, and waiting."""

import asyncio
import inspect
import json
import secrets
import string
import threading
import time
from dataclasses import dataclass
from email.parser import HeaderParser
from urllib.parse import parse_qsl, unquote

from aiohttp import web

_loop = asyncio.new_event_loop()
_thread = threading.Thread(target=_loop.run_forever, name="stand-ins", daemon=True)
_thread.start()


def on_loop(function, *arguments):
    """Run a function or coroutine function on the stand-ins' loop, and return its result."""
    if threading.current_thread() is _thread:
        return function(*arguments)

    async def run():
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(run(), _loop).result()


def wait_for(predicate, timeout=30, what="a condition"):
    """Return the predicate's first true value. `what` may be a function, to describe the state at the deadline."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() >= deadline:
            raise AssertionError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(0.02)
    return value


def random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(secrets.choice(alphabet) for _ in range(length))


def bearer(request):
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


@dataclass(frozen=True)
class File:
    name: str
    data: bytes


@dataclass(frozen=True)
class Request:
    method: str
    host: str
    path: str  # with its query
    headers: object  # case-insensitive
    body: bytes


async def parameters(request):
    """A call's arguments, from its query and its JSON, form or multipart body. Raises ValueError on a bad body."""
    body = await request.read()
    found = dict(request.query)
    if request.content_type == "multipart/form-data":
        found.update(_parts(request.headers["Content-Type"], body))
    elif request.content_type == "application/x-www-form-urlencoded":
        found.update(parse_qsl(body.decode(), keep_blank_values=True))
    elif request.content_type == "application/json" and body:
        document = json.loads(body)
        if not isinstance(document, dict):
            raise ValueError("the body is not an object")
        found.update(document)
    return found


def _parts(content_type, body):
    # aiohttp's reader needs the stream, which recording the request has used up.
    boundary = HeaderParser().parsestr(f"Content-Type: {content_type}").get_boundary("")
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary.encode())[1:-1]:
        head, _, data = part.removeprefix(b"\r\n").partition(b"\r\n\r\n")
        headers = HeaderParser().parsestr(head.decode())
        name, filename = headers.get_param("name", header="content-disposition"), headers.get_filename()
        yield name, data.decode() if filename is None else File(unquote(filename), data)


class Service:
    """Subclasses set `hosts` and write `handle`, which runs on the loop and may read the body again."""

    hosts = ()
    on_loop = staticmethod(on_loop)
    wait_for = staticmethod(wait_for)

    def __init__(self):
        self.requests = []

    async def serve(self, request):
        body = await request.read()
        self.requests.append(Request(request.method, request.url.host, request.path_qs, request.headers, body))
        return await self.handle(request)

    async def handle(self, request) -> web.StreamResponse:
        raise NotImplementedError


class Page(Service):
    """A site that answers every request with the same text."""

    def __init__(self, host, text):
        super().__init__()
        self.hosts = (host,)
        self.text = text

    async def handle(self, request):
        return web.Response(text=self.text)
