"""A provider, or something in front of one, that fails in one way."""

import asyncio
import zlib

from aiohttp import web

from tests.support.standins.service import Service

ELSEWHERE = "elsewhere.example"


def _page(status, **headers):
    async def answer(request):
        # Such pages quote what was asked for, secrets and all.
        text = f"<html><body>{request.path_qs} {list(request.headers.values())}</body></html>"
        return web.Response(status=status, text=text, content_type="text/html", headers=headers)

    return answer


def _json(status, text):
    async def answer(request):
        return web.Response(status=status, text=text, content_type="application/json")

    return answer


def _endless(chunk, pause):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    return answer


async def _bomb(request):
    return web.Response(body=zlib.compress(bytes(32 << 20), 1), headers={"Content-Encoding": "deflate"})


async def _silent(request):
    await asyncio.Event().wait()


def _raw(data):
    async def answer(request):
        request.transport.write(data)
        request.transport.close()
        return web.Response()

    return answer


# After these, nothing was done.
DECLINED = {
    "429 small": _page(429, **{"Retry-After": "1"}),
    "429 huge": _page(429, **{"Retry-After": "9" * 40}),
    "429 missing": _page(429),
    "429 malformed": _page(429, **{"Retry-After": "soon"}),
    "503": _page(503),
    "proxy 401": _page(401),
    "proxy 403": _page(403),
    "proxy 401 json": _json(401, '{"message": "Sign in to the company gateway"}'),
    "proxy 403 json": _json(403, '{"error": "blocked", "message": "Blocked by company policy"}'),
    "redirect": _page(307, Location=f"https://{ELSEWHERE}/"),
}
# After these, the provider may have acted.
IN_DOUBT = {
    "500": _page(500),
    "502": _page(502),
    "500 json": _json(500, '{"ok": false, "error": "invalid_auth", "errcode": "M_UNKNOWN_TOKEN", "ret": -14}'),
    "portal": _page(200),
    "empty": _json(200, ""),
    "list": _json(200, "[]"),
    "foreign": _json(200, '{"status": "ok", "ret": "0"}'),
    "deep": _json(200, '{"a":' * 100_000),
    "drip": _endless(b" ", 0.02),
    "endless": _endless(bytes(1 << 20), 0),
    "bomb": _bomb,
    "silent": _silent,
    "cut": _raw(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"ok": true}'),
    "not http": _raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
}
FAULTS = DECLINED | IN_DOUBT
SLOW = ("drip", "silent")


class Faulty(Service):
    def __init__(self, fault, *hosts):
        super().__init__()
        self.hosts, self.handle = hosts, FAULTS[fault]
