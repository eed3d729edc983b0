"""Raw bytes from the sandbox, at a running proxy. It admits one host, whose every connection fails."""

import contextlib
import socket
import tempfile
from functools import cache
from pathlib import Path

from portside import sockets
from portside.egress.authority import create_ca
from portside.egress.limits import ProxyLimits
from portside.egress.policy import HostRule, ProxyCredential, ProxyPolicy, Slot
from portside.egress.proxy import EgressProxy

SEEDS = [
    b"CONNECT a.test:80 HTTP/1.1\r\n\r\nGET /botPH/x?key=PH HTTP/1.1\r\nHost: a.test\r\nAuthorization: PH\r\n\r\n",
    b"CONNECT [::1]:3128 HTTP/1.1\r\n\r\nGET /via/model/x HTTP/1.1\r\nHost: x\r\n\r\n",
    b"CONNECT a.test:80 HTTP/1.1\r\n\r\n\x16\x03\x01\x00\x01\x01",
    b"POST http://a.test/ HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n8\r\ntoken=PH\r\n0\r\n\r\n",
    b"GET ws://a.test/ HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Protocol: a, b\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
]
SLOTS = [("path", "/bot"), ("header", "authorization"), ("query", "key"), ("form", "token")]
# For a request that is whole. One that is not gets no answer.
SECONDS = 0.02


@cache
def running():
    folder, log = tempfile.TemporaryDirectory(), []
    path = Path(folder.name, "proxy.sock")
    slots = tuple(Slot("a.test", kind, name, port=80, tls=False) for kind, name in SLOTS)
    credentials = (ProxyCredential("chat", "PH", "the-real-secret", slots),)
    policy = ProxyPolicy(
        create_ca("fuzz"), (HostRule("chat", "a.test", (80,)),), credentials, (), {"model": "http://a.test"}
    )
    # No name has an address, so nothing is ever dialled.
    proxy = EgressProxy(
        sockets.listen(path), policy, log.append, resolve=lambda _: (), limits=ProxyLimits(line_bytes=1000)
    )
    proxy.start()
    return proxy, path, folder


def feed(data):
    proxy, path, _ = running()
    answer = b""
    with sockets.connect(path, 10) as connection, contextlib.suppress(ConnectionError, TimeoutError):
        connection.sendall(data)
        connection.settimeout(SECONDS)
        while part := connection.recv(1 << 16):
            answer += part
            if b" 200 " not in part and b" 100 " not in part:
                connection.shutdown(socket.SHUT_WR)
    assert b" 500 Internal Server Error" not in answer
    assert b"the-real-secret" not in answer
    assert proxy.is_alive()
