"""Headless Chromium, driven over its DevTools protocol, and a running `portside dashboard` to point it at."""

import asyncio
import base64
import http.client
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from tests.support.standins.service import wait_for

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-port=0",
    "--window-size=1280,800",
)
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
}


class Browser:
    def __enter__(self):
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH"
        with ExitStack() as stack:
            profile = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            # It does not start as root with its own sandbox on.
            flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
            process = subprocess.Popen(
                [program, *flags, "about:blank"],
                env={"PATH": os.environ["PATH"], "HOME": profile},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            noted = Path(profile, "DevToolsActivePort")
            port = wait_for(lambda: noted.exists() and noted.read_text().split(), 60, "Chromium")[0]
            self._run, self._ids = stack.enter_context(asyncio.Runner()).run, itertools.count(1)
            self._run(self._attach(port))
            stack.callback(lambda: self._run(self._client.close()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details):
        self._stack.close()

    async def _attach(self, port):
        self._client = aiohttp.ClientSession()
        async with self._client.put(f"http://127.0.0.1:{port}/json/new") as reply:
            self._socket = await self._client.ws_connect((await reply.json())["webSocketDebuggerUrl"], max_msg_size=0)

    def _call(self, method, **params):
        async def call(number):
            await self._socket.send_json({"id": number, "method": method, "params": params})
            while (message := await self._socket.receive_json(timeout=60)).get("id") != number:
                pass
            return message.get("result", {})

        return self._run(call(next(self._ids)))

    def open(self, url):
        assert not self._call("Page.navigate", url=url).get("errorText")

    def evaluate(self, script):
        """None if it throws, or the page is between two addresses."""
        outcome = self._call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        return None if "exceptionDetails" in outcome else outcome.get("result", {}).get("value")

    def text(self):
        return self.evaluate("document.body.innerText") or ""

    def await_text(self, text, timeout=60):
        wait_for(lambda: text in self.text(), timeout, lambda: f"{text!r} in {self.text()!r}")


class Dashboard:
    def __init__(self, link):
        self.link = link
        self.host, self.port = urlsplit(link).netloc, urlsplit(link).port
        self.entry = f"/?{urlsplit(link).query}"
        # The command's result, once it has ended.
        self.result = None

    def request(self, path="/", method="GET", body=None, **headers):
        """As a program would, with no cookie unless it is given one."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(connection):
            connection.request(method, path, body, {"Host": self.host} | named)
            reply = connection.getresponse()
            reply.body = reply.read()
        return reply

    def cookie(self, **headers):
        return self.request(self.entry, **headers).headers["Set-Cookie"].partition(";")[0]


@contextmanager
def dashboard(user, name="ada", *flags, **variables):
    process = user.spawn("dashboard", name, *flags, **variables)
    served = Dashboard(process.stdout.readline().strip())
    try:
        assert served.link, process.stderr.read()
        yield served
    finally:
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGINT)
        served.result = user.finish(process, code=None)
    assert served.result.code == 0, served.result.text
