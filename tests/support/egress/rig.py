"""A proxy, a provider and a company proxy on loopback, and a client that speaks to them as an agent does."""

import asyncio
import base64
import contextlib
import http.client
import json
import socket
import ssl
import threading
import time

import trustme
from aiohttp import web

from portside import sockets
from portside.egress.authority import create_ca, get_certificate
from portside.egress.policy import HostRule, ProxyCredential, ProxyPolicy, Slot
from portside.egress.proxy import EgressProxy
from portside.journal.file import JournalFile
from portside.net.proxy_settings import ProxySettings

HOST = "api.chat.test"
OTHER = "files.other.test"
PLACEHOLDER = "111:placeholder"
SECRET = "111:the-real-secret-0123456789"
AUTHORITY = create_ca("tests")
PROVIDER_CA = trustme.CA()
PROVIDER_PEM = PROVIDER_CA.cert_pem.bytes().decode()
PATIENCE = 10


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def trusting(pem):
    context = ssl.create_default_context(cadata=pem)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


def provider_tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    PROVIDER_CA.issue_cert(HOST, OTHER, "*.chat.test", "127.0.0.1").configure_cert(context)
    return context


async def splice(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


class Rig:
    def __init__(self, folder):
        self.path = folder / "proxy.sock"
        self.login_folder = folder / "logins"
        self.journal = JournalFile(folder)
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self.servers, self.clients, self.log, self.requests, self.lookups, self.company_heads = [], [], [], [], [], []
        self.names = {name: ["127.0.0.1"] for name in (HOST, OTHER, "eu.chat.test", "company.test")}
        self.handler = self.record
        self.proxy = None
        self.port = self.listen(lambda: self.web(), ssl=provider_tls())
        self.plain_port = self.listen(lambda: self.web())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(PATIENCE * 3)

    def web(self):
        return web.Server(lambda request: self.handler(request), handler_cancellation=True, auto_decompress=False)()

    def listen(self, protocol, **options):
        self.servers.append(self.run(self.loop.create_server(protocol, "127.0.0.1", 0, **options)))
        return self.servers[-1].sockets[0].getsockname()[1]

    def listen_raw(self, handler, **options):
        self.servers.append(self.run(asyncio.start_server(handler, "127.0.0.1", 0, **options)))
        return self.servers[-1].sockets[0].getsockname()[1]

    async def record(self, request):
        body = await request.content.read()
        self.requests.append({"target": request.raw_path, "headers": request.headers, "body": body})
        return web.Response(text="ok")

    def reply_with(self, body=b"", **options):
        async def handler(request):
            await self.record(request)
            return web.Response(body=json.dumps(body).encode() if isinstance(body, dict) else body, **options)

        self.handler = handler

    def resolve(self, host):
        self.lookups.append(host)
        answer = self.names.get(host)
        if answer is None:
            raise socket.gaierror
        return answer() if callable(answer) else answer

    def credential(self, *slots, owner="chat", placeholder=PLACEHOLDER, secret=SECRET):
        slots = slots or (self.slot("path", "/bot"), self.slot("header", "Authorization"))
        return ProxyCredential(owner, placeholder, secret, slots)

    def slot(self, kind, name, **options):
        return Slot(**{"host": HOST, "kind": kind, "name": name, "port": self.port, **options})

    def rule(self, owner="chat", host=HOST, private=True):
        return HostRule(owner, host, (self.port, self.plain_port), private)

    def policy(self, **changes):
        usual = {
            "rules": (self.rule(), self.rule("user", OTHER)),
            "credentials": (self.credential(),),
            "proxy_settings": ProxySettings(ca_pem=PROVIDER_PEM),
        }
        return ProxyPolicy(AUTHORITY, **usual | changes)

    def start(self, earlier=(), limits=None, **changes):
        listener = sockets.listen(self.path)
        options = {"resolve": self.resolve, "limits": limits, "login_folder": self.login_folder}
        options["journal"] = self.journal
        self.proxy = EgressProxy(listener, self.policy(**changes), self.log.append, earlier, **options)
        self.proxy.start()

    def seen(self):
        return [(each.kind, each.host, each.owner, each.status, each.count) for each in self.proxy.list_events()]

    def dial(self):
        self.clients.append(sockets.connect(self.path, PATIENCE))
        return self.clients[-1]

    def ask(self, head, connection=None):
        """Send a request's head as it is written, and return the response."""
        connection = connection or self.dial()
        connection.sendall(head.encode("latin-1") + b"\r\n\r\n")
        response = http.client.HTTPResponse(connection)
        response.begin()
        self.clients.append(response)
        return response

    def connect(self, host, port):
        connection = self.dial()
        with self.ask(f"CONNECT {host}:{port} HTTP/1.1", connection) as response:
            assert response.status == 200
        return connection

    def over(self, connection, host=HOST, port=None):
        client = http.client.HTTPConnection(host, port or self.port)
        client.sock, client.auto_open = connection, False
        self.clients.append(client)
        return client

    def https(self, host=HOST, ca=None):
        """The CA that the client trusts proves whether the proxy decrypted the connection or tunnelled it."""
        context = trusting(ca or get_certificate(AUTHORITY))
        return self.over(context.wrap_socket(self.connect(host, self.port), server_hostname=host), host)

    def relay(self):
        """A TCP port joined to the proxy's socket, as in the sandbox."""

        async def join(reader, writer):
            inner_reader, inner_writer = await asyncio.open_unix_connection(sock=sockets.connect(self.path, PATIENCE))
            await asyncio.gather(splice(reader, inner_writer), splice(inner_reader, writer))

        return f"http://127.0.0.1:{self.listen_raw(join)}"

    def company(self, login="ada:p%40ss", scheme="http"):
        """A company proxy that wants a password, and knows no way but to this rig's provider."""

        async def attend(reader, writer):
            head = await reader.readuntil(b"\r\n\r\n")
            self.company_heads.append(head)
            if b"Basic " + base64.b64encode(b"ada:p@ss") not in head:
                writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
                writer.close()
                return
            tunnelled = head.startswith(b"CONNECT")
            far_reader, far_writer = await asyncio.open_connection(
                "127.0.0.1", self.port if tunnelled else self.plain_port
            )
            if tunnelled:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            await asyncio.gather(splice(reader, far_writer), splice(far_reader, writer))

        port = self.listen_raw(attend, ssl=provider_tls() if scheme == "https" else None)
        host = "127.0.0.1" if scheme == "https" else "company.test"
        return ProxySettings(proxy=f"{scheme}://{login}@{host}:{port}", ca_pem=PROVIDER_PEM)

    def close(self):
        for client in self.clients:
            client.close()
        if self.proxy:
            self.proxy.close()

        async def wind_down():
            for server in self.servers:
                server.close()
            await asyncio.sleep(0.01)
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self.run(wind_down())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


def fetch(client, target, method="GET", body=None, headers=None):
    client.request(method, target, body, headers or {})
    response = client.getresponse()
    response.body = response.read()
    return response


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except (ConnectionError, ssl.SSLError):
        return True
    finally:
        _clear_openssl_errors()


def _clear_openssl_errors():
    """Python 3.15 leaves a broken pipe in the thread's error queue, and raises it again on another socket."""
    with contextlib.suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
